"""Modes, steps, batch loops and the job's state."""

import concurrent.futures
import itertools
import threading
import time

import numpy as np
import pytest
from support import MODES, PATIENCE, wait_until

import corf


def counter(comm):
    return comm.sparse_table("counter", 1, optimizer=corf.SGD(1), reduce="sum")


@pytest.mark.parametrize("mode", MODES)
def test_steps_of_three_trainers_sum_exactly(start_cluster, mode):
    def train(comm):
        table = counter(comm)
        seen = comm.rank, comm.world_size, comm.mode
        for step in range(20 + comm.rank):
            table.push([0, step % 2 + 1], [[-1], [-2]])
            comm.step()
        comm.barrier()
        return seen, table.pull([0, 1, 2]).ravel().tolist()

    results = start_cluster(servers=2, trainers=3).in_threads(3, train, mode.upper())
    assert results == [((rank, 3, mode), [63, 64, 62]) for rank in range(3)]


@pytest.mark.parametrize("mode", MODES)
def test_every_batch_of_every_epoch_is_trained_once(start_cluster, mode):
    def train(comm):
        table = counter(comm)
        for epoch in range(2):
            loop = comm.batches(50)
            assert loop.epoch == epoch
            for batch in loop:
                table.push(batch, [-1 - epoch])
        return table.pull(range(51)).ravel().tolist()

    results = start_cluster(trainers=3).in_threads(3, train, mode, batches_per_step=4)
    assert results == [[3] * 50 + [0]] * 3


def test_a_restarted_program_passes_through_finished_epochs(cluster):
    with cluster.communicator() as comm:
        assert list(comm.batches(3)) == [0, 1, 2]
    with cluster.communicator() as comm:
        assert [list(comm.batches(3)) for _ in range(2)] == [[], [0, 1, 2]]
    with cluster.communicator() as comm:
        assert list(comm.batches(3, epoch=1)) == []


def test_an_epoch_that_this_communicator_has_passed_is_refused(comm):
    assert list(comm.batches(2)) == [0, 1]
    with pytest.raises(corf.InvalidError, match=r"epoch 0 would have no batches.*next is 1"):
        comm.batches(2, epoch=0)
    for epoch in (1, 2):
        assert next(iter(comm.batches(2, epoch))) == 0
    with pytest.raises(corf.InvalidError, match="epoch 1 would have no batches"):
        comm.batches(2, epoch=1)
    assert list(comm.batches(2, epoch=2)) == [0, 1]


@pytest.mark.parametrize("mode", MODES)
def test_a_trainer_that_comes_after_the_last_batch_has_an_empty_loop(cluster, mode):
    with cluster.communicator(mode, batches_per_step=2) as first:
        assert list(first.batches(3)) == [0, 1, 2]
        generation = first.generation
        with cluster.communicator(mode, batches_per_step=2) as late:
            assert (list(late.batches(3)), late.rank, late.world_size) == ([], 1, 2)
            assert late.generation > generation


def test_no_trainer_runs_further_ahead_than_the_staleness(start_cluster):
    def train(comm):
        table, lead = counter(comm), 0
        for step in range(1, 41):
            if comm.rank == 1:
                time.sleep(0.005)
            table.push(comm.rank, [-1])
            comm.step()
            lead = max(lead, step - table.pull(1 - comm.rank).item())
        return lead

    assert max(start_cluster(trainers=2).in_threads(2, train, "half_async", staleness=2)) <= 2


def test_leaving_a_loop_gives_the_batch_back_without_its_pushes(comm):
    table = counter(comm)
    loop = comm.batches(4)
    for batch in loop:
        table.push(batch, [-1])
        if batch == 2:
            break
    assert table.pull(range(4)).ravel().tolist() == [1, 1, 0, 0]
    with pytest.raises(corf.InvalidError, match="again for each epoch"):
        iter(loop)
    with pytest.raises(corf.InvalidError, match="inside it"):
        loop.stop()
    assert list(comm.batches(4, epoch=0)) == [2, 3]
    assert table.pull(range(4)).ravel().tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize("mode", MODES)
def test_one_trainer_stops_an_endless_loop_for_all(start_cluster, mode):
    def train(comm):
        table, trained = counter(comm), 0
        for batch in (loop := comm.batches(None)):
            table.push(0, [-1])
            trained += 1
            if batch == 30:
                loop.stop()
        return trained, table.pull(0).item()

    results = start_cluster(trainers=2).in_threads(2, train, mode, batches_per_step=2)
    trained, totals = zip(*results, strict=True)
    assert totals == (sum(trained), sum(trained))


def test_reserved_batches_come_later(comm):
    loop = comm.batches(5)
    first = next(loop)
    reserved = list(itertools.islice(iter(loop.reserve, None), 2))
    assert (first, reserved, list(loop)) == (0, [1, 2], [1, 2, 3, 4])
    assert loop.reserve() is None


def test_a_batch_that_keeps_failing_is_named(cluster):
    def fail_at_batch_7(comm):
        for batch in comm.batches(9, epoch=0):
            if batch == 7:
                raise ZeroDivisionError

    with cluster.communicator("sync", batches_per_step=1, max_attempts=2) as comm:
        for _ in range(2):
            with pytest.raises(ZeroDivisionError):
                fail_at_batch_7(comm)
        with pytest.raises(corf.AbortedError, match="batch 7"):
            fail_at_batch_7(comm)
        comm.abort("the test is over")


def test_misuse_of_a_loop_is_refused(comm):
    for arguments in ((-1,), (2.5,), (3, -1)):
        with pytest.raises(corf.InvalidError, match="cannot be"):
            comm.batches(*arguments)
    for _ in comm.batches(1):
        with pytest.raises(corf.InvalidError):
            comm.step()
        with pytest.raises(corf.InvalidError):
            comm.batches(1)


def test_threads_meet_in_one_step(cluster):
    with cluster.communicator("sync", threads=2) as comm:
        table = counter(comm)

        def train(steps):
            for _ in range(steps):
                table.push(0, [-1])
                comm.step()
            comm.withdraw()

        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            list(pool.map(train, (3, 5)))
        assert (table.pull(0).item(), comm.global_step) == (8, 5)


def test_a_thread_that_is_slow_to_return_from_a_step_costs_another_none(comm):
    class Dawdler(corf._session.Follower):
        def _pull(self):
            if threading.current_thread() is not threading.main_thread():
                dawdling.set()
                assert released.wait(PATIENCE)

    dawdling, released = threading.Event(), threading.Event()
    comm._session.followers.append(Dawdler())
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        slow = pool.submit(comm.step)
        assert dawdling.wait(PATIENCE)
        comm.step()
        released.set()
        slow.result()
    assert comm.global_step == 2


def test_a_client_watches_without_a_rank(cluster, comm):
    table = counter(comm)
    with cluster.communicator(role="client") as client:
        table.push(0, [-1])
        comm.step()
        wait_until(lambda: client.global_step == 1)
        assert (client.rank, client.rollbacks, client.table("counter").pull(0)) == (-1, 0, 1)
        assert comm.world_size == 1


def test_state_is_a_mapping_that_all_members_share(cluster, comm):
    comm.state["offset"] = b"\0\xff"
    comm.state.update({"é": bytearray(), "gone": memoryview(np.arange(3))})
    with cluster.communicator(role="client") as client:
        del client.state["gone"]
        assert dict(client.state) == {"offset": b"\0\xff", "é": b""}
    assert (len(comm.state), "gone" in comm.state, comm.state.get("gone")) == (2, False, None)
    with pytest.raises(KeyError):
        del comm.state["gone"]
    with pytest.raises(corf.InvalidError, match="holds bytes, not int"):
        comm.state["best"] = 3
    with pytest.raises(corf.LimitError):
        comm.state["large"] = bytes(17 << 20)
