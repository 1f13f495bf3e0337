"""Corf from C: `corf bench`, which checks its own results, and the example `ctr`."""

import json
import re
import subprocess
from pathlib import Path

from ..catalog import WORKLOADS, Failure, Json
from ..trials import BATCH_SIZE, PASSES, System, Trial, check_auc, serve


def failure(complaints: str) -> Failure:
    return Failure((complaints.strip().splitlines() or ["corf ended without a word"])[-1])


class Corf(System):
    def corf(self, *arguments: object) -> "subprocess.Popen[str]":
        command = [str(word) for word in (Path(self.setup.build, "corf"), *arguments)]
        pipe = subprocess.PIPE
        return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True)

    def output(self, process: "subprocess.Popen[str]") -> str:
        output, complaints = process.communicate()
        if process.returncode != 0:
            raise failure(complaints)
        return output

    def version(self) -> str:
        return self.output(self.corf("--version")).split()[-1]

    def trial(self, workload: str) -> Trial:
        return self.wide_and_deep() if workload == "wide-deep" else self.bench(workload)

    def bench(self, workload: str) -> Trial:
        setup = self.setup
        mode = "sync" if "sync" in self.name else "async"
        options = ["--rows", setup.rows_of(workload), "--rounds", setup.rounds, "--mode", mode]
        bench = self.corf("bench", "--json", "--paced", *options, workload)
        assert bench.stdin
        assert bench.stdout
        has_rounds = WORKLOADS[workload].has_rounds
        for _ in range(1 + setup.rounds if has_rounds else 0):
            if not (words := bench.stdout.readline().split()):
                raise failure(bench.communicate()[1])
            yield dict(zip(("value", "floor"), map(float, words[1:]), strict=False))
            print(file=bench.stdin, flush=True)
        figures = json.loads(self.output(bench))["workloads"][workload]
        if not has_rounds:
            yield {"most": figures["most"]} if workload.startswith("M") else {}
            yield {"value": figures["value"]}
        yield {"transport": figures["transport"]}

    def train(self) -> Json:
        options = ["--model", "wide_deep", "--batch-size", BATCH_SIZE, "--epochs", PASSES]
        ctr = Path(self.setup.build, "examples", "ctr")
        report = self.output(self.corf("run", "--no-save", "--", ctr, *options, *self.setup.criteo))
        figures = dict(re.findall(r"(AUC|samples/s) +(\S+)", report))
        return check_auc(float(figures["AUC"])) | {"value": float(figures["samples/s"]) / 1e3}

    def wide_and_deep(self) -> Trial:
        yield {"auc": self.train()["auc"]}
        for _ in range(self.setup.rounds):
            yield self.train()
        yield {}


if __name__ == "__main__":
    serve(Corf)
