"""TorchRec's DLRM on two ranks: the model, its batches, and the second rank's process.

The layers have the sizes that DLRM's authors use for Criteo's Kaggle data. Each of the 26 tokens
has a table, with a row for each of its values.
"""

from . import kernels  # noqa: F401

# isort: split

import dataclasses
import json
import socket
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torchrec
from torchrec.datasets.utils import Batch
from torchrec.models.dlrm import DLRM, DLRMTrain

from .catalog import TABLES, Failure, Setup
from .inputs import COUNTS, Array, load_clicks
from .trials import BATCH_SIZE, Model, start_server

RANKS, RATE, EPSILON = 2, 0.01, 1e-8
DIM, BOTTOM_LAYERS, TOP_LAYERS = 16, [512, 256, 64, 16], [512, 256, 1]
NAMES = [f"token{table}" for table in range(TABLES)]


class Samples:
    """The training samples, as a sequence of batches that fill whole steps.

    A batch is made when it is asked for, as in TorchRec's own data sets, so that no pass gains from
    what an earlier one cached in it.
    """

    def __init__(self, setup: Setup) -> None:
        self.parts = {part: load_clicks(setup, part) for part in ("train", "test")}
        tokens = np.concatenate([clicks.features[:, COUNTS:] for clicks in self.parts.values()])
        rows = np.stack([np.unique(column, return_inverse=True)[1] for column in tokens.T])
        self.table_rows = (rows.max(1) + 1).tolist()
        first_test = len(self.parts["train"].labels)
        self.rows = dict(zip(self.parts, np.split(rows, [first_test], 1), strict=True))

    def __len__(self) -> int:
        return len(self.parts["train"].labels) // (RANKS * BATCH_SIZE) * RANKS

    def __getitem__(self, number: int) -> Any:
        return self.batch("train", slice(number * BATCH_SIZE, (number + 1) * BATCH_SIZE))

    def batch(self, part: str, span: slice = slice(None)) -> Any:
        clicks, rows = self.parts[part], self.rows[part][:, span]
        size = rows.shape[1]
        tokens = torchrec.KeyedJaggedTensor(
            NAMES,
            torch.from_numpy(rows.flatten()),
            lengths=torch.ones(rows.size, dtype=torch.int32),
            offsets=torch.arange(rows.size + 1),
            stride=size,
            length_per_key=[size] * TABLES,
            offset_per_key=list(range(0, rows.size + 1, size)),
        )
        counts, labels = map(torch.from_numpy, (clicks.counts[span], clicks.labels[span]))
        return Batch(counts, tokens, labels)


def make_network(samples: Samples, tables_device: str) -> tuple[Any, Any]:
    """The network, which gives (loss, (loss, logits, labels)) for a batch, and its tables."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    configs = [
        torchrec.EmbeddingBagConfig(rows, DIM, name)
        for name, rows in zip(NAMES, samples.table_rows, strict=True)
    ]
    tables = torchrec.EmbeddingBagCollection(configs, device=torch.device(tables_device))
    torch.manual_seed(0)  # for the same layers, wherever the tables are
    return DLRMTrain(DLRM(tables, COUNTS, BOTTOM_LAYERS, TOP_LAYERS)), tables


class TwoRanks(Model):
    """Rank 0 is in this process. Rank 1 runs follow(), and makes each call that rank 0 makes."""

    passes, least_batch = 1, RANKS * BATCH_SIZE
    least_training_auc = 0.85  # its layers alone reach 0.75, from the counts

    def __init__(self, make_rank: Callable[[], Model], setup: Setup, address: str) -> None:
        """`make_rank` makes rank 0, and rank 1 is told to meet it at `address`."""
        ours, theirs = socket.socketpair()
        with theirs:
            start_server(json.dumps(dataclasses.asdict(setup)), address, stdin=theirs.fileno())
        self._link = ours.makefile("rw")
        self._own = make_rank()
        self._await_other()

    def _await_other(self) -> None:
        if not self._link.readline():
            raise Failure("its second rank ended")

    def _call(self, method: str, *arguments: str) -> Any:
        print(method, *arguments, file=self._link, flush=True)
        result = getattr(self._own, method)(*arguments)
        self._await_other()
        return result

    def train(self) -> float:
        return float(self._call("train"))

    def predict(self, part: str) -> Array:
        return np.asarray(self._call("predict", part))


def follow(make_rank: Callable[[Setup, str], Model], setup: str, address: str) -> None:
    link = socket.socket(fileno=sys.stdin.fileno())
    rank = make_rank(Setup(**json.loads(setup)), address)
    link.send(b"\n")
    for line in link.makefile():
        method, *arguments = line.split()
        getattr(rank, method)(*arguments)
        link.send(b"\n")
