"""Federated rounds."""

import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import PATIENCE, ROOT, real_data, wait_until

import corf


def orders(rounds, samples=1, **report):
    while (order := rounds.next(samples, **report)).verdict != "finish":
        yield order


def model_of(comm, size=1):
    return comm.dense_table("model", size, optimizer=corf.Sum())


def test_a_round_is_the_mean_of_the_updates_by_sample_count(start_cluster):
    samples = [10, 3000, 1, 0]
    updates = np.random.default_rng(0).normal(size=(4, 5000)).astype(np.float32)

    def take_part(comm):
        model, rows = model_of(comm, 5000), comm.sparse_table("rows", 1, optimizer=corf.Sum())
        counts = comm.dense_table("counts", 1, optimizer=corf.Sum(), reduce="sum")
        for order in orders(comm.rounds(1, local_steps=7), samples[comm.rank]):
            expected = ("join", 0, 7) if comm.rank < 3 else ("wait", 0, 0)
            assert order == corf.RoundOrder(*expected)
            if order.verdict == "join":
                model.push(updates[comm.rank])
                rows.push([comm.rank], [[1]])
                counts.push([1])
                comm.step()
        return model.pull(), rows.pull(range(4))[:, 0], counts.pull()

    for model, rows, counts in start_cluster(servers=2, trainers=4).in_threads(
        4, take_part, "sync"
    ):
        np.testing.assert_allclose(model, np.average(updates, 0, samples), rtol=0, atol=1e-6)
        np.testing.assert_allclose(rows, np.divide(samples, sum(samples)), rtol=1e-6)
        assert counts == [3]


def rounds_joined(cluster, **options):
    def train(comm):
        joined = set()
        for order in orders(
            comm.rounds(12, **options), compute=comm.rank // 2, bandwidth=comm.rank
        ):
            if order.verdict == "join":
                joined.add(order.round)
                comm.step()
        return joined

    return cluster.in_threads(4, train, "sync")


def test_a_random_share_follows_its_seed(start_cluster):
    first, again, other = (
        rounds_joined(start_cluster(trainers=4), select="random", share=0.5, seed=seed)
        for seed in (1, 1, 2)
    )
    assert first == again != other
    assert all(first)
    assert [sum(number in joined for joined in first) for number in range(12)] == [2] * 12


def test_the_fastest_join_and_no_fewer_than_the_quorum(start_cluster):
    joined = rounds_joined(start_cluster(trainers=4), select="fastest", share=0.25, quorum=3)
    assert [len(each) for each in joined] == [0, 12, 12, 12]


def test_a_round_closes_at_its_deadline_and_refuses_a_late_update(start_cluster):
    closed = threading.Event()

    def train(comm):
        model, rounds = model_of(comm), comm.rounds(2, deadline=1.5)
        comm.barrier()
        assert rounds.next(1).verdict == "join"
        model.push([100 if comm.rank else 1])
        if comm.rank == 0:
            comm.step()
            closed.set()
        else:
            assert closed.wait(PATIENCE)
            with pytest.raises(corf.ConflictError, match="closed without it"):
                comm.step()
        comm.barrier()
        for _ in orders(rounds):
            model.push([2])
            comm.step()
        return model.pull()

    assert start_cluster(trainers=2).in_threads(2, train, "sync") == [3, 3]


def test_a_round_that_loses_its_quorum_is_called_off(start_cluster):
    def train(comm):
        model, rounds = model_of(comm), comm.rounds(1, quorum=2)
        assert rounds.next(1).verdict == "join"
        if comm.rank == 1:
            return
        model.push([1])
        with pytest.raises(corf.ConflictError, match=r"round 0 is called off|closed without it"):
            comm.step()
        assert model.pull() == [0]
        with pytest.raises(corf.TimeoutError, match="a quorum: 1 of 2"):
            rounds.next(1)

    start_cluster(trainers=2).in_threads(2, train, "sync", timeout=3)


def test_a_trainer_that_has_missed_the_reporting_is_not_waited_for_again(start_cluster):
    done = threading.Event()

    def train(comm):
        rounds = comm.rounds(50, deadline=1)
        comm.barrier()
        for _ in orders(rounds):
            comm.step()
            if comm.rank == 1:  # a deadline in each round would take longer
                return done.wait(PATIENCE)
        done.set()
        return comm.global_step

    assert start_cluster(trainers=2).in_threads(2, train, "sync") == [50, True]


def test_rounds_fail_when_a_job_that_is_not_elastic_shrinks(start_cluster):
    def train(comm):
        rounds = comm.rounds(2)
        rounds.next(1)
        comm.step()
        if comm.rank == 0:
            with pytest.raises(corf.MembershipChangedError, match="trainer-1 has left"):
                rounds.next(1)

    start_cluster(trainers=2).in_threads(2, train, "sync", elastic=False)


def test_a_rollback_is_told_once_to_each_and_its_rounds_are_held_again(start_cluster, tmp_path):
    """When it comes, rank 0 trains, rank 1 has stepped, 2 has been told to wait, and 3 is busy."""
    job = start_cluster(servers=2, trainers=4, checkpoints=tmp_path)
    ready = threading.Barrier(4, timeout=PATIENCE)
    rolled_back = threading.Event()
    samples = [1, 3, 0, 4]

    def take_round(comm, model, order):
        meets = order.round == 2 and not rolled_back.is_set()
        if order.verdict == "join":
            model.push([(comm.rank + 1) * 10**order.round])
        if meets:
            ready.wait()
        if meets and comm.rank == 0:
            job.roll_back()
            rolled_back.set()
        if meets and comm.rank == 3:
            assert rolled_back.wait(PATIENCE)
        if order.verdict == "join":
            comm.step()
        if order.round == 0 and comm.rank == 0:
            comm.checkpoint()

    def train(comm):
        model, rounds, told = model_of(comm), comm.rounds(3), []
        while True:
            try:
                if (order := rounds.next(samples[comm.rank])).verdict == "finish":
                    return told, model.pull()
                told.append(order.round)
                take_round(comm, model, order)
            except corf.RolledBackError:
                told.append("back")

    mean = np.average([1, 2, 3, 4], weights=samples)
    assert job.in_threads(4, train, "sync") == [([0, 1, 2, "back", 1, 2], 111 * mean)] * 4


def test_a_decision_from_before_a_rollback_is_refused(start_cluster, tmp_path):
    job = start_cluster(checkpoints=tmp_path)

    def train(comm):
        rounds = comm.rounds(1, select="custom")
        with pytest.raises(corf.RolledBackError):
            rounds.next(1)
        return rounds.next(1).local_steps

    with ThreadPoolExecutor(1) as pool, job.communicator(role="client") as strategist:
        model_of(strategist)
        strategist.checkpoint()
        trainers = pool.submit(job.in_threads, 1, train, "sync")
        reports = strategist.round_reports()
        next(reports)
        job.roll_back()
        for _ in range(2):  # perhaps before it has heard, and after
            with pytest.raises(corf.RolledBackError):
                strategist.decide_round(0, {"trainer-0": 5})
        strategist.decide_round(next(reports)[0], {"trainer-0": 7})
        assert trainers.result(PATIENCE) == [7]


def test_a_program_reads_the_reports_and_decides(start_cluster):
    cluster = start_cluster(trainers=3)

    def train(comm):
        told = []
        report = {"device": f"phone {comm.rank}", "loss": comm.rank / 2, "accuracy": 0.25}
        for order in orders(comm.rounds(None, select="custom", local_steps=5), 10, **report):
            told.append((order.verdict, order.local_steps))
            if order.verdict == "join":
                comm.step()
        return told

    with ThreadPoolExecutor(1) as pool, cluster.communicator(role="client") as strategist:
        trainers = pool.submit(cluster.in_threads, 3, train, "sync")
        for number, reports in strategist.round_reports():
            if number == 1:
                strategist.decide_round(1, {report.name: "finish" for report in reports})
                continue
            assert reports[1] == corf.RoundReport("trainer-1", "phone 1", 10, 0, 0, 0.5, 0.25)
            with pytest.raises(corf.NotFoundError, match="nobody"):
                strategist.decide_round(0, {"trainer-0": 1, "nobody": 1})
            with pytest.raises(corf.ConflictError, match="round 4"):
                strategist.decide_round(4, {})
            strategist.decide_round(0, {"trainer-0": 9, "trainer-2": "join"})
        assert trainers.result(PATIENCE) == [[("join", 9)], [("wait", 0)], [("join", 5)]]


def test_bad_rounds_are_refused(cluster, comm):
    for options, report, text in [
        ({"share": 0}, {}, "share"),
        ({"quorum": 0}, {}, "quorum"),
        ({"deadline": float("nan")}, {}, "deadline"),
        ({"select": "slowest"}, {}, "slowest"),
        ({}, {"compute": float("nan")}, "compute"),
        ({}, {"device": "a\nb"}, "device"),
    ]:
        with pytest.raises(corf.InvalidError, match=text):
            comm.rounds(1, **options).next(1, **report)
    model, rounds = model_of(comm), comm.rounds(3)
    rounds.next(1 << 30)
    with pytest.raises(corf.InvalidError, match="sample count"):
        model.push([1e38])
    model.push([1])
    with pytest.raises(corf.InvalidError, match="no step has ended"):
        rounds.next(1)
    with cluster.communicator("sync", batches_per_step=1) as other:
        with pytest.raises(corf.ConflictError, match=r"rounds=3.* rounds=4"):
            other.rounds(4).next(1)
        with pytest.raises(corf.InvalidError, match="built-in"):
            next(other.round_reports())


def test_the_example_learns_a9a_though_a_client_is_killed(start_cluster, monkeypatch):
    files = real_data("a9a/train.svm"), real_data("a9a/test.svm")
    cluster = start_cluster(trainers=8)
    monkeypatch.setenv("CORF_COORDINATOR", cluster.address)
    command = [
        sys.executable,
        ROOT / "examples" / "python" / "federated.py",
        *files,
        "--rounds=400",
    ]
    clients = []
    try:
        with cluster.communicator(role="client") as watcher:
            for rank in range(8):
                monkeypatch.setenv("CORF_RANK", str(rank))
                clients.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            wait_until(lambda: watcher.global_step > 0)
            clients[3].kill()
            assert watcher.global_step < 400
        outputs = [client.communicate(timeout=4 * PATIENCE)[0] for client in clients]
    finally:
        for client in clients:
            client.kill()
    assert [client.returncode for client in clients] == [0, 0, 0, -9, 0, 0, 0, 0]
    assert float(re.findall(r"rounds 400 accuracy (\S+)", outputs[0])[0]) >= 0.84
