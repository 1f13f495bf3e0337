"""The result of a lookup: a tensor that has a shape, and gets its values when its round is done.

The first operation that needs the values finishes the round. Models also reshape, mask, pool, drop
out or add up each field before they look up the next. Such an operation gives another Deferred, and
runs after the pull. All this is below autograd, which sees ordinary operations.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing

from ._rounds import Cell, Destination, Round

aten = torch.ops.aten

_refuse_with_message = getattr(torch._C, "_set_storage_data_ptr_access_error_msg", None)
_make_wrapper = torch.Tensor._make_wrapper_subclass

_NO_MEMORY = (
    "corf: the memory of a deferred lookup cannot be read directly: pass result.wait(), or make "
    "the embedding with defer=False"
)


def refuse_direct_access(wrapper: torch.Tensor, message: str) -> None:
    """A wrapper has no memory of its own, and C code that asked for it would get a null pointer."""
    if _refuse_with_message is not None:
        _refuse_with_message(wrapper.untyped_storage()._cdata, message)
    else:  # an older PyTorch
        torch._C._set_throw_on_mutable_data_ptr(wrapper)


def _on_plain_tensor(name: str) -> Callable[..., Any]:
    def method(self: "Deferred", *args: Any, **kwargs: Any) -> Any:
        return getattr(self.wait(), name)(*args, **kwargs)

    return method


class Deferred(torch.Tensor):
    """A tensor whose values arrive when something first needs them."""

    _round: Round
    _cell: Cell

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def wait(self) -> torch.Tensor:
        """The values, in a plain tensor that shares this one's memory but not its history."""
        if not self._round.is_ready:
            self._round.finish()
        return self._cell.value

    def then(
        self, work: Callable[[torch.Tensor], torch.Tensor], shape: tuple[int, ...]
    ) -> torch.Tensor:
        """What work() makes of the values: a contiguous tensor of their type, and of this shape."""
        with (round_ := self._round).lock:
            if round_.done:
                return work(self.wait())
            cell, result = self._cell, deferred(round_, shape, self.device, self.dtype)
            round_.afterwards.append((result._cell, lambda: work(cell.value)))
            return result

    def register_hook(self, hook: Callable[[torch.Tensor], Any]) -> Any:
        """Lookups share a node, which calls all its outputs' hooks if any has a gradient."""

        @functools.wraps(hook)
        def if_reached(gradient: torch.Tensor | None) -> Any:
            return None if gradient is None else hook(gradient)

        return super().register_hook(if_reached)  # type: ignore[no-untyped-call]

    @property
    def data(self) -> torch.Tensor:
        return super().data

    @data.setter
    def data(self, values: torch.Tensor) -> None:
        self.wait()
        plain = _plain(values).data
        torch.Tensor.data.__set__(self, plain)  # type: ignore[attr-defined]
        self._cell.value = plain

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, operation: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        shortcut, changes_shape = _traits(operation)
        if shortcut and "out" not in kwargs and (round_ := _open_round_of(args)):
            with round_.lock:
                result = None if round_.done else shortcut(round_, operation, args, kwargs)
            if result is not None:
                return result
        result = operation(*_plain(args), **{name: _plain(arg) for name, arg in kwargs.items()})
        if changes_shape and isinstance(args[0], Deferred):
            return return_and_correct_aliasing(operation, args, kwargs, result)
        return result

    # What reaches a tensor's memory without being an operation.
    numpy = _on_plain_tensor("numpy")
    tolist = _on_plain_tensor("tolist")
    data_ptr = _on_plain_tensor("data_ptr")
    __dlpack__ = _on_plain_tensor("__dlpack__")
    __deepcopy__ = _on_plain_tensor("__deepcopy__")
    __reduce_ex__ = _on_plain_tensor("__reduce_ex__")
    __format__ = _on_plain_tensor("__format__")
    __repr__ = _on_plain_tensor("__repr__")  # type: ignore[assignment]


def deferred(
    round_: Round,
    shape: tuple[int, ...],
    device: torch.device,
    dtype: torch.dtype = torch.float32,
    strides: tuple[int, ...] | None = None,
    offset: int | None = None,
) -> Deferred:
    """A result with a new cell, for the caller to have the round fill."""
    result: Any = _make_wrapper(Deferred, shape, strides, offset, dtype=dtype, device=device)
    refuse_direct_access(result, _NO_MEMORY)
    result._round, result._cell = round_, Cell()
    return result  # type: ignore[no-any-return]


def _plain(arg: Any) -> Any:
    kind = type(arg)
    if kind is Deferred:
        return arg.wait()
    return [_plain(item) for item in arg] if kind is list or kind is tuple else arg


def _open_round_of(args: Any) -> Round | None:
    """The round for which the arguments wait, if there is just one."""
    args = args[0] if type(args[0]) is list else args
    rounds = {arg._round for arg in args if type(arg) is Deferred and not arg._round.done}
    return rounds.pop() if len(rounds) == 1 else None


# ---- Operations on results that are still waiting. Each gives None if it cannot help. ----


class _Layout(NamedTuple):
    """All of a tensor but its values, in the order of deferred()'s arguments."""

    shape: tuple[int, ...]
    device: torch.device
    dtype: torch.dtype
    strides: tuple[int, ...]
    offset: int

    def zeros(self) -> torch.Tensor:
        last = sum(max(n - 1, 0) * step for n, step in zip(self.shape, self.strides, strict=True))
        memory = torch.zeros(self.offset + last + 1, dtype=self.dtype, device=self.device)
        return memory.as_strided(self.shape, self.strides, self.offset)


def _describe(arg: Any) -> Any:
    if isinstance(arg, torch.Tensor):
        return _Layout(arg.shape, arg.device, arg.dtype, arg.stride(), int(arg.storage_offset()))
    return tuple(arg) if type(arg) is list else arg


def _example(described: Any) -> Any:
    return described.zeros() if type(described) is _Layout else described


@functools.lru_cache(4096, typed=True)
def _layout_of_result(operation: Any, *args: Any, **kwargs: Any) -> _Layout:
    """A trial on zeros gives the exact layout and PyTorch's own errors. Later steps need none."""
    return _describe(operation(*map(_example, args), **kwargs))  # type: ignore[no-any-return]


def _run_later(round_: Round, operation: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    kept, described = [], []
    for arg in args:
        if type(arg) is Deferred and arg._round is round_:
            if not arg.is_floating_point():
                return None  # integers may fail by their values, as in a division
            kept.append(arg._cell)
        elif isinstance(arg, torch.Tensor):
            if arg.layout is not torch.strided:
                return None
            kept.append(arg := _plain(arg).clone())  # its owner may change it meanwhile
        else:
            kept.append(arg)
        described.append(_describe(arg))
    if round_.done:
        return None  # an argument was a table's weight, and reading it has sent its writes
    in_place = operation.overloadpacket in _IN_PLACE
    if in_place and type(kept[0]) is not Cell:
        return None
    layout = _layout_of_result(operation, *described, **kwargs)
    if any(type(arg) is Deferred and arg.device != layout.device for arg in args):
        return None  # a transfer may be asynchronous, and the program may wait for it

    def work() -> Any:
        return operation(*[each.value if type(each) is Cell else each for each in kept], **kwargs)

    result = args[0] if in_place else deferred(round_, *layout)
    round_.afterwards.append((result._cell, work))
    return result


def _without_values(round_: Round, operation: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    like = args[0]
    empty = torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device=like.device)
    return operation(empty, *args[1:], **kwargs)


def _drop_out(round_: Round, operation: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """A GPU's fused dropout. The mask is drawn now, to keep the order of the random numbers."""
    rows, chance, is_training = args
    if is_training is False:
        return None
    mask = operation(torch.zeros_like(rows), chance, is_training)[1]
    scale = 0.0 if chance == 1 else 1 / (1 - chance)
    result = _run_later(round_, aten.native_dropout_backward.default, (rows, mask, scale), {})
    return result, mask


def _pull_side_by_side(round_: Round, operation: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """cat() or stack() of matrices along axis 1, with the rows pulled straight into the result."""
    tensors, axis = args[0], args[1] if len(args) > 1 else 0
    is_stack, shape = operation is aten.stack.default, tensors[0].shape
    is_across = len(shape) == 2 and axis in (1, -2 if is_stack else -1)
    if not is_across or type(round_) is not Round or round_.afterwards:
        return None
    columns: dict[Cell, int] = {}
    others, width = [], 0
    for each in tensors:
        size = each.shape
        if len(size) != 2 or size[0] != shape[0] or (is_stack and size != shape):
            return None
        if not each.is_cpu or each.dtype is not torch.float32 or each.layout is not torch.strided:
            return None
        lookup = round_.lookups.get(each._cell) if type(each) is Deferred else None
        if lookup is None:
            others.append((each, width))
        elif len(lookup.bindings) > 1 or each._cell in columns:
            return None
        else:
            columns[each._cell] = width
        width += size[1]
    final = (shape[0], len(tensors), shape[1]) if is_stack else (shape[0], width)
    result = torch.empty(final, dtype=torch.float32, device="cpu")
    matrix = result.view(shape[0], width) if is_stack else result
    for each, first in others:
        matrix.narrow(1, first, each.shape[1]).copy_(_plain(each))
    if round_.done:
        return None  # as in _run_later()
    round_.finish(Destination(matrix, columns))
    return result


def _decompose(round_: Round, operation: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """In inference mode, operations that are made of others arrive whole."""
    return operation.decompose(*args, **kwargs)


def _operations(names: str) -> list[Any]:
    return [getattr(aten, name) for name in names.split()]


_IN_PLACE = set(_operations("add_ div_ masked_fill_ mul_ sub_"))
_VIEWS = _operations(
    "alias contiguous expand flatten narrow numpy_T permute reshape select slice squeeze t "
    "transpose unflatten unsqueeze view _unsafe_view"
)
_ARITHMETIC = _operations("add clone div masked_fill mean mul neg sub sum to _to_copy")
_LIKE = _operations("empty_like new_empty new_ones new_zeros ones_like zeros_like")

_SHORTCUTS: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys([*_VIEWS, *_ARITHMETIC, *_IN_PLACE], _run_later),
    **dict.fromkeys(_LIKE, _without_values),
    **dict.fromkeys(_operations("dropout dropout_"), _decompose),
    **dict.fromkeys(_operations("cat stack"), _pull_side_by_side),
    aten.native_dropout: _drop_out,
}


@functools.cache
def _traits(operation: Any) -> tuple[Callable[..., Any] | None, bool]:
    """An operation's shortcut, and whether it changes the shape of its first argument."""
    return _SHORTCUTS.get(operation.overloadpacket), torch.Tag.inplace_view in operation.tags
