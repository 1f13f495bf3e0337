#!/usr/bin/env python3
"""The sources keep to their layers, and the check notices when they do not."""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

sys.dont_write_bytecode = True
import layering  # noqa: E402

LOW, HIGH = "server/low/a", "server/high/b"
CASES = [
    (None, {f"{HIGH}.c": f'#include "{LOW}.h"', f"{LOW}.h": '#include "kvstore/store.h"'}),
    (None, {"examples/a.h": "#include <corf.h>"}),
    ("may not include", {f"{LOW}.h": '#include "coordinator/core/job.h"'}),
    ("may not include", {f"{LOW}.h": '#include "tests/support/testing.h"'}),
    ("may not include", {"examples/a.h": '#include "common/base/error.h"'}),
    ("may not include", {"kvstore/low/a.h": "#include <zmq.h>"}),
    ("may not include", {"communicator/low/a.h": "#include <rocksdb/c.h>"}),
    ("from the root", {f"{LOW}.h": '#include "../high/b.h"'}),
    ("higher layer", {f"{LOW}.h": f'#include "{HIGH}.h"', f"{HIGH}.h": ""}),
    ("is not in server/layers", {"server/other/a.h": ""}),
    ("cycle", {f"{LOW}.h": '#include "server/low/c.h"', "server/low/c.h": f'#include "{LOW}.h"'}),
    ("must declare f", {f"{LOW}.c": "void f(void) {}"}),
    (
        "server/high/b (f), which is in a higher layer",
        {
            f"{LOW}.c": "void f(void); int main(void) { f(); }",
            f"{HIGH}.c": "void f(void) {}",
            f"{HIGH}.h": "void f(void);",
        },
    ),
    ("split it", {f"examples/a{number}.c": "" for number in range(21)}),
]


def faults_of(files):
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        for name, text in files.items():
            path = root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text + "\n")
            (root / Path(name).parts[0] / "layers").write_text("low\nhigh\n")
            if "(void)" in text and path.suffix == ".c":
                subprocess.run(["cc", "-c", path, "-o", path.with_suffix(".o")], check=True)
        return list(layering.check(root, root))


class Layering(unittest.TestCase):
    def test_the_sources_keep_to_their_layers(self):
        root, build = (Path(os.environ[f"CORF_{name}_DIR"]) for name in ("SOURCE", "PROGRAM"))
        assert layering.symbols_of(build, Path("common/base/error.c"))[0], "nothing is built"
        faults = list(layering.check(root, build))
        assert not faults, "\n".join(faults)

    def test_each_kind_of_fault_is_found(self):
        for expected, files in CASES:
            faults = faults_of(files)
            assert any(expected in fault for fault in faults) if expected else not faults, files


if __name__ == "__main__":
    unittest.main()
