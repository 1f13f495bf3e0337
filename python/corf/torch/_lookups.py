"""One lookup in sparse tables: what it pulls, and how its result's gradient maps to rows."""

import abc
import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from .._arrays import Keys, Values, as_keys, as_values
from .._errors import InvalidError
from .._tables import SparseTable
from ._calls import HOST, NO_BAGS, Call, address_of, is_host_floats, read_only_address
from ._gradient import KeyedRows, Part
from ._rounds import Rounds

if TYPE_CHECKING:
    from ._sparse_binding import SparseBinding

Bindings = tuple["SparseBinding", ...]
Edges = NDArray[np.int64]  # where each bag begins in the flattened keys, and where the last ends


class Bags(NamedTuple):
    """How keys are pooled, in the terms of torch.nn.functional.embedding_bag()."""

    mode: str
    offsets: Any = None
    include_last_offset: bool = False
    weights: torch.Tensor | None = None

    def check(self, shape: tuple[int, ...]) -> None:
        """Refuses what does not suit keys of this shape, but for the offsets' values."""
        if len(shape) != (2 if self.offsets is None else 1):
            raise InvalidError(
                "EmbeddingBag takes 2-D keys, or 1-D keys with offsets, not keys of shape "
                f"{tuple(shape)} {'without' if self.offsets is None else 'with'} offsets"
            )
        if self.weights is not None and self.mode != "sum":
            raise InvalidError('per_sample_weights need mode="sum"')
        if self.weights is not None and self.weights.shape != shape:
            raise InvalidError(
                f"per_sample_weights need the keys' shape {tuple(shape)}, not "
                f"{tuple(self.weights.shape)}"
            )

    def edges(self, shape: tuple[int, ...]) -> Edges:
        """For keys of this shape. The array must not be changed."""
        self.check(shape)
        if self.offsets is None:
            return _even_edges(*shape)
        starts, count = copy_keys(self.offsets), shape[0]
        edges = starts if self.include_last_offset else np.append(starts, count)
        if starts.ndim != 1 or not edges.size or edges[0] != 0 or edges[-1] != count:
            raise InvalidError(f"offsets must run from 0 to the {count} keys, not {starts}")
        if np.count_nonzero(edges[1:] < edges[:-1]):
            raise InvalidError(f"offsets must not fall, nor pass the {count} keys: {starts}")
        return edges


@functools.lru_cache(16)
def _even_edges(bags: int, size: int) -> Edges:
    return np.arange(bags + 1, dtype=np.int64) * size


def copy_keys(given: Any) -> Keys:
    """The program may change its own before the step."""
    if type(given) is torch.Tensor and given.dtype is torch.int64 and given.is_cpu:
        return given.numpy().copy()
    return as_keys(given).copy()


class Lookup(abc.ABC):
    """Its result is float32, and has the rows of its tables side by side."""

    bindings: Bindings
    shape: tuple[int, ...]
    device: torch.device
    rounds: Rounds
    untrained: torch.Tensor | None = None  # a mask of the rows that get no gradient

    @abc.abstractmethod
    def parts(self, gradient: torch.Tensor) -> list[Part]:
        """Each table's share of the result's gradient, which may change afterwards."""


class Selection:
    """The keys of a lookup in the host's memory. Its arrays must not change.

    A parameter's gradient keeps it, so it refers to no binding: Python cannot collect a cycle that
    passes through .grad.
    """

    def __init__(
        self,
        keys: Keys,
        fields: int,
        dim: int,
        edges: Edges | None = None,
        factors: Values | None = None,
    ) -> None:
        """`keys` has the same number for each field, one field's after another's.

        With `edges` there is a row for each bag, which sums its keys' rows times their `factors`.
        """
        self.keys = keys
        self.fields = fields
        self.dim = dim
        self.edges = edges
        self.factors = factors
        self._first_key = address_of(keys)
        self._count = keys.size // fields
        self._bags = (
            NO_BAGS if edges is None else (len(edges) - 1, address_of(edges), address_of(factors))
        )

    def add_to(
        self, call: Call, owner: object, field: int, table: SparseTable, rows: int, stride: int
    ) -> None:
        """One field's lookup. `rows` is the address of the matrix with all fields' rows."""
        keys, rows = self._first_key + 8 * field * self._count, rows + 4 * field * self.dim
        call.add(table, owner, keys, self._count, rows, stride, self._bags)


class HostLookup(Lookup):
    def __init__(
        self, bindings: Bindings, selection: Selection, shape: tuple[int, ...], device: torch.device
    ) -> None:
        self.bindings = bindings
        self.selection = selection
        self.keys = selection.keys
        self.shape = shape
        self.device = device
        self.rounds = bindings[0].training.rounds

    @classmethod
    def of(
        cls,
        binding: "SparseBinding",
        keys: Keys,
        device: torch.device,
        bags: Bags | None,
        padding: int | None,
    ) -> "HostLookup":
        """In one table. Padding is neither pulled nor pushed, and no part of a bag."""
        dim = binding.extent.dim
        if bags is None and padding is None:
            return cls((binding,), Selection(keys, 1, dim), (*keys.shape, dim), device)
        if bags is None:  # each key is a bag, which is empty for padding
            edges, shape = _even_edges(keys.size, 1), keys.shape
        else:
            edges = bags.edges(keys.shape)
            shape = (len(edges) - 1,)
        factors: Values | None = None
        if bags is not None and bags.weights is not None:
            factors = as_values(bags.weights, keys.shape, "weights", binding.extent.name).flatten()
            if not np.isfinite(factors).all():  # found later, it would fail the whole round
                raise InvalidError(f"table {binding.extent.name!r}: weights must be finite")
        if padding is not None:
            real = np.flatnonzero(keys != padding)
            keys, edges = keys.reshape(-1)[real], np.searchsorted(real, edges)
            factors = None if factors is None else factors[real]
        if bags is not None and bags.mode == "mean":
            sizes = edges[1:] - edges[:-1]
            factors = (1 / sizes.repeat(sizes)).astype(np.float32)
        return cls((binding,), Selection(keys, 1, dim, edges, factors), (*shape, dim), device)

    def request(self, call: Call, rows: torch.Tensor, first: int = 0, stride: int = 0) -> None:
        """Has the call fill a contiguous tensor, or a wider one from its column `first`."""
        address, stride = rows.data_ptr() + 4 * first, stride or len(self.bindings) * self.shape[-1]
        for field, binding in enumerate(self.bindings):
            self.selection.add_to(call, rows, field, binding.table, address, stride)

    def parts(self, gradient: torch.Tensor) -> list[Part]:
        fields = len(self.bindings)
        rows = _keep_rows(gradient, fields * self.shape[-1])
        return [_HostPart(self.selection, field, rows) for field in range(fields)]


def _keep_rows(gradient: torch.Tensor, width: int) -> torch.Tensor:
    """The gradient as a matrix that no one else can change, and whose rows are contiguous."""
    is_matrix = gradient.dim() == 2 and gradient.shape[1] == width
    rows = gradient if is_matrix else gradient.reshape(-1, width)
    row_stride, stride = rows.stride()
    is_usable = is_host_floats(rows) and (stride == 1 or width == 1) and row_stride >= width
    # Memory that cannot be resized is shared with something that would not heed copy-on-write.
    if is_usable and rows.untyped_storage().resizable():
        try:
            # This costs nothing in the usual case, where autograd now drops its own.
            return torch._lazy_clone(rows)
        except RuntimeError:  # its allocator is not the plain one
            pass
    return torch.empty(rows.shape, dtype=torch.float32, device=HOST).copy_(rows)


class _HostPart(NamedTuple):
    """If nothing looks at it, the library reads it where autograd has left it."""

    selection: Selection
    field: int
    rows: torch.Tensor

    def push(self, table: SparseTable, call: Call) -> None:
        selection, field, rows = self
        selection.add_to(call, self, field, table, read_only_address(rows), rows.stride(0))

    def by_key(self) -> KeyedRows:
        selection, field, rows = self
        keys = torch.from_numpy(selection.keys.reshape(selection.fields, -1)[field])
        rows = rows.narrow(1, field * selection.dim, selection.dim)
        if selection.edges is not None:
            rows = rows.index_select(0, bag_of_each_key(selection.edges))
        if selection.factors is not None:
            rows = rows * torch.from_numpy(selection.factors)[:, None]
        return KeyedRows(keys, rows)


def bag_of_each_key(edges: Edges) -> torch.Tensor:
    return torch.from_numpy(np.arange(len(edges) - 1).repeat(edges[1:] - edges[:-1]))
