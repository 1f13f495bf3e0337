"""A sparse table's rows as one tensor in this process, for as long as the program needs that.

It is a write-back cache. The program reads and writes it, and holds views of it, as it would a
parameter's memory. The rows that differ from a second copy are those that it has written.
"""

from typing import TYPE_CHECKING

import numpy as np
import torch

from .. import _whole_rows
from .._library import ffi, lib

if TYPE_CHECKING:
    from ._sparse_binding import SparseBinding

_FLOATS_A_PULL = 8 << 20


def _users(tensor: torch.Tensor) -> int:
    storage = tensor.untyped_storage()._cdata
    if hasattr(torch._C, "_storage_Use_Count"):
        return int(torch._C._storage_Use_Count(storage))
    # PyTorch 2.4 has that only with CUDA. Its count follows the object's pointer to its methods.
    return int(ffi.cast("uint32_t *", storage)[2])


class _Copy:
    def __init__(self, values: torch.Tensor, shadow: torch.Tensor) -> None:
        self.values = values
        self.shadow = shadow
        self.data = values.data  # whose version counts the writes through a parameter's .data

    @property
    def is_held(self) -> bool:
        """Whether the program has a view of it. The shadow has one user, and this has two."""
        return _users(self.values) > _users(self.shadow) + 1


class Matrix:
    def __init__(self, binding: "SparseBinding") -> None:
        self._binding = binding
        self._session = binding.session
        self._copy: _Copy | None = None
        self._read_at = -1  # the session's count of changes
        self._rollbacks = 0
        self._is_exposed = False  # since it was last compared
        self._versions = 0, 0  # of the parameter and of its .data, at that time
        self._pushed: list[torch.Tensor] = []  # keys, since the last step began

    @property
    def exists(self) -> bool:
        return self._copy is not None

    def values(self) -> torch.Tensor:
        return self._up_to_date().values

    def data(self) -> torch.Tensor:
        return self._up_to_date().data.detach()

    def _up_to_date(self) -> _Copy:
        self._binding.extent.check_matrix()
        self._binding.before_use()
        if self._copy is None or self._read_at != self._session.changes:
            self.write_back(surely=True)
            self._copy = self._copy or _Copy(self._new_matrix(), self._new_matrix())
            self._read_all()
        self._is_exposed = True
        return self._copy

    def _new_matrix(self) -> torch.Tensor:
        like = self._binding.parameter
        with torch.inference_mode(False):
            return torch.empty(like.shape, dtype=like.dtype, device=like.device)

    def replace(self, values: torch.Tensor) -> None:
        """As assigning to .data: their memory becomes the parameter's, and the old stays."""
        old = self._up_to_date()
        if type(values.data) is not torch.Tensor or values.is_inference() or 0 in values.stride():
            values = self._new_matrix().copy_(values.detach())
        self._copy = _Copy(values.data, old.shadow)

    def _read_all(self) -> None:
        assert self._copy is not None
        rows, dim = self._copy.values.shape
        most = max(_FLOATS_A_PULL // dim, 1)
        try:
            for first in range(0, rows, most):
                self._read(torch.arange(first, min(first + most, rows), device="cpu"))
        except BaseException:
            self._copy = None
            raise
        self._read_at = self._session.changes
        self._rollbacks = lib.corf_rollbacks(self._session.handle)

    def _read(self, keys: torch.Tensor) -> None:
        assert self._copy is not None
        rows = torch.from_numpy(self._binding.table.pull(keys)).to(self._copy.values)
        # These are no writes of the program's, so no version may count them.
        self._copy.values.data[keys] = self._copy.shadow[keys] = rows

    def write_back(self, *, surely: bool = False) -> None:
        """Unless `surely`, it compares the values only after a sign of a write."""
        if (copy := self._copy) is None:
            return
        versions = self._binding.parameter._version, copy.data._version
        if not (surely or self._is_exposed or versions != self._versions):
            return
        self._is_exposed, self._versions = False, versions
        keys = copy.values.ne(copy.shadow).any(1).nonzero().squeeze(1)
        if not len(keys):
            return
        table, rows = self._binding.table, copy.values[keys]
        keys = keys.cpu()
        try:
            self._binding.write_in_place(
                lambda: _whole_rows.write(table, keys, rows, lib.CORF_VALUES_KEEPING_STATE)
            )
        finally:
            # The table's values count, also if it has refused these or had its own already.
            self._read(keys)

    def note_push(self, keys: torch.Tensor) -> None:
        self._pushed.append(keys.cpu())

    def follow_step(self, *, is_alone: bool) -> None:
        """Frees the copy, or brings it up to date if the program holds a view of it."""
        pushed, self._pushed = self._pushed, []
        if self._copy is None:
            return
        is_held = self._copy.is_held
        self.write_back(surely=not is_held)
        if not is_held:
            self._copy = None
        elif not is_alone or self._rollbacks != lib.corf_rollbacks(self._session.handle):
            self._read_all()
        elif pushed:
            keys = torch.from_numpy(np.unique(torch.cat(pushed).numpy()))
            self._read(keys[(keys >= 0) & (keys < len(self._copy.values))])

    def follow_write(self) -> None:
        """The table has been given other values."""
        if self._copy is not None and self._copy.is_held:
            self._read_all()
        else:
            self._copy = None

    def release(self) -> None:
        """Views that the program holds keep their values."""
        self.write_back(surely=True)
        self._copy = None
