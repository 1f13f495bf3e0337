"""The results as Markdown."""

import json
import re
import shutil
import statistics
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from .catalog import CROWDS, ENTRIES, MODELS, SPARSE, STANDARD_ROWS, WORKLOADS, Failure, Json
from .figures import Figures, show, targets

CHART = "comparison.svg"
BEGIN, END = "<!-- begin results -->\n", "<!-- end results -->\n"

LINK_BYTES = 100e9 / 8  # a second
# Towards the servers, the busier way: 11,350 distinct keys of 26,624, once, and their gradients.
KEY_BYTES = 11_350 / 26_624 * (8 + 16 * 4)
PREDICTED_SERVERS = 100


def load(files: Iterable[Path]) -> Json:
    results: Json = {}
    for file in files:
        try:
            more = json.loads(file.read_text(encoding="utf-8-sig"))
            write(more)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise Failure(f"{file} is not a run's results.json: {error!r}") from None
        results |= more
    if len({outcome["run"]["rows"] for outcome in results.values()}) > 1:
        raise Failure("these runs had different numbers of rows, so they make no one report")
    return results


def code(text: str) -> str:
    """One line, in which nothing is markup."""
    return "`" + " ".join(text.replace("`", "'").split())[:300] + "`"


def label(name: str) -> str:
    return f"{ENTRIES[name].title}, {'TCP' if ENTRIES[name].over_tcp else 'same host'}"


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def failures(results: Json) -> list[str]:
    workloads: dict[tuple[str, str], list[str]] = {}
    for workload, outcome in results.items():
        for name, result in outcome["systems"].items():
            if "error" in result:
                workloads.setdefault((name, result["error"]), []).append(workload)
    return [
        f"- {label(name)}, failed in {', '.join(failed)}: {code(error)}"
        for (name, error), failed in workloads.items()
    ]


def describe_runs(results: Json) -> Iterator[str]:
    runs: dict[str, list[str]] = {}
    versions, fallbacks = {}, []
    for workload, outcome in results.items():
        run = outcome["run"]
        runs.setdefault(
            f"on {run['date']}, with {run['rows']:,} rows and {run['rounds']} rounds, on "
            f"{run['cores']} cores of {code(run['processor'])} whose load was {run['load']:.1f} at "
            f"the start, and with Corf built with {code(run['cflags'])}",
            [],
        ).append(workload)
        for name, result in outcome["systems"].items():
            if "version" in result:
                versions[ENTRIES[name].title.split()[0]] = result["version"]
            if result.get("transport") == "tcp" and not ENTRIES[name].over_tcp:
                fallbacks.append(workload)
    for run, workloads in runs.items():
        yield f"{', '.join(workloads) + ': m' if len(runs) > 1 else 'M'}easured {run}."
    if versions:
        yield f"Versions: {', '.join(f'{name} {code(text)}' for name, text in versions.items())}."
    if fallbacks:
        yield f"**On the same host Corf used TCP** in {', '.join(dict.fromkeys(fallbacks))}."


def cell(figures: Figures, workload: str, name: str) -> str:
    result = figures.result(workload, name)
    if "error" in result:
        return "failed"
    quality = f" (AUC {result['auc']:.3f})" if "auc" in result else ""
    return show(figures.value(workload, name)) + quality


def side_table(figures: Figures, workloads: Sequence[str], *, over_tcp: bool) -> Iterator[str]:
    workloads = [workload for workload in workloads if workload in figures.results]
    rows = [
        [entry.title, *(cell(figures, workload, name) for workload in workloads)]
        for name, entry in ENTRIES.items()
        if entry.over_tcp == over_tcp
    ]
    leads = [figures.lead(workload, over_tcp=over_tcp) for workload in workloads]
    rows.append(["Corf's lead", *(f"**{show(lead)}x**" if lead else "" for lead in leads)])
    headings = [f"{WORKLOADS[name].title}, {WORKLOADS[name].unit}" for name in workloads]
    if rows := [row for row in rows if any(row[1:])]:
        yield table(["Over TCP" if over_tcp else "On the same host", *headings], rows)


def models_table(figures: Figures) -> Iterator[str]:
    pairs = {"wide-deep": ("corf", "paddle"), "DeepFM": ("corf-torch", "torch-alone")}
    rows = []
    for model, (corf, peer) in pairs.items():
        for name in f"{corf}-tcp", f"{corf}-host", peer:
            if figures.result(model, name):
                ratio = None if name == peer else figures.ratio(model, name, peer)
                title = label(name) if name != "torch-alone" else ENTRIES[name].title
                rows.append(
                    [WORKLOADS[model].title, title, cell(figures, model, name), show(ratio)]
                )
    if rows:
        yield "### Whole models"
        yield table(["Model", "System", WORKLOADS[MODELS[0]].unit, "Corf / peer"], rows)


def rows_table(figures: Figures) -> Iterator[str]:
    if not (large := figures.results.get("S-large") or figures.results.get("M-large")):
        return
    rows, corf = large["run"]["rows"], "corf-host"
    rates = show(figures.value("S-large", corf, "floor")), cell(figures, "S-large", corf)
    yield "### More rows"
    yield table(
        ["Rows", "S on the same host, M keys/s", "M, bytes a row", "M at its worst"],
        (
            [f"{count:,}", rate, cell(figures, m, corf), show(figures.result(m, corf).get("most"))]
            for count, rate, m in zip((rows, 10 * rows), rates, ("M", "M-large"), strict=True)
        ),
    )


def predict(costs: dict[int, float]) -> str:
    """A step is one message to each worker thread, so a key's cost grows in a line with their
    number. For the same reason this says nothing of 100 servers with more threads."""
    slope, base = statistics.linear_regression(list(costs), list(costs.values()))
    cost = max(base + slope * PREDICTED_SERVERS, *costs.values())
    rate, link = 1e9 / cost, LINK_BYTES / KEY_BYTES
    return (
        f"**A prediction, not a measurement:** a step of fixed size is cut into a message for each "
        f"server, so a key's cost grows with their number. A straight line through these gives "
        f"{show(cost)} ns a key at {PREDICTED_SERVERS} servers of one thread: {show(rate / 1e6)} M "
        f"keys/s each, and {show(PREDICTED_SERVERS * rate / 1e6)} M in all. At {KEY_BYTES:.0f} "
        f"bytes a key, that fills {show(100 * rate / link)}% of each server's link of 100 Gb/s. "
        f"The line comes from processes that shared one machine's cores and caches, and takes no "
        f"account of network cards or hot keys."
    )


def cpu_table(figures: Figures) -> Iterator[str]:
    crowds = {int(name.removeprefix("CPU-")): name for name in CROWDS if name in figures.results}
    if not crowds:
        return
    yield "### More servers"
    yield table(
        ["Servers, and as many trainers", "The servers' CPU time over TCP, ns a key"],
        ([str(count), cell(figures, name, "corf-tcp")] for count, name in crowds.items()),
    )
    costs = {
        count: cost for count, name in crowds.items() if (cost := figures.value(name, "corf-tcp"))
    }
    if len(costs) == len(CROWDS):
        yield predict(costs)


def targets_table(figures: Figures) -> str:
    return table(
        ["Transport", "Figure", "Measured", "Target", "Verdict"],
        (
            [
                transport,
                target.title,
                show(target.measured),
                f"at {'most' if target.is_upper else 'least'} {target.bound:g}",
                target.verdict,
            ]
            for transport, target in targets(figures)
        ),
    )


def write(results: Json) -> str:
    figures = Figures(results)
    workloads = (*SPARSE, "D", "L", "M")
    blocks = [
        "\n".join(describe_runs(results)),
        f"![The figures of the tables below, as bars]({CHART})",
        *side_table(figures, workloads, over_tcp=True),
        *side_table(figures, workloads, over_tcp=False),
        "\n".join(failures(results)),
        *models_table(figures),
        *rows_table(figures),
        *cpu_table(figures),
        "### Targets",
        targets_table(figures),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def publish(results: Json, folder: Path, docs: Path) -> None:
    """`folder` has the chart, and the results as a file."""
    if any(outcome["run"]["rows"] != STANDARD_ROWS for outcome in results.values()):
        raise Failure(f"--publish is for runs with {STANDARD_ROWS} rows")
    page = docs / "performance.md"
    text = page.read_text(encoding="utf-8")
    if not (old := re.search(f"{BEGIN}.*{END}", text, re.DOTALL)):
        raise Failure(f"{page} lacks the lines {BEGIN.strip()} and {END.strip()}")
    new = f"{BEGIN}\n{write(results)}\n{END}"
    page.write_text(text[: old.start()] + new + text[old.end() :], encoding="utf-8")
    shutil.copy(folder / CHART, docs / CHART)
    shutil.copy(folder / "results.json", docs / "comparison.json")
