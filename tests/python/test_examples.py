"""The examples, the benchmark and the manual's snippets, as a user runs them."""

import gzip
import re
import runpy
import sys

import numpy as np
import pytest
import torch
from support import ROOT, real_data, run

import corf

EXAMPLES = ROOT / "examples" / "python"
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if page.exists()]
SNIPPETS = {
    f"{page.name}:{text.count(chr(10), 0, match.start()) + 1}": match[1]
    for page in PAGES
    for text in [page.read_text(encoding="utf-8")]
    for match in re.finditer(r"^```(?:python|py)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
}


@pytest.mark.parametrize("place", SNIPPETS)
def test_each_snippet_of_the_manual_runs(cluster, monkeypatch, tmp_path, place):
    monkeypatch.setenv("CORF_COORDINATOR", cluster.address)
    monkeypatch.chdir(tmp_path)
    code = compile(SNIPPETS[place], place, "exec")
    if "import corf" in SNIPPETS[place]:
        exec(code, {"__name__": "__main__"})
    else:  # a fragment, which may take these names for granted
        with cluster.communicator() as comm:
            exec(code, {"corf": corf, "np": np, "comm": comm})


def test_the_first_program_learns_its_target():
    assert re.findall(r"[\d.]+", run(sys.executable, EXAMPLES / "first.py")) == [
        f"{value}." for value in (1, 0, 0, 1, 1, 1)
    ]


def auc_on_criteo(*command):
    files = real_data("criteo/train.tsv.gz"), real_data("criteo/test.tsv.gz")
    (auc,) = re.findall(r"auc (\S+)", run("corf", "run", "--trainers", "2", *command, *files))
    return float(auc)


def test_deepfm_learns_criteo_on_two_trainers():
    assert auc_on_criteo("--", sys.executable, EXAMPLES / "deepfm.py") >= 0.755


DIES_ONCE = """
import itertools, os, runpy, signal, sys
from torch.optim.optimizer import register_optimizer_step_pre_hook

def die_once(*_, steps=itertools.count()):
    if next(steps) == 20:
        try:
            open("died", "x").close()
        except FileExistsError:
            return
        os.kill(os.getpid(), signal.SIGKILL)

register_optimizer_step_pre_hook(die_once)
del sys.argv[0]
sys.path.insert(0, os.path.dirname(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def test_a_converted_deepfm_has_the_same_bits_on_any_trainers_and_through_a_kill(tmp_path):
    files = real_data("criteo/train.tsv.gz"), real_data("criteo/test.tsv.gz")

    def outcome(trainers, *wrapper):
        program = sys.executable, *wrapper, EXAMPLES / "deepfm_converted.py", *files
        options = "--trainers", trainers, "--max-restarts", "1", "--no-save"
        output = run("corf", "run", *options, "--", *program, cwd=tmp_path)
        # A restarted trainer that finds the epoch finished reports too.
        (found,) = set(re.findall(r"auc (\S+).*?checksum (\S+)", output, re.DOTALL))
        return found

    auc, checksum = outcome("1")
    assert float(auc) >= 0.755
    assert outcome("3", "-c", DIES_ONCE) == (auc, checksum)
    assert (tmp_path / "died").exists()


def test_deepfm_learns_criteo_beside_ddp(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    torchrun = ["torchrun", *meeting, "--nproc-per-node=2", EXAMPLES / "deepfm_ddp.py"]
    assert auc_on_criteo("--once", "--", *torchrun) >= 0.755


def test_click_logs_read_the_same_however_they_were_saved(tmp_path):
    read = runpy.run_path(str(EXAMPLES / "criteo.py"))["read"]
    clean = "".join("\t".join([label, "7", *[""] * 12, *"ab" * 13]) + "\n" for label in "10")

    def tensors(content):
        (tmp_path / "log").write_bytes(content)
        return read(str(tmp_path / "log")).tensors

    expected = tensors(clean.encode())
    assert (expected[0].shape, expected[1].tolist()) == ((2, 39), [1, 0])
    for content in (
        gzip.compress(clean.encode()),
        clean.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        clean.replace("\t", ";").replace("7", "7.0").encode("utf-16"),
        ("Clicks\nlabel,I1\n" + clean.replace("\t", ", ")).encode(),
    ):
        torch.testing.assert_close(tensors(content), expected)
    for content in (clean + "1\t2\n", clean + clean.replace("7", "7.123"), "\n\nx" + clean):
        with pytest.raises(SystemExit, match="line 3"):
            tensors(content.encode())


def test_the_benchmark_runs_and_checks_its_result():
    small = ["--rows=100000", "--steps=2", "--rounds=2"]
    assert "Python / C" in run(sys.executable, ROOT / "bench" / "python" / "overhead.py", *small)
