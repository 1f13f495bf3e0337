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
        assert "ulimit -v" in refusals_of(comm, table, 200)[-1]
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
        with pytest.raises(corf.Error):
            corf.job_drain(job.address, server="server-0", timeout=1)
        wait_until(lambda: "ulimit -v" in str(corf.job_status(job.address)))
        assert table.size() == 200 * KEYS_A_PUSH
