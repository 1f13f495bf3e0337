"""Lookups that wait for one another, so that a model's fields share one round trip.

An embedding's forward() returns a Deferred: a tensor whose memory exists but is not yet filled.
The first operation that needs its values pulls those of all waiting lookups together.

Models also reshape, mask, pool or add up each field before they look up the next. Such an
operation runs at once on the empty memory, which gives its result the right shape, and again after
the pull. All this is below autograd, which sees ordinary operations.
"""

import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing

from .._session import Follower, Session
from .._tables import pull_together


def _operations(names: str) -> set[Any]:
    return {getattr(torch.ops.aten, name) for name in names.split()}


# Cheap enough to run twice, and safe on any values.
_CAN_WAIT = _operations(
    "alias contiguous expand flatten narrow numpy_T permute reshape select slice squeeze t "
    "transpose unflatten unsqueeze view _unsafe_view "
    "add add_ clone div masked_fill mean mul neg sub sum to _to_copy"
)
_REDUCTIONS = {torch.ops.aten.sum.dim_IntList, torch.ops.aten.mean.dim}
_NEED_NO_VALUES = _operations("empty_like new_empty new_ones new_zeros ones_like zeros_like")

# Bounds what a program holds that looks up rows and never uses them.
_MAX_WAITING = 1024

_refuse_with_message = getattr(torch._C, "_set_storage_data_ptr_access_error_msg", None)

_NO_MEMORY = (
    "corf: the memory of a deferred lookup cannot be read directly: pass result.wait(), or make "
    "the embedding with defer=False"
)


class Round:
    """Lookups that will be pulled together, and the work that then completes their results."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.lock = threading.RLock()
        self.requests: list[Any] = []
        self.unset: list[torch.Tensor] = []  # results whose memory still holds what it happened to
        self.afterwards: list[Callable[[], object]] = []
        self.done = False
        self.is_ready = False  # done, and its results need no finish() on any stream

    def set_zeros(self) -> None:
        """Before arithmetic, which subnormal numbers can make a hundred times as slow."""
        with torch.inference_mode():
            while self.unset:
                self.unset.pop().data.zero_()  # which is no write in autograd's eyes

    def pull(self) -> None:
        pull_together(self.session, self.requests)

    def finish(self) -> None:
        """After a failure the round still waits, and the next use of a result tries again."""
        with self.lock:
            if self.done:
                return
            self.pull()
            if self.afterwards:
                with torch.inference_mode():
                    for work in self.afterwards:
                        work()
            self.done = True
            self.is_ready = type(self) is Round
            self.requests, self.unset, self.afterwards = [], [], []


class Lookups(Follower):
    """A communicator's open round. It ends before anything changes what a pull would see."""

    _making = threading.Lock()

    def __init__(self, new_round: Callable[[Session], Round] = Round) -> None:
        self._new_round = new_round
        self._round: Round | None = None

    @classmethod
    def of(cls, session: Session) -> "Lookups":
        with cls._making:
            for follower in session.followers:
                if type(follower) is cls:
                    return follower
            session.followers.append(lookups := cls())
            return lookups

    def add(
        self, request: Any, result: torch.Tensor, complete: Callable[[], object] | None
    ) -> "Deferred":
        """`result` has its values once `request` is pulled and `complete` has run."""
        while True:
            with self._making:
                if self._round is None or self._round.done:
                    self._round = self._new_round(request.table._session)
                round_ = self._round
            with round_.lock:
                if len(round_.requests) >= _MAX_WAITING:
                    round_.finish()
                if not round_.done:
                    round_.requests.append(request)
                    round_.unset += [result] if result.is_cpu else []
                    if complete is not None:
                        round_.afterwards.append(complete)
                    return Deferred(result, round_)

    def _before_change(self) -> None:
        if (round_ := self._round) is not None and not round_.is_ready:
            round_.finish()


def _on_plain_tensor(name: str) -> Callable[..., Any]:
    def method(self: "Deferred", *args: Any, **kwargs: Any) -> Any:
        return getattr(self.wait(), name)(*args, **kwargs)

    return method


def refuse_direct_access(wrapper: torch.Tensor, message: str) -> None:
    """A wrapper has no memory of its own, and C code that asked for it would get a null pointer."""
    if _refuse_with_message is not None:
        _refuse_with_message(wrapper.untyped_storage()._cdata, message)
    else:  # an older PyTorch
        torch._C._set_throw_on_mutable_data_ptr(wrapper)


class Deferred(torch.Tensor):
    """A tensor whose values arrive when something first needs them."""

    _value: torch.Tensor
    _round: Round

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, value: torch.Tensor, round_: Round) -> "Deferred":
        self = torch.Tensor._make_wrapper_subclass(
            cls,
            value.shape,
            strides=value.stride(),
            storage_offset=value.storage_offset(),
            dtype=value.dtype,
            device=value.device,
        )
        refuse_direct_access(self, _NO_MEMORY)
        self._value = value
        self._round = round_
        return self

    def wait(self) -> torch.Tensor:
        """The values, in a plain tensor that shares this one's memory but not its history."""
        self._round.finish()
        return self._value

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, operation: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if not kwargs and (ready := _values_if_pulled(args)) and _keeps_shapes(operation):
            return operation(*ready)
        kwargs = kwargs or {}
        if operation.overloadpacket in _NEED_NO_VALUES and "out" not in kwargs:
            return operation(args[0]._value, *args[1:], **kwargs)
        if operation.overloadpacket in _CAN_WAIT and "out" not in kwargs:
            waiting = {arg._round for arg in _deferred_in(args) if not arg._round.done}
            changes_other = operation.overloadpacket is torch.ops.aten.add_ and not (
                isinstance(args[0], Deferred) and args[0]._round in waiting
            )
            if len(waiting) == 1 and not changes_other:
                with (round_ := waiting.pop()).lock:
                    if not round_.done:
                        return _defer(round_, operation, args, kwargs)
        result = operation(*_plain(args), **{name: _plain(arg) for name, arg in kwargs.items()})
        if torch.Tag.inplace_view in operation.tags and isinstance(args[0], Deferred):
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


@functools.cache
def _keeps_shapes(operation: Any) -> bool:
    return torch.Tag.inplace_view not in operation.tags


def _values_if_pulled(args: Any) -> list[Any] | None:
    """The usual case, and much the quickest: all arguments are plain, or have their values."""
    values = []
    for arg in args:
        if type(arg) is Deferred:
            if not arg._round.is_ready:
                return None
            values.append(arg._value)
        elif type(arg) in (list, tuple) and arg and type(arg[0]) is not int:
            return None
        else:
            values.append(arg)
    return values


def _deferred_in(args: Any) -> Iterator[Deferred]:
    return (arg for arg in args if isinstance(arg, Deferred))


def _plain(arg: Any) -> Any:
    if isinstance(arg, Deferred):
        return arg.wait()
    if isinstance(arg, list | tuple):
        return [_plain(item) for item in arg]
    return arg


def _is_view_of(result: torch.Tensor, arg: Any) -> bool:
    memory = result.untyped_storage().data_ptr()
    return isinstance(arg, torch.Tensor) and arg.untyped_storage().data_ptr() == memory


def _like_reduced(operation: Any, value: torch.Tensor, axes: Any, *rest: Any) -> torch.Tensor:
    thin = value
    for axis in axes or ():
        thin = thin.narrow(axis, 0, min(thin.shape[axis], 1)) if thin.dim() else thin
    return operation(thin, axes, *rest)  # type: ignore[no-any-return]


def _defer(round_: Round, operation: Any, args: Any, kwargs: dict[str, Any]) -> Deferred:
    def keep(arg: Any) -> Any:
        if isinstance(arg, Deferred) and arg._round is round_:
            return arg._value
        # Its owner may change it before the second run.
        return _plain(arg).clone() if isinstance(arg, torch.Tensor) else arg

    kept = [keep(arg) for arg in args]
    run = functools.partial(operation, *kept, **kwargs)
    if round_.unset and not operation.is_view and operation not in _REDUCTIONS:
        round_.set_zeros()
    if operation.overloadpacket is torch.ops.aten.add_:
        # The first run only checks the arguments, so it must not leave a trace.
        operation(kept[0].clone(), *kept[1:], **kwargs)
        round_.afterwards.append(run)
        return args[0]  # type: ignore[no-any-return]
    if operation in _REDUCTIONS and not kwargs:
        # These cost as much as a lookup, so the first run has only one slice to add up.
        result = _like_reduced(operation, kept[0], *kept[1:])
        round_.afterwards.append(lambda: result.copy_(run()))
        return Deferred(result, round_)
    result = run()
    if result.device != kept[0].device:
        # A transfer may be asynchronous, so the result of a second run could not be copied yet.
        round_.finish()
        result = run()
    elif not _is_view_of(result, kept[0]):
        round_.afterwards.append(lambda: result.copy_(run()))
    return Deferred(result, round_)
