"""bench/compare, with stand-ins for the peers."""

import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from support import ROOT

sys.path += [str(ROOT), str(ROOT / "examples" / "python")]

from bench.compare import contestant, inputs, report, trials
from bench.compare.catalog import STANDARD_ROWS, TABLES, Failure, Setup
from bench.compare.contest import Contest
from bench.compare.environments import Environments


@pytest.fixture
def small(tmp_path):
    setup = Setup(20000, 5, 1e-9, "", str(tmp_path), [])
    for workload in "S", "E":
        np.save(tmp_path / workload, inputs.draw_ranks(setup, workload))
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


class ArrayFields(trials.Fields):
    def __init__(self, setup, fault):
        super().__init__(setup)
        self.fault, self.is_rowwise = fault, True
        self.values, self.squares = np.zeros((2, TABLES, self.table_rows, self.dim))

    def arrange(self, rows):
        return rows[:, ::-1] if self.fault == "mixes up the tables" else rows

    def step(self, rows):
        places = np.arange(TABLES), rows
        self.pulled = self.values[places]
        sums = np.zeros_like(self.values)
        np.add.at(sums, places, self.gradients.reshape(self.pulled.shape))
        is_rowwise = self.fault != "has the other Adagrad"
        self.squares += (sums**2).mean(2, keepdims=True) if is_rowwise else sums**2
        self.values -= trials.RATE * sums / (np.sqrt(self.squares) + trials.EPSILON)

    def read(self, table, rows):
        return self.values[table, rows]


def test_right_fields_get_their_rounds(small):
    answers = list(trials.sparse_trial(small, "E", ArrayFields(small, None)))
    assert sum("value" in answer for answer in answers) == 5


@pytest.mark.parametrize("fault", ["mixes up the tables", "has the other Adagrad"])
def test_wrong_fields_are_found_out(small, fault):
    with pytest.raises(Failure, match="wrong result"):
        list(trials.sparse_trial(small, "E", ArrayFields(small, fault)))


@pytest.mark.parametrize("way", ["modules", "collection-rowwise", "converted"])
def test_corf_passes_the_check_of_the_embedding_layer(small, way):
    pytest.importorskip("torch")
    from bench.compare.peers.corf_torch import Corf

    system = Corf(small, f"corf-{way}-host")
    try:
        assert sum("value" in answer for answer in system.trial("E")) == 5
    finally:
        system.comm.stop()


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
    def steady(values):
        return {name: {"rounds": [{"value": v, "floor": 50}] * 5} for name, v in values.items()}

    run = {"date": "", "processor": "", "cores": 2, "load": 0, "cflags": "", "rounds": 5}
    corf = {"corf-tcp": 20, "corf-host": 30, "corf-encrypted": 4}
    one_table = steady(corf | {"torch-tcp": 2, "torch-shm": 10, "tensorflow": 5})
    one_table["redis"] = {"error": "`<b>\\1\n| gone"}
    layers = {"corf-modules-host": 8, "corf-collection-host": 12, "corf-collection-tcp": 3}
    workloads = {
        "S": one_table,
        "L": one_table,
        "E": steady(layers | {"fbgemm": 4, "fbgemm-rowwise": 6, "torch-alone": 1}),
        "W-servers": steady({"corf-tcp": 80}),
        "R": steady({"corf-tcp": 2.1}),
        "R-prefetch": steady({"corf-tcp": 1.4}),
    }
    return {name: {"run": run | {"rows": rows}, "systems": s} for name, s in workloads.items()}


def test_each_transport_is_compared_with_its_own_kind():
    text = report.write(results())
    assert "| Corf's lead | **4.00x** | **0.10x** |" in text
    assert "| Corf's lead, encrypted | **0.80x** | **0.50x** |" in text
    assert "| Corf's lead | **3.00x** | **0.07x** |" in text
    assert "- Redis, TCP, failed in S, L: `'<b>\\1 | gone`\n" in text


def test_each_target_gets_its_verdict():
    text = report.write(results())
    assert "modules, over FBGEMM's faster Adagrad | 1.33 | at least 1.5 | **missed** |" in text
    assert "Collection`, over FBGEMM's faster Adagrad | 2.00 | at least 2 | met |" in text
    assert "waits for | 2.10 | at most 2.3 | met |" in text
    assert "waits for | 1.40 | at most 1.3 | **missed** |" in text
    assert "over that with one | 1.60 | at most 1.5 | **missed** |" in text
    assert "| S over its floor, same host | 0.60 | at least 0.7 | **missed** |" in text
    assert "| D over its floor, TCP |  | at least 0.33 | not measured |" in text


def test_the_headline_is_against_the_faster_adagrad_and_needs_both():
    measured = results()
    first = report.write(measured).splitlines()[0]
    assert "**1.33 times FBGEMM's rate** as 26 `Embedding` modules, and at **2.00 times**" in first
    assert "the ratios are 2.00 and 3.00." in first
    measured["E"]["systems"]["fbgemm-rowwise"] = {"error": "gone"}
    text = report.write(measured)
    assert "FBGEMM's rate" not in text
    assert "faster Adagrad |  | at least 2 | not measured |" in text


def test_every_loss_is_listed():
    losses = report.write(results()).split("### Where Corf loses")[1].split("###")[0]
    rows = [line.strip("| ").split(" | ") for line in losses.strip().splitlines()[2:]]
    assert [row[1:] for row in rows] == [
        ["Corf's collection, TCP", "FBGEMM, row-wise, one process", "0.50"],
        ["Corf, encrypted TCP", "TensorFlow, TCP", "0.80"],
        ["Corf, same host", "PyTorch RPC, TCP", "0.07"],
        ["Corf, TCP", "PyTorch RPC, TCP", "0.10"],
        ["Corf, encrypted TCP", "PyTorch RPC, TCP", "0.50"],
    ]


def test_the_prediction_follows_the_line_of_the_costs():
    text = report.predict(2.0, 3.5)
    assert text.startswith("**A prediction")
    assert "gives 11.9 ms on 100 servers" in text
    assert "2.15 M distinct keys/s, and all 215 M. At 72 bytes a key, that fills 1.24%" in text
    assert "gives 2.00 ms on 100 servers" in report.predict(2.0, 1.9)
    assert report.predict(50, 80) in report.write(results())


def test_runs_of_different_sizes_are_not_reported_as_one(tmp_path):
    files = [tmp_path / "full.json", tmp_path / "small.json"]
    files[0].write_text(json.dumps(results()))
    files[1].write_text(json.dumps({"L": results(rows=2000)["L"]}))
    with pytest.raises(Failure, match="different numbers of rows"):
        report.load(files)


def test_publishing_replaces_only_the_results_and_only_from_a_full_run(tmp_path):
    (tmp_path / "docs").mkdir()
    names = "README.md", "docs/performance.md"
    pages = [Path(shutil.copy(ROOT / name, tmp_path / name)) for name in names]
    before = [page.read_text() for page in pages]
    (tmp_path / report.CHART).write_text("<svg/>")
    (tmp_path / "results.json").write_text(json.dumps(results()))
    for partial, complaint in (results(rows=2000), "rows"), ({"S": results()["S"]}, "needs E"):
        with pytest.raises(Failure, match=complaint):
            report.publish(partial, tmp_path, tmp_path)
    assert [page.read_text() for page in pages] == before
    for _ in range(2):
        report.publish(results(), tmp_path, tmp_path)
    middles = []
    for page, old in zip(pages, before, strict=True):
        head, middle, tail = re.split(f"{report.BEGIN}|{report.END}", page.read_text())
        assert (head, tail) == (old.split(report.BEGIN)[0], old.split(report.END)[1])
        middles.append(middle.split())
    assert middles[0] == report.write(results()).splitlines()[0].split()
    assert middles[1] == report.write(results(), report.PICTURE).split()
