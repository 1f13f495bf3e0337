"""Starting, stopping, Ctrl-C, forks and health."""

import concurrent.futures
import gc
import os
import signal
import sys
import threading

import pytest
from support import PATIENCE, is_alive, run, start_python, wait_until

import corf


def test_a_communicator_says_what_it_lacks():
    with pytest.raises(corf.InvalidError, match="CORF_COORDINATOR"):
        corf.Communicator().start()
    with pytest.raises(corf.InvalidError, match="has not started"):
        corf.Communicator("local").step()
    for options in ({"mode": "fast"}, {"role": "boss"}, {"threads": -1}, {"timeout": "1"}):
        with pytest.raises(corf.InvalidError, match=next(iter(options))):
            corf.Communicator("local", **options)


@pytest.mark.parametrize("no_encrypt", [False, True])
def test_a_local_cluster_keeps_to_its_secret(tmp_path, no_encrypt):
    secret = tmp_path / "job.secret"
    secret.write_bytes(os.urandom(32))
    trust = {"secret_file": secret, "no_encrypt": no_encrypt}
    with corf.Communicator("local", **trust) as comm:
        comm.sparse_table("t", 1).assign(7, [3])
        with pytest.raises(corf.DeniedError, match="needs the job's secret"):
            corf.Communicator(comm.coordinator, role="client").start()
        with corf.Communicator(comm.coordinator, role="client", **trust) as client:
            assert client.table("t").pull(7).tolist() == [3]


def test_stop_reports_pushes_that_no_step_committed(cluster):
    comm = cluster.communicator("sync")
    comm.start()
    table = comm.sparse_table("t", 1)
    table.push(0, [1])
    with pytest.raises(corf.InvalidError, match="step"):
        comm.stop()
    assert not comm.is_running()
    comm.stop()
    with pytest.raises(corf.AbortedError):
        table.pull(0)


def test_an_exception_drops_the_unfinished_step(cluster):
    def fail():
        with cluster.communicator("sync") as comm:
            table = comm.sparse_table("t", 1, optimizer=corf.Sum())
            table.push(0, [1])
            comm.step()
            table.push(0, [10])
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        fail()
    with cluster.communicator("sync") as comm:
        comm.step()
        assert comm.table("t").pull(0) == 1


def test_a_table_keeps_its_communicator_and_the_last_reference_leaves(cluster):
    comm = cluster.communicator()
    comm.start()
    table = comm.sparse_table("t", 1)
    del comm
    gc.collect()
    assert table.pull(0) == 0
    del table
    wait_until(lambda: not corf.job_status(cluster.address)["trainers"])


def test_a_program_that_never_stops_loses_no_push(cluster):
    program = f"""
import corf, threading
comm = corf.Communicator("{cluster.address}", "geo")
comm.start()
table = comm.sparse_table("t", 1, optimizer=corf.Sum())
table.push(0, [5])
threading.Thread(target=lambda: comm.table("never", wait=100), daemon=True).start()
"""
    run(sys.executable, "-c", program)
    with cluster.communicator(role="client") as client:
        assert client.table("t").pull(0) == 5


def descendants(pid):
    found = []
    for task in os.listdir(f"/proc/{pid}/task"):
        with open(f"/proc/{pid}/task/{task}/children") as children:
            for child in children.read().split():
                found += [child, *descendants(child)]
    return found


LOCAL = """
import corf, os, sys
with corf.Communicator("local") as comm:
    # A forked child that outlives its parent must not keep the cluster.
    if os.fork() == 0:
        sys.stdin.read()
        os._exit(0)
    print(corf.job_status(comm.coordinator)["servers"][0]["pid"])
    sys.stdin.readline()
"""


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_local_cluster_ends_with_python(ending, tmp_path):
    with start_python(LOCAL, env={**os.environ, "TMPDIR": str(tmp_path)}) as python:
        server = python.stdout.readline().strip()
        python_itself = os.readlink(f"/proc/{python.pid}/exe")
        cluster = {
            p for p in descendants(python.pid) if os.readlink(f"/proc/{p}/exe") != python_itself
        }
        python.send_signal(ending)
        assert python.wait(PATIENCE) == -ending
        wait_until(lambda: not any(map(is_alive, {server, *cluster})))
    wait_until(lambda: not list(tmp_path.iterdir()))


def test_local_clusters_are_private_and_end_at_stop():
    with corf.Communicator("local") as first, corf.Communicator("local") as second:
        assert (first.sparse_table("t", 1).dim, second.sparse_table("t", 2).dim) == (1, 2)
        server = corf.job_status(first.coordinator)["servers"][0]["pid"]
    wait_until(lambda: not is_alive(server))


WAITS = {
    "start": "corf.Communicator(sys.argv[2]).start()",
    "step": "comm.step()",
    "barrier": "comm.barrier()",
    "table": "comm.table('never', wait=100)",
    "batches": "list(comm.batches(2))",
    # The server may answer a few more before it stops.
    "pull": "os.kill(int(sys.argv[3]), signal.SIGSTOP)\n    while True: table.pull(1)",
}
WAITER = """
import corf, os, signal, sys, threading
with corf.Communicator(sys.argv[1], "sync", batches_per_step=2) as comm:
    table = comm.sparse_table("t", 1)
    # The timer's thread can run only if the call has released the GIL.
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    {}
"""


@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c_ends_any_wait(start_cluster, wait):
    cluster = start_cluster(options=["--heartbeat-timeout", "100"])
    unready = start_cluster(trainers=2)
    with cluster.communicator("sync", batches_per_step=2) as idle:
        if wait == "batches":
            held = idle.batches(2)
            next(held)
        server = cluster.servers[0]
        program = WAITER.format(WAITS[wait])
        with start_python(program, cluster.address, unready.address, str(server.pid)) as python:
            try:
                errors = python.communicate(timeout=PATIENCE)[1]
            finally:
                python.kill()
                server.send_signal(signal.SIGCONT)
    assert (python.returncode, errors.splitlines()[-1]) == (-signal.SIGINT, "KeyboardInterrupt")
    assert errors.count("Traceback") == 1, errors


def test_a_step_goes_on_after_a_signal_handlers_exception(start_cluster):
    def interrupt(*_):
        raise ZeroDivisionError

    cluster = start_cluster()
    with cluster.communicator("sync") as comm, cluster.communicator("sync") as late:
        table = comm.sparse_table("t", 1, optimizer=corf.Sum(), reduce="sum")
        table.push(0, [1])
        previous = signal.signal(signal.SIGUSR1, interrupt)
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGUSR1)).start()
        with pytest.raises(ZeroDivisionError):
            comm.step()
        signal.signal(signal.SIGUSR1, previous)
        late.step()
        comm.step()
        assert (table.pull(0), comm.global_step) == (1, 1)


FORKER = """
import corf, os, sys
with corf.Communicator("local", "sync", batches_per_step=1) as comm:
    address = comm.coordinator
    table = comm.sparse_table("t", 1, optimizer=corf.Sum())
    for batch in comm.batches(3):
        table.push(0, [1])
        if (child := os.fork()) == 0:
            for call in (lambda: table.pull(0), comm.flush, comm.heartbeat):
                try:
                    call()
                except corf.ForkedError:
                    print("refused")
            with corf.Communicator(address, role="client") as own:
                print(own.table("t").dim)
            sys.exit(0)  # unwinds the loop and the `with`, then runs the exit handlers
        assert os.waitpid(child, 0)[1] == 0
    print(table.pull(0).item())
"""


def test_a_forked_child_is_refused_and_does_no_harm():
    with start_python(FORKER) as python:
        output, errors = python.communicate(timeout=PATIENCE)
    assert (output.split(), errors) == ((["refused"] * 3 + ["1"]) * 3 + ["3.0"], "")


def test_abort_frees_a_blocked_call_and_a_new_start_works(cluster):
    with cluster.communicator() as comm, cluster.communicator():
        threading.Timer(0.1, comm.abort, ["enough"]).start()
        for call in (comm.barrier, comm.flush):
            with pytest.raises(corf.AbortedError, match="enough"):
                call()
        comm.start()
        assert comm.sparse_table("t", 1).pull(0) == 0


def test_abort_frees_a_start_that_waits_for_the_others(start_cluster):
    cluster = start_cluster(trainers=2)
    comm = cluster.communicator()
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        starting = pool.submit(comm.start)
        wait_until(lambda: corf.job_status(cluster.address)["trainers"])
        comm.abort("enough")
        with pytest.raises(corf.AbortedError, match="enough"):
            starting.result()


def test_abort_reaches_the_whole_job(cluster):
    first, second = cluster.communicator(), cluster.communicator()
    first.start()
    second.start()
    first.abort("bad data", job=True)
    with pytest.raises(corf.AbortedError, match="bad data"):
        second.barrier()


def test_a_section_has_its_own_timeout(cluster):
    comm = cluster.communicator(name="slow", progress_timeout=100)
    comm.start()
    comm.heartbeat()
    with comm.section("quick"):
        pass
    with pytest.raises(corf.EvictedError, match="loading"), comm.section("loading", timeout=0.1):
        wait_until(lambda: not comm.is_running())


def test_heartbeats_end_the_first_timeout_and_begin_the_later_one(cluster):
    silent = cluster.communicator(first_progress_timeout=0.2, progress_timeout=100)
    beating = cluster.communicator(first_progress_timeout=100, progress_timeout=0.2)
    beating.start()
    silent.start()
    wait_until(lambda: not silent.is_running())
    beating.heartbeat()
    wait_until(lambda: not beating.is_running())
    for comm in (silent, beating):
        with pytest.raises(corf.EvictedError):
            comm.heartbeat()


def test_calibrated_timeouts_catch_a_hang(cluster):
    comm = cluster.communicator()
    comm.start()
    for _ in range(3):
        comm.heartbeat()
    comm.calibrate_timeouts(floor=0.3)
    departed = wait_until(lambda: corf.job_status(cluster.address)["departed"])
    assert departed[0]["cause"] == "hung"


def test_check_peer_tells_healthy_silent_down_and_unknown_apart(start_cluster):
    cluster = start_cluster(options=["--heartbeat-timeout", "100"])
    with cluster.communicator() as comm:
        with cluster.communicator(name="other"):
            comm.check_peer("other")
        with pytest.raises(corf.UnavailableError):
            comm.check_peer("other")
        with cluster.communicator(name="other"), pytest.raises(corf.RestartedError):
            comm.check_peer("other")
        with pytest.raises(corf.NotFoundError):
            comm.check_peer("no one")
        cluster.servers[0].send_signal(signal.SIGSTOP)
        os.waitpid(cluster.servers[0].pid, os.WUNTRACED)
        with pytest.raises(corf.TimeoutError):
            comm.check_peer("server-0", timeout=0.2)
        cluster.servers[0].send_signal(signal.SIGCONT)


RIGID = """
import corf, sys
with corf.Communicator(sys.argv[1], "sync", elastic=False) as comm:
    print(comm.rank, comm.world_size)
    if comm.rank == 0:
        comm.step()
    sys.stdin.read()
"""


def test_without_elasticity_ranks_are_torchruns_and_a_death_fails_the_rest(start_cluster):
    address = start_cluster(trainers=2).address
    second, first = (
        start_python(RIGID, address, env={**os.environ, "RANK": rank, "WORLD_SIZE": "2"})
        for rank in "10"
    )
    with first, second:
        assert [first.stdout.readline(), second.stdout.readline()] == ["0 2\n", "1 2\n"]
        second.kill()
        assert "MembershipChangedError" in first.communicate(timeout=PATIENCE)[1]


def test_job_stop_ends_the_daemons(cluster):
    wait_until(lambda: corf.job_status(cluster.address)["servers"])
    corf.job_stop(cluster.address)
    assert [process.wait(PATIENCE) for process in cluster.processes] == [0, 0]


def test_job_stop_refuses_to_lose_a_table_unless_told_to(cluster):
    with cluster.communicator() as comm:
        comm.sparse_table("words", 1).push(7, [1])
    with pytest.raises(corf.ConflictError, match="nothing has saved its table 'words'"):
        corf.job_stop(cluster.address)
    assert corf.job_status(cluster.address)["unsaved_tables"] == ["words"]
    corf.job_stop(cluster.address, discard=True)
    assert [process.wait(PATIENCE) for process in cluster.processes] == [0, 0]


def test_a_visitor_can_give_the_secret(tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("s" * 32)
    with corf.Communicator("local", secret_file=secret) as comm:
        assert len(corf.job_status(comm.coordinator, secret_file=secret)["trainers"]) == 1
        with pytest.raises(corf.DeniedError):
            corf.job_status(comm.coordinator)
