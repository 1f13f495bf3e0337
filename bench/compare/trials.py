"""The workloads, for any system that has a Table, Fields, a Layer or a Model, and their checks.

A trial is a generator. It yields once when it has warmed up, once with each round's figure, and
once when its result is checked. In between, the other systems have the machine.
"""

import abc
import itertools
import json
import os
import re
import socket
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ClassVar, NoReturn, TypeAlias

import numpy as np

from . import inputs
from .catalog import MODELS, TABLES, Failure, Json, Setup
from .inputs import STEP_KEYS, Array

Trial: TypeAlias = Iterator[Json]

RATE, EPSILON = 0.05, 1e-10
WATCH_EVERY = 61  # the ranks that are checked are the multiples of this
DENSE_VALUES, DENSE_RATE = 16 << 20, 0.5  # with small whole gradients, the arithmetic is exact
HUGE_PAGE = 2 << 20
BATCH_SIZE, PASSES, LEAST_AUC = 512, 2, 0.68


def expect(found: Array, expected: Array, what: str, tolerance: float = 1e-3) -> None:
    if found.shape != expected.shape:
        raise Failure(f"wrong result: {what} have the shape {found.shape}, not {expected.shape}")
    wrong = ~(np.abs(found - expected) <= tolerance * np.abs(expected))
    if wrong.any():
        raise Failure(
            f"wrong result: {wrong.sum()} of {what} differ, "
            f"the first being {found[wrong][0]:g} for {expected[wrong][0]:g}"
        )


def step_buffer(dim: int) -> Array:
    """In huge pages, as `corf bench` has them. NumPy asks for those only for a large array."""
    size = 4 * STEP_KEYS * dim
    memory = np.zeros(size + 2 * HUGE_PAGE, np.uint8)
    start = -memory.ctypes.data % HUGE_PAGE
    return memory[start : start + size].view(np.float32).reshape(STEP_KEYS, dim)


def repeat(action: Callable[[], object], seconds: float, most: int = sys.maxsize) -> int:
    end, count = time.perf_counter() + seconds, 0
    while count < most and (count == 0 or time.perf_counter() < end):
        action()
        count += 1
    return count


def race(setup: Setup, take_round: Callable[[], float]) -> Trial:
    take_round()
    yield {}
    for _ in range(setup.rounds):
        yield {"value": take_round()}


# ---- S, L and M ----


class Table(abc.ABC):
    """Rows of zeros on a server, with Adagrad."""

    takes_keys: ClassVar[bool] = True  # otherwise it is an array, and takes row numbers
    is_rowwise = False  # whether a row has one accumulator, of its mean squared gradient
    pulled: Any  # by the last step

    def __init__(self, setup: Setup, workload: str) -> None:
        self.dim = 64 if workload == "S-wide" else 16
        self.rows = setup.rows_of(workload)
        self.capacity = self.rows + (0 if workload in ("E", "S-wide") else inputs.new_rows(setup))
        draws = inputs.uniform_draws(STEP_KEYS * self.dim).reshape(STEP_KEYS, self.dim)
        self.gradients = step_buffer(self.dim)
        self.gradients[:] = 0.005 + 0.01 * draws
        self.history: list[tuple[str, int]] = []  # the workload and the batch of each step
        self.server_process: int | None = None
        self.bytes_a_row = self.most_bytes_a_row = 0.0

    def add(self, ids: Array) -> None:
        """Makes rows for keys."""
        raise NotImplementedError

    def batch_of(self, ids: Array) -> Any:
        """A step's ids in the form that step() takes. This is not timed."""
        return ids

    @abc.abstractmethod
    def step(self, batch: Any, /) -> None:
        """Pulls STEP_KEYS rows, and pushes `gradients`."""

    @abc.abstractmethod
    def pull(self, ids: Array) -> Any: ...

    def count_rows(self) -> int:
        raise NotImplementedError

    def settle(self) -> float:
        """Waits for pushes that step() did not. Returns how many seconds of that do not count."""
        return 0

    def ids_of(self, ranks: Array) -> Array:
        if self.takes_keys:
            return inputs.keys_of(ranks)
        return np.where(ranks < self.rows, inputs.scatter(ranks, self.rows), ranks)

    def fill(self) -> None:
        if not self.takes_keys:
            return
        empty = self.server_bytes("VmRSS")
        for first in range(0, self.rows, STEP_KEYS):
            end = min(first + STEP_KEYS, self.rows)
            self.add(self.ids_of(inputs.scatter(np.arange(first, end), self.rows)))
            if end == self.rows:
                self.settle()
            if end >= self.rows // 2:  # the last doubling, as in `corf bench`
                peak = (self.server_bytes("VmHWM") - empty) / end
                self.most_bytes_a_row = max(self.most_bytes_a_row, peak)
        self.bytes_a_row = (self.server_bytes("VmRSS") - empty) / self.rows

    def server_bytes(self, field: str) -> int:
        if self.server_process is None:
            return 0
        status = Path(f"/proc/{self.server_process}/status").read_text()
        return 1024 * int(re.findall(rf"^{field}:\s*(\d+)", status, re.MULTILINE)[0])

    def pull_watched(self) -> Array:
        ids = self.ids_of(np.arange(0, self.capacity, WATCH_EVERY))
        parts = np.array_split(ids, 1 + len(ids) // STEP_KEYS)
        return np.concatenate([np.asarray(self.pull(part)) for part in parts])

    def replay(self, setup: Setup) -> Iterator[tuple[Array, Array]]:
        """For each step so far, the watched rows in it and the sums of their gradients."""
        batches = {}
        for workload, batch in set(self.history):
            ranks = inputs.load_ranks(setup, workload)[batch]
            watched = ranks % WATCH_EVERY == 0
            rows, places = np.unique(ranks[watched] // WATCH_EVERY, return_inverse=True)
            sums = np.zeros((len(rows), self.dim), np.float32)
            np.add.at(sums, places, self.gradients[watched])
            batches[workload, batch] = rows, sums
        return (batches[step] for step in self.history)

    def check(self, setup: Setup) -> None:
        found = self.pull_watched()
        values, squares = np.zeros((2, *found.shape), np.float32)
        for rows, sums in self.replay(setup):
            squares[rows] += (sums**2).mean(1, keepdims=True) if self.is_rowwise else sums**2
            values[rows] -= RATE * sums / (np.sqrt(squares[rows]) + EPSILON)
        expect(found, values, "the trained values")

        if not self.history:
            return
        workload, batch = self.history[-1]
        ranks = inputs.load_ranks(setup, workload)[batch]
        self.step(self.batch_of(self.ids_of(ranks)))
        self.history.append((workload, batch))
        watched = ranks % WATCH_EVERY == 0
        expected = values[ranks[watched] // WATCH_EVERY]
        pulled = np.asarray(self.pulled).reshape(STEP_KEYS, -1)
        expect(pulled[watched], expected, "the values that a step pulled")


def sparse_trial(setup: Setup, workload: str, table: Table) -> Trial:
    batches = [table.batch_of(table.ids_of(ranks)) for ranks in inputs.load_ranks(setup, workload)]
    numbers = itertools.cycle(range(len(batches)))
    most = inputs.steps_in_round(setup, workload) if workload == "S-new" else sys.maxsize

    def step() -> None:
        table.step(batches[number := next(numbers)])
        table.history.append((workload, number))

    def take_round() -> float:
        began = time.perf_counter()
        steps = repeat(step, setup.seconds, most)
        began += table.settle()
        return steps * STEP_KEYS / 1e6 / (time.perf_counter() - began)

    yield from race(setup, take_round)
    table.check(setup)
    yield {}


def latency_trial(setup: Setup, table: Table) -> Trial:
    ranks = inputs.load_ranks(setup, "S")[0]
    table.step(table.ids_of(ranks))
    table.history.append(("S", 0))
    table.settle()
    ids = table.ids_of(np.unique(ranks[ranks % WATCH_EVERY == 0]))
    expected, requests = np.asarray(table.pull(ids)), np.split(ids, len(ids))

    def take_round() -> float:
        found: list[Any] = []
        turns = itertools.cycle(requests)
        began = time.perf_counter()
        trips = repeat(lambda: found.append(table.pull(next(turns))), setup.seconds / 2)
        seconds = time.perf_counter() - began
        rows = np.concatenate([np.asarray(row) for row in found])
        expect(rows, expected[np.arange(trips) % len(ids)], "the values of single rows", 0)
        return seconds / trips * 1e6

    yield from race(setup, take_round)
    table.check(setup)
    yield {}


def memory_trial(table: Table) -> Trial:
    yield {"most": table.most_bytes_a_row}
    yield {"value": table.bytes_a_row}
    if (stored := table.count_rows()) != table.rows:
        raise Failure(f"wrong result: the table has {stored} rows, not {table.rows}")
    yield {}


# ---- E ----


class Fields(Table):
    """A table for each field of a sample. Id `i` is row `i // TABLES` of table `i % TABLES`."""

    takes_keys = False

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, "E")
        self.table_rows = self.rows // TABLES

    @abc.abstractmethod
    def arrange(self, rows: Array) -> Any:
        """What step() takes, for row numbers of the shape [samples, TABLES]."""

    @abc.abstractmethod
    def read(self, table: int, rows: Array) -> Any: ...

    def ids_of(self, ranks: Array) -> Array:
        rows = inputs.scatter(ranks // TABLES, self.table_rows)
        return np.asarray(rows * TABLES + ranks % TABLES)

    def batch_of(self, ids: Array) -> Any:
        return self.arrange((ids // TABLES).reshape(-1, TABLES))

    def pull(self, ids: Array) -> Array:
        values = np.empty((len(ids), self.dim), np.float32)
        for table in range(TABLES):
            is_own = ids % TABLES == table
            values[is_own] = np.asarray(self.read(table, ids[is_own] // TABLES))
        return values


# ---- D ----


class Layer(abc.ABC):
    """DENSE_VALUES zeros on a server, with SGD."""

    def __init__(self) -> None:
        self.gradient = (1 + np.arange(DENSE_VALUES, dtype=np.int32) % 251).astype(np.float32)

    @abc.abstractmethod
    def step(self) -> None:
        """Pushes `gradient`, waits, and pulls the values."""

    @abc.abstractmethod
    def pulled(self) -> Array: ...


def dense_trial(setup: Setup, layer: Layer) -> Trial:
    counts = []

    def take_round() -> float:
        began = time.perf_counter()
        counts.append(repeat(layer.step, setup.seconds))
        return counts[-1] * 2 * layer.gradient.nbytes / 1e9 / (time.perf_counter() - began)

    yield from race(setup, take_round)
    expect(layer.pulled(), -DENSE_RATE * sum(counts) * layer.gradient, "the dense values", 0)
    yield {}


# ---- Whole models ----


class Model(abc.ABC):
    passes: ClassVar[int] = PASSES  # in a round
    least_batch: ClassVar[int] = 1  # a pass leaves out the samples that do not fill one
    least_training_auc: ClassVar[float] = LEAST_AUC  # after the last round

    @abc.abstractmethod
    def train(self) -> float:
        """Makes its passes over the training samples. Returns how many seconds do not count."""

    @abc.abstractmethod
    def predict(self, part: str) -> Array:
        """A score for each of the "train" or the "test" samples."""


def area_under_curve(scores: Array, labels: Array) -> float:
    clicks, others = scores[labels == 1], np.sort(scores[labels == 0])
    beaten = np.searchsorted(others, clicks) + np.searchsorted(others, clicks, "right")
    return float(beaten.mean() / (2 * len(others)))


def check_auc(auc: float, part: str = "test", least: float = LEAST_AUC) -> Json:
    if not auc >= least:
        raise Failure(f"wrong result: the {part} AUC is {auc:.3f}, which is under {least}")
    return {"auc": auc}


def model_trial(setup: Setup, model: Model) -> Trial:
    train, test = inputs.load_clicks(setup, "train"), inputs.load_clicks(setup, "test")
    if not (samples := len(train.labels) - len(train.labels) % model.least_batch):
        raise Failure(f"it needs {model.least_batch} training samples")
    model.train()
    # Now, since the rounds go on until it has learnt the samples by heart.
    yield check_auc(area_under_curve(model.predict("test"), test.labels))
    for _ in range(setup.rounds):
        began = time.perf_counter()
        began += model.train()
        yield {"value": model.passes * samples / 1e3 / (time.perf_counter() - began)}
    fit = area_under_curve(model.predict("train"), train.labels)
    check_auc(fit, "training", model.least_training_auc)
    yield {"training_auc": fit}


# ---- The program ----


class System(abc.ABC):
    """What a file in peers/ provides. Its table is made for the first workload that needs one."""

    def __init__(self, setup: Setup, name: str) -> None:
        self.setup, self.name = setup, name
        self._table: Table | None = None

    @abc.abstractmethod
    def version(self) -> str: ...

    def make_table(self, workload: str) -> Table:
        raise NotImplementedError

    def make_fields(self) -> Fields:
        raise NotImplementedError

    def make_layer(self) -> Layer:
        raise NotImplementedError

    def make_model(self) -> Model:
        raise NotImplementedError

    def trial(self, workload: str) -> Trial:
        if workload == "E":
            return sparse_trial(self.setup, workload, self.make_fields())
        if workload == "D":
            return dense_trial(self.setup, self.make_layer())
        if workload in MODELS:
            return model_trial(self.setup, self.make_model())
        if self._table is None:
            self._table = self.make_table(workload)
            self._table.fill()
        if workload == "M":
            return memory_trial(self._table)
        if workload == "L":
            return latency_trial(self.setup, self._table)
        return sparse_trial(self.setup, workload, self._table)


def start_server(*arguments: str, stdin: int = subprocess.DEVNULL) -> int:
    """Runs this program again, as the `server` of serve(). It ends with the namespace."""
    module = sys.modules["__main__"].__spec__
    assert module is not None
    command = [sys.executable, "-m", module.name, "--server", *arguments]
    return subprocess.Popen(command, stdin=stdin).pid


def await_listener(port: int) -> None:
    """Until this process's server listens, or has ended."""
    while True:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        if os.waitpid(-1, os.WNOHANG)[0]:
            raise Failure("its server ended before it listened")
        time.sleep(0.05)


def serve(
    make: Callable[[Setup, str], System], server: Callable[..., None] | None = None
) -> NoReturn:
    """The program's main function. Its input is a line for each thing that a trial is to yield:
    the workload's name for the first. The answers are lines of JSON on a descriptor of their own,
    since the systems print."""
    if server and sys.argv[1] == "--server":
        server(*sys.argv[2:])
        sys.exit()
    name, setup, descriptor = sys.argv[1:]
    with open(int(descriptor), "w", buffering=1) as answers:
        try:
            system = make(Setup(**json.loads(setup)), name)
            for line in sys.stdin:
                if line.strip():
                    trial = system.trial(line.strip())
                    answer = next(trial) | {"version": system.version()}
                else:
                    answer = next(trial)
                print(json.dumps(answer), file=answers)
        except Exception as error:
            traceback.print_exc()
            kind = "" if isinstance(error, Failure) else f"{type(error).__name__}: "
            print(json.dumps({"error": f"{kind}{error}"}), file=answers)
    os._exit(0)  # a peer's threads might wait for ever for an orderly end
