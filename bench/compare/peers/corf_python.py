"""Corf from Python, in the very loops that drive the peers."""

from importlib import metadata

import numpy as np

import corf

from ..catalog import Setup
from ..inputs import Array
from ..trials import DENSE_RATE, DENSE_VALUES, RATE, Layer, System, Table, serve, step_buffer


class CorfTable(Table):
    def __init__(self, setup: Setup, workload: str, comm: corf.Communicator) -> None:
        super().__init__(setup, workload)
        self.comm = comm
        self.table = comm.sparse_table("rows", self.dim, optimizer=corf.Adagrad(RATE))
        self.pulled = step_buffer(self.dim)

    def add(self, ids: Array) -> None:
        self.table.assign(ids, np.zeros((len(ids), self.dim), np.float32))

    def step(self, ids: Array) -> None:
        self.table.pull(ids, out=self.pulled)
        self.table.push(ids, self.gradients)
        self.comm.flush()

    def pull(self, ids: Array) -> Array:
        return self.table.pull(ids)


class CorfLayer(Layer):
    def __init__(self, comm: corf.Communicator) -> None:
        super().__init__()
        self.comm = comm
        self.table = comm.dense_table("layer", (DENSE_VALUES,), optimizer=corf.SGD(DENSE_RATE))
        self.values = np.empty_like(self.gradient)

    def step(self) -> None:
        self.table.push(self.gradient)
        self.comm.flush()
        self.table.pull(out=self.values)

    def pulled(self) -> Array:
        return self.values


class Corf(System):
    def __init__(self, setup: Setup, name: str) -> None:
        super().__init__(setup, name)
        self.comm = corf.Communicator("local")
        self.comm.start()

    def version(self) -> str:
        return metadata.version("corf")

    def make_table(self, workload: str) -> Table:
        return CorfTable(self.setup, workload, self.comm)

    def make_layer(self) -> Layer:
        return CorfLayer(self.comm)


if __name__ == "__main__":
    serve(Corf)
