"""Corf from PyTorch, in SYNC, with one server and default settings."""

from typing import Any

import numpy as np

import corf
import corf.torch

from ..catalog import TABLES, Setup
from ..inputs import Array
from ..networks import Embeddings, TorchDeepFM, TorchFields
from ..trials import RATE, Model, System, serve
from .pytorch_alone import PlainFields


class NamedFields(TorchFields):
    def __init__(self, setup: Setup, comm: corf.Communicator, way: str) -> None:
        super().__init__(setup)
        self.comm, self.is_rowwise = comm, "rowwise" in way
        rule = corf.RowwiseAdagrad if self.is_rowwise else corf.Adagrad
        names = [f"field-{table}" for table in range(TABLES)]
        options: dict[str, Any] = {"optimizer": rule(RATE), "init": corf.Zeros()}
        if "collection" in way:
            self.layer = corf.torch.EmbeddingCollection(comm, names, self.dim, **options)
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


class ConvertedDeepFM(TorchDeepFM):
    def __init__(self, setup: Setup, comm: corf.Communicator) -> None:
        super().__init__(setup)
        model = corf.torch.convert(comm, self.model)
        self.loader = corf.torch.DataLoader(
            comm,
            self.batches,
            batch_size=None,
            prefetch=lambda batch: {model.weights: batch[0], model.vectors: batch[0]},
        )


class Corf(System):
    def __init__(self, setup: Setup, name: str) -> None:
        super().__init__(setup, name)
        self.comm = corf.Communicator("local", mode="sync", batches_per_step=1)
        self.comm.start()

    def version(self) -> str:
        return corf.__version__

    def make_fields(self) -> TorchFields:
        if "converted" not in self.name:
            return NamedFields(self.setup, self.comm, self.name)
        fields = PlainFields(self.setup)
        corf.torch.convert(self.comm, fields.layer)
        return fields

    def make_model(self) -> Model:
        return ConvertedDeepFM(self.setup, self.comm)


if __name__ == "__main__":
    serve(Corf)
