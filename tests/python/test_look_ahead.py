"""Look-ahead in SYNC: what was prefetched is there at the commit, and has the bits of a pull."""

import json
import warnings

import numpy as np
import pytest
from support import run

import corf
from _corf_programs import NATIVE

KEYS = np.arange(2000)
DIM = 16
ONES = np.ones((len(KEYS), DIM), np.float32)


def open_model(comm, **options):
    rows = comm.sparse_table(
        "rows", DIM, optimizer=corf.Adagrad(0.1), init=corf.Normal(0, 1), clicks=True, **options
    )
    layer = comm.dense_table("layer", (2048,), optimizer=corf.SGD(0.1), init=corf.Normal(0, 1))
    return rows, layer


def pull_anew(table, keys):
    """A pull that asks which keys have rows is never served by a prefetch."""
    return table.pull(keys, found=np.empty(len(keys), bool))


def test_only_the_rows_that_a_step_has_written_come_again(start_cluster):
    with start_cluster(servers=2).communicator("sync") as comm:
        rows, _ = open_model(comm)
        for step in range(3):  # the servers keep track of writes from the second on
            before = comm.bytes_received
            rows.prefetch(KEYS)
            rows.push(KEYS[step::50], ONES[step::50])
            comm.step()
            ahead = rows.pull(KEYS)
            received = comm.bytes_received - before
            assert np.array_equal(ahead, pull_anew(rows, KEYS))
        assert ONES.nbytes < received < 1.2 * ONES.nbytes


def test_a_pull_after_a_prefetch_sends_nothing(start_cluster):
    with start_cluster(servers=2).communicator("sync") as comm:
        rows, layer = open_model(comm)
        other = comm.sparse_table("other", 4)
        tables = {rows: KEYS, other: KEYS[:50], layer: None}
        sent = []
        for _ in range(10):
            before = comm.bytes_sent
            comm.pull(tables)
            sent.append(comm.bytes_sent - before)
            comm.prefetch(tables)
            comm.push({rows: (KEYS, ONES), layer: np.ones(2048)})
            comm.step()
        assert sent[0] > 0
        assert 0 in sent[1:]  # on a busy machine, some leases may run out


CHANGES = {
    "assign": lambda comm, rows: rows.assign(KEYS[:9], ONES[:9]),
    "remove": lambda comm, rows: rows.remove(KEYS[:9]),
    "push": lambda comm, rows: (rows.push(KEYS[:9], ONES[:9]), comm.flush()),
    "shrink": lambda comm, rows: rows.shrink(),
    "clear": lambda comm, rows: rows.clear(),
}


@pytest.mark.parametrize("when", ["before the commit", "after the commit"])
@pytest.mark.parametrize(
    ("who", "change"),
    [("itself", "assign"), ("itself", "clear"), *(("another", c) for c in CHANGES)],
)
def test_a_pull_sees_what_was_changed_since_the_prefetch(start_cluster, who, change, when):
    job = start_cluster()
    with job.communicator("sync") as comm, job.communicator(role="client") as client:
        rows, _ = open_model(comm)
        changer = (comm, rows) if who == "itself" else (client, client.table("rows"))
        for _ in range(2):
            rows.prefetch(KEYS)
            rows.push(KEYS, ONES)
            comm.step()
            unchanged = rows.pull(KEYS)
        rows.prefetch(KEYS)
        if when == "after the commit":
            comm.step()
        CHANGES[change](*changer)
        if when == "before the commit":
            comm.step()
        ahead = rows.pull(KEYS)
        assert np.array_equal(ahead, pull_anew(rows, KEYS))
        assert not np.array_equal(ahead, unchanged)


def test_a_dense_table_that_follows_the_commits_shows_an_assignment(start_cluster):
    job = start_cluster()
    with job.communicator("sync") as comm, job.communicator(role="client") as client:
        _, layer = open_model(comm)
        for value in range(3):
            layer.pull()
            comm.step()
            client.table("layer").assign(np.full(2048, value))
            assert (layer.pull() == value).all()


@pytest.mark.parametrize("eviction", [corf.Evict(after=1), corf.Evict(max_rows=512)], ids=str)
def test_a_prefetched_row_may_be_evicted(start_cluster, eviction):
    with start_cluster().communicator("sync") as comm:
        rows, _ = open_model(comm, evict=eviction)
        for step in range(5):
            rows.prefetch(KEYS)
            rows.push(KEYS[step::5], ONES[step::5])
            comm.step()
            assert np.array_equal(rows.pull(KEYS), pull_anew(rows, KEYS))
        assert rows.size() < len(KEYS) / 2


BATCHES = 36


def keys_of(batch):
    return np.random.default_rng(batch).zipf(1.2, 300) % 1000


def train(comm, ahead, upset=lambda batch: None):
    """Returns the model. Every fifth guess is wrong."""
    rows, layer = open_model(comm)
    loop = comm.batches(BATCHES)
    for turn, batch in enumerate(loop):
        keys = keys_of(batch)
        pulled = comm.pull({rows: keys, layer: None})
        for _ in range(min(ahead, 1) if turn > 0 else ahead):
            if (coming := loop.reserve()) is not None:
                comm.prefetch({rows: keys_of(coming + (coming % 5 == 4))})
        upset(batch)
        gradient = np.sin(pulled[rows] + pulled[layer][:DIM])
        comm.push({rows: (keys, gradient), layer: pulled[layer] * gradient[0, 0]})
    return rows.pull(KEYS).tobytes(), layer.pull().tobytes()


@pytest.mark.parametrize("fault", ["failover", "drain", "rollback"])
def test_look_ahead_changes_no_bit_through_a_fault(start_cluster, tmp_path, fault):
    with start_cluster().communicator("sync", batches_per_step=3) as comm:
        expected = train(comm, ahead=0)
    replicas = "2" if fault == "failover" else "1"
    job = start_cluster(
        servers=2, trainers=2, options=["--replicas", replicas], checkpoints=tmp_path
    )
    faults = {
        "failover": lambda: job.kill_server(0),
        "drain": job.servers[0].terminate,
        "rollback": job.roll_back,
    }
    pending = {BATCHES // 3: faults[fault]}

    def upset(batch):
        pending.pop(batch, lambda: None)()

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", corf.RollbackWarning)
        models = job.in_threads(
            2, lambda comm: train(comm, 1 + 2 * comm.rank, upset), "sync", batches_per_step=3
        )
    assert not pending
    assert models == [expected] * 2


def test_trainers_that_stop_after_a_step_begin_no_batch_that_they_had_reserved(start_cluster):
    def train_until_stopped(comm):
        rows, _ = open_model(comm)
        loop = comm.batches(BATCHES)
        for _ in loop:
            loop.reserve()
            rows.push(KEYS, ONES)
            loop._step()  # as an optimizer does
            if comm.global_step == 3:
                loop.stop()
        return comm.global_step

    job = start_cluster(trainers=2)
    assert job.in_threads(2, train_until_stopped, "sync", batches_per_step=2) == [3, 3]


def test_a_step_in_which_the_loop_was_stopped_is_completed_after_a_rollback(
    start_cluster, tmp_path
):
    job = start_cluster(checkpoints=tmp_path)
    with job.communicator("sync", batches_per_step=1) as comm, warnings.catch_warnings():
        warnings.simplefilter("ignore", corf.RollbackWarning)
        rows, _ = open_model(comm)
        loop = comm.batches(BATCHES)
        trained = []
        for batch in loop:
            loop.reserve()
            trained.append(batch)
            if trained == [0, 1, 2]:
                loop.stop()
                comm.checkpoint()
                job.roll_back()
            rows.push(KEYS, ONES)
            loop._step()
        assert (trained, comm.global_step) == ([0, 1, 2, 2], 3)


def test_a_prefetch_names_its_bad_input(comm):
    rows, layer = open_model(comm)
    for tables, message in [
        ({"rows": KEYS}, "takes tables"),
        ({rows: None}, "needs keys"),
        ({layer: KEYS}, "is dense"),
    ]:
        with pytest.raises(corf.InvalidError, match=message):
            comm.prefetch(tables)


def test_a_distant_trainer_pulls_the_right_values():
    """The benchmark checks every pull, and only a distant trainer's reports are relayed."""
    output = run(f"{NATIVE}/corf", "bench", "--json", "--rows=1000", "--rounds=5", "R-prefetch")
    assert list(json.loads(output)["workloads"]) == ["R-prefetch"]


@pytest.mark.parametrize("batches_per_step", [1, 3])
def test_look_ahead_changes_no_bit_after_steps_in_another_mode(start_cluster, batches_per_step):
    """Those steps have had no commits, from which the servers would know of them."""
    models = []
    for ahead in 0, 1:
        job = start_cluster()
        with job.communicator("async") as comm:
            for _ in range(5):
                comm.step()
        with job.communicator("sync", batches_per_step=batches_per_step, timeout=10) as comm:
            assert comm.global_step == 5
            models.append(train(comm, ahead))
    assert models[0] == models[1]
