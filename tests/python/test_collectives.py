"""Allreduce and broadcast, and a model that follows the trainers as they come and go."""

import concurrent.futures
import contextlib
import re
import sys

import numpy as np
import pytest
import torch
from support import PATIENCE, ROOT, run, wait_until

import corf
import corf.torch


def values_of(rank, count, dtype):
    return (np.random.default_rng(rank).normal(size=count) * 1000).astype(dtype)


@pytest.mark.parametrize("count", [5, 100_003])
def test_every_operation_and_type_agrees_with_numpy_and_between_ranks(start_cluster, count):
    cases = [(op, dtype) for op in ("mean", "sum", "min", "max") for dtype in ("f4", "f8", "i8")]
    results = start_cluster(trainers=3).in_threads(
        3, lambda comm: [comm.allreduce(values_of(comm.rank, count, t), op) for op, t in cases]
    )
    for (op, dtype), *found in zip(cases, *results, strict=True):
        inputs = np.stack([values_of(rank, count, dtype) for rank in range(3)])
        expected = inputs.sum(0) // 3 if (op, dtype) == ("mean", "i8") else getattr(inputs, op)(0)
        assert found[0].dtype == dtype
        assert found[0].tobytes() == found[1].tobytes() == found[2].tobytes()
        np.testing.assert_allclose(found[0], expected, rtol=0, atol=1e-3 if dtype == "f4" else 1e-9)


def test_a_large_array_in_place_at_any_alignment(start_cluster):
    def train(comm):
        values = values_of(comm.rank, (9 << 18) + 3, "f4")[1:]
        copy = values.copy()
        return comm.allreduce(values, "max", out=values), comm.broadcast(copy, 1, out=copy)

    inputs = [values_of(rank, (9 << 18) + 3, "f4")[1:] for rank in range(2)]
    for largest, copy in start_cluster(trainers=2).in_threads(2, train):
        np.testing.assert_array_equal(largest, np.maximum(*inputs))
        np.testing.assert_array_equal(copy, inputs[1])


def test_results_have_the_form_of_the_input(start_cluster):
    def train(comm):
        grid = np.arange(6, dtype=">f4").reshape(2, 3).T * (comm.rank + 1)
        np.testing.assert_array_equal(comm.allreduce(grid, "sum"), grid / (comm.rank + 1) * 3)
        assert comm.allreduce(comm.rank) == 0
        assert comm.allreduce(float(comm.rank)) == 0.5
        assert np.isnan(comm.allreduce([np.nan if comm.rank else 1, 1.0], "min")[0])
        assert np.isnan(comm.allreduce([1 if comm.rank else np.nan, 1.0], "max")[0])
        tensor = torch.full((2, 2), comm.rank + 1.0, requires_grad=True)
        assert comm.allreduce(tensor, "MAX", out=tensor) is tensor
        assert tensor.eq(2).all()
        half = comm.broadcast(torch.tensor([comm.rank], dtype=torch.bfloat16), root=1)
        torch.testing.assert_close(half, torch.ones(1, dtype=torch.bfloat16))
        assert comm.broadcast(b"rank %d" % comm.rank) == b"rank 0"
        assert comm.broadcast(np.array([comm.rank + 2j])) == [2j]
        with pytest.raises(corf.ConflictError, match=r"rank 0 .* 1 float64.* rank 1 .* 2 float64"):
            comm.allreduce(np.zeros(comm.rank + 1))

    start_cluster(trainers=2).in_threads(2, train)


def test_alone_a_trainer_gets_its_input_and_bad_calls_are_refused(cluster, comm):
    values = values_of(0, 100_000, "f4")
    assert comm.allreduce(values).tobytes() == comm.broadcast(values).tobytes() == values.tobytes()
    assert comm.allreduce(values, out=values).tobytes() == values_of(0, 100_000, "f4").tobytes()
    for call, text in [
        (lambda: comm.allreduce(np.zeros(2, "i4")), "not int32"),
        (lambda: comm.allreduce(np.zeros(2, "c8")), "not complex64"),
        (lambda: comm.allreduce(1.0, "median"), "median"),
        (lambda: comm.allreduce(values, out=values[::2]), "contiguous"),
        (lambda: comm.allreduce(values, out=np.zeros(3)), "shape"),
        (lambda: comm.broadcast([None]), "objects"),
        (lambda: comm.broadcast(1, root=1), "no root 1"),
        (lambda: [comm.allreduce(1.0) for _ in comm.batches(1)], "batch loop"),
    ]:
        with pytest.raises(corf.InvalidError, match=text):
            call()
    with cluster.communicator(role="client") as client, pytest.raises(corf.InvalidError):
        client.allreduce(1.0)


def test_replicas_follow_one_process_while_trainers_come_and_go(cluster):
    inputs = torch.randn(12 * 4, 8, 3, generator=torch.Generator().manual_seed(0))

    def make(seed):
        model = torch.nn.Linear(3, 1)
        model.unused = torch.nn.Parameter(torch.ones(1))
        for parameter in model.parameters():
            torch.nn.init.constant_(parameter, seed + 1)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.1, weight_decay=0.1)
        return model, optimizer, lambda i: (model(inputs[i]) - inputs[i, :, :1]).square().mean()

    def train(seed, last_step, pool):
        model, optimizer, loss_of = make(seed)
        with cluster.communicator() as comm:
            replica = corf.torch.Replica(comm, model, optimizer, batches_per_step=4)
            while replica.steps < last_step:
                if seed == 0 and replica.steps == 3:
                    others.extend([pool.submit(train, 1, 6, pool), pool.submit(train, 2, 12, pool)])
                    wait_until(lambda: comm.world_size == 3)
                replica.step(loss_of)
        return model

    others = []
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        train(0, 9, pool)
        last = others[1].result(PATIENCE)
    model, optimizer, loss_of = make(0)
    for step in range(12):
        optimizer.zero_grad()
        (sum(loss_of(4 * step + slot) for slot in range(4)) / 4).backward()
        optimizer.step()
    torch.testing.assert_close(last.state_dict(), model.state_dict())


def replica_of(comm, batches_per_step=2):
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    replica = corf.torch.Replica(comm, model, optimizer, batches_per_step=batches_per_step)
    return replica, lambda i: model(torch.ones(1)).square().sum()


def test_a_replica_goes_on_after_a_time_out_for_a_slow_newcomer(cluster):
    def join_in():
        other, loss_of = replica_of(slow)
        return other.step(loss_of), other.steps

    with cluster.communicator(timeout=1) as comm, concurrent.futures.ThreadPoolExecutor(1) as pool:
        replica, loss_of = replica_of(comm)
        replica.step(loss_of)
        with cluster.communicator() as slow:
            wait_until(lambda: comm.world_size == 2)
            with pytest.raises(corf.TimeoutError, match="trainer-1"):
                replica.step(loss_of)
            theirs = pool.submit(join_in)
            while replica.steps == 1:
                with contextlib.suppress(corf.TimeoutError):
                    loss = replica.step(loss_of)
            assert theirs.result() == (loss, 2)


def test_replicas_must_agree_on_the_global_batch(start_cluster):
    with pytest.raises(corf.ConflictError, match="is 2 on rank 0, but 3 here"):
        start_cluster(trainers=2).in_threads(2, lambda comm: replica_of(comm, 2 + comm.rank))


def test_the_example_learns_on_two_trainers():
    example = ROOT / "examples" / "python" / "replicas.py"
    output = run("corf", "run", "--trainers", "2", "--", sys.executable, example)
    assert float(re.findall(r"loss (\S+)", output)[-1]) < 0.05
