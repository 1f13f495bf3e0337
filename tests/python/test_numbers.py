"""Learning rates, staleness, admission and overflows give the right numbers in every mode."""

import subprocess
import sys

import numpy as np
import pytest
from support import MODES, run

import corf

KEYS = np.arange(64)
ONES = np.ones((len(KEYS), 1))
LARGEST = float(np.finfo(np.float32).max)


def test_no_rate_that_a_call_accepts_can_fail_a_commit(start_cluster):
    job = start_cluster(servers=2, options=["--replicas", "2"])
    with job.communicator("sync") as comm:
        table = comm.sparse_table("t", 1)
        with pytest.raises(corf.InvalidError, match="learning rate"):
            table.lr = np.nextafter(LARGEST, np.inf)
        table.lr = LARGEST
        table.push(KEYS, 0 * ONES)
        comm.step()
        scheduled = comm.sparse_table("t", 1, schedule=corf.NoamDecay(1e30, 1))
        scheduled.lr = 1e30
        with pytest.raises(corf.InvalidError, match="rate times its schedule"):
            scheduled.push(KEYS, ONES)
        assert table.size() == len(KEYS)
    assert len(corf.job_status(job.address)["servers"]) == 2


@pytest.mark.parametrize("servers", [1, 3])
def test_each_push_of_a_sync_step_counts_at_its_own_rate(start_cluster, servers):
    def train(comm):
        tables = [
            comm.sparse_table(type(rule).__name__, 1, optimizer=rule, reduce="sum")
            for rule in (corf.SGD(), corf.Adagrad())
        ]
        for table in tables:
            for rate, keys in ((1, [1, 2]), (0.5, [2, 3])) if comm.rank == 0 else ((0.25, [3, 4]),):
                table.lr = rate
                table.push(keys, [[rate], [rate]])
        comm.step()
        return [table.pull([1, 2, 3, 4]).ravel().tolist() for table in tables]

    sgd, adagrad = start_cluster(servers=servers, trainers=2).in_threads(2, train, "sync")[0]
    assert sgd == pytest.approx([-1, -1.25, -0.3125, -0.0625])
    assert adagrad == pytest.approx([-1, -0.75, -0.375, -0.25])


def test_a_push_without_a_pull_is_not_stale_but_one_after_the_first_pull_is(cluster):
    with cluster.communicator() as comm, cluster.communicator(role="client") as client:
        table = comm.sparse_table("t", 1, optimizer=corf.SGD(1, scale_stale=True))
        table.pull([0])
        other = client.sparse_table("t", 1, optimizer=corf.SGD(1, scale_stale=True))
        for key in (1, 2, 3):
            other.push([key], [[1]])
            client.flush()
        table.push([0], [[1]])
        comm.flush()
        assert table.pull([0, 1, 2, 3]).ravel().tolist() == [-0.25, -1, -1, -1]


@pytest.mark.parametrize("wire_type", ["float32", "bfloat16"])
def test_admission_in_geo_counts_pushes(cluster, wire_type):
    with cluster.communicator("geo", geo_steps=100, wire_type=wire_type) as comm:
        counted, drawn = (
            comm.sparse_table(name, 1, optimizer=corf.Sum(), admit=admit)
            for name, admit in (("n", corf.Admit(after=3)), ("p", corf.Admit(probability=0.01)))
        )
        for step in range(100):
            keys = [key for key, pushes in enumerate((100, 3, 2)) if step < pushes]
            counted.push(keys, ONES[: len(keys)])
            drawn.push(np.arange(2000), np.ones((2000, 1)))
            comm.step()
        comm.flush()
        assert counted.pull([0, 1, 2]).ravel().tolist() == [100, 3, 0]
        assert drawn.size() / 2000 == pytest.approx(1 - 0.99**100, abs=0.05)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dense", [False, True])
def test_an_update_that_overflows_leaves_its_row_and_is_told(start_cluster, tmp_path, mode, dense):
    job = start_cluster(servers=2, options=["--replicas", "2"])
    with job.communicator(mode) as comm:
        if dense:
            table = comm.dense_table("t", (2, 4096), optimizer=corf.Adagrad(1))
        else:
            table = comm.sparse_table("t", 4096, optimizer=corf.Adagrad(1))
        keys, gradients = [] if dense else [[0, 1]], np.ones((2, 4096))

        def step():
            table.push(*keys, gradients)
            comm.step()
            comm.flush()

        gradients[1, 7] = 2e19
        with pytest.raises(corf.InvalidError, match=r"'t'.*infinity in (block|the row of key) 1"):
            step()
        comm.step()
        comm.flush()
        assert [set(row) for row in table.pull(*keys)] == [{-1}, {0}]
        gradients[1, 7] = 1
        step()
        assert set(table.pull(*keys)[1]) == {-1}
        run("corf", "dump", "--coordinator", job.address, "t", tmp_path / "t.corf")
        assert (comm.restore("again", tmp_path / "t.corf").pull(*keys) == table.pull(*keys)).all()


def test_an_overflow_that_small_gradients_cause_is_told_by_a_later_call(comm):
    table = comm.sparse_table("t", 1, optimizer=corf.SGD(1e9, weight_decay=1e9))
    table.assign([5], [[1]])

    def train():
        for _ in range(5):
            table.push([5], [[0]])
            comm.step()
            table.pull([5])

    with pytest.raises(corf.InvalidError, match="the row of key 5"):
        train()
    assert table.pull([5]).item() == pytest.approx(1e36)


def test_an_overflow_in_the_last_push_fails_a_program_that_does_not_stop(start_cluster):
    program = f"""
import corf
comm = corf.Communicator({start_cluster().address!r})
comm.start()
table = comm.sparse_table("t", 1, optimizer=corf.SGD(4, weight_decay=1))
table.assign([5], [[3e38]])
table.push([5], [[1]])
"""
    ended = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, timeout=60, check=False
    )
    assert ended.returncode == 1
    assert "the row of key 5" in ended.stderr
