"""Tables that store their values as float16."""

import shutil

import numpy as np
import pytest
import torch
from support import MODES, ROOT, run

import corf
import corf.torch

KEYS = np.arange(300)
SAMPLES = ROOT / "tests" / "samples"


def nearest(values):
    return np.asarray(values, np.float16).astype(np.float32)


def open_rows(comm, name="rows", dtype="float16", **options):
    defaults = {"optimizer": corf.Adagrad(lr=0.05), "init": corf.Normal(0, 1), "seed": 1}
    return comm.sparse_table(name, 5, dtype=dtype, **defaults | options)


def train(comm, table, steps):
    for step in steps:
        keys = np.random.default_rng(step).choice(KEYS, 200)
        table.push(keys, table.pull(keys) + np.float32(0.1))
        comm.step()
    comm.flush()
    return table.pull(KEYS)


def test_the_dtype_is_part_of_the_definition(cluster, comm):
    table = open_rows(comm)
    assert table.dtype == comm.table("rows").dtype == "float16"
    assert open_rows(comm, dtype=np.float16).dtype == open_rows(comm, dtype=torch.half).dtype
    with pytest.raises(corf.ConflictError, match="dtype=float16"):
        open_rows(comm, dtype="float32")
    with pytest.raises(corf.InvalidError, match="dtype must be one of float32, float16"):
        open_rows(comm, dtype="bfloat16")
    assert comm.sparse_table("plain", 1).dtype == "float32"
    assert [t["dtype"] for t in corf.job_status(cluster.address)["tables"]] == [
        "float16",
        "float32",
    ]


def test_initial_and_assigned_values_are_rounded_to_the_nearest(comm):
    table, exact = open_rows(comm), open_rows(comm, "exact", "float32")
    values = exact.pull(KEYS)
    assert np.array_equal(table.pull(KEYS), nearest(values))
    table.assign(KEYS, values * 3)
    assert np.array_equal(table.pull(KEYS), nearest(values * 3))


@pytest.mark.parametrize("mode", MODES)
def test_tiny_updates_add_up_and_an_overflow_is_undone(cluster, mode):
    with cluster.communicator(mode, **{"geo_steps": 1} if mode == "geo" else {}) as comm:
        table = open_rows(comm, optimizer=corf.SGD(1), init=corf.Constant(1.5))
        for _ in range(100):
            table.push(KEYS, np.full((300, 5), 1e-4, np.float32))  # a tenth of float16's gap
            comm.step()
        comm.flush()
        values = table.pull(KEYS)
        assert np.array_equal(values, nearest(values))
        assert values.mean() == pytest.approx(1.49, abs=5e-4)

        with pytest.raises(corf.InvalidError, match=r"row of key 7 \(float16 holds at most 65504"):  # noqa: PT012
            table.push([7], np.full((1, 5), 1e5, np.float32))
            for _ in range(2):
                comm.step()
                comm.flush()
                table.pull(KEYS)
        comm.flush()
        assert np.array_equal(table.pull(KEYS), values)


@pytest.mark.parametrize("suffix", [".corf", ".csv", ".npy"])
def test_a_value_beyond_the_range_is_refused_and_nothing_changes(cluster, comm, tmp_path, suffix):
    table, large = open_rows(comm), open_rows(comm, "large", "float32")
    before = train(comm, table, range(2))
    values = np.ones((300, 5), np.float32)
    values[250, 3] = 1e5
    large.assign(KEYS, values)
    large.save(path := tmp_path / f"large{suffix}")
    refusal = "key 250, column 3 is 100000, and its dtype, float16, holds at most 65504"
    with pytest.raises(corf.InvalidError, match=refusal):
        table.assign(KEYS, values)
    with pytest.raises(corf.InvalidError, match=refusal):
        table.load(path, replace=True)
    assert np.array_equal(table.pull(KEYS), before)
    with pytest.raises(AssertionError, match=refusal):
        run("corf", "restore", "--coordinator", cluster.address, "--dtype=float16", "new", path)
    assert len(corf.job_status(cluster.address)["tables"]) == 2


def test_a_dump_changes_its_dtype_and_keeps_its_state(cluster, comm, tmp_path):
    exact = open_rows(comm, "exact", "float32")
    exact.assign(KEYS, exact.pull(KEYS))
    values = train(comm, exact, range(5))
    exact.save(path := tmp_path / "exact.corf")
    run("corf", "restore", "--coordinator", cluster.address, "--dtype=float16", "rows", path)
    table = open_rows(comm)
    assert np.array_equal(table.pull(KEYS), nearest(values))
    assert train(comm, table, [5]) == pytest.approx(train(comm, exact, [5]), abs=4e-3)
    table.save(path)
    exact.load(path)
    assert np.array_equal(exact.pull(KEYS), table.pull(KEYS))


def test_another_optimizer_keeps_the_values_and_the_clicks(comm):
    table = open_rows(comm, clicks=True)
    table.assign(KEYS, table.pull(KEYS))
    table.push_clicks(KEYS, np.full((300, 2), 100_001, np.float32))
    values = train(comm, table, range(3))
    table.set_optimizer(corf.Adam(lr=0.01))
    assert table.dtype == "float16"
    assert np.array_equal(table.pull(KEYS), values)
    assert (table.pull_clicks(KEYS) == 100_001).all()


def test_a_resume_on_other_servers_and_partitions_gives_the_same_bits(
    start_cluster, comm, tmp_path
):
    expected = train(comm, open_rows(comm), range(8))
    folder = tmp_path / "checkpoints"
    first = start_cluster(servers=2, checkpoints=folder, options=["--partitions", "7"])
    with first.communicator("sync") as trainer:
        saved = train(trainer, open_rows(trainer), range(4))
        trainer.checkpoint()
    first.close()
    run("corf", "dump", "--from", folder, "rows", tmp_path / "rows.npz")
    dumped = np.load(tmp_path / "rows.npz")
    assert np.array_equal(dumped["values"], saved[dumped["keys"]])

    second = start_cluster(checkpoints=folder, options=["--partitions", "50"])
    with second.communicator("sync") as trainer:
        assert np.array_equal(train(trainer, open_rows(trainer), range(4, 8)), expected)


def test_the_samples_hold_their_rows(start_cluster, comm, tmp_path):
    """Both were written after train(range(4)), and are never written again."""
    table = open_rows(comm)
    saved, expected = train(comm, table, range(4)), train(comm, table, range(4, 8))
    table.load(SAMPLES / "formats" / "sparse-1-float16.corf", replace=True)
    assert np.array_equal(table.pull(KEYS), saved)

    folder = shutil.copytree(SAMPLES / "checkpoints-2-float16", tmp_path / "checkpoints")
    with start_cluster(checkpoints=folder).communicator("sync") as trainer:
        assert np.array_equal(train(trainer, open_rows(trainer), range(4, 8)), expected)


def test_a_converted_model_stays_near_the_original(comm):
    def fit(model):
        optimizer = torch.optim.Adagrad(model.parameters(), lr=0.05, initial_accumulator_value=1)
        for step in range(10):
            optimizer.zero_grad()
            model(torch.arange(step, step + 10)).square().sum().backward()
            optimizer.step()
        return model

    def build():
        torch.manual_seed(0)
        return torch.nn.Sequential(torch.nn.Embedding(20, 8), torch.nn.Linear(8, 1))

    expected = fit(build())[0].weight.detach()
    model = fit(corf.torch.convert(comm, build(), dtype="float16"))
    weight = corf.torch.to_torch(model)[0].weight.detach()
    assert comm.table("0.weight").dtype == "float16"
    assert torch.equal(weight, weight.half().float())
    torch.testing.assert_close(weight, expected, atol=0.01, rtol=0)


def test_a_module_and_its_copy_agree_on_keys_without_rows(comm):
    module = corf.torch.Embedding(comm, "rows", 4, init=corf.Uniform(0, 1), dtype="float16")
    keys = torch.arange(10)
    assert module.table.dtype == "float16"
    assert torch.equal(corf.torch.to_torch(module)(keys), module(keys))
    with pytest.raises(corf.InvalidError, match='dtype="float16"'):
        corf.torch.Embedding(comm, "other", 4, dtype=torch.float16)
