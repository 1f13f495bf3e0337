"""The .grad of a table's parameter: a tensor of its shape that stores only the rows in use.

backward() only collects the lookups' gradients, and the library sums them when they are pushed.
They are summed here when the program looks at them. Clipping, unscaling and other operations that
treat all elements alike then run on the distinct rows. Any other makes the whole matrix.
"""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import torch
from torch.utils._pytree import tree_map_only

from .._errors import InvalidError
from .._tables import SparseTable
from ._callers import called_from
from ._calls import Call
from ._cuda import push_sparse
from ._deferred import refuse_direct_access
from ._extent import Extent

if TYPE_CHECKING:
    from ._sparse_binding import SparseBinding

aten = torch.ops.aten

# Bounds what a parameter holds that is never stepped or zeroed.
_MOST_PARTS = 64


class Part(Protocol):
    """The gradient of one lookup. It never changes."""

    def by_key(self) -> "KeyedRows": ...

    def push(self, table: SparseTable, call: Call) -> None:
        """Adds it to the call, or queues it on its GPU."""


class KeyedRows(NamedTuple):
    """A row for each key. Keys may repeat."""

    keys: torch.Tensor
    rows: torch.Tensor

    def by_key(self) -> "KeyedRows":
        return self

    def push(self, table: SparseTable, call: Call) -> None:
        push_sparse(table, self.keys, self.rows, call)


def join(parts: list[Part]) -> Part:
    """One part, so that the optimizer steps each row once in every mode."""
    if len(parts) == 1:
        return parts[0]
    keyed = [part.by_key() for part in parts]
    device = keyed[0].rows.device
    keys = torch.cat([each.keys.to(device) for each in keyed])
    return KeyedRows(keys, torch.cat([each.rows.to(device) for each in keyed]))


def nonzero_rows(matrix: torch.Tensor, also: torch.Tensor | None = None) -> KeyedRows:
    used = matrix.ne(0).any(1)
    if also is not None:
        used[also] = True
    keys = used.nonzero().squeeze(1)
    return KeyedRows(keys, matrix[keys])


class RowSum:
    """What a gradient and its aliases hold: the sum of `_parts` and of one of two forms.

    The compact form has a row for each of `_keys`, and a last one that stands for all other rows.
    The dense form is the matrix; `_keys` then says which rows count as used even if they are zero.
    """

    def __init__(self, extent: Extent, device: torch.device, dtype: torch.dtype) -> None:
        self.extent = extent
        self.device = device
        self.dtype = dtype
        self._lock = threading.RLock()  # one thread's step may meet another's backward()
        self._parts: list[Part] = []
        self._keys: torch.Tensor | None = None
        self._compact: torch.Tensor | None = None
        self._dense: torch.Tensor | None = None

    def like(self, compact: torch.Tensor) -> "RowSum":
        """Another with the same keys."""
        assert self._compact is not None
        dtype = self.dtype if compact.dtype == self._compact.dtype else compact.dtype
        other = RowSum(self.extent, compact.device, dtype)
        other._keys, other._compact = self._keys, compact
        return other

    def with_matrix(self, matrix: torch.Tensor) -> "RowSum":
        """Another, in which the same rows count as used."""
        if matrix.shape != (self.extent.check_matrix(), self.extent.dim):
            raise InvalidError(
                f"table {self.extent.name!r} has no gradient of shape {matrix.shape}"
            )
        other = RowSum(self.extent, self.device, self.dtype)
        other._keys, other._dense = self._keys if self.is_dense else self.keys(), matrix
        return other

    @property
    def is_dense(self) -> bool:
        return self._dense is not None

    def has_keys_of(self, other: "RowSum") -> bool:
        return self is other or torch.equal(self.keys(), other.keys())

    def keys(self) -> torch.Tensor:
        self.compact()
        assert self._keys is not None
        return self._keys

    def add(self, parts: list[Part]) -> None:
        with self._lock:
            self._parts += parts
            if self._dense is not None:
                self.dense()
            elif len(self._parts) > _MOST_PARTS:
                self.compact()

    def clear(self) -> None:
        with self._lock:
            if self._dense is not None:
                self._dense.zero_()  # the program may hold a view
            self._parts, self._keys, self._compact, self._dense = [], None, None, None

    def parts(self, *, clear: bool = False) -> list[Part]:
        """The whole sum, as parts that share no memory that may change."""
        with self._lock:
            if self._keys is None and self._dense is None:  # nothing has looked at it
                parts, self._parts = self._parts, [] if clear else list(self._parts)
                return parts
            if self._compact is not None and self._compact[-1].any():
                self._spread()
            summed: list[Part] = []
            if self._dense is not None:
                summed = [nonzero_rows(self._dense, self._keys)]
            elif self._keys is not None and self._compact is not None:
                summed = [KeyedRows(self._keys, self._compact[:-1].clone())]
            parts = summed + self._parts
            if clear:
                self.clear()
            return parts

    def _spread(self) -> None:
        """An operation has given the unused rows a gradient too."""
        assert self._compact is not None
        if not self._compact[-1].isfinite().all():
            raise InvalidError(f"table {self.extent.name!r}: the gradient is NaN or infinite")
        self.extent.check_matrix()
        self.dense()

    def compact(self) -> torch.Tensor:
        assert self._dense is None
        with self._lock:
            if self._keys is None or self._compact is None:
                self._keys = torch.empty(0, dtype=torch.int64, device=self.device)
                wide = torch.promote_types(self.dtype, torch.float32)
                self._compact = torch.zeros(1, self.extent.dim, dtype=wide, device=self.device)
            if self._parts:
                keys, rows = join(self._parts).by_key()
                known = len(self._keys)
                every_key = torch.cat([self._keys, keys.to(self.device)])
                self._keys, places = every_key.unique(return_inverse=True)
                compact = self._compact[-1].repeat(len(self._keys) + 1, 1)
                compact[places[:known]] = self._compact[:-1]
                self._compact = compact.index_add_(0, places[known:], rows.to(compact))
                self._parts = []
            return self._compact

    def dense(self) -> torch.Tensor:
        """The matrix, or if the table is shown as none, its distinct rows."""
        with self._lock:
            if self.extent.vocabulary is None:
                return self.compact()[:-1]
            if self._dense is None:
                rows, compact, keys = self.extent.check_matrix(), self.compact(), self.keys()
                self._check_within(keys)
                self._dense = compact[-1].to(self.dtype).repeat(rows, 1)
                self._dense[keys] = compact[:-1].to(self.dtype)
                self._compact = None
            if self._parts:
                assert self._keys is not None
                keys, added = join(self._parts).by_key()
                self._check_within(keys := keys.to(self.device))
                self._dense.index_add_(0, keys, added.to(self._dense))
                self._keys, self._parts = torch.cat([self._keys, keys]).unique(), []
            return self._dense

    def _check_within(self, keys: torch.Tensor) -> None:
        assert self.extent.vocabulary is not None
        if ((keys < 0) | (keys >= self.extent.vocabulary)).any():
            raise InvalidError(
                f"table {self.extent.name!r} has a gradient for keys outside its "
                f"{self.extent.vocabulary} rows, so that is no matrix: use only elementwise "
                "operations and norms on it, or give the embedding room for all its keys"
            )


def _on_dense(name: str) -> Callable[..., Any]:
    def method(self: "RowGradient", *args: Any, **kwargs: Any) -> Any:
        return getattr(self.held.dense(), name)(*args, **kwargs)

    return method


class RowGradient(torch.Tensor):
    held: RowSum

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, held: RowSum) -> "RowGradient":
        self = torch.Tensor._make_wrapper_subclass(
            cls, held.extent.shape, dtype=held.dtype, device=held.device
        )
        refuse_direct_access(self, "corf: a table's gradient has no memory: use .to_dense()")
        self.held = held
        return self

    @classmethod
    def of(cls, part: Part, binding: "SparseBinding") -> Any:
        held = RowSum(binding.extent, binding.parameter.device, binding.parameter.dtype)
        held._parts = [part]
        return RowGradient(held)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, operation: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        shortcut: Callable[..., Any] = _SHORTCUTS.get(operation, _elementwise)
        result = shortcut(operation, *args, **kwargs)
        if result is not NotImplemented:
            return result
        if operation.overloadpacket in _INDEXING and isinstance(args[0], RowGradient):
            args[0].held.extent.check_matrix()
        args, kwargs = tree_map_only(RowGradient, lambda each: each.held.dense(), (args, kwargs))
        return operation(*args, **kwargs)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"<the gradient of table {self.held.extent.name!r}>"

    @property
    def data(self) -> torch.Tensor:
        return RowGradient(self.held)

    @data.setter
    def data(self, values: torch.Tensor) -> None:
        if isinstance(values, RowGradient):
            torch.Tensor.data.__set__(self, values)  # type: ignore[attr-defined]
            self.held = values.held
        else:
            self.held = self.held.with_matrix(values.detach())

    def to_dense(self, *_: Any, **__: Any) -> torch.Tensor:
        return self.held.dense()

    # What reaches a tensor's memory without being an operation.
    numpy = _on_dense("numpy")
    tolist = _on_dense("tolist")
    __deepcopy__ = _on_dense("__deepcopy__")
    __reduce_ex__ = _on_dense("__reduce_ex__")


def _is_compact(value: Any) -> bool:
    return isinstance(value, RowGradient) and not value.held.is_dense


def _is_scalar(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return not isinstance(value, RowGradient) and value.numel() == 1
    return not isinstance(value, list | tuple)


def _compacted(value: Any) -> Any:
    if not isinstance(value, RowGradient):
        return value
    return value.held.dense() if value.held.is_dense else value.held.compact()


def _elementwise(operation: Any, *args: Any, **kwargs: Any) -> Any:
    if operation.__name__.startswith("_foreach_") and operation._schema.is_mutable:
        return _for_each_in_place(operation, *args, **kwargs)
    if torch.Tag.pointwise not in operation.tags and operation is not aten._to_copy.default:
        return NotImplemented
    gradients = [arg for arg in args if not _is_scalar(arg)]
    if not all(map(_is_scalar, kwargs.values())) or not all(map(_is_compact, gradients)):
        return NotImplemented
    first = gradients[0].held
    if not all(each.held.has_keys_of(first) for each in gradients):
        return NotImplemented
    result = operation(*map(_compacted, args), **kwargs)
    if operation._schema.is_mutable:
        return args[0]
    if not isinstance(result, torch.Tensor):
        return NotImplemented
    other = first.like(result)
    other.dtype = kwargs.get("dtype") or other.dtype
    return RowGradient(other)


def _for_each_in_place(operation: Any, tensors: Any, *args: Any, **kwargs: Any) -> Any:
    if not all(map(_is_scalar, args)):
        return NotImplemented
    return operation(list(map(_compacted, tensors)), *args, **kwargs)


def _alias(_: Any, gradient: RowGradient) -> Any:
    return RowGradient(gradient.held)


def _zero(_: Any, gradient: RowGradient) -> Any:
    gradient.held.clear()
    return gradient


def _zero_each(_: Any, tensors: list[torch.Tensor]) -> None:
    for tensor in tensors:
        tensor.zero_()


def _empty(gradient: RowGradient) -> RowGradient:
    return RowGradient(RowSum(gradient.held.extent, gradient.device, gradient.dtype))


def _add(operation: Any, first: Any, second: Any, *, alpha: float = 1) -> Any:
    """How autograd accumulates."""
    if alpha != 1 or not (_is_compact(first) and _is_compact(second)):
        return _elementwise(operation, first, second, alpha=alpha)
    if operation is aten.add_.Tensor:
        first.held.add(second.held.parts())
        return first
    total = _empty(first)
    total.held.add(first.held.parts() + second.held.parts())
    return total


def _new_empty(operation: Any, gradient: RowGradient, size: Any, *rest: Any, **options: Any) -> Any:
    """With _copy(), how autograd takes a gradient that something else refers to."""
    if tuple(size) == gradient.shape and options.get("dtype") in (None, gradient.dtype):
        return _empty(gradient)
    return operation(
        torch.empty(0, dtype=gradient.dtype, device=gradient.device), size, *rest, **options
    )


def _copy(_: Any, target: Any, source: Any, *__: Any) -> Any:
    if not (_is_compact(target) and _is_compact(source)):
        return NotImplemented
    parts = source.held.parts()
    target.held.clear()
    target.held.add(parts)
    return target


def _extreme(operation: Any, gradient: RowGradient) -> Any:
    """One unused row stands for them all, if there is any."""
    if not _is_compact(gradient):
        return NotImplemented
    compact = gradient.held.compact()
    is_full = len(compact) - 1 == gradient.held.extent.vocabulary
    return operation(compact[:-1] if is_full else compact)


def _total(operation: Any, gradient: RowGradient, **options: Any) -> Any:
    """Rows of zeros add nothing."""
    if not _is_compact(gradient) or gradient.held.compact()[-1].any():
        return NotImplemented
    return operation(gradient.held.compact(), **options)


def _norm(
    operation: Any, gradient: Any, order: float = 2, dim: Any = None, *rest: Any, **options: Any
) -> Any:
    over_all = dim is None or len(dim) == gradient.dim()
    if order <= 0 or not over_all or any(rest) or not _is_compact(gradient):
        return NotImplemented
    held = gradient.held
    if held.extent.process_group is not None and called_from("torch.nn.utils.clip_grad"):
        held = _mean_over_ranks(held)
    if held.compact()[-1].nan_to_num(0).any():
        return NotImplemented
    return operation(held.compact(), order, **options)


def _norm_of_each(_: Any, tensors: list[torch.Tensor], order: float = 2, dtype: Any = None) -> Any:
    return [aten.linalg_vector_norm.default(each, order, dtype=dtype) for each in tensors]


def _mean_over_ranks(held: RowSum) -> RowSum:
    """DistributedDataParallel's ranks must all clip by one factor, or their layers drift apart."""
    group = held.extent.process_group
    everyones: list[Any] = [None] * group.size()
    own = held.keys().cpu(), held.compact()[:-1].cpu() / len(everyones)
    torch.distributed.all_gather_object(everyones, own, group)
    mean = RowSum(held.extent, held.device, held.dtype)
    mean.add([KeyedRows(*each) for each in everyones])
    return mean


def _unscale(operation: Any, tensors: Any, found_inf: torch.Tensor, factor: torch.Tensor) -> None:
    """DistributedDataParallel's ranks must all skip a step in which one has overflowed."""
    operation(list(map(_compacted, tensors)), found_inf, factor)
    group = next(
        each for each in tensors if isinstance(each, RowGradient)
    ).held.extent.process_group
    if group is not None:
        torch.distributed.all_reduce(found_inf, torch.distributed.ReduceOp.MAX, group)


_SHORTCUTS: dict[Any, Callable[..., Any]] = {
    aten.detach.default: _alias,
    aten.alias.default: _alias,
    aten.zero_.default: _zero,
    aten._foreach_zero_.default: _zero_each,
    aten.add.Tensor: _add,
    aten.add_.Tensor: _add,
    aten.new_empty_strided.default: _new_empty,
    aten.copy_.default: _copy,
    aten.all.default: _extreme,
    aten.any.default: _extreme,
    aten.max.default: _extreme,
    aten.min.default: _extreme,
    aten.sum.default: _total,
    aten.count_nonzero.default: _total,
    aten.linalg_vector_norm.default: _norm,
    aten._foreach_norm.Scalar: _norm_of_each,
    aten._amp_foreach_non_finite_check_and_unscale_.default: _unscale,
}

# These take a key for a place, which the distinct rows cannot stand in for.
_INDEXING = {
    aten.index,
    aten.index_fill_,
    aten.index_put_,
    aten.index_select,
    aten.select,
    aten.slice,
}
