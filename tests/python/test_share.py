import copy
import pickle

import pytest
import torch
from support import MODES
from torch.testing import assert_close

import corf
import corf.torch


class Model(torch.nn.Module):
    def __init__(self, embedding):
        super().__init__()
        self.embedding = embedding
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(3 * 8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1)
        )

    def forward(self, keys):
        return self.layers(self.embedding(keys).flatten(1)).squeeze(1)


@pytest.mark.parametrize("name", ["SGD", "Adagrad"])
def test_one_sync_trainer_follows_pytorch_for_100_steps(comm, name):
    torch.manual_seed(0)
    optimizer = getattr(corf, name)(lr=0.05)
    theirs = Model(torch.nn.Embedding(50, 8))
    ours = Model(corf.torch.Embedding(comm, "embedding", 8, optimizer=optimizer))
    ours.embedding.table.assign(range(50), theirs.embedding.weight)
    ours.layers.load_state_dict(theirs.layers.state_dict())
    corf.torch.share(comm, ours, optimizer)
    reference = getattr(torch.optim, name)(theirs.parameters(), lr=0.05)
    for _ in range(100):
        keys = torch.randint(50, (32, 3))
        target = (keys[:, 0] % 2).float()
        reference.zero_grad()
        losses = [(model(keys) - target).square().mean() for model in (ours, theirs)]
        assert_close(*losses, atol=1e-5, rtol=0)
        for loss in losses:
            loss.backward()
        comm.step()
        reference.step()
    assert losses[0] < 0.2
    assert_close(ours.layers.state_dict(), theirs.layers.state_dict(), atol=1e-5, rtol=0)
    assert_close(ours.embedding(range(50)).detach(), theirs.embedding.weight, atol=1e-5, rtol=0)


def test_buffers_follow_pytorch_and_reach_a_client(cluster, comm):
    def network():
        model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3))
        model.register_buffer("mask", torch.tensor([0, -torch.inf]))
        model.register_buffer("offsets", torch.tensor([2**40 + 1, 3]))
        return model

    theirs = network()
    ours = copy.deepcopy(theirs)
    corf.torch.share(comm, ours, corf.SGD(0.1))
    reference = torch.optim.SGD(theirs.parameters(), 0.1)
    for _ in comm.batches(10):
        x = torch.randn(16, 3) + 2
        reference.zero_grad()
        for model in (ours, theirs):
            (model(x) - x).square().mean().backward()
        reference.step()
    assert_close(ours.state_dict(), theirs.state_dict())
    with cluster.communicator(role="client") as client:
        corf.torch.share(client, served := network(), corf.SGD(0.1))
    assert_close(served.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("mode", MODES)
def test_trainers_start_from_rank_0_and_agree_on_statistics(start_cluster, mode):
    def train(comm):
        norm = torch.nn.BatchNorm1d(1)
        norm.weight.data.fill_(7 + comm.rank)
        corf.torch.share(comm, norm, corf.SGD(0))
        for _ in comm.batches(600):
            norm(torch.tensor([[4.0], [6.0]])).sum().backward()
        return [norm.weight.item(), norm.running_mean.item(), norm.running_var.item()]

    results = start_cluster(trainers=3).in_threads(3, train, mode, batches_per_step=3)
    assert results == [pytest.approx([7, 5, 2], abs=0.05)] * 3
    assert results == [results[0]] * 3


def scalar_model(comm, **options):
    model = torch.nn.Linear(1, 1, bias=False)
    model.weight.data.zero_()
    return model, corf.torch.share(comm, model, corf.SGD(1), **options)


def test_a_step_stands_for_the_optimizers(comm):
    model, shared = scalar_model(comm)
    one = torch.ones(1)

    def weight_after_step():
        comm.step()
        assert model.weight.grad is None
        return model.weight.item()

    model(one).backward()
    model(one).backward()
    assert weight_after_step() == -2
    model(100 * one).backward()
    torch.nn.utils.clip_grad_value_(model.parameters(), 1)
    assert weight_after_step() == -3
    model(one).backward()
    model.zero_grad()
    assert weight_after_step() == -3
    model(one).backward()
    comm.drop_step()
    assert weight_after_step() == -3
    shared.lr = 0.5
    model(one).backward()
    assert weight_after_step() == -3.5


def test_a_batch_that_is_given_back_leaves_nothing_behind(comm):
    norm = torch.nn.BatchNorm1d(1)
    corf.torch.share(comm, norm, corf.SGD(1))
    before = copy.deepcopy(norm.state_dict())
    for _ in comm.batches(1):
        norm(torch.tensor([[4.0], [6.0]])).sum().backward()
        break
    assert list(comm.batches(1, epoch=0)) == [0]
    assert_close(norm.state_dict(), before)


def test_a_call_whose_pull_failed_can_be_repeated(comm, monkeypatch):
    def time_out(*_):
        raise corf.TimeoutError("a pull")

    def fail_once(call):
        with monkeypatch.context() as patch:
            patch.setattr(corf.torch._calls.Call, "pull", time_out)
            with pytest.raises(corf.TimeoutError):
                call()
        return call()

    model, _ = scalar_model(comm)
    model(torch.ones(1)).backward()
    fail_once(comm.step)
    assert (comm.global_step, model.weight.item()) == (1, -1)
    assert fail_once(comm.batches(2).__next__) == 0


def test_a_program_that_never_steps_is_told(cluster):
    with cluster.communicator("async") as comm:
        model, shared = scalar_model(comm)
        for _ in range(63):
            model(torch.ones(1)).backward()
        with pytest.raises(corf.InvalidError, match=r"trained nothing.*comm\.step\(\)"):
            model(torch.ones(1)).backward()
        assert shared.tables["weight"].pull() == 0
        with pytest.warns(RuntimeWarning, match="trained nothing"):
            comm.stop()


def test_a_program_that_zeroes_every_gradient_before_its_step_is_told(comm):
    model, _ = scalar_model(comm)

    def train():
        for _ in comm.batches(10):
            model(torch.ones(1)).backward()
            model.zero_grad()

    with pytest.raises(corf.InvalidError, match=r"zero_grad\(\) came between"):
        train()


def test_a_loaded_state_reaches_the_servers_but_a_copys_does_not(comm):
    model, shared = scalar_model(comm)
    model.load_state_dict({"weight": torch.tensor([[3.0]])})
    for clone in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        clone.load_state_dict({"weight": torch.tensor([[9.0]])})
    comm.step()
    assert model.weight.item() == shared.tables["weight"].pull() == 3


def test_a_state_loaded_into_a_part_of_the_module_stays(comm):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    model.scale = torch.nn.Parameter(torch.zeros(()))
    shared = corf.torch.share(comm, model, corf.SGD(1))
    for part in (model[1], model):
        part.load_state_dict({name: value + 3 for name, value in part.state_dict().items()})
        loaded = copy.deepcopy(model.state_dict())
        comm.step()
        assert_close(model.state_dict(), loaded)
    assert shared.tables["1.running_mean"].pull().tolist() == [6, 6]
    with pytest.raises(corf.InvalidError, match="'scale' was replaced"):
        model.load_state_dict(loaded, assign=True)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_write_to_a_parameter_reaches_its_table(comm):
    model, shared = scalar_model(comm)
    for value, write, then in (
        (3, lambda: model.weight.data.fill_(3), comm.step),
        (4, lambda: torch.nn.init.constant_(model.weight, 4), shared.pull),
        (5, lambda: model.weight.detach().numpy().fill(5), comm.flush),
        (6, lambda: setattr(model.weight, "data", torch.tensor([[6.0]])), comm.step),
    ):
        write()
        then()
        assert model.weight.item() == shared.tables["weight"].pull() == value


def test_parameters_of_other_types_and_layouts_train(comm):
    model = torch.nn.ParameterList(
        [torch.zeros(2, 3, dtype=torch.float64), torch.zeros(3, 2).T, torch.zeros(()).bfloat16()]
    )
    model.append(torch.nn.Parameter(torch.ones(2), requires_grad=False))
    corf.torch.share(comm, model, corf.SGD(1))
    direction = torch.arange(6.0).view(2, 3)
    ((model[0] + model[1]) * direction + model[2]).sum().backward()
    comm.step()
    assert [each.tolist() for each in model] == [(-direction).tolist()] * 2 + [-6, [1, 1]]


def test_two_modules_do_not_share_a_table_by_accident(comm):
    first, _ = scalar_model(comm)
    with pytest.raises(corf.InvalidError, match=r"'weight'.*name="):
        scalar_model(comm)
    assert list(scalar_model(comm, name="critic")[1].tables) == ["critic.weight"]
    first(torch.ones(1)).backward()
    comm.step()
    del first
    assert scalar_model(comm)[0].weight.item() == 0


def test_statistics_that_are_found_after_the_last_step_are_kept(comm):
    norm = torch.nn.BatchNorm1d(1)
    shared = corf.torch.share(comm, norm, corf.SGD(1))
    norm(torch.randn(4, 1)).sum().backward()
    comm.step()
    torch.optim.swa_utils.update_bn([torch.tensor([[4.0], [6.0]])], norm)
    comm.flush()
    assert shared.tables["running_mean"].pull() == 5
