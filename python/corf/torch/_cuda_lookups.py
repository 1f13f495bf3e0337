"""Lookups whose keys are on a GPU, and the choice between those and the host's."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from .._arrays import as_keys
from .._library import lib
from .._tables import SparseTable
from ._calls import HOST, Call
from ._cuda import DistinctKeys, Gpu, Pull
from ._gradient import KeyedRows, Part
from ._lookups import Bags, HostLookup, Lookup, copy_keys

if TYPE_CHECKING:
    from ._sparse_binding import SparseBinding

_POOLINGS = {"sum": lib.CORF_CUDA_POOL_SUM, "mean": lib.CORF_CUDA_POOL_MEAN}


def make_lookup(
    binding: "SparseBinding", given: Any, bags: Bags | None, padding: int | None
) -> Lookup:
    lookup: DeviceLookup | HostLookup
    if gpu := Gpu.holding(binding.session, given):
        lookup = DeviceLookup(gpu, binding, given, padding, bags)
    else:
        device = given.device if isinstance(given, torch.Tensor) else HOST
        lookup = HostLookup.of(binding, copy_keys(given), device, bags, padding)
    if binding.extent.is_closed:
        _check_range(binding, lookup.keys)
    return lookup


def _check_range(binding: "SparseBinding", keys: Any) -> None:
    extent = binding.extent
    if 0 in keys.shape:
        return
    if isinstance(keys, np.ndarray):
        is_outside = keys.view(np.uint64).max() >= extent.vocabulary
    else:
        is_outside = ((keys < 0) | (keys >= extent.vocabulary)).any()
    if is_outside:
        raise IndexError(
            f"index out of range in self: {extent.name!r} has {extent.vocabulary} rows, and the "
            f"keys run from {int(keys.min())} to {int(keys.max())}. An embedding that is made "
            'with device="meta" takes any key once it is converted'
        )


def as_int64(tensor: torch.Tensor) -> torch.Tensor:
    """A contiguous copy."""
    if tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool:
        as_keys(tensor)  # which refuses them, unless there are none
    same_bits = tensor.view(torch.int64) if tensor.dtype == torch.uint64 else tensor
    return same_bits.to(torch.int64, memory_format=torch.contiguous_format, copy=True)


def _edges(bags: Bags, keys: torch.Tensor) -> torch.Tensor | None:
    """As Bags.edges(), on the keys' device. The library checks those that start there."""
    offsets = bags.offsets
    if keys.ndim == 2 and offsets is None:
        return None
    is_beside_keys = isinstance(offsets, torch.Tensor) and offsets.device == keys.device
    if not (
        is_beside_keys
        and keys.ndim == offsets.ndim == 1
        and len(offsets) > bags.include_last_offset
    ):
        return torch.tensor(bags.edges(tuple(keys.shape)), device=keys.device)
    if bags.include_last_offset:
        return as_int64(offsets)
    return torch.nn.functional.pad(as_int64(offsets), (0, 1), value=len(keys))


class DeviceLookup(Lookup):
    """Rows, or bags without weights."""

    def __init__(
        self,
        gpu: Gpu,
        binding: "SparseBinding",
        keys: torch.Tensor,
        padding: int | None,
        bags: Bags | None,
    ) -> None:
        self.gpu = gpu
        self.bindings = (binding,)
        self.table = binding.table
        self.device = gpu.device
        self.rounds = gpu.rounds
        self.keys = as_int64(keys)
        self.padding = padding
        self.mode = None if bags is None else bags.mode
        self.edges = None if bags is None else _edges(bags, keys)
        self.shape = (*keys.shape, self.table.dim)
        fields: dict[str, Any] = {}
        if padding is not None:
            fields.update(padded=True, padding_key=padding % 2**64)
        if bags is not None:
            assert bags.weights is None
            self.shape = (len(keys) if self.edges is None else len(self.edges) - 1, self.table.dim)
            fields.update(pooling=_POOLINGS[bags.mode], bags=self.shape[0])
        self.distinct = DistinctKeys(gpu, self.keys, self.edges, **fields)

    def request(self) -> Pull:
        values = torch.empty(self.shape, dtype=torch.float32, device=self.device)
        return Pull(self.table, self.distinct, values)

    def parts(self, gradient: torch.Tensor) -> list[Part]:
        return [_DevicePart(self, gradient.clone(memory_format=torch.contiguous_format))]

    def bag_of_key(self) -> torch.Tensor:
        places = torch.arange(self.keys.numel(), device=self.keys.device)
        if self.edges is None:
            return places // max(self.keys.shape[1], 1)
        return torch.searchsorted(self.edges, places, right=True) - 1


class _DevicePart(NamedTuple):
    """If nothing looks at it, the library sums it by the distinct keys that it found before."""

    lookup: DeviceLookup
    gradient: torch.Tensor

    def push(self, table: SparseTable, call: Call) -> None:
        self.lookup.gpu.queue_push(table, self.lookup.distinct, self.gradient)

    def by_key(self) -> KeyedRows:
        lookup = self.lookup
        keys, rows = lookup.keys.reshape(-1), self.gradient.view(-1, lookup.table.dim)
        real: Any = slice(None) if lookup.padding is None else keys != lookup.padding
        if lookup.mode is None:
            return KeyedRows(keys[real], rows[real])
        bag_of_key = lookup.bag_of_key()[real]
        if lookup.mode == "mean":
            rows = rows / bag_of_key.bincount(minlength=len(rows)).clamp(min=1)[:, None]
        return KeyedRows(keys[real], rows[bag_of_key])
