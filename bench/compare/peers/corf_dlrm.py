"""TorchRec's DLRM, unsharded and then converted, on two trainers in SYNC and one server."""

import functools
from typing import Any

import torch

import corf
import corf.torch

from .. import dlrm
from ..catalog import Setup
from ..inputs import Array
from ..trials import Model, System, serve


def join(address: str) -> corf.Communicator:
    comm = corf.Communicator(address, mode="sync", batches_per_step=dlrm.RANKS)
    comm.start()
    return comm


class ConvertedRank(Model):
    def __init__(self, setup: Setup, comm: corf.Communicator) -> None:
        self.samples = dlrm.Samples(setup)
        network, self.tables = dlrm.make_network(self.samples, "cpu")
        self.network = corf.torch.convert(comm, network)
        self.optimizer = torch.optim.Adagrad(network.parameters(), dlrm.RATE, eps=dlrm.EPSILON)
        self.loader = corf.torch.DataLoader(
            comm, self.samples, batch_size=None, prefetch=self.keys_of
        )

    def keys_of(self, batch: Any) -> dict[Any, torch.Tensor]:
        tokens = batch.sparse_features.to_dict()
        return {bag: tokens[name].values() for name, bag in self.tables.embedding_bags.items()}

    def train(self) -> float:
        for batch in self.loader:
            self.optimizer.zero_grad()
            self.network(batch)[0].backward()
            self.optimizer.step()
        return 0

    @torch.no_grad()
    def predict(self, part: str) -> Array:
        scores: Array = self.network(self.samples.batch(part))[1][1].numpy()
        return scores


class Corf(System):
    def version(self) -> str:
        return corf.__version__

    def make_model(self) -> Model:
        comm = join("local")
        return dlrm.TwoRanks(lambda: ConvertedRank(self.setup, comm), self.setup, comm.coordinator)


if __name__ == "__main__":
    serve(Corf, functools.partial(dlrm.follow, lambda setup, at: ConvertedRank(setup, join(at))))
