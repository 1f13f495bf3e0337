"""FBGEMM's table-batched embeddings, which are what TorchRec runs, in one process.

One operator looks up all tables, and its backward pass applies the optimizer. The tables are
tensors, so it is given row numbers. A lookup without pooling is asked for as bags of one, because
that is much the faster kernel on a CPU.
"""

from .. import kernels  # noqa: F401

# isort: split

import functools

import deepfm
import fbgemm_gpu
import torch
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import BoundsCheckMode, EmbeddingLocation
from fbgemm_gpu.split_table_batched_embeddings_ops_training import (
    ComputeDevice,
    SplitTableBatchedEmbeddingBagsCodegen,
)

from ..catalog import TABLES, Setup
from ..inputs import FIELDS, Array
from ..networks import ACCUMULATOR, DEVIATION, VECTOR_RATE, WEIGHT_RATE, TorchDeepFM, TorchFields
from ..trials import EPSILON, RATE, Model, System, serve

INDEX = torch.int32
LEAST_DIM = 4


@functools.cache
def offsets(indices: int, bag_size: int) -> torch.Tensor:
    return torch.arange(0, indices + 1, bag_size, dtype=INDEX)


class Tables(torch.nn.Module):
    """Tables of zeros. A batch has all of one table's row numbers before the next's."""

    def __init__(
        self, shapes: list[tuple[int, int]], rate: float, accumulator: float, *, is_rowwise: bool
    ) -> None:
        super().__init__()
        rule = EmbOptimType.EXACT_ROWWISE_ADAGRAD if is_rowwise else EmbOptimType.EXACT_ADAGRAD
        self.operator = SplitTableBatchedEmbeddingBagsCodegen(
            [(*shape, EmbeddingLocation.HOST, ComputeDevice.CPU) for shape in shapes],
            optimizer=rule,
            learning_rate=rate,
            eps=EPSILON,
            stochastic_rounding=False,
            bounds_check_mode=BoundsCheckMode.NONE,
            embedding_table_index_type=INDEX,
            embedding_table_offset_type=INDEX,
        )
        self.values = self.operator.split_embedding_weights()
        for values, state in zip(self.values, self.operator.split_optimizer_states(), strict=True):
            values.zero_()
            state[0].fill_(accumulator)

    def sum_bags(self, rows: torch.Tensor, bag_size: int) -> torch.Tensor:
        sums: torch.Tensor = self.operator(rows.view(-1), offsets(rows.numel(), bag_size))
        return sums

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return self.sum_bags(rows, 1)


class BatchedFields(TorchFields):
    layer: Tables

    def __init__(self, setup: Setup, *, is_rowwise: bool) -> None:
        super().__init__(setup)
        self.is_rowwise = is_rowwise
        self.layer = Tables([(self.table_rows, self.dim)] * TABLES, RATE, 0, is_rowwise=is_rowwise)

    def arrange(self, rows: Array) -> torch.Tensor:
        return torch.from_numpy(rows).T.contiguous().to(INDEX)

    def read(self, table: int, rows: Array) -> torch.Tensor:
        values: torch.Tensor = self.layer.values[table][rows]
        return values


class Weights(Tables):
    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return self.sum_bags(rows, FIELDS)[:, :1]


class Vectors(Tables):
    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return self.sum_bags(rows, 1).view(len(rows), FIELDS, -1)


class BatchedDeepFM(TorchDeepFM):
    index_type = INDEX

    def __init__(self, setup: Setup, *, is_rowwise: bool) -> None:
        self.is_rowwise = is_rowwise
        super().__init__(setup)

    def make_embeddings(self, rows: int) -> tuple[torch.nn.Module, torch.nn.Module]:
        weights, vectors = (
            kind([(rows, dim)], rate, ACCUMULATOR, is_rowwise=self.is_rowwise)
            for kind, dim, rate in (
                (Weights, LEAST_DIM, WEIGHT_RATE),
                (Vectors, deepfm.DIM, VECTOR_RATE),
            )
        )
        vectors.values[0].normal_(0, DEVIATION)
        return weights, vectors


class Fbgemm(System):
    def version(self) -> str:
        return str(fbgemm_gpu.__version__)

    def make_fields(self) -> TorchFields:
        return BatchedFields(self.setup, is_rowwise="rowwise" in self.name)

    def make_model(self) -> Model:
        return BatchedDeepFM(self.setup, is_rowwise="rowwise" in self.name)


if __name__ == "__main__":
    serve(Fbgemm)
