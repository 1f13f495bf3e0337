"""Clusters, trainers and waits for the tests."""

import concurrent.futures
import multiprocessing
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import corf
from _corf_programs import NATIVE

ROOT = Path(__file__).resolve().parents[2]
MODES = ("sync", "async", "half_async", "geo")
PATIENCE = 30


class Cluster:
    """A coordinator and its servers, on free loopback ports."""

    def __init__(self, servers=1, trainers=1, options=(), checkpoints=None, memory=()):
        """`memory` has the --memory of each server, if they have any."""
        self.processes = []
        self._memory = memory
        self._shared = ["--checkpoint-dir", checkpoints] if checkpoints else []
        counts = ["--servers", str(servers), "--trainers", str(trainers)]
        self.coordinator = self._start(
            "corf-coordinator", "--listen", "127.0.0.1:0", *counts, *options
        )
        self.address = self.coordinator.stdout.readline().split()[-1]
        self.servers = [self._start_server(number) for number in range(servers)]

    def _start_server(self, number):
        name = f"server-{number}"
        budget = ["--memory", self._memory[number]] if self._memory else []
        return self._start("corf-server", "--coordinator", self.address, "--name", name, *budget)

    def kill_server(self, number):
        self.servers[number].kill()
        self.servers[number].wait()

    def roll_back(self):
        """Replaces the first server with an empty one, and waits until the job has gone back."""
        before = corf.job_status(self.address)["rollbacks"]
        self.kill_server(0)
        self.servers[0] = self._start_server(0)
        wait_until(lambda: corf.job_status(self.address)["rollbacks"] > before)

    def _start(self, program, *arguments):
        command = [f"{NATIVE}/{program}", "--log-level", "warning", *self._shared, *arguments]
        self.processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        return self.processes[-1]

    def communicator(self, mode="async", **options):
        return corf.Communicator(self.address, mode, **{"timeout": PATIENCE, **options})

    def in_threads(self, count, train, mode="async", **options):
        """Runs train(comm) on `count` trainers; the results are in rank order."""

        def trainer(rank):
            with self.communicator(mode, rank=rank, **options) as comm:
                return train(comm)

        with concurrent.futures.ThreadPoolExecutor(count) as pool:
            return list(pool.map(trainer, range(count)))

    def close(self):
        for process in self.processes:
            process.kill()
        while self.processes:
            self.processes.pop().communicate()


def in_processes(count, function, *arguments):
    """Runs function(rank, ...) in `count` processes that have not paid for importing PyTorch."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["corf.torch", "pytest"])
    with concurrent.futures.ProcessPoolExecutor(count, context) as pool:
        futures = [pool.submit(function, rank, *arguments) for rank in range(count)]
        return [future.result(4 * PATIENCE) for future in futures]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return result


def run(*command, timeout=10 * PATIENCE, **options):
    """The output of a command that must succeed."""
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=timeout, check=False, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def start_python(program, *arguments, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [sys.executable, "-u", "-c", program, *arguments]
    return subprocess.Popen(command, text=True, **pipes, **options)


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def real_data(name):
    path = Path(os.environ.get("CORF_TEST_DATA", ROOT.parent / "shared" / "data")) / name
    if not path.exists():
        pytest.skip(f"no {name} under $CORF_TEST_DATA")
    return path
