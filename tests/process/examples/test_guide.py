#!/usr/bin/env -S python3 -B
"""The program in docs/c-api.md, which make cuts out and compiles, prints what the page says."""

import subprocess
import unittest

from jobs import DEADLINE, PROGRAMS, SOURCE


class Guide(unittest.TestCase):
    def test_the_program_prints_what_the_page_shows(self):
        page = (SOURCE / "docs" / "c-api.md").read_text()
        shown = page.split("```text\n")[1].split("```")[0]
        for servers, trainers in ("1", "1"), ("2", "3"):
            command = [PROGRAMS / "corf", "run", "--servers", servers, "--trainers", trainers]
            command += ["--", PROGRAMS / "tests" / "process" / "examples" / "guide"]
            self.assertEqual(subprocess.check_output(command, text=True, timeout=DEADLINE), shown)


if __name__ == "__main__":
    unittest.main()
