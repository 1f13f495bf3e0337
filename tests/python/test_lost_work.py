"""A refused push reaches the program, however it leaves its loop, its block or its process."""

import contextlib
import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from support import PATIENCE, wait_until

import corf

ROWS, DIM = 3000, 4096  # more than the server has room for
PRELUDE = f"""
import sys, corf, numpy as np
def overfill(comm):
    comm.sparse_table("t", {DIM}).push(np.arange({ROWS}), np.ones(({ROWS}, {DIM}), "f"))
def started():
    comm = corf.Communicator()
    comm.start()
    return comm
"""
LEAVINGS = {
    "break": """
        with corf.Communicator() as comm:
            for batch in comm.batches(10):
                if batch > 0:
                    break
                overfill(comm)
        """,
    "exit": """
        comm = started()
        overfill(comm)
        """,
    "garbage": "overfill(started())",
    "sys.exit": """
        with corf.Communicator() as comm:
            overfill(comm)
            sys.exit(0)
        """,
    "generator": """
        def train():
            with corf.Communicator() as comm:
                overfill(comm)
                yield
        next(train())
        """,
}


@pytest.fixture
def small_cluster(start_cluster, monkeypatch):
    monkeypatch.setenv("CORF_SERVER_MEMORY", "48M")
    return start_cluster()


def run_program(cluster, text):
    return subprocess.run(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(text)],
        env={**os.environ, "CORF_COORDINATOR": cluster.address},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )


def overfill(comm):
    comm.sparse_table("t", DIM).push(np.arange(ROWS), np.ones((ROWS, DIM), "f"))


@pytest.mark.parametrize("way", LEAVINGS)
def test_a_program_that_has_lost_a_push_fails(small_cluster, way):
    done = run_program(small_cluster, LEAVINGS[way])
    assert done.returncode == 1
    assert "a write to table 't' was refused" in done.stderr


def test_the_rest_of_a_failed_exit_is_as_usual(small_cluster, tmp_path):
    program = f"""
        file = open({str(tmp_path / "log")!r}, "w")
        file.write("unflushed")
        print("unflushed")
        comm = started()
        overfill(comm)
        """
    done = run_program(small_cluster, program)
    assert (done.returncode, done.stdout) == (1, "unflushed\n")
    assert (tmp_path / "log").read_text() == "unflushed"


def test_a_failure_that_the_program_has_handled_does_not_fail_it(small_cluster):
    program = """
        comm = started()
        overfill(comm)
        try:
            comm.flush()
        except corf.LimitError:
            print("handled")
        """
    done = run_program(small_cluster, program)
    assert (done.returncode, done.stdout, done.stderr) == (0, "handled\n", "")


def test_another_exception_keeps_its_place_and_the_loss_is_printed(small_cluster, capsys):
    def train():
        with small_cluster.communicator() as comm:
            overfill(comm)
            raise KeyError

    with pytest.raises(KeyError):
        train()
    assert "a write to table 't' was refused" in capsys.readouterr().err


def test_calls_that_clean_up_leave_a_refusal_for_the_next(small_cluster):
    with small_cluster.communicator() as comm:
        with contextlib.suppress(KeyError), comm.section("fill"):
            overfill(comm)
            # A push is counted when its last reply has come, and so the refusal is in.
            wait_until(lambda: corf.job_status(small_cluster.address)["traffic"]["pushes"] > 0)
            raise KeyError
        comm.drop_step()
        with pytest.raises(corf.LimitError, match="was refused"):
            comm.flush()


UNSTEPPED = {
    "exit": "comm.start(); push(comm)",
    "garbage": "comm.start(); push(comm); del comm",
    "sys.exit": "with comm: push(comm); sys.exit(0)",
}


def run_unstepped(cluster, mode, ending):
    program = f"""
        def push(comm):
            comm.sparse_table("t", 1).push(1, [1])
        comm = corf.Communicator(mode={mode!r})
        {ending}
        """
    return run_program(cluster, program)


@pytest.mark.parametrize("way", UNSTEPPED)
def test_sync_pushes_without_a_step_fail_the_exit(cluster, way):
    done = run_unstepped(cluster, "sync", UNSTEPPED[way])
    assert done.returncode == 1
    assert "pushes were discarded" in done.stderr


@pytest.mark.parametrize("way", UNSTEPPED)
def test_half_async_pushes_without_a_step_are_sent_at_the_exit(cluster, way):
    assert run_unstepped(cluster, "half_async", UNSTEPPED[way]).returncode == 0
    with cluster.communicator("half_async", role="client") as comm:
        assert comm.table("t").pull(1).item() < 0


def test_pushes_that_were_dropped_on_purpose_fail_no_exit(cluster):
    done = run_unstepped(cluster, "sync", "comm.start(); push(comm); comm.drop_step()")
    assert (done.returncode, done.stderr) == (0, "")
