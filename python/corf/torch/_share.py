"""A module whose parameters and buffers are dense tables."""

import functools
import warnings
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .._arrays import Values
from .._communicator import Communicator
from .._definitions import Optimizer, Schedule, Sum
from .._errors import InvalidError
from .._session import Follower
from .._tables import DenseTable
from ._cuda import hand_over, pull_dense, push_dense


class _Parameter:
    def __init__(self, tensor: torch.nn.Parameter, table: DenseTable) -> None:
        self.tensor = tensor
        self.table = table
        self._gradient: torch.Tensor | None = None
        self.mark_unchanged()
        if tensor.requires_grad:
            tensor.register_post_accumulate_grad_hook(self._remember)

    def _remember(self, tensor: torch.Tensor) -> None:
        # A zero_grad() left at the end of a loop's body comes before the step, not after it.
        self._gradient = tensor.grad

    @property
    def gradient(self) -> torch.Tensor | None:
        return self._gradient if self.tensor.grad is None else self.tensor.grad

    def push(self) -> None:
        if (gradient := self.gradient) is not None:
            push_dense(self.table, gradient.to_dense())
            self.drop()

    def assign(self) -> None:
        self.table.assign(self.tensor)
        self.mark_unchanged()

    def mark_unchanged(self, *, by_value: bool = False) -> None:
        """A write through `.data` leaves no trace but the values, which are slow to compare."""
        self._version = self._current_version()
        self._checksum = self._current_checksum() if by_value else None

    def take_change(self) -> bool:
        """Whether the program has written to the tensor since the last mark or call."""
        changed = self._version != self._current_version() or (
            self._checksum is not None and self._checksum != self._current_checksum()
        )
        self.mark_unchanged()
        return changed

    def _current_version(self) -> int:
        return 0 if self.tensor.is_inference() else self.tensor._version

    def _current_checksum(self) -> int:
        return zlib.crc32(self.tensor.detach().to("cpu", torch.float32).contiguous().numpy().data)

    def drop(self) -> None:
        self.tensor.grad = self._gradient = None


class _Buffer:
    """Its table adds up the changes that trainers make. Those are found against `_base`."""

    def __init__(self, module: torch.nn.Module, path: str, table: DenseTable) -> None:
        self._module = module
        self._path = path
        self.table = table
        table.wire_type = "float32"  # counts and constants must not be rounded
        self._base = self._values()

    @property
    def tensor(self) -> torch.Tensor:
        # Looked up each time: modules replace their buffers as well as change them.
        return self._module.get_buffer(self._path)

    def _values(self) -> Values:
        return self.tensor.detach().to("cpu", torch.float32, copy=True).numpy()

    def push(self, share: float) -> None:
        values = self._values()
        if not np.array_equal(values, self._base):
            self.table.push((values - self._base) * share)
            self._base = values

    def take(self, values: Values) -> None:
        # Only what differs is written, so a constant that float32 cannot hold stays exact.
        tensor = self.tensor.detach()
        if not tensor.is_floating_point():
            values = np.asarray(np.rint(values))
        differs = torch.from_numpy(np.asarray(values != self._values())).to(tensor.device)
        if differs.any():
            tensor.copy_(torch.where(differs, torch.from_numpy(values).to(tensor), tensor))
        self._base = self._values()

    def assign(self) -> None:
        self.table.assign(values := self._values())
        self._base = values

    def drop(self) -> None:
        self.take(self._base)


class _Hook:
    """A module's hook that its copies and pickles leave behind: they are not shared."""

    def __init__(self, action: Callable[[], None] | None = None) -> None:
        self._action = action

    def __call__(self, *_: Any) -> None:
        if self._action is not None:
            self._action()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Hook, ()


class Shared(Follower):
    """A module's link to its tables, as share() returns it."""

    def __init__(
        self,
        comm: Communicator,
        module: torch.nn.Module,
        prefix: str,
        make_table: Callable[..., DenseTable],
    ) -> None:
        self._comm = comm
        self._session = comm._session
        parameters = {name: value for name, value in module.named_parameters() if value.numel()}
        buffers = _changeable_buffers(module)
        self._refuse_names_in_use({prefix + name for name in parameters | buffers})
        self._parameters = [
            _Parameter(value, make_table(prefix + name, value.shape, init=value))
            for name, value in parameters.items()
        ]
        adding_table = functools.partial(comm.dense_table, optimizer=Sum())
        self._buffers = [
            _Buffer(module, name, adding_table(prefix + name, value.shape, init=value))
            for name, value in buffers.items()
        ]
        self._rollbacks = comm.rollbacks
        self._pull(self._parameters)
        for parameter in self._parameters:
            parameter.mark_unchanged(by_value=True)  # an initialiser that comes too late
        self._session.followers.append(self)
        self._watch_loads(module)
        if comm.mode in ("async", "geo") or comm.role == "client":
            module.register_forward_pre_hook(_Hook(self._catch_up))

    @property
    def tables(self) -> dict[str, DenseTable]:
        """The tables of parameters and buffers, by name."""
        parts: list[_Parameter | _Buffer] = [*self._parameters, *self._buffers]
        return {part.table.name: part.table for part in parts}

    @property
    def lr(self) -> float:
        """The learning rate. Setting it sets every parameter's."""
        return self._parameters[0].table.lr if self._parameters else 0.0

    @lr.setter
    def lr(self, lr: float) -> None:
        for parameter in self._parameters:
            parameter.table.lr = lr

    def pull(self) -> None:
        """Brings the module up to date, in one round trip. Each step does this."""
        # A rollback may go back to before a parameter was frozen.
        rollbacks = self._comm.rollbacks
        whole = rollbacks != self._rollbacks
        self._pull([each for each in self._parameters if whole or each.tensor.requires_grad])
        self._rollbacks = rollbacks

    def _push(self) -> None:
        """Pushes and clears the gradients, and the changes to buffers."""
        self._warn_of_writes()
        for parameter in self._parameters:
            parameter.push()
        hand_over(self._session)
        # Statistics are averaged over the trainers. SYNC and GEO do that; the others only add.
        adds = self._comm.mode in ("async", "half_async")
        share = 1 / max(self._comm.world_size, 1) if adds else 1
        for buffer in self._buffers:
            buffer.push(share)

    def _drop(self) -> None:
        """Forgets the gradients and the changes to buffers that are not yet pushed."""
        for parameter in self._parameters:
            parameter.drop()
        for buffer in self._buffers:
            buffer.drop()

    def _pull(self, parameters: list[_Parameter]) -> None:
        self._warn_of_writes()
        into = [(each.table, each.tensor) for each in parameters]
        pulled = pull_dense(self._session, into, [each.table for each in self._buffers])
        for parameter in parameters:
            # Lets autograd refuse a backward() whose forward() saw the old values.
            torch.autograd.graph.increment_version(parameter.tensor)
        for buffer, values in zip(self._buffers, pulled, strict=True):
            buffer.take(values)
        for parameter in self._parameters:
            parameter.mark_unchanged()

    def _warn_of_writes(self) -> None:
        if changed := [each.table.name for each in self._parameters if each.take_change()]:
            warnings.warn(
                f"corf: the shared parameter {changed[0]!r} was written to here, and its table "
                "does not take that change: initialise before share(), use no torch.optim on it, "
                "or keep a change with module.load_state_dict(module.state_dict())",
                RuntimeWarning,
                stacklevel=2,
            )

    def _is_live(self) -> bool:
        return self in self._session.followers

    def _catch_up(self) -> None:
        """Where pushes need no step, a program that never calls step() must train all the same."""
        if self._is_live() and any(each.gradient is not None for each in self._parameters):
            self._push()
            self.pull()

    def _watch_loads(self, root: torch.nn.Module) -> None:
        """Or the next pull would undo load_state_dict(), of the module or of any within it."""
        parts: list[_Parameter | _Buffer] = [*self._parameters, *self._buffers]
        by_tensor = {id(part.tensor): part for part in parts}
        for module in root.modules():
            if module is root or not _is_compiled(module):
                own = [by_tensor[each] for each in _own_tensors(module) if each in by_tensor]
                action = functools.partial(self._assign, module, own)
                module.register_load_state_dict_post_hook(_Hook(action))

    def _assign(self, module: torch.nn.Module, parts: list[_Parameter | _Buffer]) -> None:
        if not self._is_live():
            return
        held = _own_tensors(module)
        for part in parts:
            if isinstance(part, _Parameter) and id(part.tensor) not in held:
                raise InvalidError(
                    f"the parameter of table {part.table.name!r} was replaced, and would no longer "
                    "be trained: load without assign=True, or before share()"
                )
            part.assign()

    def _refuse_names_in_use(self, names: set[str]) -> None:
        for other in self._session.followers:
            if isinstance(other, Shared) and (both := names & other.tables.keys()):
                raise InvalidError(
                    f"another shared module has the table {min(both)!r}: "
                    "give each call of share() its own name="
                )


def _is_compiled(module: torch.nn.Module) -> bool:
    """TorchScript's modules take no hooks."""
    return isinstance(module, torch.jit.ScriptModule)


def _own_tensors(module: torch.nn.Module) -> dict[int, torch.Tensor]:
    """By id: its parameters and buffers, with those of children that cannot have a hook."""
    tensors = [*module.parameters(recurse=False), *module.buffers(recurse=False)]
    for child in filter(_is_compiled, module.children()):
        tensors += [*child.parameters(), *child.buffers()]
    return {id(tensor): tensor for tensor in tensors}


def _changeable_buffers(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    """The buffers in the module's state_dict(), but for masks: no table holds an infinity."""
    saved = module.state_dict().keys()
    return {
        name: buffer
        for name, buffer in module.named_buffers()
        if name in saved and buffer.numel() and buffer.isfinite().all()
    }


def share(
    comm: Communicator,
    module: torch.nn.Module,
    optimizer: Optimizer,
    *,
    name: str | None = None,
    reduce: str = "mean",
    schedule: Schedule | None = None,
) -> Shared:
    """Keeps a module's parameters and buffers on the servers, in dense tables of their names.

    comm.step(), or the next turn of a batch loop, then stands for a PyTorch optimizer's step() and
    zero_grad(): it pushes the gradients and brings the module up to date. New tables start from
    the lowest rank's values. `name` is a prefix for the tables' names.
    """
    if comm.threads > 1:
        raise InvalidError("share() needs threads=1: give each thread a communicator of its own")
    make_table = functools.partial(
        comm.dense_table, optimizer=optimizer, reduce=reduce, schedule=schedule
    )
    return Shared(comm, module, f"{name}." if name else "", make_table)
