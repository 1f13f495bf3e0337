"""Measures what Python adds to the sparse step, against C on the same table and keys.

A step pulls 26,624 Zipf-distributed keys from rows of 16 floats, pushes a gradient for each and
waits for the acknowledgement. Rounds of C and Python alternate. It needs a C compiler.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cffi
import numpy as np

import corf
from _corf_programs import NATIVE
from corf._arrays import Keys, Values
from corf._library import check

HERE = Path(__file__).resolve().parent
DIM = 16
KEYS_PER_STEP = 1024 * 26
RATE = 0.01


def steps_in_c(
    comm: corf.Communicator, table: corf.SparseTable, keys: Keys, gradients: Values
) -> Callable[[], None]:
    ffi: Any = cffi.FFI()
    ffi.cdef("int run_steps(void *, void *, void *, size_t, size_t, void *, void *);")
    with tempfile.TemporaryDirectory() as folder:
        built = f"{folder}/steps.so"
        sources = [f"-I{HERE.parents[1]}/include", f"{HERE}/steps.c", f"{NATIVE}/libcorf.so.0"]
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", built, *sources], check=True)
        library = ffi.dlopen(built)
    rows = np.empty_like(gradients)
    arguments = (comm._session.handle, table._handle, ffi.from_buffer(keys), *keys.shape)
    buffers = ffi.from_buffer(rows), ffi.from_buffer(gradients)
    return lambda: check(library.run_steps(*arguments, *buffers))


def steps_in_python(
    comm: corf.Communicator, table: corf.SparseTable, keys: Keys, gradients: Values
) -> Callable[[], None]:
    def run() -> None:
        for batch in keys:
            table.pull(batch)
            table.push(batch, gradients)
            comm.flush()

    return run


def measure(sides: dict[str, Callable[[], None]], rounds: int) -> dict[str, list[float]]:
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    for turn in range(rounds):
        for name in sorted(sides, reverse=turn % 2 == 1):
            start = time.perf_counter()
            sides[name]()
            seconds[name].append(time.perf_counter() - start)
    return seconds


def check_result(table: corf.SparseTable, keys: Keys, runs: int) -> None:
    """A key that is in one step once has had `runs` Adagrad updates with a gradient of 1."""
    distinct, counts = np.unique(keys, return_counts=True)
    expected = -RATE * sum(update**-0.5 for update in range(1, runs + 1))
    if not np.allclose(table.pull(distinct[counts == 1]), expected, rtol=1e-4):
        sys.exit("the table does not hold what the steps should have left")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--steps", type=int, default=200, help="in each round")
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()

    random = np.random.default_rng(0)
    resident = random.integers(-(2**63), 2**63, args.rows)
    popularity = np.arange(1, args.rows + 1) ** -1.05
    keys = random.choice(resident, (args.steps, KEYS_PER_STEP), p=popularity / popularity.sum())
    gradients = np.ones((KEYS_PER_STEP, DIM), np.float32)

    with corf.Communicator("local") as comm:
        table = comm.sparse_table("rows", DIM, optimizer=corf.Adagrad(RATE))
        for part in np.array_split(resident, 64):
            table.assign(part, np.zeros((len(part), DIM), np.float32))
        work = comm, table, keys, gradients
        seconds = measure({"C": steps_in_c(*work), "Python": steps_in_python(*work)}, args.rounds)
        check_result(table, keys, 2 * args.rounds)

    for name, times in seconds.items():
        print(f"{name:7} {keys.size / statistics.median(times) / 1e6:6.1f} M keys/s")
    ratios = sorted(c / python for c, python in zip(seconds["C"], seconds["Python"], strict=True))
    print(
        f"Python / C: median {statistics.median(ratios):.2f}, {ratios[0]:.2f} to {ratios[-1]:.2f}"
    )


if __name__ == "__main__":
    main()
