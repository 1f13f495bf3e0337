#!/usr/bin/env -S python3 -B
"""What the trainers make of their files and options."""

import gzip
import random
import subprocess
import tempfile
import unittest
from pathlib import Path

from jobs import DEADLINE, PROGRAMS, train

draw = random.Random(1)
CLICKS = [
    [i % 2]
    + [draw.choice(["", -1, 2, 3, 1000]) for _ in range(13)]
    + [draw.choice(["", "68fd1e64", "80e26c9b"]) for _ in range(26)]
    for i in range(40)
]
PAIRS = [[("-1", "+1")[i % 2], f"{i % 7}:0.5", f"{10 + i % 4}:1"] for i in range(40)]
RATINGS = [[i % 7, f"film{i % 5}", draw.choice([1, 2.5, 4])] for i in range(40)]


def table(rows, separator="\t", ending="\n", field="{}"):
    return "".join(separator.join(map(field.format, row)) + ending for row in rows)


class FileTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def write(self, content, name="my data"):
        path = self.folder / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def report(self, example, content):
        path = self.write(content)
        return train(example, "--mode", "sync", "--epochs", 1, path, path)

    def assert_read_alike(self, example, clean, variants):
        expected = self.report(example, clean)["checksum"]
        for name, content in variants.items():
            with self.subTest(name):
                self.assertEqual(self.report(example, content)["checksum"], expected)

    def assert_refused(self, example, arguments, message, status=1):
        command = [PROGRAMS / "examples" / example, *arguments]
        result = subprocess.run(
            command, check=False, capture_output=True, text=True, timeout=DEADLINE
        )
        self.assertIn(message, result.stderr)
        self.assertEqual((result.returncode, result.stderr.count("\n")), (status, 1))

    def assert_bad_files(self, example, cases):
        for content, message in cases:
            with self.subTest(message):
                path = self.write(content)
                self.assert_refused(example, [path, path], f"{path}{message}")


class Clicks(FileTest):
    def test_criteo_reads_alike_however_it_was_saved(self):
        header = ["label"] + [f"C{i}" for i in range(39)]
        variants = {
            "gzip, no last newline": gzip.compress(table(CLICKS)[:-1].encode()),
            "BOM, CRLF, blank lines": "\ufeff" + table(CLICKS, ending="\r\n\r\n"),
            "title, header, commas": "Clicks\n" + table([header] + CLICKS, ",", field='"{}"'),
        }
        self.assert_read_alike("ctr", table(CLICKS), variants)

    def test_libsvm_reads_alike_however_it_was_saved(self):
        ranked = [[int(label == "+1"), "qid:3", *pairs, "# a, b"] for label, *pairs in PAIRS]
        variants = {
            "tabs, CR": table(PAIRS, " \t", "\r"),
            "0 and 1, comments": "# 2 features\n" + table(ranked, " "),
        }
        self.assert_read_alike("ctr", table(PAIRS, " "), variants)

    def test_libsvm_values_count(self):
        report = self.report("ctr", "1 1:2\n0 1:-2\n" * 10)
        self.assertEqual((report["AUC"], report["accuracy"]), ("1.00000", "1.00000"))

    def test_ties_count_half_in_the_auc(self):
        self.assertEqual(self.report("ctr", "1 1:1\n0 1:1\n1 2:1\n0 3:1\n")["AUC"], "0.87500")

    def test_one_label_has_no_auc(self):
        self.assertEqual(self.report("ctr", "1 1:1\n1\n")["AUC"], "undefined:")

    def test_a_bad_line_is_named_by_file_and_number(self):
        good, row = table(CLICKS[:2]), CLICKS[2]
        cases = [
            (good + table([row[:9]]), ":3: Criteo's format has 40 columns, and this line has 9"),
            (
                good + table([row + ["x"]]),
                ":3: Criteo's format has 40 columns, and this line has m",
            ),
            (good + table([[2] + row[1:]]), ':3: the label is "2"'),
            (good + table([["#REF!"] + row[1:]]), ':3: the label is "#REF!"'),
            (good + table([[1, 1.5] + row[2:]]), ':3: column 2 is "1.5", not a whole number'),
            (good + "\x1b[2J\n", ':3: the label is "?[2J"'),
            ("1 1:1\n\n0 2\n", ':3: "2" is not libsvm\'s index:value'),
            ("1 1:1\n0 2:nan\n", ':2: "2:nan" is not'),
            ("1 1:1\n0 2:1e39\n", ':2: "2:1e39" is not'),
            ("n/a 1:1\n0 2:1\n", ':1: the label is "n/a"'),
            ("1 -1:1\n", ':1: "-1:1" is not'),
            (f"1 {2**64}:1\n", f':1: "{2**64}:1" is not'),
            (good.encode("utf-16"), ":1: a NUL byte"),
            (gzip.compress(good.encode())[:-4], ":3: the gzip data is damaged or cut short"),
            ("", ": no samples"),
        ]
        self.assert_bad_files("ctr", cases)

    def test_files_must_exist_and_agree(self):
        clicks, pairs = self.write(table(CLICKS), "a"), self.write(table(PAIRS), "b")
        self.assert_refused("ctr", [clicks, pairs], f"{pairs} is in libsvm's")
        self.assert_refused("ctr", [clicks, self.folder / "c"], "c: No such file")
        self.assert_refused("ctr", [self.folder, clicks], "Is a directory")

    def test_bad_usage_is_explained(self):
        for arguments, message in [
            (["one"], "give two files"),
            (["--mode", "fast"], "fast"),
            (["--model", "tree"], "logistic or wide_deep"),
            (["--reduce", "max"], "mean or sum"),
            (["--batch-size", "0"], "--batch-size takes a whole number from 1"),
            (["--epochs", "1.5"], "--epochs takes a whole number"),
            (["--lr", "nan"], "--lr takes a number"),
            (["--lr", "0"], "--lr must be above 0"),
            (["--lr"], "--lr needs a value"),
            (["--colour"], "unknown option --colour"),
        ]:
            with self.subTest(arguments):
                self.assert_refused("ctr", arguments, message, status=2)


class Ratings(FileTest):
    def test_ratings_read_alike_however_they_were_saved(self):
        timed = [[*row, 978300760] for row in RATINGS]
        indexed = [[i, rating, item, user] for i, (user, item, rating) in enumerate(RATINGS)]
        variants = {
            "MovieLens": table(timed, "::"),
            "header, commas": table([["userId", "movieId", "rating", "time"]] + timed, ","),
            "other order": table([["", "Rating", "Item", "User"]] + indexed, ",", field='"{}"'),
            "a title that names columns": "User ratings of movies\n" + table(timed, ","),
            "a header typed with blanks": "rating item user\n" + table(r[::-1] for r in RATINGS),
            "a tab in quotes": table([[*row, '"a\tb"'] for row in RATINGS], ","),
            "decimal commas": table(RATINGS, ";").replace(".", ","),
            "blanks, 12.0 for 12": table([[float(user), *rest] for user, *rest in RATINGS], "  "),
        }
        self.assert_read_alike("mf", table(RATINGS), variants)

    def test_a_bad_line_is_named_by_file_and_number(self):
        cases = [
            ("1,2,3\n1,2\n", ":2: no rating in column 3"),
            ("1,2,3\n1,,3\n", ":2: no item in column 2"),
            ("1,2,3\nann,film,good\n", ':2: the rating is "good"'),
            ("user,item,rating\nann,film,n/a\nbo,film,3\n", ':2: the rating is "n/a"'),
            ("1;2;3\n1;2;3,500\n", ':2: the rating is "3,500"'),
            ('1,2,3\n1,"2,3\n', ":2: a quote is not closed"),
            ("who,what,when,rating\n1,2,3,4\n", ": the header has the rating in column 4"),
            ("user,item,rating\n", ": no lines of the form"),
        ]
        self.assert_bad_files("mf", cases)

    def test_one_rating_cannot_be_split(self):
        self.assert_refused("mf", [self.write("1 2 3\n")], "too few")


if __name__ == "__main__":
    unittest.main()
