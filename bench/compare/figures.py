"""Medians and ratios of a run's results, and the targets that they meet or miss."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from .catalog import ENTRIES, VARIANTS, WORKLOADS, Json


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

    def best_peer(self, workload: str, *, over_tcp: bool) -> str | None:
        """On the same host, a peer may use whichever transport suits it."""
        values = {
            name: value
            for name, entry in ENTRIES.items()
            if not entry.is_corf and (entry.over_tcp or not over_tcp)
            if (value := self.value(workload, name)) is not None
        }
        best = min if WORKLOADS[workload].less_is_better else max
        return best(values, key=values.__getitem__, default=None)

    def lead(self, workload: str, *, over_tcp: bool) -> float | None:
        """How many times better Corf is than the best peer."""
        side = "tcp" if over_tcp else "host"
        corf = f"corf-torch-{side}" if workload == "DeepFM" else f"corf-{side}"
        ratio = self.ratio(workload, corf, self.best_peer(workload, over_tcp=over_tcp))
        return 1 / ratio if ratio and WORKLOADS[workload].less_is_better else ratio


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


def _transport_targets(figures: Figures, *, over_tcp: bool) -> Iterator[Target]:
    side, rpc = ("tcp", "torch-tcp") if over_tcp else ("host", "torch-shm")
    corf, ratio = f"corf-{side}", figures.ratio
    yield Target("S / floor", ratio("S", corf, "floor"), 0.3 if over_tcp else 0.65)
    yield Target("S / PyTorch RPC", ratio("S", corf, rpc), 5 if over_tcp else 8)
    for variant in VARIANTS:
        lead = figures.lead(variant, over_tcp=over_tcp)
        yield Target(f"{WORKLOADS[variant].title} / best peer", lead, 3)
    yield Target("D / PyTorch RPC", ratio("D", corf, rpc), 2 if over_tcp else 3)
    if over_tcp:
        yield Target("L / PyTorch RPC", ratio("L", corf, rpc), 0.5, is_upper=True)
    else:
        yield Target("L, µs", figures.value("L", corf), 10, is_upper=True)
    yield Target("M, bytes", figures.value("M", corf), 160, is_upper=True)
    yield Target("M at its worst", figures.result("M", corf).get("most"), 180, is_upper=True)
    yield Target("S in SYNC / ASYNC", ratio("S", f"corf-sync-{side}", corf), 0.7)
    yield Target("S from Python / C", ratio("S", f"corf-python-{side}", corf), 0.9)
    if not over_tcp:
        yield Target("S with ten times the rows / S", ratio("S-large", corf, "floor"), 0.7)
    idle = figures.result("S", corf).get("idle")
    yield Target("Busiest idle process, % of a core", idle and 100 * idle, 1, is_upper=True)


def targets(figures: Figures) -> Iterator[tuple[str, Target]]:
    for transport, over_tcp in ("TCP", True), ("same host", False):
        for target in _transport_targets(figures, over_tcp=over_tcp):
            yield transport, target


def show(number: float | None) -> str:
    """Three digits, and never an exponent."""
    if number is None:
        return ""
    return f"{number:,.{0 if number >= 100 else 1 if number >= 10 else 2}f}"
