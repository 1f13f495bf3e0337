"""Measures Corf beside the systems that people would otherwise pick; see docs/performance.md."""

import argparse
import dataclasses
import datetime
import json
import os
import re
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Collection
from pathlib import Path

from . import report
from .catalog import ENTRIES, MODELS, REQUIREMENTS, STANDARD_ROWS, WORKLOADS, Failure, Json, Setup
from .contest import Contest, entrants
from .contestant import check_isolation
from .environments import SOURCE, Environments, run

DEFAULT_WORKLOADS = [name for name, workload in WORKLOADS.items() if workload.is_default]
WORKLOAD_GROUPS = {
    "all": list(WORKLOADS),
    "scale": [name for name in WORKLOADS if name not in DEFAULT_WORKLOADS],
}
SYSTEM_GROUPS = {
    group: [name for name in ENTRIES if name.startswith(f"{group}-")] for group in ("corf", "torch")
}


def names_among(known: Collection[str], groups: dict[str, list[str]]) -> Callable[[str], list[str]]:
    meanings = {name.lower(): [name] for name in known} | groups

    def parse(text: str) -> list[str]:
        chosen = set()
        for word in text.split(","):
            if (meant := meanings.get(word.strip().lower())) is None:
                choices = ", ".join([*known, *groups])
                raise argparse.ArgumentTypeError(f"{word!r} is not one of {choices}")
            chosen.update(meant)
        return [name for name in known if name in chosen]

    return parse


def absolute(text: str) -> Path:
    return Path(text).expanduser().absolute()


def named_environment(text: str) -> tuple[str, Path]:
    name, _, folder = text.partition("=")
    if name not in REQUIREMENTS:
        raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(REQUIREMENTS)}")
    if not (absolute(folder) / "bin" / "python").exists():
        raise argparse.ArgumentTypeError(f"{folder!r} has no bin/python")
    return name, absolute(folder)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python3 -m bench.compare", description=__doc__)
    add = parser.add_argument
    workloads, systems = (
        names_among(WORKLOADS, WORKLOAD_GROUPS),
        names_among(ENTRIES, SYSTEM_GROUPS),
    )
    add("--workloads", type=workloads, default=DEFAULT_WORKLOADS, metavar="NAME,...",
        help=f"of {', '.join([*WORKLOADS, *WORKLOAD_GROUPS])} [all but scale]")  # fmt: skip
    add("--systems", type=systems, default=list(ENTRIES), metavar="NAME,...",
        help=f"of {', '.join([*ENTRIES, *SYSTEM_GROUPS])} [all]")  # fmt: skip
    add("--criteo", type=absolute, nargs=2, default=[], metavar=("TRAIN", "TEST"),
        help="Criteo's click logs, for the whole models")  # fmt: skip
    add("--rows", type=int, default=STANDARD_ROWS, metavar="N", help="[%(default)s]")
    add("--rounds", type=int, default=5, metavar="N", help="[%(default)s]")
    add("--seconds", type=float, default=0.3, help="of a round [%(default)s]")
    add("--patience", type=float, default=150, metavar="SECONDS",
        help="for preparing a workload; a round has a fifth of it [%(default)s]")  # fmt: skip
    add("--build", type=absolute, default=SOURCE / "build", metavar="DIR", help="Corf's [build]")
    add("--work", type=absolute, metavar="DIR", help="for environments and runs [BUILD/compare]")
    add("--env", type=named_environment, action="append", default=[], metavar="NAME=DIR",
        help=f"use this environment, as it is, for one of {', '.join(REQUIREMENTS)}")  # fmt: skip
    add("--package", type=absolute, metavar="DIR",
        help="build nothing, and take Corf's Python package from this folder")  # fmt: skip
    add("--results", type=absolute, nargs="+", default=[], metavar="FILE",
        help="measure nothing, and report these; a workload is taken from the last")  # fmt: skip
    add("--publish", action="store_true", help="also put the report in the manual and the README")
    args = parser.parse_args()
    if not (2000 <= args.rows <= 400_000_000 and 5 <= args.rounds <= 99):
        parser.error("--rows is from 2000 to 400000000, and --rounds from 5 to 99")
    if not 0 < args.seconds < args.patience / 10 < 1e6:
        parser.error("--seconds is above 0, and under a tenth of --patience")
    if args.publish and args.rows != STANDARD_ROWS:
        parser.error(f"--publish is for runs with {STANDARD_ROWS} rows")
    if not any(entrants(workload, args.systems) for workload in args.workloads):
        parser.error("none of these systems takes any of these workloads")
    if args.package and not (args.package / "corf" / "_native").is_dir():
        parser.error(f"Corf's Python package is not installed in {args.package}")
    if not args.results and not (args.build / "Makefile").exists():
        parser.error(f"{args.build} is not a configured build of Corf; name one with --build")
    return args


def describe_run(args: argparse.Namespace) -> Json:
    cpu = Path("/proc/cpuinfo").read_text()
    model = re.search(r"^model name\s*: (.*)", cpu, re.M)
    vectors = ", AVX-512" if "avx512f" in cpu else ", AVX2" if "avx2" in cpu else ""
    flags = re.search(r"^CFLAGS = (.*)", (args.build / "Makefile").read_text(), re.M)
    return {
        "date": datetime.date.today().isoformat(),
        "processor": (model[1] if model else os.uname().machine) + vectors,
        "cores": len(os.sched_getaffinity(0)),
        "load": os.getloadavg()[0],
        "cflags": flags[1] if flags else "",
        "rows": args.rows,
        "rounds": args.rounds,
    }


def install_corf(environments: Environments, names: set[str]) -> None:
    entries = [ENTRIES[name] for name in names]
    # PyTorch's systems import the example's model, and with it the package.
    if any(entry.environment == "torch" or entry.program == "corf_python" for entry in entries):
        environments.install_corf()  # which also builds it
    elif any(entry.is_corf for entry in entries):
        environments.build_corf()


def install_environments(environments: Environments, names: set[str]) -> dict[str, str]:
    """Returns why some cannot run."""
    barred = {}
    for name in sorted(names):
        try:
            environments.python(ENTRIES[name].environment)
        except Failure as failure:
            print(f"{name}: {failure}", file=sys.stderr)
            barred[name] = str(failure)
    return barred


def show_progress(workload: str, results: dict[str, Json], seconds: float) -> None:
    figures = ", ".join(
        f"{name} {statistics.median(turn['value'] for turn in result['rounds']):.3g}"
        for name, result in results.items()
        if "rounds" in result
    )
    print(f"{workload}, {WORKLOADS[workload].unit} ({seconds:.0f} s): {figures}", file=sys.stderr)


def measure(args: argparse.Namespace, environments: Environments, file: Path, inputs: str) -> None:
    """Rewrites `file` after each workload."""
    plan = {workload: entrants(workload, args.systems) for workload in args.workloads}
    if not args.criteo and any(plan.get(model) for model in MODELS):
        print(f"without --criteo, {', '.join(MODELS)} are left out", file=sys.stderr)
    plan = {
        workload: names
        for workload, names in plan.items()
        if names and (args.criteo or workload not in MODELS)
    }
    if not plan:
        raise Failure("there is nothing to measure")
    about = describe_run(args)
    criteo = [str(path) for path in args.criteo]
    setup = Setup(args.rows, args.rounds, args.seconds, str(args.build), inputs, criteo)
    check_isolation()
    maker = (environments.python("corf"), "-m", f"{__package__}.inputs")
    run("make the inputs", *maker, json.dumps(dataclasses.asdict(setup)), *plan)

    contest = Contest(setup, environments, file.parent, args.patience)
    everyone = {name for names in plan.values() for name in names}
    if not args.package:
        install_corf(environments, everyone)
    contest.barred |= install_environments(environments, everyone)
    results = {}
    try:
        for workload, names in plan.items():
            began = time.monotonic()
            results[workload] = {"run": about, "systems": contest.run(workload, names)}
            file.write_text(json.dumps(results, indent=1) + "\n")
            show_progress(workload, results[workload]["systems"], time.monotonic() - began)
            contest.end(but={name for later in plan.keys() - results for name in plan[later]})
    finally:
        contest.end()


def main() -> int:
    args = parse_arguments()
    work = args.work or args.build / "compare"
    environments = Environments(work, args.build, dict(args.env), args.package)
    (work / "runs").mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=work / "runs"))
    print(f"results and logs go to {folder}", file=sys.stderr)
    file = folder / "results.json"
    if args.results:
        file.write_text(json.dumps(report.load(args.results), indent=1) + "\n")
    else:
        with tempfile.TemporaryDirectory(dir=folder) as inputs:
            measure(args, environments, file, inputs)

    results = report.load([file])
    text = report.write(results)
    (folder / "report.md").write_text(text, encoding="utf-8")
    print(text, end="")
    if args.publish:
        drawer = (environments.python("corf"), "-m", f"{__package__}.chart")
        run("draw the chart", *drawer, file, folder / report.CHART)
        report.publish(results, folder, SOURCE)
    return 1 if report.failures(results) else 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except (Failure, OSError) as error:
        sys.exit(f"compare: {error}")
    except KeyboardInterrupt:
        sys.exit("compare: interrupted; results.json has the workloads that were finished")
