"""Which endings finish a run or save a table, and what the next job makes of them."""

import subprocess
import sys

import pytest
from support import PATIENCE

import corf

PROGRAM = """
import signal, sys, corf
def leave(*_):
    sys.exit(0)
def leave_once(number, frame):
    signal.signal(number, signal.SIG_DFL)
    leave()
signal.signal(signal.SIGTERM, leave)
signal.signal(signal.SIGALRM, leave)
signal.signal(signal.SIGUSR1, leave_once)
comm = corf.Communicator("local", {mode!r}, batches_per_step=1, checkpoint_dir=sys.argv[1])
{opening}
    table = comm.sparse_table("seen", 1, optimizer=corf.Sum())
    batches = iter(comm.batches(20))  # Its name keeps the loop open after an exception.
    for batch in batches:
        if batch == 15:
            {ending}
        table.push(0, [1])
"""
WITH, WITHOUT = "with comm:", "comm.start()\nif True:"


def end_early(folder, mode, opening, ending):
    program = PROGRAM.format(mode=mode, opening=opening, ending=ending)
    command = [sys.executable, "-c", program, folder]
    return subprocess.run(command, timeout=PATIENCE, check=False).returncode


def train(folder, mode, count=20, **options):
    """The number of batches that the folder's table has seen after one more job."""
    with corf.Communicator(
        "local", mode, batches_per_step=1, checkpoint_dir=folder, **options
    ) as comm:
        table = comm.sparse_table("seen", 1, optimizer=corf.Sum())
        for _ in comm.batches(count):
            table.push(0, [1])
        return table.pull(0).item()


@pytest.mark.parametrize(
    ("mode", "opening", "ending"),
    [
        ("sync", WITH, "break"),
        ("async", WITHOUT, "break"),
        ("sync", WITH, "leave(signal.SIGTERM, None)"),
        ("sync", WITH, "signal.raise_signal(signal.SIGALRM)"),
    ],
)
def test_a_program_that_ends_early_by_choice_has_finished(tmp_path, mode, opening, ending):
    assert end_early(tmp_path, mode, opening, ending) == 0
    with pytest.raises(corf.ConflictError, match=r"15 batches.*new --run-name.*--run-name default"):
        train(tmp_path, mode)
    assert train(tmp_path, mode, run_name="default") == 20


@pytest.mark.parametrize(
    ("mode", "opening", "ending", "status"),
    [
        ("sync", WITH, "signal.raise_signal(signal.SIGTERM)", 0),
        ("async", WITH, "signal.raise_signal(signal.SIGUSR1)", 0),
        ("async", WITH, "raise KeyError", 1),
        ("sync", WITHOUT, "raise KeyError", 1),
    ],
)
def test_a_program_that_is_cut_short_resumes_unasked(tmp_path, mode, opening, ending, status):
    assert end_early(tmp_path, mode, opening, ending) == status
    assert train(tmp_path, mode) == 20


def test_another_number_of_batches_is_blamed_on_the_checkpoint(tmp_path):
    end_early(tmp_path, "sync", WITH, "raise KeyError")
    with pytest.raises(corf.ConflictError, match=r"checkpoint.*20 batches.*30.*new --run-name"):
        train(tmp_path, "sync", 30)
    assert train(tmp_path, "sync", 30, run_name="larger") == 45


@pytest.mark.parametrize(
    ("definition", "has_more"),
    [({}, False), ({"optimizer": corf.Adagrad(0.1)}, True), ({"clicks": True}, True)],
)
def test_only_a_dump_of_all_of_a_table_saves_it(cluster, tmp_path, definition, has_more):
    with cluster.communicator() as comm:
        table = comm.sparse_table("t", 1, **definition)
        table.assign([1], [[1]])
        table.save(tmp_path / "t.csv")
        if has_more:
            with pytest.raises(corf.ConflictError, match=r"'t'.*optimizer state and counts"):
                corf.job_stop(cluster.address)
            table.save(tmp_path / "t.corf")
    corf.job_stop(cluster.address)
