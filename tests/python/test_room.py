"""What does not fit is refused before it is accepted, and the job goes on."""

import re
import resource
import time
from pathlib import Path

import numpy as np
import pytest
from support import wait_until

import corf

KEYS_A_PUSH, DIM = 2000, 64
ROW_BYTES = 3 * DIM * 4
GRADIENTS = np.ones((KEYS_A_PUSH, DIM), np.float32)


def adam_table(comm):
    return comm.sparse_table("t", DIM, optimizer=corf.Adam())


def push_rows(comm, table, piece):
    table.push(np.arange(KEYS_A_PUSH) + piece * KEYS_A_PUSH, GRADIENTS)
    comm.step()
    comm.flush()


def refusals_of(comm, table, pieces):
    refusals = []
    for piece in range(pieces):
        try:
            push_rows(comm, table, piece)
        except (corf.LimitError, corf.NoMemoryError) as error:
            refusals.append(str(error))
            comm.drop_step()  # the refusal may have come before the step could end
    return refusals


def limit_addresses(servers, mebibytes):
    for server in servers:
        status = Path(f"/proc/{server.pid}/status").read_text()
        most = (int(re.search(r"VmSize:\s*(\d+)", status)[1]) << 10) + (mebibytes << 20)
        resource.prlimit(server.pid, resource.RLIMIT_AS, (most, most))
    time.sleep(1)  # a server reads its limits once a second


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_large_server_refuses_what_its_small_replica_has_no_room_for(start_cluster, mode):
    job = start_cluster(servers=2, options=["--replicas", "2"], memory=["48M", "1G"])
    with job.communicator(mode) as comm:
        table = adam_table(comm)
        assert "--memory" in refusals_of(comm, table, 100)[0]
        assert 12 << 20 < table.size() * ROW_BYTES < 32 << 20
        push_rows(comm, table, 0)
        table.remove(np.arange(5 * KEYS_A_PUSH))
        push_rows(comm, table, 200)
        assert refusals_of(comm, table, 100)
        table.drop()
        push_rows(comm, adam_table(comm), 0)
    assert len(corf.job_status(job.address)["servers"]) == 2


def test_a_step_that_was_accepted_commits_under_a_limit_on_addresses(start_cluster):
    job = start_cluster(servers=2, options=["--replicas", "2"])
    with job.communicator("sync") as comm:
        push_rows(comm, table := adam_table(comm), 0)
        limit_addresses(job.servers, 256)
        assert any("ulimit -v" in text for text in refusals_of(comm, table, 200))
        assert table.size() * ROW_BYTES > 100 << 20
    assert len(corf.job_status(job.address)["servers"]) == 2


def test_a_rollback_that_does_not_fit_waits_for_a_replacement(start_cluster, tmp_path):
    options = ["--heartbeat-timeout", "2"]  # and so the wait for the server's return
    job = start_cluster(servers=2, options=options, checkpoints=tmp_path, memory=["64M"] * 2)
    with job.communicator() as comm:
        table = adam_table(comm)
        assert not refusals_of(comm, table, 32)
        comm.checkpoint()
        job.kill_server(0)
        wait_until(lambda: "does not fit" in str(corf.job_status(job.address)))
        job.servers[0] = job._start_server(0)
        wait_until(lambda: comm.rollbacks == 1)
        assert table.size() == 32 * KEYS_A_PUSH


def test_a_rollback_waits_past_a_replacement_that_is_too_small(start_cluster, tmp_path):
    job = start_cluster(servers=1, checkpoints=tmp_path, memory=["256M", "32M", "256M"])
    with job.communicator() as comm:
        table = adam_table(comm)
        assert not refusals_of(comm, table, 40)
        comm.checkpoint()
        job.kill_server(0)
        job.servers[0] = small = job._start_server(1)
        wait_until(lambda: "server-1 would hold about" in str(corf.job_status(job.address)))
        small.terminate()
        small.wait()
        job.servers[0] = job._start_server(2)
        wait_until(lambda: comm.rollbacks == 1)
        assert table.size() == 40 * KEYS_A_PUSH


def test_a_drain_that_cannot_fit_is_refused_at_the_start(start_cluster):
    job = start_cluster(servers=2, memory=["64M"] * 2)
    with job.communicator() as comm:
        table = adam_table(comm)
        assert not refusals_of(comm, table, 32)
        with pytest.raises(corf.LimitError, match=r"server-0 stays.*server-1 would hold about"):
            corf.job_drain(job.address, server="server-0")
        assert not refusals_of(comm, table, 33)
        table.clear()
        corf.job_drain(job.address, server="server-0")


def fill_in_steps(comm, table, keys_a_step):
    """Returns how many rows fit, and leaves the table empty."""
    gradients = np.ones((keys_a_step, DIM), np.float32)
    try:
        for first in range(0, 400 * KEYS_A_PUSH, keys_a_step):
            table.push(np.arange(first, first + keys_a_step), gradients)
            comm.step()
    except corf.LimitError:
        comm.drop_step()
    rows = table.size()
    table.clear()
    return rows


def test_heads_share_their_replicas_room_and_learn_when_it_is_free(start_cluster):
    job = start_cluster(servers=4, options=["--replicas", "4"], memory=["48M"] + ["1G"] * 3)
    with job.communicator("sync") as comm:
        table = adam_table(comm)
        limit = fill_in_steps(comm, table, KEYS_A_PUSH // 10)
        assert 12 << 20 < limit * ROW_BYTES < 32 << 20
        assert limit - 8 * KEYS_A_PUSH < fill_in_steps(comm, table, 4 * KEYS_A_PUSH) <= limit


def test_a_small_tail_is_not_filled_on_the_word_of_a_large_one(start_cluster):
    job = start_cluster(servers=5, options=["--replicas", "3"], memory=["48M"] + ["1G"] * 4)
    with job.communicator() as comm:
        assert refusals_of(comm, adam_table(comm), 100)
        servers = {server["name"]: server for server in corf.job_status(job.address)["servers"]}
        assert 12 << 20 < servers["server-0"]["memory_bytes"] < 32 << 20


@pytest.mark.parametrize("memory", ["32M", "48M"])
def test_a_full_job_can_be_rolled_back_on_the_same_servers(start_cluster, tmp_path, memory):
    job = start_cluster(servers=2, checkpoints=tmp_path, memory=[memory] * 2)
    with job.communicator("sync") as comm:
        table = adam_table(comm)
        assert refusals_of(comm, table, 50)
        rows = table.size()
        comm.checkpoint()
        job.roll_back()
        wait_until(lambda: comm.rollbacks == 1)
        assert table.size() == rows


def test_a_server_that_is_terminated_without_room_elsewhere_is_saved(start_cluster, tmp_path):
    job = start_cluster(servers=2, checkpoints=tmp_path, memory=["64M"] * 2)
    with job.communicator() as comm:
        table = adam_table(comm)
        assert not refusals_of(comm, table, 32)
        job.servers[0].terminate()
        wait_until(lambda: corf.job_status(job.address)["checkpoints"]["step"] == 32)
    job.roll_back()
    with job.communicator() as comm:
        assert adam_table(comm).size() == 32 * KEYS_A_PUSH


def test_a_step_of_stored_rows_needs_no_room_for_new_ones(comm, cluster):
    table = adam_table(comm)
    assert not refusals_of(comm, table, 100)
    limit_addresses(cluster.servers, 150)
    for piece in range(100):  # 50 MiB, and three times that if they were new
        table.push(np.arange(KEYS_A_PUSH) + piece * KEYS_A_PUSH, GRADIENTS)
    comm.step()
    assert table.pull([0])[0, 0] == pytest.approx(-0.002)


def test_a_drain_stops_where_the_machine_of_another_server_is_full(start_cluster):
    job = start_cluster(servers=2)
    with job.communicator() as comm:
        table = adam_table(comm)
        assert not refusals_of(comm, table, 200)
        limit_addresses(job.servers[1:], 60)
        with pytest.raises(
            corf.Error, match=r"still awaited: the handover .* server-0 still holds"
        ):
            corf.job_drain(job.address, server="server-0", timeout=2)
        wait_until(lambda: "ulimit -v" in str(corf.job_status(job.address)))
        assert table.size() == 200 * KEYS_A_PUSH
