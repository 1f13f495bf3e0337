"""convert(): what moves to tables, and how the program's optimizer reaches them."""

import contextlib
import copy
import gc
import os
import threading
import weakref
from types import SimpleNamespace

import pytest
import torch
from support import PATIENCE, in_processes, wait_until
from torch import nn
from torch.testing import assert_close

import corf
import corf.torch
from corf.torch import convert
from corf.torch._binding import Binding

KEYS = torch.tensor([[1, 2], [2, 5], [0, 7]])
EVERY_KEY = torch.arange(8).view(4, 2)


def network(seed=0, **options):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Embedding(8, 3, **options), nn.Flatten(), nn.Linear(6, 1))


def loss_of(model, keys=KEYS):
    return (model(keys) - 1).square().mean()


def train(model, *optimizers, keys=KEYS, steps=4):
    for _ in range(steps):
        model.zero_grad()
        loss_of(model, keys).backward()
        for optimizer in optimizers:
            optimizer.step()


def sgd(model):
    return torch.optim.SGD(model.parameters(), 0.1)


def assert_same(model, plain):
    assert_close(model.state_dict(), plain.state_dict(), atol=1e-5, rtol=0)


RULES = {
    "nesterov": lambda p: torch.optim.SGD(p, 0.05, 0.9, weight_decay=0.1, nesterov=True),
    "adagrad": lambda p: torch.optim.Adagrad(p, 0.1, weight_decay=0.1, eps=1e-3),
    "adam": lambda p: torch.optim.Adam(p, 0.01, (0.8, 0.9), weight_decay=0.1),
    "adamw": lambda p: torch.optim.AdamW(p, 0.01, weight_decay=0.3),
    "tensor rate": lambda p: torch.optim.Adam(p, torch.tensor(0.01)),
}


@pytest.mark.parametrize("rule", RULES)
def test_each_rule_is_pytorchs_on_rows_that_every_step_uses(comm, rule):
    plain, model = network(), convert(comm, network())
    for each in (plain, model):
        train(each, RULES[rule](each.parameters()), keys=EVERY_KEY)
    assert_same(model, plain)


BESIDE_A_WEIGHT = {
    "cat": lambda rows, weight: torch.cat([rows, weight], 1),
    "add": torch.add,
    "add in place": torch.Tensor.add_,
}


@pytest.mark.parametrize("use", BESIDE_A_WEIGHT)
def test_a_lookup_may_meet_a_weight_whose_writes_are_yet_to_be_sent(comm, use):
    plain = nn.ModuleList([nn.Embedding(8, 3), nn.Embedding(8, 3)])
    results = []
    for model in (convert(comm, copy.deepcopy(plain)), plain):
        model[0](KEYS).sum().backward()
        sgd(model).step()
        for each in model:
            each.weight.data.clamp_(-0.5, 0.5)
        results.append(BESIDE_A_WEIGHT[use](model[0](EVERY_KEY.flatten()), model[1].weight))
    assert_close(*results)


@pytest.mark.parametrize("place", [0, 2])
def test_a_gradient_of_zeros_may_have_no_memory(comm, place):
    plain, model = network(), convert(comm, network())
    for each in (plain, model):
        (each[0](KEYS) if place == 0 else each[2].weight).sgn().sum().backward()
        sgd(each).step()
    assert_same(model, plain)


def test_a_row_is_stepped_only_when_it_is_used(comm):
    model = convert(comm, network())
    before = model[0].weight.detach().clone()
    train(model, torch.optim.AdamW(model.parameters(), weight_decay=0.5))
    moved = (model[0].weight != before).any(1).nonzero().flatten()
    assert moved.tolist() == KEYS.unique().tolist()


@pytest.mark.parametrize("in_loop", [False, True])
def test_sparse_adam_and_its_partner_take_one_step(comm, in_loop):
    plain, model = network(sparse=True), convert(comm, network(sparse=True))
    for each in (plain, model):
        pair = torch.optim.SparseAdam(each[0].parameters()), torch.optim.Adam(each[2].parameters())
        for _ in comm.batches(4) if in_loop and each is model else range(4):
            train(each, *pair, steps=1)
    assert_same(model, plain)
    assert comm.global_step == 4


def test_a_warm_up_may_start_from_a_rate_of_zero(comm):
    plain, model = network(), convert(comm, network())
    for each in (plain, model):
        optimizer = torch.optim.Adagrad(each.parameters(), 0.1)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: step / 4)
        train(each, optimizer, scheduler)
    assert_same(model, plain)


@pytest.mark.parametrize(
    ("make", "way_out"),
    [
        (torch.optim.RMSprop, "cannot run RMSprop.*optimizer=corf.Adagrad"),
        (lambda p: torch.optim.Adam(p, amsgrad=True), "amsgrad=False"),
        (lambda p: torch.optim.Adagrad(p, lr_decay=0.1), "a scheduler in place of lr_decay"),
    ],
)
def test_a_rule_that_the_servers_lack_is_refused_by_the_first_step(comm, make, way_out):
    model = convert(comm, network())
    with pytest.raises(corf.InvalidError, match=way_out):
        train(model, make(model.parameters()), steps=1)
    assert_same(model, network())


def test_the_way_out_takes_any_optimizer_for_the_layers(comm):
    plain = network()
    model = convert(comm, network(), optimizer=corf.SGD(0.1), layers="local")
    train(model, torch.optim.RMSprop(model.parameters()))
    train(plain, torch.optim.RMSprop(plain[2].parameters()), sgd(plain[0]))
    assert_same(model, plain)
    assert not comm.has_table("2.weight")


def test_rows_with_one_of_corfs_optimizers_step_with_the_communicator(comm):
    plain, model = network(), convert(comm, network(), optimizer=corf.SGD(0.1))
    for _ in range(3):
        loss_of(model).backward()
        assert_same(model, plain)
        comm.step()
        train(plain, sgd(plain[0]), steps=1)
    assert_same(model, plain)


def test_a_scaler_that_cannot_reach_the_rows_is_refused(comm):
    model = convert(comm, network(), optimizer=corf.SGD(0.1), layers="local")
    scaler = torch.amp.GradScaler("cpu")
    scaler.scale(loss_of(model)).backward()
    with pytest.raises(corf.InvalidError, match=r"GradScaler.*model\.parameters\(\)"):
        scaler.step(sgd(model[2]))


def test_a_step_straight_after_the_optimizers_is_the_same_step(comm):
    model = convert(comm, network())
    optimizer = sgd(model)
    for _ in range(3):
        train(model, optimizer, steps=1)
        comm.step()
    assert comm.global_step == 3
    comm.step()
    assert comm.global_step == 4


def test_a_sync_batch_is_one_step(comm):
    model = convert(comm, network())
    loop = comm.batches(2)
    next(loop)
    with pytest.raises(corf.InvalidError, match="batch of Corf's loader is one step"):
        train(model, sgd(model), steps=2)


@pytest.mark.parametrize("mode", ["sync", "half_async", "async", "geo"])
@pytest.mark.parametrize("own_optimizer", [False, True])
def test_whoever_takes_exactly_all_batches_trains_the_last(cluster, mode, own_optimizer):
    plain = network()
    train(plain, sgd(plain[0]), steps=6)
    with cluster.communicator(mode, batches_per_step=1) as comm:
        model = convert(comm, network(), optimizer=corf.SGD(0.1) if own_optimizer else None)
        optimizers = [] if own_optimizer else [sgd(model[0])]
        loader = corf.torch.DataLoader(comm, [KEYS] * 3, batch_size=None)
        for _ in range(2):
            batches = iter(loader)
            for _ in range(len(loader)):
                train(model, *optimizers, keys=next(batches), steps=1)
    assert_same(model, plain)


def test_gradients_accumulate_over_the_batches_of_corfs_loader(comm):
    plain, model = network(), convert(comm, network())
    for each in (plain, model):
        optimizer = torch.optim.Adagrad(each.parameters(), 0.1)
        loader = corf.torch.DataLoader(comm, EVERY_KEY) if each is model else EVERY_KEY.split(1)
        for number, keys in enumerate(loader):
            loss_of(each, keys).backward()
            if number % 2:
                optimizer.step()
                optimizer.zero_grad()
    assert_same(model, plain)


@pytest.mark.parametrize("order", ["before", "after", "in place"])
def test_a_compiled_model_has_the_same_tables_and_results(comm, order):
    torch.compiler.reset()
    plain, model = network(), network()
    options = {"backend": "aot_eager", "fullgraph": True}
    if order == "before":
        compiled = convert(comm, torch.compile(model, **options))
    elif order == "after":
        compiled = torch.compile(convert(comm, model), **options)
    else:
        (compiled := convert(comm, model)).compile(**options)
    train(compiled, sgd(compiled))
    train(plain, sgd(plain))
    assert_same(model, plain)
    assert model[0].weight.table.name == "0.weight"
    assert comm.has_table("2.bias")


def test_a_lookup_pulls_only_its_rows(comm):
    model = convert(comm, nn.Embedding(100_000, 8))
    optimizer = torch.optim.Adagrad(model.parameters())
    train(model, optimizer, steps=1)
    before = comm.bytes_received + comm.bytes_sent
    loss_of(model).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    optimizer.step()
    assert isinstance(model, nn.Embedding)
    assert comm.bytes_received + comm.bytes_sent - before < 1000


def test_a_key_outside_the_vocabulary_is_pytorchs_error(comm):
    model = convert(comm, network())
    for key in (8, -1):
        with pytest.raises(IndexError, match="index out of range"):
            model(torch.tensor([[0, key]]))


def test_a_model_on_the_meta_device_is_never_allocated_and_takes_any_key(comm):
    with torch.device("meta"):
        model = nn.Sequential(
            nn.Embedding(2**40, 3, padding_idx=1), nn.Flatten(), nn.BatchNorm1d(6), nn.Linear(6, 1)
        )
    convert(comm, model, init=corf.Normal(0, 0.1)).to("cpu", torch.float32)
    keys = torch.tensor([[2**62, -5], [1, 2**40]])
    first = loss_of(model, keys).item()
    optimizer = torch.optim.Adagrad(model.parameters(), 0.05)
    train(model, optimizer, keys=keys, steps=20)
    assert loss_of(model, keys) < first / 10
    assert model[0].weight.table.size() == 4
    assert not model[0](torch.tensor(1)).any()
    for whole in (model.state_dict, optimizer.state_dict, model[0].weight.sum):
        with pytest.raises(corf.LimitError, match="checkpoints"):
            whole()


def test_what_cannot_move_to_a_table_is_refused(comm):
    aliased = nn.Sequential(nn.Embedding(3, 3), nn.Linear(3, 3))
    aliased[1].weight.data = aliased[0].weight.data
    for model, way_out in (
        (nn.LazyLinear(1), "run the model on one batch"),
        (nn.ParameterList([torch.empty(1, device="meta")]), "reset_parameters"),
        (nn.Linear(1, 1, dtype=torch.complex64), 'layers="local"'),
        (aliased, "tie them as one parameter"),
    ):
        with pytest.raises(corf.InvalidError, match=way_out):
            convert(comm, model)


def test_a_parameter_that_comes_later_needs_another_call(comm):
    plain, model = network(), convert(comm, network())
    for each in (plain, model):
        each[2] = network(1)[2]
    with pytest.raises(corf.InvalidError, match=r"2\.weight was added or replaced.*convert"):
        train(model, sgd(model))
    for each in (plain, convert(comm, model)):
        train(each, sgd(each))
    assert_same(model, plain)


def test_a_cell_that_is_run_twice_starts_afresh(comm):
    plain, models = network(), []
    train(plain, torch.optim.Adagrad(plain.parameters(), 0.1))
    for _ in range(2):
        models.append(model := convert(comm, convert(comm, network())))
        train(model, torch.optim.Adagrad(model.parameters(), 0.1))
        assert_same(model, plain)
    assert_same(models[0], plain)
    with pytest.raises(corf.InvalidError, match="prefix="):
        loss_of(models[0]).backward()


def test_two_models_train_side_by_side_under_prefixes(comm):
    pairs = [(network(n), convert(comm, network(n), prefix=f"{n}.")) for n in range(2)]
    for plain, model in pairs:
        for each in (plain, model):
            train(each, sgd(each))
    for plain, model in pairs:
        assert_same(model, plain)


def test_a_model_goes_on_in_memory_when_its_communicator_stops(comm):
    plain, model = network(), convert(comm, network())
    pairs = [(each, torch.optim.Adagrad(each.parameters(), 0.1)) for each in (plain, model)]
    for _ in range(2):
        for pair in pairs:
            train(*pair)
        comm.stop()
    assert_same(model, plain)
    assert type(model[0].weight) is nn.Parameter


def test_a_model_and_its_communicator_are_freed_together(cluster):
    comm = cluster.communicator()
    comm.start()
    train(model := convert(comm, network()), sgd(model))
    session = weakref.ref(comm._session)
    del comm, model
    gc.collect()
    assert session() is None


def initialised_late(comm, seed):
    model = convert(comm, network(seed))
    nn.init.normal_(model[0].weight, std=0.1)
    nn.init.zeros_(model[2].bias)
    return model


def test_trainers_start_from_the_first_ones_values_and_end_with_one_trainers_bits(start_cluster):
    starts = [network(seed) for seed in range(3)]

    def trainer(comm):
        model = convert(comm, copy.deepcopy(starts[comm.rank]))
        model[0].weight.data.mul_(0.5)
        optimizer = torch.optim.Adam(model.parameters(), 0.05)
        for _ in range(3):
            for keys in corf.torch.DataLoader(comm, torch.arange(24).view(12, 2) % 7, 2):
                train(model, optimizer, keys=keys, steps=1)
        return copy.deepcopy(model.state_dict())

    (alone,) = start_cluster().in_threads(1, trainer, "sync", batches_per_step=3)
    cluster = start_cluster(trainers=3, servers=2)
    for state in cluster.in_threads(3, trainer, "sync", batches_per_step=3):
        assert_close(state, alone, atol=0, rtol=0)


def test_a_write_in_place_among_many_trainers_is_refused(start_cluster):
    starts = [network(), network()]

    def trainer(comm):
        train(model := convert(comm, starts[comm.rank]), sgd(model), steps=1)
        model[0].weight.data.clamp_(-0.1, 0.1)
        with pytest.raises(corf.InvalidError, match=r"changed in place.*bounds="):
            model(KEYS)
        comm.barrier()

    start_cluster(trainers=2).in_threads(2, trainer, "sync")


def test_a_restarted_program_does_not_initialise_its_tables_again(cluster):
    with cluster.communicator("sync") as comm:
        trained = initialised_late(comm, 0)
        train(trained, torch.optim.Adagrad(trained.parameters(), 0.1))
    with cluster.communicator("sync") as comm:
        model = initialised_late(comm, 1)
        with pytest.warns(RuntimeWarning, match="keep their values"):
            assert_close(model(KEYS), trained(KEYS))
        assert_same(model, trained)


def test_a_rollback_to_before_the_first_step_keeps_the_first_values(start_cluster, tmp_path):
    plain, cluster = network(), start_cluster(checkpoints=tmp_path)
    train(plain, torch.optim.Adagrad(plain.parameters(), 0.1), steps=4)
    with cluster.communicator("sync", batches_per_step=1) as comm:
        model = convert(comm, network())
        optimizer = torch.optim.Adagrad(model.parameters(), 0.1)

        def train_through_rollback():
            for batch in comm.batches(4):
                train(model, optimizer, steps=1)
                if batch == 2 and not comm.rollbacks:
                    cluster.roll_back()

        with pytest.warns(corf.RollbackWarning):
            train_through_rollback()
        assert_same(model, plain)


def test_a_second_optimizer_with_nothing_to_do_takes_no_step(comm):
    model = convert(comm, network())
    model[0].requires_grad_(False)
    optimizers = sgd(model[2]), torch.optim.RMSprop(model[0].parameters())
    for _ in comm.batches(3):
        train(model, *optimizers, steps=1)
    assert comm.global_step == 3
    optimizers[1].load_state_dict(optimizers[1].state_dict())


def test_an_optimizers_step_can_be_repeated_after_a_time_out(start_cluster):
    plain, cluster = network(), start_cluster(trainers=2)
    models, may_step = [network(), network()], threading.Event()
    train(plain, sgd(plain), steps=1)

    def trainer(comm):
        optimizer = sgd(model := convert(comm, models[comm.rank]))
        loss_of(model).backward()
        if comm.rank == 0:
            with pytest.raises(corf.TimeoutError):
                optimizer.step()
            may_step.set()
        assert may_step.wait(PATIENCE)
        optimizer.step()
        assert_same(model, plain)

    cluster.in_threads(2, trainer, "sync", timeout=3)


@pytest.mark.parametrize("kind", [ValueError, KeyboardInterrupt])
def test_a_model_can_be_saved_after_an_exception(kind):
    plain, model = network(), network()
    train(plain, sgd(plain))
    with contextlib.suppress(kind), corf.Communicator("local") as comm:
        train(convert(comm, model), sgd(model))
        loss_of(model).backward()
        raise kind
    assert_same(model, plain)


def test_a_client_sees_the_newest_model_and_writes_nothing(cluster, comm):
    model = convert(comm, network(max_norm=0.1))
    with cluster.communicator(role="client") as client, torch.no_grad():
        served = convert(client, network(1))
        for _ in range(2):
            with torch.enable_grad():
                train(model, sgd(model))
            expected = model(KEYS)
            wait_until(lambda expected=expected: torch.allclose(served(KEYS), expected))
        served[0].max_norm = 0.01
        with pytest.raises(corf.InvalidError, match="max_norm rewrites rows"):
            served(KEYS)


def test_clearing_an_optimizers_state_starts_it_afresh(comm):
    plain, model = network(), convert(comm, network())
    for each in (plain, model):
        train(each, optimizer := torch.optim.Adam(each.parameters(), 0.1))
        assert optimizer.state[each[0].weight]["step"] == 4
        optimizer.state.clear()
        train(each, optimizer)
    assert_same(model, plain)


def test_a_trainer_that_becomes_rank_0_does_not_initialise_again():
    comm = SimpleNamespace(rank=1)

    def get_mark(name):
        if comm.rank == 0:
            return SimpleNamespace(content="")
        comm.rank = 0  # the first has written and left just after this answer
        return None

    binding = SimpleNamespace(
        session=SimpleNamespace(options=SimpleNamespace(timeout=10)),
        training=SimpleNamespace(comm=comm),
        marks=SimpleNamespace(get=get_mark),
        _write_and_mark=lambda *arguments: pytest.fail("it has written again"),
    )
    Binding.write_once(binding, "initialisation 1", lambda: None)
    assert comm.rank == 0


def test_all_trainers_begin_from_rank_0s_initialisation_whichever_part_runs(start_cluster):
    models = [network(), network()]

    def trainer(comm):
        model = convert(comm, models[comm.rank])
        nn.init.constant_(model[2].bias, 5 + comm.rank)
        return model[2](torch.zeros(6)).item()

    assert start_cluster(trainers=2).in_threads(2, trainer) == [5, 5]


def test_a_buffer_that_changes_its_shape_is_named(comm):
    (model := network()).register_buffer("cache", torch.zeros(1))
    convert(comm, model).cache = torch.zeros(2)
    with pytest.raises(corf.InvalidError, match=r"'cache'.*persistent=False"):
        train(model, sgd(model))
    model.cache = torch.zeros(1)
    comm.drop_step()


def train_beside_ddp(rank, address, meeting):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", f"file://{meeting}", rank=rank, world_size=2)

    def run(model):
        parallel = nn.parallel.DistributedDataParallel(model)
        optimizer = torch.optim.Adagrad(model.parameters(), 0.1, initial_accumulator_value=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            loss_of(parallel, KEYS[rank:]).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
        return parallel

    with corf.Communicator(address, "sync", rank=rank, elastic=False, timeout=PATIENCE) as comm:
        plain = run(network())
        assert_same(run(convert(comm, network(), layers="local")), plain)
        with pytest.raises(corf.InvalidError, match="before DistributedDataParallel"):
            convert(comm, plain)
    with corf.Communicator("local") as comm, pytest.raises(corf.InvalidError, match="only in SYNC"):
        run(convert(comm, network()))
    torch.distributed.destroy_process_group()


def test_ddp_clips_and_steps_as_with_a_plain_model(start_cluster, tmp_path):
    in_processes(2, train_beside_ddp, start_cluster(trainers=2).address, tmp_path / "meeting")
