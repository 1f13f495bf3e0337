import math
import pickle

import numpy as np
import pytest
import torch

import corf
from corf._definitions import table_options
from corf._library import ffi, from_text, lib

OPTIMIZERS = [
    (corf.SGD(0.01), torch.optim.SGD, {}),
    (corf.SGD(0.01, 0.9), torch.optim.SGD, {"momentum": 0.9}),
    (
        corf.SGD(0.01, 0.9, weight_decay=0.1, nesterov=True),
        torch.optim.SGD,
        {"momentum": 0.9, "weight_decay": 0.1, "nesterov": True},
    ),
    (corf.Adagrad(), torch.optim.Adagrad, {}),
    (
        corf.Adagrad(0.05, 0.5, 1e-3, weight_decay=0.1),
        torch.optim.Adagrad,
        {"initial_accumulator_value": 0.5, "eps": 1e-3, "weight_decay": 0.1},
    ),
    (corf.Adam(), torch.optim.Adam, {}),
    (
        corf.Adam(0.01, (0.8, 0.99), 1e-6, 0.1),
        torch.optim.Adam,
        {"betas": (0.8, 0.99), "eps": 1e-6, "weight_decay": 0.1},
    ),
    (corf.Adam(0.01, weight_decay=0.1, decoupled=True), torch.optim.AdamW, {"weight_decay": 0.1}),
]


@pytest.mark.parametrize(("ours", "kind", "settings"), OPTIMIZERS, ids=lambda x: str(x)[:8])
def test_optimizers_follow_torch_for_100_steps(comm, ours, kind, settings):
    random = np.random.default_rng(1)
    start = random.uniform(-0.5, 0.5, (5, 19)).astype("f4")
    dense = comm.dense_table("dense", start.shape, optimizer=ours, init=start)
    sparse = comm.sparse_table("sparse", 19, optimizer=ours)
    sparse.assign(range(5), start)
    whole = torch.tensor(start, requires_grad=True)
    rows = [torch.tensor(row, requires_grad=True) for row in start]
    theirs = kind([whole, *rows], lr=ours.lr, **settings)
    for _ in range(100):
        gradient = random.normal(size=start.shape).astype("f4")
        pushed = np.flatnonzero(random.random(5) < 0.7)
        dense.push(gradient)
        sparse.push(pushed, gradient[pushed])
        comm.step()
        theirs.zero_grad()
        whole.grad = torch.tensor(gradient)
        for key in pushed:
            rows[key].grad = torch.tensor(gradient[key])
        theirs.step()
        pulled = comm.pull({dense: None, sparse: range(5)})
        np.testing.assert_allclose(pulled[dense], whole.detach(), atol=1e-6, rtol=0)
        np.testing.assert_allclose(pulled[sparse], torch.stack(rows).detach(), atol=1e-6, rtol=0)


def test_a_first_step_gives_the_known_values(comm):
    g = np.arange(1.0, 11.0)
    root = np.sqrt(0.1 + g**2)
    cases = {
        corf.Sum(): g,
        corf.Sum(bounds=(-1, 4)): np.minimum(g, 4),
        corf.SGD(0.1): -0.1 * g,
        corf.Adam(0.1): np.full(10, -0.1),
        corf.RowwiseAdagrad(0.1): -0.1 * g / math.sqrt(38.5),
        corf.PaddleAdagrad(0.1, 0.2): -0.1 * g,
        corf.PaddleAdagrad(2): np.maximum(-2 * g, -10),
        corf.PaddleAdagrad(2, bounds=None): -2 * g,
        corf.FTRL(0.1, l1=3, beta=1): -np.maximum(g - 3, 0) * 0.1 / (1 + root),
    }
    for optimizer, expected in cases.items():
        table = comm.sparse_table(repr(optimizer), 10, optimizer=optimizer)
        table.push(7, g)
        comm.step()
        np.testing.assert_allclose(table.pull(7), expected, rtol=1e-6, err_msg=repr(optimizer))


def rowwise_adagrad(w, g, state):
    state["s"] = state.get("s", 0.1) + np.mean(g**2, 1, keepdims=True)
    return w - 0.05 * g / (np.sqrt(state["s"]) + 1e-10)


def paddle_adagrad(w, g, state):
    before = state.get("s", 0)
    state["s"] = before + np.mean(g**2, 1, keepdims=True)
    return w - 0.05 * g * np.sqrt(3 / (3 + before))


def ftrl(w, g, state):
    before = state.get("n", 0.1)
    n = state["n"] = before + g**2
    z = state["z"] = state.get("z", 0) + g - w * (np.sqrt(n) - np.sqrt(before)) / 0.05
    return np.where(abs(z) <= 2, 0, (np.sign(z) * 2 - z) / ((1 + np.sqrt(n)) / 0.05 + 0.5))


@pytest.mark.parametrize(
    ("optimizer", "formula"),
    [
        (corf.RowwiseAdagrad(0.05, 0.1), rowwise_adagrad),
        (corf.PaddleAdagrad(), paddle_adagrad),
        (corf.FTRL(0.05, l1=2, l2=0.5, beta=1), ftrl),
    ],
)
def test_optimizers_that_torch_lacks_follow_their_formulas_for_100_steps(comm, optimizer, formula):
    random = np.random.default_rng(2)
    table = comm.sparse_table("t", 19, optimizer=optimizer)
    expected, state = np.zeros((5, 19)), {}
    for _ in range(100):
        gradient = random.normal(size=expected.shape).astype("f4")
        table.push(range(5), gradient)
        comm.step()
        expected = formula(expected, gradient.astype("f8"), state)
        np.testing.assert_allclose(table.pull(range(5)), expected, atol=1e-6, rtol=0)


def test_a_stale_gradient_is_scaled_down(cluster):
    with cluster.communicator() as slow, cluster.communicator() as fast:
        stale, fresh = (
            comm.sparse_table("t", 1, optimizer=corf.SGD(1, scale_stale=True))
            for comm in (slow, fast)
        )
        stale.pull(0)
        for _ in range(4):
            fresh.pull(0)
            fresh.push(0, [-1])
            fast.step()
            fast.flush()
        assert fresh.pull(0) == 4
        stale.push(0, [-30])  # four pushes came between its pull and it
        slow.flush()
        assert fresh.pull(0) == 4 + 30 / (1 + 4)


def test_optimizers_have_the_defaults_of_c():
    for optimizer, in_c in {
        corf.SGD(0.5): lib.corf_sgd(0.5),
        corf.Adagrad(0.5): lib.corf_adagrad(0.5),
        corf.RowwiseAdagrad(0.5): lib.corf_rowwise_adagrad(0.5),
        corf.PaddleAdagrad(0.5): lib.corf_paddle_adagrad(0.5),
        corf.Adam(0.5): lib.corf_adam(0.5),
        corf.FTRL(0.5): lib.corf_ftrl(0.5),
        corf.Sum(): lib.corf_sum(),
    }.items():
        options = table_options(optimizer=optimizer)
        for field in set(dir(in_c)) - {"reserved"}:
            assert getattr(options.optimizer, field) == getattr(in_c, field), (optimizer, field)


def test_every_failing_status_has_its_exception():
    statuses = {from_text(lib.corf_status_name(n)) for n in ffi.typeof("corf_status").elements}
    exported = [getattr(corf, name) for name in corf.__all__ if name.endswith("Error")]
    assert {error.status for error in exported} - {"UNKNOWN"} == statuses - {"OK", "DONE"}


def test_schedules_follow_their_formulas():
    for schedule, expected in {
        corf.Warmup(10): 1,
        corf.ExponentialDecay(0.5, 10): 0.5**2.5,
        corf.ExponentialDecay(0.5, 10, staircase=True): 0.25,
        corf.ExponentialDecay(0.5, 10, warmup_steps=15): 0.5,
        corf.NaturalExponentialDecay(0.5, 10): math.exp(-1.25),
        corf.InverseTimeDecay(0.5, 10): 1 / 2.25,
        corf.CosineDecay(0.2, 50): 0.6,
        corf.NoamDecay(2, 100): 2 * 26 / 1000,
    }.items():
        assert schedule.factor(25) == pytest.approx(expected), schedule
    assert corf.Warmup(100).factor(25) == pytest.approx(0.25, abs=0.011)


def test_the_rate_and_the_schedule_travel_with_a_handles_pushes(comm):
    halving = corf.ExponentialDecay(0.5, 1)
    table = comm.dense_table("t", (), optimizer=corf.SGD(1), schedule=halving)
    other = comm.dense_table("t", (), optimizer=corf.SGD(3))
    for rate in (1, 1, 16):
        table.lr = rate
        table.push(-1)
        comm.step()
    assert (table.pull(), table.lr, other.lr) == (1 + 0.5 + 4, 16, 3)


def test_initial_values_need_no_row(comm):
    keys = np.arange(2000)
    assert not comm.sparse_table("z", 4, init=corf.Zeros()).pull(keys).any()
    assert (comm.sparse_table("c", 4, init=corf.Constant(3)).pull(keys) == 3).all()
    uniform = comm.sparse_table("u", 4, init=corf.Uniform(2, 3)).pull(keys)
    assert (uniform.min(), uniform.max()) == pytest.approx((2, 3), abs=0.01)
    a, b, c = (
        comm.sparse_table(name, 4, init=corf.Normal(1, 2), seed=seed)
        for name, seed in (("a", 5), ("b", 5), ("other", None))
    )
    assert (a.pull(keys).mean(), a.pull(keys).std()) == pytest.approx((1, 2), abs=0.1)
    assert (a.pull(keys) == b.pull(keys)).all()
    assert (a.pull(keys) != c.pull(keys)).any()
    assert a.size() == 0


def test_rows_are_assigned_and_removed_at_once(comm):
    table = comm.sparse_table("t", 1)
    table.assign([1, 2], [[1], [2]])
    table.assign([2, 3], [[9], [3]], if_absent=True)
    table.remove([1])
    table.prefetch([1, 2, 3])
    assert (table.pull([1, 2, 3]).tolist(), table.size()) == ([[0], [2], [3]], 2)


def test_a_table_opens_by_name_with_its_shape(comm):
    comm.sparse_table("s", 7)
    comm.dense_table("d", np.array([2, 3]), init=np.ones((2, 3)))
    assert comm.table("s").dim == 7
    assert (comm.table("d").shape, comm.table("d").size()) == ((2, 3), 6)
    assert comm.dense_table("d", (2, 3), init=np.zeros((2, 3))).pull().all()
    assert comm.dense_table("line", 5).shape == (5,)
    with pytest.raises(corf.NotFoundError, match="nothing"):
        comm.table("nothing")
    with pytest.raises(corf.ConflictError, match=r"(?s)7.*9|9.*7"):
        comm.sparse_table("s", 9)


def test_a_bad_definition_is_named(comm):
    for message, options in {
        "dim cannot be -1": {"dim": -1},
        "dim cannot be 2.5": {"dim": 2.5},
        "NUL": {"name": "a\0b"},
        "must be a str": {"name": 3},
        "reduce must be one of mean, sum": {"reduce": "max"},
        "such as corf.Adagrad": {"optimizer": torch.optim.SGD},
        "such as corf.Admit": {"admit": 3},
        "admit no key": {"admit": corf.Admit(probability=0)},
        "betas must be a pair": {"optimizer": corf.Adam(betas=0.9)},
        "lr cannot be '1'": {"optimizer": corf.SGD("1")},
        "lr is -1": {"optimizer": corf.SGD(-1)},
    }.items():
        with pytest.raises(corf.InvalidError, match=message):
            comm.sparse_table(**{"name": "t", "dim": 1, **options})
    with pytest.raises(corf.LimitError, match="at most 8 axes"):
        comm.dense_table("t", (1,) * 9)


def test_a_pull_of_many_checks_each_table(cluster, comm):
    sparse, dense = comm.sparse_table("s", 1), comm.dense_table("d", 1)
    assert comm.pull({}) == {}
    with cluster.communicator(role="client") as client:
        for message, tables in {
            "needs keys": {sparse: None},
            "give None": {dense: [1]},
            "takes tables": {"s": [1]},
            "another communicator": {client.table("s"): [1]},
        }.items():
            with pytest.raises(corf.InvalidError, match=message):
                comm.pull(tables)
    with pytest.raises(corf.InvalidError, match="cannot be pickled"):
        pickle.dumps(sparse)


@pytest.mark.parametrize("call", ["pull", "prefetch", "push"])
def test_a_call_with_many_tables_says_what_is_bad_and_where(comm, call):
    first, second = comm.sparse_table("first", 1), comm.sparse_table("second", 1)
    good, bad = (([key], [[1]]) if call == "push" else [key] for key in (1, 1.5))
    with pytest.raises(corf.InvalidError, match="table 'second': keys must be integers"):
        getattr(comm, call)({first: good, second: bad})
    with pytest.raises(corf.InvalidError, match=rf"{call}\(\) takes a mapping .* not list"):
        getattr(comm, call)([(first, good)])


def push_ones(comm, table, keys):
    table.push(keys, np.ones((len(keys), 1)))
    comm.step()


def test_admission_waits_for_sightings_or_takes_a_chance(comm):
    counted = comm.sparse_table("counted", 1, admit=corf.Admit(after=3))
    sizes = []
    for _ in range(3):
        push_ones(comm, counted, [1])
        sizes.append(counted.size())
    assert sizes == [0, 0, 1]
    chanced = comm.sparse_table("chanced", 1, admit=corf.Admit(probability=0.25))
    push_ones(comm, chanced, range(4000))
    assert 850 < chanced.size() < 1150


def test_eviction_keeps_the_recent_rows(comm):
    aged = comm.sparse_table("aged", 1, evict=corf.Evict(after=2))
    bounded = comm.sparse_table("bounded", 1, evict=corf.Evict(max_rows=5120))
    found = np.zeros(1000, bool)
    for step in range(40):
        keys = np.arange(1000) + 1000 * step
        aged.push(keys, np.ones((1000, 1)))
        push_ones(comm, bounded, keys)
    for table in (aged, bounded):
        table.pull(keys, found=found)
        assert found.all()
        table.pull(range(1000), found=found)
        assert not found.any()
    assert bounded.size() <= 5120


def test_a_shrink_keeps_the_rows_with_clicks(comm):
    table = comm.sparse_table("t", 1, clicks=True)
    table.push([1, 2], [[1], [1]])
    table.push_clicks([1, 2], [[4, 2], [4, 0]])
    comm.step()
    table.shrink(decay=0.5, min_score=0.8)
    assert (table.pull_clicks([1, 2]).tolist(), table.size()) == ([[2, 1], [0, 0]], 1)


def test_bags_are_sums_of_rows(comm):
    table = comm.sparse_table("bags", 2)
    table.assign([1, 2, 3], [[1, 10], [2, 20], [4, 40]])
    assert table.pull_bags([[1, 2], [3, 3]]).tolist() == [[3, 30], [8, 80]]
    sums = table.pull_bags([1, 2, 3], [0, 0, 3], weights=[1, 0.5, -1])
    assert sums.tolist() == [[0, 0], [-2, -20]]
    for keys, offsets in ([1, 2], None), ([[1]], [0, 1]), ([1], []), ([1, 2], [0, 1]):
        with pytest.raises(corf.InvalidError, match="offsets"):
            table.pull_bags(keys, offsets)


def test_the_wire_type_rounds_pulls_and_not_the_table(cluster):
    with corf.Communicator(cluster.address, wire_type="bfloat16") as comm:
        table = comm.sparse_table("rounded", 1)
        table.assign(1, [257])
        assert (table.wire_type, table.pull(1).tolist()) == ("bfloat16", [256])
        table.wire_type = "float16"
        assert table.pull(1).tolist() == [257]
        with pytest.raises(corf.InvalidError, match="too large for the wire type float16"):
            table.push(1, [1e5])
        with pytest.raises(corf.InvalidError, match="wire_type must be one of"):
            table.wire_type = "int8"


@pytest.mark.parametrize("mode", ["async", "geo", "sync"])
def test_a_refused_read_fails_no_other_table_of_its_message(start_cluster, mode):
    with start_cluster().communicator(mode, wire_type="float16") as comm:
        before, large, after = (comm.sparse_table(name, 1) for name in ("before", "large", "after"))
        for table, value in (before, 1), (large, 1e5), (after, 3):
            table.assign([7], [[value]])
        comm.prefetch({before: [7], large: [7], after: [7]})
        assert (before.pull([7]).tolist(), after.pull([7]).tolist()) == ([[1]], [[3]])
        with pytest.raises(corf.InvalidError, match=r"'large'.*too large for the wire type"):
            large.pull([7])


@pytest.mark.filterwarnings("error")
def test_scalars_may_be_any_kind_of_number(comm):
    address = comm.coordinator
    values = {"int": 1, "numpy": np.float16(2), "tensor": torch.tensor(3.0, requires_grad=True)}
    for name, value in (values | {"nan": math.nan}).items():
        comm.report_scalar(name, value)
    for wrong in ("4", None, np.ones(2), torch.ones(2), 10**400):
        with pytest.raises(corf.InvalidError, match="a scalar cannot be"):
            comm.report_scalar("wrong", wrong)
    comm.stop()
    assert corf.job_status(address)["scalars"] == {"int": 1, "numpy": 2, "tensor": 3, "nan": None}


def test_offsets_that_are_not_integers_are_named(comm):
    with pytest.raises(corf.InvalidError, match="offsets must be an array of integers"):
        comm.sparse_table("bagged", 2).pull_bags([1, 2], [0.0, 2.0])


def test_many_tables_are_pushed_at_once_or_not_at_all(comm):
    words = comm.sparse_table("words", 2, optimizer=corf.Sum())
    layer = comm.dense_table("layer", (2,), optimizer=corf.Sum())
    rows = ([7, 8, 7], [[1, 2], [3, 4], [5, 6]])
    for bad, text in [
        ({words: rows, layer: [1, math.nan]}, "'layer': value 1 is NaN"),
        ({layer: [1, 2], words: np.ones((2, 2))}, r"needs \(keys, grads\)"),
        ({words: rows, "layer": [1, 2]}, "takes tables"),
        ({words: rows, layer: rows}, "'layer': gradients do not form an array"),
    ]:
        with pytest.raises(corf.InvalidError, match=text):
            comm.push(bad)
    comm.push({words: rows, layer: (1, 2)})
    comm.push({layer: (None, [10, 20])})
    comm.push({})
    comm.step()
    assert words.pull([7, 8]).tolist() == [[6, 8], [3, 4]]
    assert layer.pull().tolist() == [11, 22]
