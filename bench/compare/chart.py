"""Draws the results as bars, a panel for each workload.

usage: python -m bench.compare.chart RESULTS CHART
"""

import math
import sys
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from .catalog import ENTRIES, ONE_TABLE, TRAINING, WORKLOADS, Entry, Link
from .figures import Figures, show
from .report import load

COLUMNS = 3
COLOURS = {  # by whether it is Corf, and whether over TCP
    (True, True): ("#6baed6", "Corf over TCP"),
    (False, True): ("#c6c6c6", "a peer over TCP"),
    (True, False): ("#08519c", "Corf on the same host"),
    (False, False): ("#6b6b6b", "a peer on the same host"),
}
LEAST_BARS = 7  # a panel has room for so many, which keeps the bars of all about as thick


def shown(figures: Figures, workload: str) -> list[str]:
    names = [name for name in ENTRIES if figures.result(workload, name)]
    names = [name for name in names if not name.startswith(("corf-sync", "corf-python"))]
    return sorted(names, key=lambda name: not ENTRIES[name].over_tcp)


def caption(entry: Entry) -> str:
    return entry.title + (", encrypted" if entry.link is Link.ENCRYPTED else "")


def draw_panel(axes: Any, figures: Figures, workload: str) -> None:
    names = shown(figures, workload)
    entries = [ENTRIES[name] for name in names]
    places = [place + (0 if entry.over_tcp else 0.4) for place, entry in enumerate(entries)]
    values = [figures.value(workload, name) for name in names]
    colours = [COLOURS[entry.is_corf, entry.over_tcp][0] for entry in entries]
    bars = axes.barh(places, [value or 0 for value in values], height=0.75, color=colours)
    axes.bar_label(bars, [show(value) or "failed" for value in values], padding=3)
    axes.set_yticks(places, [caption(entry) for entry in entries])
    axes.set_ylim(max(LEAST_BARS, len(names)), -0.6)
    axes.set_xlim(0, 1.25 * max(value or 1e-9 for value in values))
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    about = WORKLOADS[workload]
    better = ", less is better" if about.less_is_better else ""
    axes.set_title(f"{about.title} ({about.unit}{better})", loc="left", size=9, weight="bold")


def draw(figures: Figures, path: str) -> None:
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "corf", "font.size": 9})
    workloads = [name for name in (*TRAINING, *ONE_TABLE) if shown(figures, name)]
    rows = max(1, math.ceil(len(workloads) / COLUMNS))
    figure = Figure(figsize=(12, 0.4 + 2 * rows), layout="constrained")
    for place, workload in enumerate(workloads, 1):
        draw_panel(figure.add_subplot(rows, COLUMNS, place), figures, workload)
    keys = [Patch(color=colour, label=label) for colour, label in COLOURS.values()]
    figure.legend(handles=keys, loc="outside upper center", ncols=len(keys), frameon=False)
    figure.savefig(path, metadata={"Date": None}, bbox_inches="tight")


if __name__ == "__main__":
    draw(Figures(load([Path(sys.argv[1])])), sys.argv[2])
