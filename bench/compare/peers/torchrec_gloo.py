"""TorchRec over Gloo: whole tables are dealt to the ranks, and the layers are data-parallel.

FBGEMM's backward pass applies the tables' optimizer, and the pipeline exchanges the next batch's
keys while this one is computed.
"""

from .. import dlrm

# isort: split

import contextlib
import functools
from importlib import metadata
from typing import Any

import torch
import torch.distributed
from fbgemm_gpu.split_table_batched_embeddings_ops_common import BoundsCheckMode
from torch.distributed.optim.apply_optimizer_in_backward import _apply_optimizer_in_backward
from torchrec.distributed import DistributedModelParallel, TrainPipelineSparseDist
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.sharding_plan import construct_module_sharding_plan, table_wise
from torchrec.distributed.types import ShardingPlan
from torchrec.optim.optimizers import in_backward_optimizer_filter

from ..catalog import Setup
from ..inputs import Array
from ..trials import Model, System, serve

ADDRESS = "tcp://127.0.0.1:7001"
CPU = torch.device("cpu")


def shard(network: Any, tables: Any) -> Any:
    settings = {"lr": dlrm.RATE, "eps": dlrm.EPSILON}
    _apply_optimizer_in_backward(torch.optim.Adagrad, tables.parameters(), settings)
    sharder = EmbeddingBagCollectionSharder({"bounds_check_mode": BoundsCheckMode.NONE})
    places = {name: table_wise(rank=at % dlrm.RANKS) for at, name in enumerate(dlrm.NAMES)}
    plan = construct_module_sharding_plan(
        tables, places, sharder, local_size=dlrm.RANKS, world_size=dlrm.RANKS, device_type="cpu"
    )
    path = next(path for path, module in network.named_modules() if module is tables)
    return DistributedModelParallel(
        network, device=CPU, plan=ShardingPlan({path: plan}), sharders=[sharder]
    )


class ShardedRank(Model):
    def __init__(self, setup: Setup, address: str, rank: int = 1) -> None:
        torch.distributed.init_process_group("gloo", address, world_size=dlrm.RANKS, rank=rank)
        self.rank, self.samples = rank, dlrm.Samples(setup)
        self.network = shard(*dlrm.make_network(self.samples, "meta"))
        layers = [each for _, each in in_backward_optimizer_filter(self.network.named_parameters())]
        optimizer = torch.optim.Adagrad(layers, dlrm.RATE, eps=dlrm.EPSILON, fused=True)
        self.pipeline = TrainPipelineSparseDist(self.network, optimizer, CPU)

    def run(self, batches: Any) -> Any:
        """Returns the last batch's output."""
        with contextlib.suppress(StopIteration):
            while True:
                output = self.pipeline.progress(batches)
        return output

    def train(self) -> float:
        self.network.train()
        numbers = range(self.rank, len(self.samples), dlrm.RANKS)
        self.run(self.samples[number] for number in numbers)
        return 0

    @torch.no_grad()
    def predict(self, part: str) -> Array:
        self.network.eval()
        scores: Array = self.run(iter([self.samples.batch(part)]))[1].numpy()
        return scores


class TorchRec(System):
    def version(self) -> str:
        return metadata.version("torchrec")

    def make_model(self) -> Model:
        return dlrm.TwoRanks(lambda: ShardedRank(self.setup, ADDRESS, rank=0), self.setup, ADDRESS)


if __name__ == "__main__":
    serve(TorchRec, functools.partial(dlrm.follow, ShardedRank))
