"""Takes the systems through a workload: they prepare together, and are timed in turns.

A result has "rounds", a list of {"value"} with perhaps a "floor", and whatever else the trial had
to say. That of a system that failed has only "error".
"""

import sys
import time
from collections.abc import Callable, Collection
from pathlib import Path

from .catalog import ENTRIES, WORKLOADS, Failure, Json, Setup
from .contestant import Contestant, Hang
from .environments import Environments

ROUND_SHARE = 0.2  # of the patience, which is for preparing
IDLE_SECONDS = 1


class Contest:
    def __init__(
        self, setup: Setup, environments: Environments, folder: Path, patience: float
    ) -> None:
        self._start: Callable[[str], Contestant] = lambda name: Contestant(
            name, setup, environments, folder
        )
        self._rounds, self._patience = setup.rounds, patience
        self._heat = ""
        self._running: dict[str, Contestant] = {}
        self.barred: dict[str, str] = {}  # with the reason; another hang would cost as much again
        self._results: dict[str, Json] = {}

    def run(self, workload: str, names: list[str]) -> dict[str, Json]:
        if self._heat != WORKLOADS[workload].heat:
            self.end()
            self._heat = WORKLOADS[workload].heat
        self._results = {name: {"rounds": []} for name in names}
        for name in names:
            self._enter(name)
        self._together(workload)
        if workload == "S":
            self._watch_idle()
        for turn in range(self._rounds if WORKLOADS[workload].has_rounds else 1):
            names = self._left()
            for name in reversed(names) if turn % 2 else names:
                self._running[name].ask()
                if answer := self._hear(name, self._patience * ROUND_SHARE):
                    self._results[name]["rounds"].append(answer)
        self._together()
        return self._results

    def end(self, but: Collection[str] = ()) -> None:
        for name in [name for name in self._running if name not in but]:
            self._running.pop(name).end()

    def _left(self) -> list[str]:
        return [name for name, result in self._results.items() if "error" not in result]

    def _enter(self, name: str) -> None:
        if name in self.barred:
            self._results[name] = {"error": self.barred[name]}
        elif name not in self._running:
            self._running[name] = self._start(name)

    def _hear(self, name: str, patience: float) -> Json:
        try:
            return self._running[name].answer(patience)
        except Failure as failure:
            print(f"  {name} failed: {failure}", file=sys.stderr)
            self._running.pop(name).end()
            self._results[name] = {"error": str(failure)}
            if isinstance(failure, Hang):
                self.barred[name] = f"it hung in an earlier workload: {failure}"
            return {}

    def _together(self, workload: str = "") -> None:
        for name in self._left():
            self._running[name].ask(workload)
        for name in self._left():
            answer = self._hear(name, self._patience)
            self._results[name] |= answer

    def _watch_idle(self) -> None:
        """Notes the share of a core that Corf's busiest process takes, out of its turn."""
        if not (names := [name for name in self._left() if ENTRIES[name].is_corf]):
            return
        time.sleep(0.5)
        before = [(self._running[name].cpu_seconds(), time.monotonic()) for name in names]
        time.sleep(IDLE_SECONDS)
        for name, (earlier, began) in zip(names, before, strict=True):
            used = self._running[name].cpu_seconds().items()
            most = max((seconds - earlier.get(process, 0) for process, seconds in used), default=0)
            self._results[name]["idle"] = most / (time.monotonic() - began)


def entrants(workload: str, names: list[str]) -> list[str]:
    return [name for name in names if workload in ENTRIES[name].workloads]
