"""Changing a table's optimizer, clearing it, dropping it and replacing its rows."""

import numpy as np
import pytest
from support import MODES, run, start_python, wait_until

import corf

KEYS = np.arange(300)  # enough to reach every server
ONES = np.ones((len(KEYS), 1))


def step(comm, table):
    table.push(KEYS, ONES)
    comm.step()
    comm.flush()
    (value,) = set(table.pull(KEYS).flat)
    return value


def sgd_table(comm):
    return comm.sparse_table("t", 1, optimizer=corf.SGD(1), reduce="sum")


@pytest.mark.parametrize("mode", MODES)
def test_another_optimizer_keeps_the_values_and_a_state_of_its_form(start_cluster, mode):
    with start_cluster(servers=2).communicator(mode) as comm:
        table, other_handle = sgd_table(comm), sgd_table(comm)
        assert step(comm, table) == -1
        table.set_optimizer(corf.SGD(1, momentum=0.5))
        assert [step(comm, table), step(comm, other_handle)] == [-2, -3.5]
        if mode != "geo":  # where the state is each trainer's own
            table.set_optimizer(corf.SGD(2, momentum=0.25))
            assert step(comm, table) == -3.5 - 2 * (1 + 1.5 / 4)
        with pytest.raises(corf.ConflictError):
            sgd_table(comm)


def test_a_dense_table_and_click_counts_survive_a_change_of_optimizer(comm):
    dense = comm.dense_table("dense", 5000, init=np.arange(5000))
    sparse = comm.sparse_table("sparse", 1, clicks=True)
    sparse.assign([1], [[7]])
    sparse.push_clicks([1], [[3, 2]])
    comm.step()
    for table in (dense, sparse):
        table.set_optimizer(corf.Adam())
    assert (dense.pull() == np.arange(5000)).all()
    assert (sparse.pull(1).tolist(), sparse.pull_clicks(1).tolist()) == ([7], [3, 2])


def test_all_trainers_may_make_the_same_change(start_cluster):
    def train(comm):
        step(comm, table := sgd_table(comm))
        table.set_optimizer(corf.SGD(1, momentum=0.5))
        return [step(comm, table), step(comm, table)]

    assert start_cluster(servers=2, trainers=3).in_threads(3, train, "sync") == [[-6, -10.5]] * 3


@pytest.mark.parametrize("mode", MODES)
def test_clearing_and_dropping(start_cluster, mode):
    with start_cluster(servers=2).communicator(mode) as comm:
        step(comm, table := sgd_table(comm))
        table.clear()
        assert (table.size(), step(comm, table)) == (0, -1)
        table.drop()
        assert not comm.has_table("t")
        with pytest.raises(corf.NotFoundError, match="'t' was dropped"):
            table.pull(KEYS)
        wider = comm.sparse_table("t", 2)
        assert wider.size() == 0
        with pytest.raises(corf.NotFoundError, match="another shape"):
            table.pull(KEYS)


def test_asking_for_a_table_does_not_give_up_ones_first_values(start_cluster):
    def train(comm):
        if comm.rank == 0:
            wait_until(lambda: comm.has_table("t"))
            wait_until(lambda: "opened" in comm.state)
        table = comm.dense_table("t", 1, init=[comm.rank])
        comm.state["opened"] = b""
        return table.pull().item()

    assert start_cluster(trainers=2).in_threads(2, train) == [0, 0]


def test_a_load_can_replace_all_rows_but_a_bad_file_replaces_none(cluster, comm, tmp_path):
    table, good, bad = sgd_table(comm), tmp_path / "good.tsv", tmp_path / "bad.tsv"
    good.write_text("1\t0.5\n2\t1.5\n")
    bad.write_text("1\t0.5\n2\t1.5\t3.5\n")
    for replace in (
        lambda: table.load(good, replace=True),
        lambda: run("corf", "restore", "--coordinator", cluster.address, "--replace", "t", good),
    ):
        table.assign(KEYS, ONES)
        with pytest.raises(corf.Error, match="line 2"):
            table.load(bad, replace=True)
        assert table.size() == len(KEYS)
        replace()
        assert (table.size(), table.pull([1, 2]).tolist()) == (2, [[0.5], [1.5]])


def test_changes_are_in_checkpoints_and_go_back_with_them(start_cluster, tmp_path):
    job = start_cluster(servers=2, checkpoints=tmp_path)
    with job.communicator("sync") as comm:
        gone, table = comm.sparse_table("gone", 1), sgd_table(comm)
        gone.assign(KEYS, ONES)
        step(comm, table)
        comm.checkpoint()
        gone.drop()
        table.set_optimizer(corf.SGD(1, momentum=0.5))
        step(comm, table)
        job.roll_back()
        with pytest.raises(corf.RolledBackError):
            comm.step()
        assert (gone.size(), step(comm, table), step(comm, table)) == (len(KEYS), -2, -3)
        gone.drop()
        table.set_optimizer(corf.SGD(1, momentum=0.5))
        step(comm, table)
        comm.checkpoint()
    job.close()
    with start_cluster(servers=3, checkpoints=tmp_path).communicator("sync") as comm:
        assert not comm.has_table("gone")
        (table := comm.table("t")).lr = 1
        assert step(comm, table) == -5.5


def test_replicas_have_the_changed_table(start_cluster):
    job = start_cluster(servers=3, options=["--replicas", "2"])
    with job.communicator("sync") as comm:
        step(comm, table := sgd_table(comm))
        table.set_optimizer(corf.SGD(1, momentum=0.5))
        step(comm, table)
        job.kill_server(0)
        assert (step(comm, table), comm.rollbacks) == (-3.5, 0)


CHANGES_FOR_EVER = """
import corf, itertools, sys
with corf.Communicator(sys.argv[1], role="client") as comm:
    table = comm.table("t")
    for momentum in itertools.cycle([0.1, 0.2]):
        table.set_optimizer(corf.SGD(1, momentum))
        print(flush=True)
"""


def test_a_member_that_dies_while_it_changes_a_table_leaves_it_whole(cluster, comm):
    keys = np.arange(500_000)
    (table := sgd_table(comm)).assign(keys, keys[:, None])
    with start_python(CHANGES_FOR_EVER, cluster.address) as changer:
        try:
            wait_until(lambda: not is_writable(table))
        finally:
            changer.kill()
    wait_until(lambda: is_writable(table))
    assert (table.pull(keys).ravel() == keys).all()


def is_writable(table):
    try:
        table.assign([0], [[0]])
        table.size()
    except corf.ConflictError:
        return False
    return True
