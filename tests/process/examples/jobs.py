"""Runs the example trainers against real daemons on loopback."""

from __future__ import annotations

import json
import os
import re
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from typing import Self

SOURCE = Path(__file__).resolve().parents[3]
PROGRAMS = Path(os.environ.get("CORF_PROGRAM_DIR", SOURCE / "build"))
DATA = Path(os.environ.get("CORF_TEST_DATA", SOURCE.parent / "shared" / "data"))
CRITEO = (DATA / "criteo" / "train.tsv.gz", DATA / "criteo" / "test.tsv.gz")
A9A = (DATA / "a9a" / "train.svm", DATA / "a9a" / "test.svm")
MODES = ("sync", "async", "half_async", "geo")
DEADLINE = 120

os.environ["CORF_RUN_NO_SAVE"] = "1"  # or `corf run` keeps its tables in the working directory

Process = subprocess.Popen[str]
Report = dict[str, str]


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + DEADLINE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {DEADLINE} s for {condition}")
        time.sleep(0.01)


def parse_report(output: str) -> Report:
    return dict(re.findall(r"^(.+?)  +(\S+)", output, re.MULTILINE))


def reports(*trainers: Process) -> list[Report]:
    """Waits for trainers that must succeed. Returns what those that reported have printed."""
    found = []
    for trainer in trainers:
        output, errors = trainer.communicate(timeout=DEADLINE)
        if trainer.returncode != 0:
            raise AssertionError(f"{trainer.args!r} ended with {trainer.returncode}:\n{errors}")
        if output:
            found.append(parse_report(output))
    return found


def only_report(*trainers: Process) -> Report:
    found = reports(*trainers)
    if len(found) != 1:
        raise AssertionError(f"exactly one trainer should report, but got {found}")
    return found[0]


class Job:
    """A coordinator that waits for so many servers and trainers, and all that is started for it."""

    def __init__(self, servers: int = 1, trainers: int = 1, checkpoints: str = "") -> None:
        self.shared = ("--checkpoint-dir", checkpoints) if checkpoints else ()
        self.servers = servers
        self.trainers = trainers
        self.processes: list[Process] = []
        counts = ("--servers", servers, "--trainers", trainers)
        coordinator = self.daemon("corf-coordinator", "--listen", "127.0.0.1:0", *counts)
        assert coordinator.stdout
        self.address = coordinator.stdout.readline().split()[-1]

    def __enter__(self) -> Self:
        for _ in range(self.servers):
            self.start_server()
        return self

    def __exit__(self, *exception: object) -> None:
        for process in reversed(self.processes):
            with process:
                process.kill()

    def start(self, program: str, *arguments: object, **options: Any) -> Process:
        command = [str(word) for word in (PROGRAMS / program, *arguments)]
        options = {"stdout": subprocess.PIPE, **options}
        self.processes.append(subprocess.Popen(command, text=True, **options))
        return self.processes[-1]

    def daemon(self, program: str, *arguments: object) -> Process:
        return self.start(program, "--log-level", "error", *self.shared, *arguments)

    def start_server(self, *arguments: object) -> None:
        self.daemon("corf-server", "--coordinator", self.address, "--threads", 1, *arguments)

    def replace_a_server(self) -> None:
        """Kills a server and starts an empty one, and so sends the job back to a checkpoint."""
        victim = self.status()["servers"][0]["pid"]
        next(process for process in self.processes if process.pid == victim).kill()
        self.start_server()

    def trainer(self, rank: int, example: str, *arguments: object, **options: Any) -> Process:
        variables = {"CORF_COORDINATOR": self.address}
        if rank < self.trainers:
            variables |= {"CORF_RANK": str(rank), "CORF_TRAINERS": str(self.trainers)}
        options |= {"stderr": subprocess.PIPE, "env": os.environ | variables}
        return self.start(f"examples/{example}", *arguments, **options)

    def train(self, example: str, *arguments: object) -> Report:
        ranks = range(self.trainers)
        return only_report(*[self.trainer(rank, example, *arguments) for rank in ranks])

    def status(self) -> Any:
        command = self.start("corf", "status", "--json", "--coordinator", self.address)
        return json.loads(command.communicate(timeout=DEADLINE)[0])


def train(example: str, *arguments: object, servers: int = 1, trainers: int = 1) -> Report:
    with Job(servers, trainers) as job:
        return job.train(example, *arguments)
