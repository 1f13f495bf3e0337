#!/usr/bin/env -S python3 -B
"""A job whose trainers or servers are killed, or that is resumed, ends as an unbroken one."""

import contextlib
import os
import signal
import subprocess
import tempfile
import unittest

from jobs import DEADLINE, PROGRAMS, Job, parse_report, reports, train, wait_until

DEEP = ("ctr", "--model", "wide_deep", "--samples", 3000, "--batch-size", 32, "--epochs", 4)
RATINGS = ("mf", "--samples", 20000, "--batch-size", 128)

# A trainer's first life cannot write a report, so the job cannot end before a restart, however
# late the kill comes.
WRAPPER = '[ "$CORF_RESTARTS" != 0 ] || { echo "pid $$" >&2; exec >/dev/full; }; exec "$@"'


def run_and_kill(example, *arguments, trainers, victims):
    """Kills the first `victims` trainers after the first epoch. Returns the run's output."""
    command = [PROGRAMS / "corf", "run", "--servers", 2, "--trainers", trainers]
    command += ["--threads", 1, "--max-restarts", 1, "--", "sh", "-c", WRAPPER, "sh"]
    command += [PROGRAMS / "examples" / example, *arguments, "--timeout", DEADLINE]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(map(str, command), text=True, **pipes) as run:
        errors, pids = "", []
        for line in run.stderr:
            errors += line
            if line.startswith("pid"):
                pids.append(int(line.split()[1]))
            while line.startswith("epoch") and victims > 0:
                victims -= 1
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pids.pop(0), signal.SIGKILL)
        output = run.stdout.read()
    if run.returncode != 0:
        raise AssertionError(f"corf run ended with {run.returncode}:\n{errors}")
    return output


class Restarts(unittest.TestCase):
    def test_sync_ends_with_the_same_bits_and_one_report(self):
        for command in (*DEEP, "--mode", "sync"), (*RATINGS, "--mode", "sync"):
            expected = train(*command)["checksum"]
            for trainers, victims in (1, 1), (3, 1), (3, 3):
                with self.subTest(command[0], trainers=trainers, victims=victims):
                    output = run_and_kill(*command, trainers=trainers, victims=victims)
                    self.assertEqual(output.count("checksum"), 1)
                    self.assertEqual(parse_report(output)["checksum"], expected)

    def test_the_other_modes_end_as_well_trained_with_one_report(self):
        for mode in "async", "half_async", "geo":
            with self.subTest(mode):
                output = run_and_kill(*RATINGS, "--mode", mode, trainers=2, victims=2)
                self.assertEqual(output.count("checksum"), 1)
                self.assertLess(float(parse_report(output)["RMSE"]), 0.65)


class Checkpoints(unittest.TestCase):
    COMMAND = (*DEEP, "--mode", "sync")  # four epochs of 94 batches

    @classmethod
    def setUpClass(cls):
        cls.checksum = train(*cls.COMMAND)["checksum"]

    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = folder.name

    def test_a_lost_server_is_announced_and_changes_no_bit(self):
        with Job(servers=2, checkpoints=self.folder) as job:
            trainer = job.trainer(0, *self.COMMAND, "--prefetch", 2)
            wait_until(lambda: trainer.stderr.readline().startswith("epoch"))
            trainer.send_signal(signal.SIGSTOP)
            job.replace_a_server()
            wait_until(lambda: job.status()["rollbacks"] == 1)
            trainer.send_signal(signal.SIGCONT)
            output, errors = trainer.communicate(timeout=DEADLINE)
        self.assertEqual(trainer.returncode, 0, errors)
        self.assertEqual(errors.count("gone back to its last checkpoint"), 1, errors)
        self.assertEqual(parse_report(output)["checksum"], self.checksum)

    def test_a_job_stopped_in_an_epoch_resumes_on_another_cluster(self):
        # Neither trainer stays long enough to finish alone.
        command = (*self.COMMAND, "--leave-after", 230)
        with Job(servers=2, checkpoints=self.folder) as job:
            self.assertEqual(reports(job.trainer(0, *command)), [])
            stop = job.start("corf", "stop", "--coordinator", job.address)
            self.assertEqual(stop.wait(DEADLINE), 0)
        with Job(servers=3, checkpoints=self.folder) as job:
            self.assertEqual(job.train(*command)["checksum"], self.checksum)


if __name__ == "__main__":
    unittest.main()
