"""Medians and ratios of a run's results, and the targets that they meet or miss."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from .catalog import ENTRIES, SPREADS, TRAINING, WORKLOADS, Json


@dataclass
class Figures:
    """Whatever was not measured is None."""

    results: Json

    def result(self, workload: str, name: str) -> Json:
        return dict(self.results.get(workload, {}).get("systems", {}).get(name, {}))

    def rounds(self, workload: str, name: str, field: str = "value") -> list[float]:
        return [turn[field] for turn in self.result(workload, name).get("rounds", [])]

    def value(self, workload: str, name: str, field: str = "value") -> float | None:
        rounds = self.rounds(workload, name, field)
        return statistics.median(rounds) if rounds else None

    def ratio(self, workload: str, name: str, other: str | None) -> float | None:
        """The median of each round's own. `other` may be "floor"."""
        if other is None:
            return None
        own = self.rounds(workload, name)
        theirs = self.rounds(workload, *((name, "floor") if other == "floor" else (other,)))
        if not own or not theirs:
            return None
        return statistics.median(a / b for a, b in zip(own, theirs, strict=True))

    def best_peer(self, workload: str, corf: str) -> str | None:
        """On one table, Corf over TCP is held against the peers that use TCP. Otherwise a peer may
        use whichever transport suits it, or none."""
        needs_tcp = ENTRIES[corf].over_tcp and workload not in TRAINING
        values = {
            name: value
            for name, entry in ENTRIES.items()
            if not entry.is_corf and (entry.over_tcp or not needs_tcp)
            if (value := self.value(workload, name)) is not None
        }
        best = min if WORKLOADS[workload].less_is_better else max
        return best(values, key=values.__getitem__, default=None)

    def lead(self, workload: str, corf: str) -> float | None:
        """How many times better that entry of Corf's is than the best peer."""
        ratio = self.ratio(workload, corf, self.best_peer(workload, corf))
        return 1 / ratio if ratio and WORKLOADS[workload].less_is_better else ratio

    def over_fbgemm(self, workload: str, corf: str) -> float | None:
        """The ratio to the faster of FBGEMM's Adagrads, which is unknown unless both ran."""
        plain, rowwise = (self.ratio(workload, corf, name) for name in ("fbgemm", "fbgemm-rowwise"))
        return plain and rowwise and min(plain, rowwise)


class Target(NamedTuple):
    title: str
    measured: float | None
    bound: float
    is_upper: bool = False

    @property
    def verdict(self) -> str:
        if self.measured is None:
            return "not measured"
        is_met = self.measured <= self.bound if self.is_upper else self.measured >= self.bound
        return "met" if is_met else "**missed**"


def targets(figures: Figures) -> Iterator[Target]:
    for way, title, bound in (
        ("modules", "26 `Embedding` modules", 1.5),
        ("collection", "one `EmbeddingCollection`", 2),
    ):
        ratio = figures.over_fbgemm("E", f"corf-{way}-host")
        yield Target(f"E with {title}, over FBGEMM's faster Adagrad", ratio, bound)
    for workload, bound in ("R", 2.3), ("R-prefetch", 1.3):
        title = f"{WORKLOADS[workload].title}: round trips that a SYNC batch waits for"
        yield Target(title, figures.value(workload, "corf-tcp"), bound, is_upper=True)
    for workload in SPREADS:
        title = f"{WORKLOADS[workload].title}: the servers' CPU time, over that with one"
        yield Target(title, figures.ratio(workload, "corf-tcp", "floor"), 1.5, is_upper=True)
    for workload, corf, bound in (
        ("S", "corf-host", 0.7),
        ("S", "corf-tcp", 0.45),
        ("D", "corf-host", 0.5),
        ("D", "corf-tcp", 0.33),
    ):
        title = f"{workload} over its floor, {ENTRIES[corf].link.value}"
        yield Target(title, figures.ratio(workload, corf, "floor"), bound)


def show(number: float | None) -> str:
    """Three digits, and never an exponent."""
    if number is None:
        return ""
    return f"{number:,.{0 if number >= 100 else 1 if number >= 10 else 2}f}"
