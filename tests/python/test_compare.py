"""bench/compare, with stand-ins for the peers."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from support import ROOT

sys.path.append(str(ROOT))

from bench.compare import contestant, inputs, report, trials
from bench.compare.catalog import STANDARD_ROWS, Failure, Setup
from bench.compare.contest import Contest
from bench.compare.environments import Environments


@pytest.fixture
def small(tmp_path):
    setup = Setup(20000, 5, 1e-9, "", str(tmp_path), [])
    np.save(tmp_path / "S", inputs.draw_ranks(setup, "S"))
    return setup


class ArrayTable(trials.Table):
    takes_keys = False

    def __init__(self, setup, fault):
        super().__init__(setup, "S")
        self.fault = fault
        self.values, self.squares = np.zeros((2, self.capacity, self.dim))

    def step(self, ids):
        self.pulled = self.values[ids[::-1] if self.fault == "pulls other rows" else ids]
        if self.fault == "loses a push" and len(self.history) == 3:
            return
        rows, places = np.unique(ids, return_inverse=True)
        sums = np.zeros((len(rows), self.dim))
        np.add.at(sums, places, self.gradients)
        self.squares[rows] += sums**2
        self.values[rows] -= trials.RATE * sums / np.sqrt(self.squares[rows])

    def pull(self, ids):
        return self.values[ids]


def test_a_right_table_gets_its_rounds(small):
    answers = list(trials.sparse_trial(small, "S", ArrayTable(small, None)))
    assert ["value" in answer for answer in answers] == [False, *[True] * 5, False]


@pytest.mark.parametrize("fault", ["loses a push", "pulls other rows"])
def test_a_wrong_table_is_found_out(small, fault):
    with pytest.raises(Failure, match="wrong result"):
        list(trials.sparse_trial(small, "S", ArrayTable(small, fault)))


def test_peers_that_crash_or_hang_are_reported_and_leave_nothing(small, tmp_path):
    try:
        contestant.check_isolation()
    except Failure as failure:
        pytest.skip(str(failure))
    scripts = {
        "redis": 'shift 5; while read -r _; do echo \'{"value": 2}\' >&"$1"; done',
        "paddle": "setsid sleep 987654 & sleep 987654",
        "tensorflow": "echo no such module; exit 1",
    }
    for name, script in scripts.items():
        (python := tmp_path / "envs" / name / "bin" / "python").parent.mkdir(parents=True)
        python.write_text(f"#!/bin/bash\n{script}\n")
        python.chmod(0o755)
    given = {name: tmp_path / "envs" / name for name in scripts}
    contest = Contest(small, Environments(tmp_path, tmp_path, given), tmp_path, patience=5)
    try:
        first, second = (contest.run(workload, list(scripts)) for workload in ("S", "L"))
    finally:
        contest.end()
    assert first["redis"]["rounds"] == second["redis"]["rounds"] == [{"value": 2}] * 5
    assert first["tensorflow"] == {"error": "it ended: no such module"}
    assert first["paddle"] == {"error": "no answer in 5 s"}
    assert "hung in an earlier workload" in second["paddle"]["error"]
    assert not any(b"987654" in command_line(process) for process in Path("/proc").iterdir())


def command_line(process):
    try:
        return (process / "cmdline").read_bytes()
    except OSError:
        return b""


def results(rows=STANDARD_ROWS):
    def steady(value):
        return {"rounds": [{"value": value, "floor": 50}] * 5}

    run = {"date": "", "processor": "", "cores": 2, "load": 0, "cflags": "", "rounds": 5}
    systems = {
        "corf-tcp": steady(20),
        "corf-host": steady(30),
        "torch-tcp": steady(2),
        "torch-shm": steady(10),
        "tensorflow": steady(5),
        "redis": {"error": "`<b>\\1\n| gone"},
    }
    return {name: {"run": run | {"rows": rows}, "systems": systems} for name in ("S", "L")}


def test_each_transport_is_compared_with_its_own_kind():
    text = report.write(results())
    assert "| Corf's lead | **4.00x** | **0.10x** |" in text
    assert "| Corf's lead | **3.00x** | **0.07x** |" in text
    assert "| TCP | S / PyTorch RPC | 10.0 | at least 5 | met |" in text
    assert "| same host | S / floor | 0.60 | at least 0.65 | **missed** |" in text
    assert "| same host | L, µs | 30.0 | at most 10 | **missed** |" in text
    assert "| TCP | D / PyTorch RPC |  | at least 2 | not measured |" in text
    assert "- Redis, TCP, failed in S, L: `'<b>\\1 | gone`\n" in text


def test_the_prediction_follows_the_line_of_the_costs():
    text = report.predict({1: 109, 4: 136, 16: 244})
    assert text.startswith("**A prediction")
    assert "1,000 ns a key at 100 servers of one thread: 1.00 M keys/s each, and 100 M" in text
    assert "At 31 bytes a key, that fills 0.25%" in text


def test_runs_of_different_sizes_are_not_reported_as_one(tmp_path):
    files = [tmp_path / "full.json", tmp_path / "small.json"]
    files[0].write_text(json.dumps(results()))
    files[1].write_text(json.dumps({"L": results(rows=2000)["L"]}))
    with pytest.raises(Failure, match="different numbers of rows"):
        report.load(files)


def test_publishing_replaces_only_the_results_and_only_from_a_full_run(tmp_path):
    (docs := tmp_path / "docs").mkdir()
    page = Path(shutil.copy(ROOT / "docs" / "performance.md", docs))
    before = page.read_text()
    (tmp_path / report.CHART).write_text("<svg/>")
    (tmp_path / "results.json").write_text(json.dumps(results()))
    with pytest.raises(Failure, match="rows"):
        report.publish(results(rows=2000), tmp_path, docs)
    assert page.read_text() == before
    for _ in range(2):
        report.publish(results(), tmp_path, docs)
    head, tail = before.split(report.BEGIN)[0], before.split(report.END)[1]
    middle = f"{report.BEGIN}\n{report.write(results())}\n{report.END}"
    assert page.read_text() == head + middle + tail
