"""What Embedding and EmbeddingBag do with keys that are on a GPU."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from .._arrays import as_keys
from .._library import lib
from .._tables import SparseTable
from ._cuda import Gpu, Lookup, Pull

if TYPE_CHECKING:
    from ._embedding import EmbeddingBag, _SparseModule

_POOLINGS = {"sum": lib.CORF_CUDA_POOL_SUM, "mean": lib.CORF_CUDA_POOL_MEAN}


class _PullAndPush(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, anchor: torch.Tensor, table: SparseTable, lookup: Lookup, rows: Any, wait: bool
    ) -> torch.Tensor:
        ctx.table, ctx.lookup = table, lookup
        values = torch.empty((*rows, table.dim), dtype=torch.float32, device=lookup.gpu.device)
        result = lookup.gpu.defer(Pull(table, lookup, values))
        return result.wait() if wait else result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[None, ...]:
        ctx.lookup.gpu.queue_push(ctx.table, ctx.lookup, gradient)
        return None, None, None, None, None


def _as_int64(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool:
        as_keys(tensor)  # which refuses them, unless there are none
    same_bits = tensor.view(torch.int64) if tensor.dtype == torch.uint64 else tensor
    return same_bits.long().contiguous()


def _look_up(
    gpu: Gpu, module: "_SparseModule", keys: torch.Tensor, wait: bool, **bags: Any
) -> torch.Tensor:
    if module.padding_key is not None:
        bags.update(padded=True, padding_key=module.padding_key % 2**64)
    lookup = Lookup(gpu, _as_int64(keys), **bags)
    rows = (bags["bags"],) if "bags" in bags else keys.shape
    anchor = torch.empty(0, device="cpu", requires_grad=not module.freeze)
    return _PullAndPush.apply(anchor, module.table, lookup, rows, wait)  # type: ignore[no-any-return]


def _edges(bag: "EmbeddingBag", keys: torch.Tensor, offsets: Any) -> torch.Tensor:
    """As EmbeddingBag._edges(), on the keys' device. The library checks those that start there."""
    is_beside_keys = isinstance(offsets, torch.Tensor) and offsets.device == keys.device
    if not (is_beside_keys and keys.ndim == offsets.ndim == 1 and len(offsets)):
        return _checked_edges(bag, keys, offsets)
    starts = _as_int64(offsets)
    if bag.include_last_offset and len(starts) == 1:
        return _checked_edges(bag, keys, offsets)
    if bag.include_last_offset:
        return starts
    return torch.nn.functional.pad(starts, (0, 1), value=len(keys))


def _checked_edges(bag: "EmbeddingBag", keys: torch.Tensor, offsets: Any) -> torch.Tensor:
    return torch.tensor(bag._edges(_shape_only(keys), offsets), device=keys.device)


def _shape_only(keys: torch.Tensor) -> Any:
    return np.broadcast_to(np.int64(0), keys.shape)


def _pool(
    gpu: Gpu, bag: "EmbeddingBag", keys: torch.Tensor, offsets: Any, weights: Any, wait: bool
) -> torch.Tensor:
    pooling = _POOLINGS[bag.mode]
    if weights is not None:
        # The gradient of the weights needs each key's row, so PyTorch pools these.
        starts = _checked_edges(bag, keys, offsets)[:-1]
        factors = bag._weights(_shape_only(keys), weights).to(keys.device, torch.float32)
        rows = _look_up(gpu, bag, keys.reshape(-1), wait=True)
        every_row = torch.arange(len(rows), device=keys.device)
        return torch.nn.functional.embedding_bag(
            every_row, rows, starts, mode="sum", per_sample_weights=factors
        )
    if keys.ndim == 2 and offsets is None:
        return _look_up(gpu, bag, keys, wait, pooling=pooling, bags=len(keys))
    edges = _edges(bag, keys, offsets)
    return _look_up(gpu, bag, keys, wait, pooling=pooling, bags=len(edges) - 1, offsets=edges)


def run_on_gpu(gpu: Gpu, module: Any, keys: torch.Tensor, *more: Any, wait: bool) -> torch.Tensor:
    """`more` is an EmbeddingBag's offsets and weights."""
    if not more:
        return _look_up(gpu, module, keys, wait)
    offsets, weights = more
    return _pool(gpu, module, keys, offsets, weights, wait)
