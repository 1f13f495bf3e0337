#!/usr/bin/env -S python3 -B
"""The click trainer on public data, against logistic regression in one process in float64."""

import sys
import unittest

from jobs import A9A, CRITEO, DATA, MODES, train

REFERENCE = {
    CRITEO: {"AUC": 0.75986, "log loss": 0.46769, "accuracy": 0.78541},
    A9A: {"AUC": 0.90219, "log loss": 0.32485, "accuracy": 0.85099},
}


class RealData(unittest.TestCase):
    def test_one_sync_trainer_matches_the_reference_on_any_number_of_servers(self):
        for files, expected in REFERENCE.items():
            command = ("ctr", "--mode", "sync", "--batches-per-step", 1, *files)
            one, three = train(*command, servers=1), train(*command, servers=3)
            self.assertEqual(one["checksum"], three["checksum"])
            for metric, value in expected.items():
                self.assertAlmostEqual(float(one[metric]), value, delta=0.0005)

    def test_four_trainers_come_close_to_the_reference_in_every_mode(self):
        for files, mode in [(A9A, "async")] + [(CRITEO, mode) for mode in MODES]:
            with self.subTest(files=files, mode=mode):
                report = train("ctr", "--mode", mode, *files, servers=2, trainers=4)
                self.assertAlmostEqual(float(report["AUC"]), REFERENCE[files]["AUC"], delta=0.005)

    def test_16_bits_cost_little_and_are_the_same_on_any_cluster(self):
        command = ("ctr", "--mode", "sync", *CRITEO)
        exact = train(*command)
        for option in ("--wire-type", "bfloat16"), ("--dtype", "float16"):
            with self.subTest(option=option):
                halved = ("ctr", *option, *command[1:])
                one, many = train(*halved), train(*halved, servers=3, trainers=2)
                self.assertEqual(one["checksum"], many["checksum"])
                self.assertNotEqual(one["checksum"], exact["checksum"])
                self.assertAlmostEqual(float(one["AUC"]), float(exact["AUC"]), delta=0.001)

    def test_wide_and_deep_learns_criteo(self):
        report = train("ctr", "--model", "wide_deep", *CRITEO, servers=2, trainers=2)
        self.assertGreaterEqual(float(report["AUC"]), 0.755)


if __name__ == "__main__":
    if not all(path.exists() for path in CRITEO + A9A):
        print(f"Skipped: the Criteo and a9a samples are not in {DATA}")
        sys.exit(77)
    unittest.main()
