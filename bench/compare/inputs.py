"""The keys and the samples, made once for all systems. The keys are those of bench/command/keys.c.

usage: python -m bench.compare.inputs SETUP WORKLOAD...
"""

import gzip
import json
import math
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .catalog import MODELS, STANDARD_ROWS, TABLES, Failure, Setup

Array: TypeAlias = NDArray[Any]

STEP_KEYS = 1024 * TABLES
STEPS = {"E": 256, "S": 256, "S-uniform": 128, "S-wide": 64, "S-new": 24}
ZIPF_EXPONENT = 1.05
COUNTS, FIELDS = 13, 39


def scramble(numbers: Array) -> Array:
    bits = numbers.astype(np.uint64)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)


def keys_of(ranks: Array) -> Array:
    """Rank 0 is the most popular key's."""
    return scramble(ranks + 1).view(np.int64)


def scatter(places: Array, rows: int) -> Array:
    """A permutation of the rows, which keeps the popular ones from being neighbours."""
    return places.astype(np.int64) * 4294967291 % rows


def uniform_draws(count: int) -> Array:
    return (scramble(~np.arange(count, dtype=np.uint64)) >> np.uint64(11)) * 2.0**-53


def steps_in_round(setup: Setup, workload: str) -> int:
    steps = STEPS[workload]
    return min(steps, math.ceil(steps * setup.rows_of(workload) / STANDARD_ROWS))


def new_rows(setup: Setup) -> int:
    return steps_in_round(setup, "S-new") * STEP_KEYS * (setup.rounds + 1)


def zipf_ranks(draws: Array, rows: int) -> Array:
    cumulative = np.cumsum(np.arange(1, rows + 1) ** -ZIPF_EXPONENT)
    return np.asarray(np.searchsorted(cumulative, draws * cumulative[-1]))


def draw_ranks(setup: Setup, workload: str) -> Array:
    rows = setup.rows_of(workload)
    if workload == "S-new":
        return rows + np.arange(new_rows(setup))
    draws = uniform_draws(steps_in_round(setup, workload) * STEP_KEYS)
    if workload == "S-uniform":
        return draws * rows
    if workload == "E":  # the tables take turns, both in a step's keys and in the ranks
        tables = np.arange(len(draws)) % TABLES
        return np.asarray(zipf_ranks(draws, rows // TABLES) * TABLES + tables)
    return zipf_ranks(draws, rows)


def load_ranks(setup: Setup, workload: str) -> Array:
    """A row for each step."""
    ranks: Array = np.load(Path(setup.inputs, f"{workload}.npy"), mmap_mode="r")
    return ranks.reshape(-1, STEP_KEYS)


class Clicks(NamedTuple):
    features: Array  # [samples, FIELDS], numbered from 0 over both files
    labels: Array
    counts: Array  # [samples, COUNTS], the logarithms of the first fields, as DLRM takes them


def bucket(count: str) -> str:
    """As in the examples."""
    return f"b{int(math.log(int(count)) ** 2)}" if count and int(count) > 2 else count


def read_samples(path: str) -> Iterator[tuple[int, list[str], list[float]]]:
    content = Path(path).read_bytes()
    if content.startswith(b"\x1f\x8b"):
        content = gzip.decompress(content)
    for number, line in enumerate(content.decode("utf-8-sig").splitlines(), 1):
        if not line.strip():
            continue
        label, *cells = line.split("\t")
        if label not in ("0", "1") or len(cells) != FIELDS:
            raise ValueError(f"line {number} is not a label and {FIELDS} cells, with tabs between")
        counts = [math.log1p(max(0, int(count or 0))) for count in cells[:COUNTS]]
        yield int(label), [bucket(count) for count in cells[:COUNTS]] + cells[COUNTS:], counts


def save_clicks(setup: Setup) -> None:
    numbers: dict[tuple[int, str], int] = {}
    for part, path in zip(("train", "test"), setup.criteo, strict=True):
        try:
            samples = list(read_samples(path))
        except (OSError, ValueError, EOFError, zlib.error) as error:
            raise Failure(f"{path}: {error}") from None
        if len({label for label, _, _ in samples}) < 2:
            raise Failure(f"{path} needs samples with a click and without")
        labels, tokens, counts = zip(*samples, strict=True)
        features = [
            [numbers.setdefault(token, len(numbers)) for token in enumerate(row)] for row in tokens
        ]
        np.savez(
            Path(setup.inputs, part),
            features=np.array(features),
            labels=np.array(labels, np.float32),
            counts=np.array(counts, np.float32),
        )


def load_clicks(setup: Setup, part: str) -> Clicks:
    with np.load(Path(setup.inputs, f"{part}.npz")) as arrays:
        return Clicks(*(arrays[name] for name in Clicks._fields))


def main() -> None:
    setup, workloads = Setup(**json.loads(sys.argv[1])), set(sys.argv[2:])
    if workloads & set(MODELS):
        save_clicks(setup)
    if "L" in workloads:
        workloads.add("S")
    for workload in workloads & set(STEPS):
        np.save(Path(setup.inputs, workload), draw_ranks(setup, workload).astype(np.int32))


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        sys.exit(str(failure))
