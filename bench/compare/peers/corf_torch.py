"""Corf from PyTorch, with its default settings."""

from typing import Any

import deepfm
import numpy as np
import torch

import corf
import corf.torch

from ..catalog import TABLES, Setup
from ..inputs import Array, keys_of, load_clicks
from ..networks import Embeddings, TorchFields
from ..trials import BATCH_SIZE, PASSES, RATE, Model, System, serve
from .pytorch_alone import PlainFields


class NamedFields(TorchFields):
    def __init__(self, setup: Setup, comm: corf.Communicator, *, is_collection: bool) -> None:
        super().__init__(setup)
        self.comm = comm
        names = [f"field-{table}" for table in range(TABLES)]
        options: dict[str, Any] = {"optimizer": corf.Adagrad(RATE), "init": corf.Zeros()}
        if is_collection:
            self.layer = corf.torch.EmbeddingCollection(comm, names, self.dim, **options)  # type: ignore[attr-defined]
            self.gradient = self.gradient.view(-1, TABLES, self.dim)
        else:
            self.layer = Embeddings(
                corf.torch.Embedding(comm, name, self.dim, **options) for name in names
            )
        self.tables = [comm.sparse_table(name, self.dim, **options) for name in names]
        zeros = np.zeros((self.table_rows, self.dim), np.float32)
        for table in self.tables:
            table.assign(np.arange(self.table_rows), zeros)
        comm.flush()

    def end_step(self) -> None:
        self.comm.step()

    def read(self, table: int, rows: Array) -> Array:
        return self.tables[table].pull(rows)


class SharedDeepFM(Model):
    def __init__(self, setup: Setup) -> None:
        torch.manual_seed(0)
        torch.set_num_threads(1)
        features, labels = load_clicks(setup, "train")
        self.keys = torch.from_numpy(keys_of(features)).split(BATCH_SIZE)
        self.labels = torch.from_numpy(labels).split(BATCH_SIZE)
        self.comm = corf.Communicator("local")
        self.comm.start()
        self.model = deepfm.DeepFM(self.comm)
        corf.torch.share(self.comm, self.model, corf.Adagrad(lr=deepfm.DENSE_RATE))

    def train(self) -> float:
        for _ in range(PASSES):
            for batch in self.comm.batches(len(self.keys)):
                deepfm.loss(self.model(self.keys[batch]), self.labels[batch]).backward()
        return 0

    def predict(self, features: Array) -> Array:
        with torch.no_grad():
            scores: Array = self.model(torch.from_numpy(keys_of(features))).numpy()
        return scores


class Corf(System):
    def version(self) -> str:
        return corf.__version__

    def make_fields(self) -> TorchFields:
        self.comm = corf.Communicator("local", mode="sync")
        self.comm.start()
        if "torch" not in self.name:
            return NamedFields(self.setup, self.comm, is_collection="collection" in self.name)
        fields = PlainFields(self.setup)
        corf.torch.convert(self.comm, fields.layer)
        return fields

    def make_model(self) -> Model:
        return SharedDeepFM(self.setup)


if __name__ == "__main__":
    serve(Corf)
