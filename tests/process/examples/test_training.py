#!/usr/bin/env -S python3 -B
"""The trainers on planted data: they learn, SYNC is exact, and trainers may come and go."""

import signal
import unittest

from jobs import DEADLINE, MODES, Job, only_report, reports, train, wait_until

# Four epochs of 47 batches, so the last step of each is short, and so is its last batch.
DEEP = ("ctr", "--model", "wide_deep", "--samples", 1500, "--batch-size", 32, "--epochs", 4)
EXACT = (*DEEP, "--mode", "sync", "--batches-per-step", 6)
SMALL = ("ctr", "--samples", 5000)


class Learning(unittest.TestCase):
    def test_wide_and_deep_finds_the_pairs_that_logistic_regression_cannot(self):
        command = ("ctr", "--mode", "sync", "--batches-per-step", 1, "--samples", 30000)
        wide = float(train(*command)["AUC"])
        deep = float(train(*command, "--model", "wide_deep")["AUC"])
        self.assertGreater(wide, 0.7)
        self.assertGreater(deep, wide + 0.02)

    def test_factorisation_nears_the_planted_noise_in_every_mode(self):
        for mode in MODES:
            with self.subTest(mode=mode):
                command = ("mf", "--mode", mode, "--samples", 20000, "--prefetch", 2)
                report = train(*command, servers=2, trainers=2)
                self.assertGreater(float(report["baseline"]), 0.95)
                self.assertLess(float(report["RMSE"]), 0.65)

    def test_float16_rows_cost_the_factorisation_little(self):
        command = ("mf", "--mode", "sync", "--samples", 20000)
        exact, halved = train(*command), train(*command, "--dtype", "float16")
        self.assertNotEqual(halved["checksum"], exact["checksum"])
        self.assertAlmostEqual(float(halved["RMSE"]), float(exact["RMSE"]), delta=0.005)


class Exactness(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.checksum = train(*EXACT)["checksum"]

    def test_the_checksum_notices_a_slightly_different_model(self):
        self.assertNotEqual(train(*EXACT, "--lr", 0.100001)["checksum"], self.checksum)

    def test_any_number_of_trainers_and_servers_ends_with_the_same_bits(self):
        for servers, trainers in (1, 2), (1, 5), (3, 1), (3, 2), (3, 5):
            with self.subTest(servers=servers, trainers=trainers):
                report = train(*EXACT, servers=servers, trainers=trainers)
                self.assertEqual(report["checksum"], self.checksum)

    def test_prefetching_changes_no_bit(self):
        report = train(*EXACT, "--prefetch", 3, servers=2, trainers=2)
        self.assertEqual(report["checksum"], self.checksum)

    def test_a_join_a_death_and_a_leave_change_no_bit(self):
        with Job(servers=3, trainers=2) as job:
            # Both would leave before the end, so the result has to come from the newcomer.
            victim = job.trainer(0, *EXACT, "--leave-after", 120)
            leaver = job.trainer(1, *EXACT, "--leave-after", 60)
            wait_until(lambda: victim.stderr.readline().startswith("epoch"))
            victim.send_signal(signal.SIGSTOP)
            newcomer = job.trainer(2, *EXACT)
            wait_until(
                lambda: (
                    newcomer.poll() is not None
                    or newcomer.pid in [trainer["pid"] for trainer in job.status()["trainers"]]
                )
            )
            victim.kill()
            self.assertEqual(reports(leaver), [])
            self.assertEqual(only_report(newcomer)["checksum"], self.checksum)

    def test_a_restarted_trainer_goes_on_where_the_job_was(self):
        with Job() as job:
            self.assertEqual(reports(job.trainer(0, *EXACT, "--leave-after", 70)), [])
            self.assertEqual(job.train(*EXACT)["checksum"], self.checksum)

    def test_a_finished_job_can_be_given_more_epochs(self):
        with Job() as job:
            self.assertNotEqual(job.train(*EXACT, "--epochs", 1)["checksum"], self.checksum)
            self.assertEqual(job.train(*EXACT)["checksum"], self.checksum)


class Reporting(unittest.TestCase):
    def test_one_survivor_reports_when_rank_0_dies_in_the_attempt(self):
        for mode in MODES:
            with self.subTest(mode=mode), Job(trainers=3) as job, open("/dev/full", "w") as full:
                first = job.trainer(0, *SMALL, "--mode", mode, stdout=full)
                others = [job.trainer(rank, *SMALL, "--mode", mode) for rank in (1, 2)]
                self.assertGreater(float(only_report(*others)["AUC"]), 0.6)
                self.assertIn("cannot write the report", first.communicate(timeout=DEADLINE)[1])

    def test_a_trainer_that_comes_after_the_report_says_so_and_succeeds(self):
        with Job() as job:
            job.train(*SMALL)
            late = job.trainer(1, *SMALL)
            output, errors = late.communicate(timeout=DEADLINE)
        self.assertEqual((late.returncode, output), (0, ""))
        self.assertIn("has finished epoch 1 already", errors)

    def test_the_demo_says_that_its_data_is_made_up(self):
        with Job() as job:
            errors = job.trainer(0, *SMALL).communicate(timeout=DEADLINE)[1]
        self.assertIn("planted model", errors)


if __name__ == "__main__":
    unittest.main()
