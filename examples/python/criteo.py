"""What the DeepFM examples share: Criteo's click logs, the command line and the score."""

import argparse
import csv
import gzip
import itertools
import math
import re
import sys
import zlib
from collections.abc import Iterator
from typing import TextIO

import numpy as np
import torch

import corf

COUNTS = 13
FIELDS = 39  # the counts, then 26 tokens
LABELS = {"0": 0.0, "1": 1.0, "0.0": 0.0, "1.0": 1.0}
WHOLE_NUMBER = re.compile(r"[-+]?[0-9]+(\.0)?")  # pandas writes 7.0 in a column with gaps


def open_text(path: str) -> TextIO:
    with open(path, "rb") as file:
        start = file.read(2)
    if start == b"\x1f\x8b":
        return gzip.open(path, "rt", encoding="utf-8-sig", errors="surrogateescape")
    encoding = "utf-16" if start in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    return open(path, encoding=encoding, errors="surrogateescape")


def bucket(count: str) -> str:
    """Counts above 2 share a token when their squared logarithms do."""
    if not count:
        return ""
    if not WHOLE_NUMBER.fullmatch(count):
        raise ValueError(f"{count!r} is not a whole number in plain digits")
    number = int(count.removesuffix(".0"))
    return f"b{int(math.log(number) ** 2)}" if number > 2 else str(number)


def samples(file: TextIO) -> Iterator[tuple[float, list[str]]]:
    """Labels with their tokens. Blank rows, and titles above the first sample, are skipped."""
    head = list(itertools.islice(file, 20))
    separator = max("\t,;|", key="".join(head).count)
    rows = csv.reader(itertools.chain(head, file), delimiter=separator, skipinitialspace=True)
    begun = False
    for row in rows:
        cells = [cell.strip() for cell in row]
        is_title = not begun and not any(map(WHOLE_NUMBER.fullmatch, cells))
        if is_title or not any(cells):
            continue
        begun = True
        if len(cells) <= FIELDS or any(cells[1 + FIELDS :]) or cells[0] not in LABELS:
            raise ValueError(
                f"line {rows.line_num} has {len(cells)} cells and starts with {cells[0]!r}; "
                f"a sample is a label (0 or 1), {COUNTS} counts and {FIELDS - COUNTS} tokens"
            )
        try:
            counts = [bucket(count) for count in cells[1 : 1 + COUNTS]]
        except ValueError as error:
            raise ValueError(f"line {rows.line_num} has a bad count: {error}") from None
        yield LABELS[cells[0]], counts + cells[1 + COUNTS : 1 + FIELDS]
    if not begun:
        raise ValueError("no line starts with a label, 0 or 1")


def read(path: str) -> torch.utils.data.TensorDataset:
    """Keys of shape [samples, FIELDS], and labels."""
    try:
        with open_text(path) as file:
            labels, tokens = zip(*samples(file), strict=True)
    except (OSError, ValueError, EOFError, csv.Error, zlib.error) as error:
        sys.exit(f"{path}: {error}")
    columns = zip(*tokens, strict=True)
    keys = np.stack([corf.keys(column, seed=field) for field, column in enumerate(columns)], 1)
    return torch.utils.data.TensorDataset(torch.from_numpy(keys), torch.tensor(labels))


def auc(scores: torch.Tensor, labels: torch.Tensor) -> float:
    """The chance that a click outscores another sample, with ties counted as half."""
    clicks, others = scores[labels == 1], scores[labels == 0].sort().values
    beaten = torch.searchsorted(others, clicks) + torch.searchsorted(others, clicks, right=True)
    return float(beaten.double().mean() / (2 * len(others)))


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("train", help="a label, 13 counts and 26 tokens a line; may be gzipped")
    parser.add_argument("test", help="likewise")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--batch-size", type=int, default=128)
    return parser
