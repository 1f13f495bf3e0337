"""FBGEMM's table-batched embeddings, which are what TorchRec runs, in one process.

One operator looks up all tables, and its backward pass applies the optimizer. The tables are
tensors, so it is given row numbers. A lookup without pooling is asked for as bags of one, because
that is much the faster kernel on a CPU.
"""

import fbgemm_gpu
import torch
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import BoundsCheckMode, EmbeddingLocation
from fbgemm_gpu.split_table_batched_embeddings_ops_training import (
    ComputeDevice,
    SplitTableBatchedEmbeddingBagsCodegen,
)

from ..catalog import TABLES, Setup
from ..inputs import STEP_KEYS, Array
from ..networks import TorchFields
from ..trials import EPSILON, RATE, System, serve

INDEX = torch.int32


class Bags(torch.nn.Module):
    """Tables of zeros that are read in bags of one size, of which a batch has `most_bags`."""

    def __init__(
        self,
        shapes: list[tuple[int, int]],
        rate: float,
        most_bags: int,
        *,
        bag_size: int = 1,
        is_rowwise: bool = False,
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
        self.tables = self.operator.split_embedding_weights()
        for table in self.tables:
            table.zero_()
        self.bag_size = bag_size
        self.offsets = bag_size * torch.arange(most_bags + 1, dtype=INDEX)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        """`rows` has all of one table's before the next's."""
        offsets = self.offsets[: rows.numel() // self.bag_size + 1]
        sums: torch.Tensor = self.operator(rows.view(-1), offsets)
        return sums


class BatchedFields(TorchFields):
    layer: Bags

    def __init__(self, setup: Setup, *, is_rowwise: bool) -> None:
        super().__init__(setup)
        self.is_rowwise = is_rowwise
        shapes = [(self.table_rows, self.dim)] * TABLES
        self.layer = Bags(shapes, RATE, STEP_KEYS, is_rowwise=is_rowwise)

    def arrange(self, rows: Array) -> torch.Tensor:
        return torch.from_numpy(rows).T.contiguous().to(INDEX)

    def read(self, table: int, rows: Array) -> torch.Tensor:
        values: torch.Tensor = self.layer.tables[table][rows]
        return values


class Fbgemm(System):
    def version(self) -> str:
        return str(fbgemm_gpu.__version__)

    def make_fields(self) -> TorchFields:
        return BatchedFields(self.setup, is_rowwise="rowwise" in self.name)


if __name__ == "__main__":
    serve(Fbgemm)
