"""One call of the library for many tables, made straight from tensors' addresses.

Every step comes this way, so the corf_lookup structs are packed as bytes, which is several times as
fast as setting their fields through cffi.
"""

import struct
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .._arrays import as_keys, as_values
from .._library import CData, check, ffi, lib
from .._session import Session
from .._tables import DenseTable, SparseTable, Table

# A corf_lookup up to the end of its bags. The rest is zero.
_pack = struct.Struct(f"10Q{ffi.sizeof('corf_lookup') - 80}x").pack
_LOOKUPS = ffi.typeof("corf_lookup[]")
_INTEGER = ffi.typeof("uintptr_t")

HOST = torch.device("cpu")
NO_BAGS = 0, 0, 0


def address_of(array: NDArray[Any] | None) -> int:
    return 0 if array is None else int(ffi.cast(_INTEGER, ffi.from_buffer(array)))


def read_only_address(tensor: torch.Tensor) -> int:
    """Of float32 values. data_ptr() would make a copy-on-write tensor take its copy."""
    return int(torch._C._data_address(tensor) + 4 * tensor.storage_offset())  # type: ignore[attr-defined]


def is_host_floats(tensor: torch.Tensor) -> bool:
    """Whether the library can use the tensor's memory, given its strides."""
    is_plain = type(tensor) is torch.Tensor and tensor.is_cpu and not tensor.is_neg()
    return is_plain and tensor.dtype is torch.float32 and not tensor._is_zerotensor()


class Call:
    """The lookups of one corf_pull_many() or corf_push_many()."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._lookups: list[bytes] = []
        self._owners: list[object] = []
        self.was_cut_short = False  # by a time-out or Ctrl-C, so that it has pushed nothing

    def copy(self) -> "Call":
        other = Call(self._session)
        other._lookups, other._owners = [*self._lookups], [*self._owners]
        return other

    def add(
        self,
        table: Table,
        owner: object,
        keys: int,
        count: int,
        rows: int,
        row_stride: int = 0,
        bags: tuple[int, int, int] = NO_BAGS,
    ) -> None:
        """`keys` and `rows` are addresses of memory that `owner` keeps. `bags` is a corf_bags."""
        handle = int(ffi.cast(_INTEGER, table._handle))
        self._lookups.append(_pack(handle, keys, count, rows, rows, 0, row_stride, *bags))
        self._owners += table, owner

    def add_rows(self, table: SparseTable, keys: torch.Tensor, rows: torch.Tensor) -> None:
        """For a push of tensors that may need converting."""
        some = as_keys(keys)
        values = as_values(rows.contiguous(), (*some.shape, table.dim), "gradients", table.name)
        self.add(table, (some, values), address_of(some), some.size, address_of(values))

    def add_dense(self, table: DenseTable, values: torch.Tensor | NDArray[np.float32]) -> None:
        """For a push, or for a pull into a float32 array of the table's shape."""
        if isinstance(values, torch.Tensor) and is_host_floats(values) and values.is_contiguous():
            self.add(table, values, 0, values.numel(), read_only_address(values))
        else:
            array = as_values(values, table.shape, "gradients", table.name)
            self.add(table, array, 0, array.size, address_of(array))

    def _arguments(self) -> tuple[CData, CData, int]:
        lookups = ffi.from_buffer(_LOOKUPS, b"".join(self._lookups))
        return self._session.handle, lookups, len(self._lookups)

    def pull(self) -> None:
        check(lib.corf_pull_many(*self._arguments()))

    def push(self) -> None:
        if self._lookups:
            self._session.before_write()
            status = lib.corf_push_many(*self._arguments())
            self.was_cut_short = status in (lib.CORF_TIMEOUT, lib.CORF_INTERRUPTED)
            check(status)
