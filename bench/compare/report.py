"""The results as Markdown."""

import json
import re
import shutil
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from .catalog import (
    CROWDS,
    ENTRIES,
    ONE_TABLE,
    STANDARD_ROWS,
    TRAINING,
    WORKLOADS,
    Failure,
    Json,
    Link,
)
from .figures import Figures, show, targets

CHART = "comparison.svg"
PICTURE = f"![The figures of the tables below, as bars]({CHART})"
BEGIN, END = "<!-- begin results -->\n", "<!-- end results -->\n"

LINK_BYTES = 100e9 / 8  # a second
W_KEYS, W_SERVERS = 25_600, 16
KEY_BYTES = 8 + 16 * 4  # a key and its gradient, towards the servers, which is the busier way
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
    return f"{ENTRIES[name].title}, {ENTRIES[name].link.value}"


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


def headline(figures: Figures) -> str:
    """What a PyTorch user gets, with the server on the same host."""
    ways = "corf-modules-host", "corf-collection-host"
    modules, collection = (show(figures.over_fbgemm("E", name)) for name in ways)
    if not (modules and collection):
        return ""
    alike = " and ".join(show(figures.ratio("E", name, "fbgemm")) for name in ways)
    text = (
        f"From PyTorch, with the server on the same host, an embedding layer of 26 tables trains "
        f"at **{modules} times FBGEMM's rate** as 26 `Embedding` modules, and at **{collection} "
        f"times** as one `EmbeddingCollection`. That is against the faster of FBGEMM's two "
        f"Adagrads. Against the one that Corf runs here, the ratios are {alike}."
    )
    fbgemm = show(figures.over_fbgemm("DeepFM", "corf-converted-host"))
    plain = show(figures.ratio("DeepFM", "corf-converted-host", "torch-alone"))
    if fbgemm and plain:
        text += (
            f" A whole DeepFM, converted, trains at {plain} times its rate in plain PyTorch, and "
            f"{fbgemm} times its rate with FBGEMM."
        )
    return text


def describe_runs(results: Json) -> Iterator[str]:
    runs: dict[str, tuple[list[str], dict[str, str]]] = {}  # the workloads, and the versions
    fallbacks = []
    for workload, outcome in results.items():
        run = outcome["run"]
        workloads, versions = runs.setdefault(
            f"on {run['date']}, with {run['rows']:,} rows and {run['rounds']} rounds, on "
            f"{run['cores']} cores of {code(run['processor'])} whose load was {run['load']:.1f} at "
            f"the start, and with Corf built with {code(run['cflags'])}",
            ([], {}),
        )
        workloads.append(workload)
        for name, result in outcome["systems"].items():
            if "version" in result:
                versions[ENTRIES[name].system] = result["version"]
            if result.get("transport") == "tcp" and not ENTRIES[name].over_tcp:
                fallbacks.append(workload)
    for run, (workloads, versions) in runs.items():
        systems = ", ".join(f"{name} {code(text)}" for name, text in versions.items())
        yield f"- {', '.join(workloads)}: measured {run}. Versions: {systems or 'none'}."
    if fallbacks:
        yield f"- **On the same host Corf used TCP** in {', '.join(dict.fromkeys(fallbacks))}."


def cell(figures: Figures, workload: str, name: str) -> str:
    result, value = figures.result(workload, name), show(figures.value(workload, name))
    if "error" in result:
        return "failed"
    if "auc" in result:
        return f"{value} (AUC {result['auc']:.3f})"
    return f"{value} ({show(result['most'])} at worst)" if "most" in result else value


def show_lead(lead: float | None) -> str:
    return f"**{show(lead)}x**" if lead else ""


def training_tables(figures: Figures) -> Iterator[str]:
    for workload in (name for name in TRAINING if name in figures.results):
        about = WORKLOADS[workload]
        yield table(
            [about.title, "Link", about.unit, "Over the best peer"],
            (
                [
                    entry.title,
                    entry.link.value,
                    cell(figures, workload, name),
                    show_lead(figures.lead(workload, name)) if entry.is_corf else "",
                ]
                for name, entry in ENTRIES.items()
                if figures.result(workload, name)
            ),
        )


def side_table(figures: Figures, *, over_tcp: bool) -> Iterator[str]:
    workloads = [workload for workload in ONE_TABLE if workload in figures.results]
    rows, leads = [], []
    for name, entry in ENTRIES.items():
        if entry.over_tcp != over_tcp:
            continue
        manner = ", encrypted" if entry.link is Link.ENCRYPTED else ""
        rows.append([entry.title + manner, *(cell(figures, each, name) for each in workloads)])
        if entry.title == "Corf":
            ratios = (show_lead(figures.lead(each, name)) for each in workloads)
            leads.append([f"Corf's lead{manner}", *ratios])
    headings = [f"{WORKLOADS[name].title}, {WORKLOADS[name].unit}" for name in workloads]
    if rows := [row for row in rows + leads if any(row[1:])]:
        yield table(["Over TCP" if over_tcp else "On the same host", *headings], rows)


def idle_share(figures: Figures) -> Iterator[str]:
    if shares := [idle for name in ENTRIES if (idle := figures.result("S", name).get("idle"))]:
        yield f"Between turns, Corf's busiest process took {show(100 * max(shares))}% of a core."


def losses_table(figures: Figures) -> Iterator[str]:
    rows = [
        [WORKLOADS[workload].title, label(name), label(peer), show(lead)]
        for workload in (*TRAINING, *ONE_TABLE)
        for name, entry in ENTRIES.items()
        if entry.is_corf and (peer := figures.best_peer(workload, name))
        if (lead := figures.lead(workload, name)) and lead < 1
    ]
    if rows:
        yield table(["Workload", "Used as", "Loses to", "Corf's share of its speed"], rows)


def rows_table(figures: Figures) -> Iterator[str]:
    if not (large := figures.results.get("S-large") or figures.results.get("M-large")):
        return
    rows, corf = large["run"]["rows"], "corf-host"
    rates = show(figures.value("S-large", corf, "floor")), cell(figures, "S-large", corf)
    yield table(
        ["Rows", "S on the same host, M keys/s", "M, bytes a row"],
        (
            [f"{count:,}", rate, cell(figures, m, corf)]
            for count, rate, m in zip((rows, 10 * rows), rates, ("M", "M-large"), strict=True)
        ),
    )


def predict(alone: float, spread: float) -> str:
    """From the servers' CPU time for a step of W, in ms, on one server and on W_SERVERS.

    A step is one message to each worker thread, so its cost grows in a line with their number. For
    the same reason this says nothing of 100 servers with more threads.
    """
    slope = max(0, spread - alone) / (W_SERVERS - 1)
    step = max(alone, spread) + slope * (PREDICTED_SERVERS - W_SERVERS)
    rate, link = W_KEYS / step * 1e3, LINK_BYTES / KEY_BYTES
    return (
        f"**A prediction, not a measurement:** a trainer's step of {W_KEYS:,} distinct keys costs "
        f"{show(alone)} ms of CPU time on one server and {show(spread)} ms on {W_SERVERS}, because "
        f"it is cut into a message for each. A straight line through these gives {show(step)} ms "
        f"on {PREDICTED_SERVERS} servers of one thread. With enough trainers, each would serve "
        f"{show(rate / 1e6)} M distinct keys/s, and all {show(PREDICTED_SERVERS * rate / 1e6)} M. "
        f"At {KEY_BYTES} bytes a key, that fills {show(100 * rate / link)}% of each server's link "
        f"of 100 Gb/s. The line comes from processes that shared one machine's cores and caches. "
        f"It takes no account of network cards, hot keys, or the wait for a SYNC step's slowest "
        f"member."
    )


def servers_blocks(figures: Figures) -> Iterator[str]:
    crowds = {name.removeprefix("CPU-"): name for name in CROWDS if name in figures.results}
    if crowds:
        yield table(
            ["Servers, and as many trainers", "The servers' CPU time over TCP, ns a key of S"],
            ([count, cell(figures, name, "corf-tcp")] for count, name in crowds.items()),
        )
    alone, spread = (figures.value("W-servers", "corf-tcp", field) for field in ("floor", "value"))
    if alone and spread:
        yield predict(alone, spread)


def targets_table(figures: Figures) -> str:
    return table(
        ["Figure", "Measured", "Target", "Verdict"],
        (
            [
                target.title,
                show(target.measured),
                f"at {'most' if target.is_upper else 'least'} {target.bound:g}",
                target.verdict,
            ]
            for target in targets(figures)
        ),
    )


def section(title: str, *blocks: str) -> list[str]:
    return [f"### {title}", *blocks] if any(blocks) else []


def write(results: Json, picture: str = "") -> str:
    figures = Figures(results)
    sides = (*side_table(figures, over_tcp=True), *side_table(figures, over_tcp=False))
    blocks = [
        headline(figures),
        picture,
        *section("Embedding layers and whole models", *training_tables(figures)),
        *section("One table", *sides, *idle_share(figures)),
        *section("Where Corf loses", *losses_table(figures)),
        *section("Failures", "\n".join(failures(results))),
        *section("More rows", *rows_table(figures)),
        *section("More servers", *servers_blocks(figures)),
        *section("Targets", targets_table(figures)),
        *section("The runs", "\n".join(describe_runs(results))),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def with_results(page: Path, results: str) -> str:
    text = page.read_text(encoding="utf-8")
    if not (old := re.search(f"{BEGIN}.*{END}", text, re.DOTALL)):
        raise Failure(f"{page} lacks the lines {BEGIN.strip()} and {END.strip()}")
    return f"{text[: old.start()]}{BEGIN}\n{results}\n{END}{text[old.end() :]}"


def publish(results: Json, folder: Path, source: Path) -> None:
    """`folder` has the chart, and the results as a file."""
    if any(outcome["run"]["rows"] != STANDARD_ROWS for outcome in results.values()):
        raise Failure(f"--publish is for runs with {STANDARD_ROWS} rows")
    if not (summary := headline(Figures(results))):
        raise Failure("--publish needs E for Corf's modules, its collection and both of FBGEMM's")
    docs = source / "docs"
    parts = {
        docs / "performance.md": write(results, PICTURE),
        source / "README.md": textwrap.fill(summary, 100) + "\n",
    }
    pages = {page: with_results(page, part) for page, part in parts.items()}
    for page, text in pages.items():
        page.write_text(text, encoding="utf-8")
    shutil.copy(folder / CHART, docs / CHART)
    shutil.copy(folder / "results.json", docs / "comparison.json")
