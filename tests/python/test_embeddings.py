import copy
import io
import signal

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import corf
import corf.torch
from corf._library import lib
from corf.torch import _calls

VOCABULARY, DIM, FIELDS = 20, 4, 26


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def pulls(monkeypatch):
    """How many tables each of the layer's pulls asked for."""
    calls = []

    class Counting:
        def __getattr__(self, name):
            return getattr(lib, name)

        def corf_pull_many(self, comm, lookups, count):
            calls.append(count)
            return lib.corf_pull_many(comm, lookups, count)

    monkeypatch.setattr(_calls, "lib", Counting())
    return calls


def twins(comm, name, kind="Embedding", padding=None, **options):
    """A module of Corf's, trained by SGD at a rate of 1, and PyTorch's with the same rows."""
    ours = getattr(corf.torch, kind)(
        comm, name, DIM, optimizer=corf.SGD(1), padding_key=padding, **options
    )
    theirs = getattr(torch.nn, kind)(VOCABULARY, DIM, padding_idx=padding, **options)
    ours.table.pull(range(VOCABULARY), out=theirs.weight)
    if padding is not None:
        theirs.weight.data[padding] = 0
    return ours, theirs


def assert_same_training(comm, pairs, model):
    """model(modules) gives the same result, and trains the same rows, with either twin."""
    ours, theirs = zip(*pairs, strict=True)
    result, expected = model(ours), model(theirs)
    assert_close(result, expected)
    direction = torch.randn_like(expected)
    result.backward(direction)
    expected.backward(direction)
    comm.step()
    for our, their in pairs:
        trained = their.weight.data - their.weight.grad
        real = [key for key in range(VOCABULARY) if key != our.padding_key]
        assert_close(torch.from_numpy(our.table.pull(real)), trained[real], atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("padding", [None, 3])
@pytest.mark.parametrize("shape", [(), (0,), (50,), (7, 26)])
def test_embedding_matches_pytorch(comm, shape, padding):
    keys = torch.randint(VOCABULARY, shape)
    assert_same_training(comm, [twins(comm, "e", padding=padding)], lambda m: m[0](keys))


FLAT = torch.tensor([3, 3, 1, 2, 3, 1, 7, 9])
BAGS = {
    "rows": ({}, (FLAT.view(4, 2),)),
    "offsets": ({}, (FLAT, torch.tensor([0, 2, 2, 6, 8]))),
    "last offset": ({"include_last_offset": True}, (FLAT.int(), torch.tensor([0, 2, 2, 8]).int())),
    "no keys": ({}, (FLAT[:0], torch.tensor([0, 0]))),
}


@pytest.mark.parametrize("padding", [None, 3])
@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_embedding_bag_matches_pytorch(comm, mode, padding):
    for name, (options, inputs) in BAGS.items():
        pair = twins(comm, name, "EmbeddingBag", padding, mode=mode, **options)
        assert_same_training(comm, [pair], lambda m, inputs=inputs: m[0](*inputs))


@pytest.mark.parametrize("padding", [None, 3])
def test_per_sample_weights_get_their_gradient(comm, padding):
    pair = twins(comm, "e", "EmbeddingBag", padding, mode="sum")
    start = torch.rand(4, 2)
    weights = {module: start.clone().requires_grad_() for module in pair}
    assert_same_training(comm, [pair], lambda m: m[0](FLAT.view(4, 2), None, weights[m[0]]))
    assert_close(*(each.grad for each in weights.values()))


def test_bad_bags_are_refused(comm):
    bag = corf.torch.EmbeddingBag(comm, "e", DIM, mode="sum")
    for message, inputs in {
        "without offsets": (FLAT,),
        "with offsets": (FLAT.view(4, 2), [0]),
        "run from 0": (FLAT, [1, 2]),
        "must not fall": (FLAT, [0, 5, 2]),
        "pass the 8 keys": (FLAT, [0, 9]),
        r"\(8,\), not \(2,\)": (FLAT, [0], torch.ones(2)),
        "must be finite": (FLAT, [0], FLAT / 0),
        "must be integers": (FLAT.float(), [0]),
    }.items():
        with pytest.raises(corf.InvalidError, match=message):
            bag(*inputs)
    with pytest.raises(corf.InvalidError, match="not 'max'"):
        corf.torch.EmbeddingBag(comm, "m", DIM, mode="max")


def test_nothing_is_pushed_without_a_gradient_or_for_padding(comm):
    embedding = corf.torch.Embedding(comm, "e", DIM, padding_key=2**64 - 1)
    scale = torch.ones(1, requires_grad=True)
    for context in (torch.no_grad, torch.inference_mode):
        with context():
            rows = embedding(FLAT)
        assert not rows.requires_grad
    with torch.no_grad():
        rows = embedding(FLAT)
    (rows * scale).sum().backward()
    embedding(torch.tensor([-1])).sum().backward()
    (embedding.requires_grad_(False)(FLAT) * scale).sum().backward()
    comm.step()
    assert embedding.table.size() == 0


@pytest.mark.parametrize("kind", ["Embedding", "EmbeddingBag"])
def test_freezing_and_casting_a_model_reach_its_embeddings(comm, kind):
    embedding, theirs = twins(comm, "e", kind)
    model = torch.nn.Sequential(embedding, torch.nn.Linear(DIM, 1))
    keys = FLAT.view(4, 2)

    def trains():
        before = embedding.table.pull(FLAT)
        (model(keys) * torch.ones(1, requires_grad=True)).sum().backward()
        comm.step()
        return not np.array_equal(embedding.table.pull(FLAT), before)

    model.requires_grad_(False)
    assert not trains()
    model.requires_grad_(True)
    for dtype in (torch.bfloat16, torch.float64, torch.float32):
        model.to(dtype)
        embedding.table.pull(range(VOCABULARY), out=theirs.weight)
        assert_close(embedding(keys), theirs(keys).to(dtype), atol=1e-5, rtol=0.01)
        assert trains()
    for parameter in embedding.parameters():
        parameter.requires_grad = False
    model.load_state_dict({f"1.{name}": each for name, each in model[1].state_dict().items()})
    assert embedding.freeze
    assert not trains()


def test_pytorchs_keywords_are_answered_with_corfs(comm):
    for kind in (corf.torch.Embedding, corf.torch.EmbeddingBag):
        with pytest.raises(corf.InvalidError, match="no padding_idx=: use padding_key="):
            kind(comm, "e", DIM, padding_idx=0)


@torch.no_grad()
def test_a_result_does_not_hand_out_memory_that_it_lacks(comm):
    ours, theirs = twins(comm, "e")
    for rows in (ours(FLAT), ours(FLAT)[:] * 1):
        with pytest.raises(RuntimeError, match="defer=False"):
            torch.utils.dlpack.to_dlpack(rows)
        assert_close(torch.from_dlpack(torch.utils.dlpack.to_dlpack(rows.wait())), theirs(FLAT))


def add_in_place(modules, x):
    total = 0
    for field, module in enumerate(modules):
        total += module(x[:, field])
    return total


def each_field(modules, x):
    return ((module(x[:, field]), x[:, field]) for field, module in enumerate(modules))


MODELS = {
    "cat": lambda m, x: torch.cat([rows for rows, _ in each_field(m, x)], 1),
    "stack": lambda m, x: torch.stack([rows for rows, _ in each_field(m, x)], 1),
    "unsqueeze": lambda m, x: torch.cat([r.unsqueeze(1) for r, _ in each_field(m, x)], 1),
    "index": lambda m, x: torch.cat([r[:, None, :2] for r, _ in each_field(m, x)], 1),
    "reshape": lambda m, x: torch.cat([r.T.reshape(2, -1).flatten() for r, _ in each_field(m, x)]),
    "sum": lambda m, x: sum(rows for rows, _ in each_field(m, x)),
    "+=": add_in_place,
    "pool": lambda m, x: torch.cat([e(x[:, i : i + 3]).mean(1) for i, e in enumerate(m)], 1),
    "mask": lambda m, x: torch.cat([r * (k > 5)[:, None] / 2 for r, k in each_field(m, x)], 1),
    "cast": lambda m, x: torch.cat([rows.to("cpu").double() for rows, _ in each_field(m, x)], 1),
    "one module": lambda m, x: torch.cat(
        [m[0](keys) for keys in x.T] + [e(x[0, :8]) for e in m], 1
    ),
}


@pytest.mark.parametrize("style", MODELS)
def test_26_modules_cost_one_round_trip(comm, pulls, style):
    pairs = [twins(comm, f"field {field}") for field in range(FIELDS)]
    ours, theirs = zip(*pairs, strict=True)
    x = torch.randint(VOCABULARY, (8, FIELDS))
    for context in (torch.enable_grad, torch.no_grad, torch.inference_mode):
        pulls.clear()
        with context():
            assert_close(MODELS[style](ours, x), MODELS[style](theirs, x))
        assert len(pulls) == 1, context
    assert_same_training(comm, pairs, lambda modules: MODELS[style](modules, x))


@pytest.mark.parametrize("join", [torch.cat, torch.stack])
@torch.no_grad()
def test_joined_results_share_no_memory_with_their_parts(comm, join):
    def model(modules):
        parts = [modules[0](FLAT), torch.ones(8, DIM), modules[1](FLAT)]
        joined = join(parts, 1)
        parts[0].mul_(2)
        return joined.add_(1), parts, join([rows := modules[0](FLAT), rows], 1)

    assert_close(*map(model, zip(twins(comm, "a"), twins(comm, "b"), strict=True)))


def test_a_whole_step_of_fields_and_bags_costs_one_round_trip(comm, pulls):
    together = corf.torch.Embedding(comm, "together", DIM)
    bags = [corf.torch.EmbeddingBag(comm, f"bag {field}", DIM) for field in range(FIELDS)]
    x = torch.randint(VOCABULARY, (8, FIELDS))
    torch.cat([together(x).flatten(1), *(bag(x) for bag in bags)], 1).square().sum().backward()
    comm.step()
    assert pulls == [1 + FIELDS]


DROPOUTS = {
    "as on a CPU": torch.nn.functional.dropout,
    "as on a GPU": lambda rows: torch.native_dropout(rows, 0.3, True)[0],
    "in place": torch.nn.Dropout(inplace=True),
    "turned off": torch.nn.Dropout().eval(),
}


@pytest.mark.parametrize("kind", DROPOUTS)
def test_dropout_on_each_field_does_not_split_the_round_trip(comm, pulls, kind):
    def model(fields):
        torch.manual_seed(1)
        return torch.cat([DROPOUTS[kind](field(FLAT)) for field in fields])

    pairs = [twins(comm, str(n)) for n in range(3)]
    with torch.inference_mode():
        assert_close(*map(model, zip(*pairs, strict=True)))
    assert_same_training(comm, pairs, model)
    assert pulls == [3, 3]


def test_learnt_weights_do_not_split_the_round_trip(comm, pulls):
    pairs = [twins(comm, str(n), "EmbeddingBag", mode="sum") for n in range(3)]
    inputs = FLAT.view(4, 2), None, torch.rand(4, 2, requires_grad=True)
    assert_same_training(comm, pairs, lambda bags: torch.cat([bag(*inputs) for bag in bags]))
    assert pulls == [3]


def test_a_models_lookups_share_a_node_and_its_pushes_a_call(comm, monkeypatch):
    pairs = [twins(comm, str(n)) for n in range(3)]
    corf.torch.share(comm, layer := torch.nn.Linear(DIM, 1), corf.SGD(1))
    sizes, push = [], _calls.Call.push
    monkeypatch.setattr(_calls.Call, "push", lambda c: (sizes.append(len(c._lookups)), push(c)))
    for nodes in (3, 1):
        rows = [ours(FLAT) for ours, _ in pairs]
        assert len({each.grad_fn for each in rows}) == nodes
        layer(torch.cat(rows)).sum().backward()
        comm.step()
    assert sizes == [5, 5]


def test_lookups_may_differ_from_those_of_the_step_before(comm):
    pairs = [twins(comm, str(n)) for n in range(3)]
    hooked = []
    for number, (order, length) in enumerate(
        [("012", 8), ("012", 8), ("01", 8), ("021", 8), ("021", 5), ("0210", 5), ("0210", 5)] * 2
    ):
        if number == 8:
            pairs[2][0].weight.register_hook(hooked.append)
        for ours, theirs in pairs:
            ours.table.pull(range(VOCABULARY), out=theirs.weight)
            theirs.weight.grad = torch.zeros_like(theirs.weight)

        def model(modules, order=order, length=length):
            return torch.cat([modules[int(each)](FLAT[:length]) for each in order])

        assert_same_training(comm, pairs, model)
    assert [each is not None for each in hooked] == [True] * 5


def test_a_results_hook_sees_only_its_own_gradient(comm):
    def model(modules):
        first, second = (module(FLAT) for module in modules)
        second.register_hook(lambda gradient: gradient * 2)
        first.sum().backward()
        return second

    pairs = [twins(comm, "a"), twins(comm, "b")]
    model([ours for ours, _ in pairs])  # so that the next lookups share a node
    comm.drop_step()
    assert_same_training(comm, pairs, model)


def test_a_results_data_can_be_replaced(comm):
    def model(modules):
        rows = modules[0](FLAT)
        rows.data = rows.data.round()
        return rows * rows

    assert_same_training(comm, [twins(comm, "e")], model)


def test_a_result_can_be_trained_after_it_was_joined_in_inference_mode(comm):
    def model(modules):
        rows = modules[0](FLAT)
        with torch.inference_mode():
            torch.cat([rows, torch.ones(8, 1)], 1)
            rows.sum()
        return rows.relu_()

    assert_same_training(comm, [twins(comm, "e")], model)


def test_a_step_whose_push_timed_out_keeps_its_gradients(cluster):
    with cluster.communicator(timeout=1, queue_bytes=1 << 16) as comm:
        module = corf.torch.Embedding(comm, "e", 1, optimizer=corf.Sum(), init=None, defer=False)
        filler = comm.sparse_table("filler", 16)
        module(FLAT[:1]).sum().backward()
        cluster.servers[0].send_signal(signal.SIGSTOP)
        filler.push(np.arange(1024), np.ones((1024, 16)))
        with pytest.raises(corf.TimeoutError, match="room in the queue"):
            comm.step()
        cluster.servers[0].send_signal(signal.SIGCONT)
        for _ in range(2):
            comm.step()
            comm.flush()
            assert module.table.pull(FLAT[0]).item() == 1


def test_a_backward_pass_may_name_an_embeddings_parameter(comm):
    fields = [corf.torch.Embedding(comm, n, 1, optimizer=corf.Sum(), init=None) for n in "ab"]
    sum(field(FLAT[:1]) for field in fields).backward(inputs=[fields[1].weight])
    comm.step()
    assert [field.table.size() for field in fields] == [0, 1]


def test_many_lookups_in_one_table_are_one_backward_pass(comm):
    pairs = [twins(comm, "e")]
    assert_same_training(comm, pairs, lambda m: torch.cat([m[0](FLAT).tanh() for _ in range(70)]))


@pytest.mark.parametrize("owner", ["PyTorch", "NumPy"])
def test_a_gradient_may_be_changed_once_backward_has_returned(comm, owner):
    fields = [corf.torch.Embedding(comm, n, 1, optimizer=corf.Sum(), init=None) for n in "ab"]
    gradient = torch.tensor([[1.0, 2.0]])
    memory = gradient if owner == "PyTorch" else gradient.numpy()
    torch.cat([field(FLAT[:1]) for field in fields], 1).backward(gradient)
    memory[:] = 100
    comm.step()
    assert [field.table.pull(FLAT[0]).item() for field in fields] == [1, 2]


def test_without_deferring_a_lookup_is_a_plain_tensor(comm, pulls):
    rows = corf.torch.Embedding(comm, "e", DIM, defer=False)(FLAT)
    assert (type(rows), rows.requires_grad, pulls) == (torch.Tensor, True, [1])


def test_a_lookup_gives_the_values_from_when_it_was_made(comm):
    embedding = corf.torch.Embedding(comm, "e", 1, optimizer=corf.Sum(), init=corf.Constant(1))
    keys, mask = torch.tensor([5]), torch.ones(1)
    embedding.table.push([5], [[1]])
    before_step = embedding(keys) * mask
    mask.zero_()
    comm.step()
    before_assign = embedding(keys)
    embedding.table.assign([5], [[7]])
    before_stop = embedding(keys)
    keys.zero_()
    comm.stop()
    assert [before_step.item(), before_assign.item(), before_stop.item()] == [1, 2, 7]


def saved_and_loaded(tensor):
    torch.save(tensor, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


def copied_into(rows):
    out = torch.zeros(2, 8, DIM)
    out[1] = rows
    out[0] += rows
    return out


def changed_through_a_view(rows):
    rows[1:].add_(rows[0].clone())
    rows[0].mul_(2)
    return rows


USES = [
    lambda rows: rows.numpy(),
    lambda rows: rows.tolist(),
    lambda rows: rows.data,
    lambda rows: rows.cpu().detach().numpy(),
    lambda rows: float(f"{rows.sum():.3f}"),
    lambda rows: len(repr(rows)),
    lambda rows: rows.unsqueeze_(0) * 2,
    lambda rows: rows.relu_(),
    lambda rows: rows.split(3),
    lambda rows: torch.div(1, rows),
    lambda rows: rows[[1, 0]],
    lambda rows: torch.add(rows, 1, out=torch.empty(8, DIM)),
    lambda rows: torch.nn.Parameter(rows.detach()),
    lambda rows: torch.nn.functional.layer_norm(rows, [DIM]),
    np.asarray,
    np.from_dlpack,
    torch.as_tensor,
    copy.deepcopy,
    saved_and_loaded,
    copied_into,
    changed_through_a_view,
]


@torch.no_grad()
def test_a_result_serves_wherever_a_tensor_does(comm):
    ours, theirs = twins(comm, "e")
    for use in USES:
        assert_close(use(ours(FLAT)), use(theirs(FLAT)))


def test_gradients_pass_through_changes_in_place(comm):
    for number, use in enumerate((changed_through_a_view, copied_into, torch.relu_)):
        assert_same_training(comm, [twins(comm, str(number))], lambda m, use=use: use(m[0](FLAT)))


def test_a_lookup_that_moves_to_another_device_waits_no_longer(comm):
    rows = corf.torch.Embedding(comm, "moved", 2)(torch.tensor([1]))
    assert not rows._round.done
    assert rows.to("meta", non_blocking=True).device.type == "meta"
    assert rows._round.done


def test_large_bags_are_summed_by_the_server(comm):
    bags = corf.torch.EmbeddingBag(comm, "bags", 16)
    keys = torch.arange(800).reshape(8, 100)
    before = comm.bytes_received
    means = bags(keys).detach().numpy()
    assert comm.bytes_received - before == means.nbytes
    assert_close(means, bags.table.pull(keys).mean(1))


def test_modules_over_one_table_take_one_step_unless_their_rates_differ(cluster):
    with cluster.communicator("async") as comm:
        for name, rates, expected in (("same", (1, 1), -1), ("two", (1, 0.5), -0.5 - 1 / 2**0.5)):
            modules = [
                corf.torch.Embedding(comm, name, 1, optimizer=corf.Adagrad(rate), init=None)
                for rate in rates
            ]
            sum(module(FLAT[:1]) for module in modules).backward()
            comm.step()
            found = modules[0].table.pull(FLAT[0]).item()
            assert found == pytest.approx(expected)
