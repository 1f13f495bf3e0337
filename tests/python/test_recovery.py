"""Checkpoints, and jobs that lose a server, drain one, or end and resume."""

import contextlib
import warnings

import numpy as np
import pytest
import torch
from support import MODES, wait_until

import corf
import corf.torch

KEYS = np.arange(100)  # enough to reach every server
ONES = np.ones((len(KEYS), 1))


@pytest.fixture
def job(start_cluster, tmp_path):
    return start_cluster(servers=2, checkpoints=tmp_path)


def counter(comm):
    return comm.sparse_table("counter", 1, optimizer=corf.Sum(), reduce="sum")


def test_a_checkpoint_needs_a_folder(comm):
    with pytest.raises(corf.InvalidError, match="--checkpoint-dir"):
        comm.checkpoint()


@pytest.mark.parametrize("mode", MODES)
def test_a_killed_job_resumes_from_its_checkpoint(job, start_cluster, tmp_path, mode):
    with job.communicator(mode) as comm:
        table = counter(comm)
        comm.state["offset"] = b"7"
        numbers = []
        for _ in range(2):
            for _ in range(3):  # quicker than heartbeats tell of them
                table.push(KEYS, ONES)
                comm.step()
            numbers.append(comm.checkpoint())
        assert numbers[0] < numbers[1]
    job.close()
    with start_cluster(servers=3, checkpoints=tmp_path).communicator(mode) as comm:
        assert (comm.global_step, comm.state["offset"]) == (6, b"7")
        assert (comm.table("counter").pull(KEYS) == 6).all()


@pytest.mark.parametrize("mode", MODES)
def test_a_loop_redoes_its_work_and_warns_once_of_each_rollback(job, mode):
    given = []

    def train():
        for _ in range(2):
            for batch in comm.batches(12):
                table.push(KEYS, ONES)
                given.append(batch)
                if len(given) in (5, 17):  # in the first loop's middle, and in its last batch
                    job.roll_back()
                    if mode in ("async", "geo"):  # which would go on until the news came
                        wait_until(lambda: comm.rollbacks == 1 + (len(given) == 17))

    with job.communicator(mode, batches_per_step=2) as comm:
        table = counter(comm)
        with pytest.warns(corf.RollbackWarning, match="back to its last checkpoint") as caught:
            train()
        assert [each.filename for each in caught] == [__file__] * 2
        assert given == [*range(5), *range(12), *range(12), *range(12)]
        assert (table.pull(KEYS) == 24).all()


def test_the_servers_that_remain_go_on_for_every_trainer(start_cluster, tmp_path):
    def train(comm):
        table = counter(comm)
        for batch in comm.batches(30):
            table.push(KEYS, ONES * batch)
            if batch == 20:
                job.kill_server(0)
        return comm.rollbacks, set(table.pull(KEYS).flat)

    options = ["--heartbeat-timeout", "2"]  # and so the wait for the server's return
    job = start_cluster(servers=2, trainers=3, checkpoints=tmp_path, options=options)
    with pytest.warns(corf.RollbackWarning):
        assert job.in_threads(3, train, "sync", batches_per_step=4) == [(1, {435})] * 3


@pytest.mark.parametrize("mode", MODES)
def test_a_plain_step_raises_once_and_takes_a_shared_module_back(job, mode):
    def step():
        model(torch.ones(1)).backward()
        comm.step()

    def values():
        comm.barrier()
        return model.weight.item(), model.bias.item()

    model = torch.nn.Linear(1, 1)
    with job.communicator(mode) as comm:
        corf.torch.share(comm, model, corf.SGD(1))
        step()
        saved = values()
        comm.checkpoint()
        step()
        assert values() == pytest.approx(np.subtract(saved, 1))
        model.bias.requires_grad_(False)
        job.roll_back()
        wait_until(lambda: comm.rollbacks == 1)
        with pytest.raises(corf.RolledBackError, match="global step 1"):
            comm.step()
        assert (model.weight.item(), model.bias.item()) == saved
        step()
        assert values() == pytest.approx(np.subtract(saved, (1, 0)))


def test_trainers_that_follow_the_global_step_lose_and_repeat_nothing(start_cluster, tmp_path):
    def train(comm):
        table = counter(comm)
        while (step := comm.global_step) < 30:
            with contextlib.suppress(corf.RolledBackError):
                table.push(step, [1])
                if (comm.rank, step) == (1, 15) and not comm.rollbacks:
                    job.roll_back()
                comm.step()
                if step % 10 == 0:
                    comm.checkpoint()
        return comm.rollbacks, set(table.pull(range(30)).flat)

    job = start_cluster(servers=2, trainers=3, checkpoints=tmp_path)
    assert job.in_threads(3, train, "sync") == [(1, {3})] * 3


def test_the_count_of_rollbacks_is_current_when_a_step_raises(job):
    with job.communicator("sync") as comm:
        table = counter(comm)
        comm.checkpoint()
        table.push(KEYS, ONES)
        job.roll_back()
        table.pull(KEYS)
        with pytest.raises(corf.RolledBackError):
            comm.step()
        assert comm.rollbacks == 1


def test_lost_pushes_are_reported_to_a_program_that_never_steps(job):
    with job.communicator() as comm:
        table = counter(comm)
        comm.checkpoint()
        table.push(KEYS, ONES)
        comm.flush()
        job.roll_back()
        assert not table.pull(KEYS).any()
        with pytest.raises(corf.RolledBackError, match="undone"):
            comm.flush()


def test_with_no_checkpoint_a_lost_server_is_named(start_cluster):
    job = start_cluster(servers=2)
    comm = job.communicator()
    comm.start()
    table = counter(comm)
    job.kill_server(1)
    with pytest.raises(corf.UnavailableError, match="server-1"):
        table.pull(KEYS)


def test_with_replicas_a_killed_or_drained_server_costs_no_work(start_cluster):
    job = start_cluster(servers=4, options=["--replicas", "2"])
    with job.communicator("sync", batches_per_step=2) as comm, warnings.catch_warnings():
        warnings.simplefilter("error", corf.RollbackWarning)
        table = counter(comm)
        for batch in comm.batches(12):
            table.push(KEYS, ONES)
            if batch == 3:
                corf.job_drain(job.address, server="server-3")
            if batch == 7:
                job.kill_server(0)
        assert (comm.rollbacks, set(table.pull(KEYS).flat)) == (0, {12})
    assert job.servers[3].wait(30) == 0
    wait_until(lambda: corf.job_verify(job.address)["verified"]["copies"] == 2 * 256)
    status = corf.job_verify(job.address)
    assert status["verified"]["unequal_partitions"] == []
    assert {server["name"] for server in status["servers"]} == {"server-1", "server-2"}
    with pytest.raises(corf.NotFoundError, match="absent"):
        corf.job_drain(job.address, server="absent")


def train_model(job, *, workers=0, leave_after=None, roll_back_after=()):
    """Two epochs of 20 batches. Returns how many this trainer had, and the model's bits."""
    torch.manual_seed(0)
    data = torch.randint(50, (200, 2))
    options = {"num_workers": workers, "multiprocessing_context": "fork"} if workers else {}
    with job.communicator("sync", batches_per_step=2) as comm:
        model = torch.nn.Sequential(
            corf.torch.Embedding(comm, "e", 4, optimizer=corf.Adam(0.1)),
            torch.nn.BatchNorm1d(2),
            torch.nn.Linear(4, 1),
        )
        corf.torch.share(comm, model, corf.Adam(0.1), schedule=corf.CosineDecay(0.1, 20))
        loader = corf.torch.DataLoader(comm, data, 10, shuffle=True, **options)
        trained = 0
        for _ in range(2):
            for keys in loader:
                if trained == leave_after:
                    return trained, None
                loss = model(keys).square().mean()
                trained += 1
                if trained in roll_back_after:
                    job.roll_back()
                loss.backward()
        return trained, model.eval()(torch.arange(50).view(-1, 2)).tolist()


def test_a_model_that_is_stopped_and_resumed_ends_as_an_unbroken_one(job, start_cluster, tmp_path):
    train_model(job, leave_after=26)
    corf.job_stop(job.address)
    resumed = start_cluster(servers=3, checkpoints=tmp_path, options=["--run-name", "default"])
    assert train_model(resumed) == (14, train_model(start_cluster())[1])


@pytest.mark.parametrize("workers", [0, 2])
def test_a_model_that_is_rolled_back_ends_as_an_unbroken_one(job, start_cluster, workers):
    with pytest.warns(corf.RollbackWarning):
        outcome = train_model(job, workers=workers, roll_back_after=(7, 7 + 20 + 12))
    assert outcome == (7 + 20 + 12 + 20, train_model(start_cluster())[1])


def train_locally(folder, *, epochs=2, fails_after=None, **options):
    """The number of batches that the folder's table has seen, after so many epochs of five."""
    with corf.Communicator("local", checkpoint_dir=folder, **options) as comm:
        table = comm.sparse_table("seen", 1, optimizer=corf.Sum())
        for epoch in range(epochs):
            for _ in comm.batches(5):
                table.push(0, [1])
            if epoch == fails_after:
                raise ZeroDivisionError
        return table.pull(0).item()


def test_a_finished_run_needs_a_name_to_be_started_again(tmp_path):
    assert train_locally(tmp_path) == 10
    with pytest.raises(corf.ConflictError, match=r"new --run-name.*--run-name default"):
        train_locally(tmp_path)
    assert train_locally(tmp_path, epochs=3, run_name="default") == 15
    assert train_locally(tmp_path, run_name="tuesday", memory="256M") == 25


def test_a_run_that_raised_between_two_loops_resumes_unasked(tmp_path):
    with pytest.raises(ZeroDivisionError):
        train_locally(tmp_path, fails_after=0)
    assert train_locally(tmp_path) == 10


def test_a_local_cluster_that_cannot_save_says_so(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    comm = corf.Communicator("local", checkpoint_dir=tmp_path / "folder")
    comm.start()
    table = comm.sparse_table("t", 1)
    comm.checkpoint()
    (tmp_path / "folder").rename(tmp_path / "gone")
    (tmp_path / "folder").write_text("a file is in the way")
    table.push(0, [1])
    with pytest.raises(corf.Error, match="tables are in corf-checkpoints/"):
        comm.stop()
