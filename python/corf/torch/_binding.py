"""A tensor of the program's, tied to the table that holds its values."""

import abc
import dataclasses
import time
import warnings
import weakref
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch.utils.weak import WeakIdKeyDictionary

from .. import _whole_rows
from .._communicator import Communicator
from .._definitions import SGD, Optimizer, Schedule, table_options
from .._errors import ConflictError, InvalidError, TimeoutError
from .._library import CData, lib
from .._tables import Table
from ._calls import Call
from ._marks import HAS_LOOPED, Marks
from ._rules import WAYS_OUT

if TYPE_CHECKING:
    from ._training import Training

AnyTable = TypeVar("AnyTable", bound=Table)

_POLL_SECONDS = 0.01

# By the id of their parameters, which they keep alive. An attribute would go into its pickles.
_bindings: "weakref.WeakValueDictionary[int, ParameterBinding]" = weakref.WeakValueDictionary()

# Parameters that have lost their tables, with the names of those.
_orphans = WeakIdKeyDictionary()


def _lost_table(name: str) -> InvalidError:
    return InvalidError(
        f"table {name!r} has been dropped, or has gone to a later model with the same names. To "
        "train two models, give each its own prefix= in convert(), or name= in share()"
    )


def _on_gradient(parameter: torch.Tensor) -> None:
    """A bound method here would leak: Python cannot collect a cycle through a gradient hook."""
    if (binding := _bindings.get(id(parameter))) is not None:
        if binding.last_pass != torch._C._current_graph_task_id():
            binding.note_gradient()
    elif parameter in _orphans:
        raise _lost_table(_orphans[parameter])


def binding_of(parameter: torch.Tensor) -> "ParameterBinding | None":
    binding = _bindings.get(id(parameter))
    return binding if binding is not None and binding.is_live else None


@dataclass(frozen=True)
class _Stored(Optimizer):
    """The optimizer that a table has."""

    definition: CData

    def _defaults(self) -> CData:
        return self.definition.optimizer

    def _write(self, options: CData) -> None:
        options.optimizer = self._defaults()


def open_table(
    comm: Communicator, name: str, make: Callable[..., AnyTable], optimizer: Optimizer | None
) -> AnyTable:
    """Calls make(optimizer=...). With None, a table that exists may have any optimizer."""
    if optimizer is not None:
        return make(optimizer=optimizer)
    try:
        return make(optimizer=None)
    except ConflictError:
        return make(optimizer=_Stored(comm._open_by_name(name)._definition))


def checksum(*tensors: torch.Tensor) -> str:
    value = 0
    for tensor in tensors:
        flat = tensor.detach().cpu().contiguous().reshape(-1)
        flat = flat.as_strided(flat.shape, (1,))  # under two values, any stride is contiguous
        value = zlib.crc32(flat.view(torch.uint8).numpy().data, value)
    return f"{value:08x}"


class Binding(abc.ABC):
    """A binding is *starting* until the communicator's next step or batch loop.

    What the program writes to the tensor meanwhile is its initialisation, which counts once for the
    job. Later writes go straight to the table. A binding is *retired* when it loses its table.
    """

    def __init__(self, training: "Training", table: Table) -> None:
        self.training = training
        self.session = training.session
        self.table = table
        self.is_retired = False  # another model has taken the table, or it has been dropped
        self.is_stale = False  # the tensor may differ from the table
        self.is_new = False  # this trainer has created the table
        self.was_trained = False  # before this trainer came to it
        self._bound_at = self.session.advances
        self._initialisations = 0
        self._loads = 0
        self.marks = Marks(training.comm, table.name)

    @property
    def is_live(self) -> bool:
        return not self.is_retired and self.training.is_live

    @property
    def is_starting(self) -> bool:
        return self._bound_at == self.session.advances

    @abc.abstractmethod
    def flush(self) -> None:
        """Gives the table what the program has written to the tensor."""

    def retire(self) -> None:
        self.is_retired = True

    def hand_back(self) -> None:
        """Gives the tensor what it needs to do without the table."""
        return

    def _write_and_mark(self, name: str, write: Callable[[], object], content: str) -> None:
        write()
        self.marks.set(name, content)
        self.training.lacks_checkpoint = True

    def write_once(self, name: str, write: Callable[[], object], content: str = "") -> None:
        """Rank 0 writes, unless that is marked as done, and the others wait for the mark."""
        deadline = time.monotonic() + self.session.options.timeout
        while True:
            # The rank is read first: rank 0 may write and leave between the two, and pass it on.
            is_first = self.training.comm.rank <= 0
            if (mark := self.marks.get(name)) is not None and mark.content == content:
                return
            if is_first:
                self._write_and_mark(name, write, content)
                return
            if time.monotonic() > deadline:
                raise TimeoutError(
                    f"timed out waiting for rank 0 to write to table {self.table.name!r} ({name}): "
                    "before training, every trainer must initialise and load the same tensors"
                )
            time.sleep(_POLL_SECONDS)

    def write_in_place(self, write: Callable[[], object]) -> None:
        """For what the program has done to the tensor. Afterwards the table's values count."""
        if not self.is_starting and not self.training.is_alone:
            raise InvalidError(
                f"the parameter of table {self.table.name!r} was changed in place, which would "
                "undo the other trainers' work. Use an optimizer's bounds= or weight_decay=, or "
                "have one trainer call load_state_dict() between two comm.barrier()"
            )
        if not self.is_starting:
            write()
        elif self.was_trained:
            _warn_of_kept_values("written to parameters")
        else:
            self._initialisations += 1
            self.write_once(f"initialisation {self._initialisations}", write)

    def write_loaded(self, write: Callable[[], object], *loaded: torch.Tensor) -> None:
        """For load_state_dict(). A warm start must not undo the training that has followed it."""
        comm = self.training.comm
        if not self.is_starting or comm.role == "client":
            write()
            return
        self._loads += 1
        name, content = f"load {self._loads}", checksum(*loaded)
        mark = self.marks.get(name)
        is_repeat = mark is not None and mark.content.startswith(content)
        start_together = not comm.elastic and comm.mode == "sync"
        if mark is not None and is_repeat and mark.step < comm.global_step:
            # Unless the program is about to do all of that training again.
            if HAS_LOOPED in comm.state or (mark.among_many and not start_together):
                _warn_of_kept_values("loaded again")
                return
            is_repeat = False
        if self.training.is_alone:
            self._write_and_mark(name, write, content)
        elif start_together:
            self.write_once(name, write, f"{content} {comm.generation} {comm.global_step}")
        elif not self.was_trained:
            self.write_once(name, write, content)
        elif not is_repeat:
            self._write_and_mark(name, write, content)  # rank 0 may be training, and never come


def _warn_of_kept_values(how: str) -> None:
    warnings.warn(
        "corf: the job has trained its tables since it initialised them, so they keep their "
        f"values, and not what this program has {how} before its first step",
        RuntimeWarning,
        stacklevel=1,
    )


class ParameterBinding(Binding):
    """A parameter's gradient waits in its .grad for a step.

    Its table has `own_optimizer`, or else follows the torch.optim optimizer that holds it. If none
    does, it is trained only if it `trains_alone`.
    """

    def __init__(
        self,
        training: "Training",
        table: Table,
        parameter: torch.nn.Parameter,
        *,
        own_optimizer: bool,
        trains_alone: bool,
    ) -> None:
        super().__init__(training, table)
        self.parameter = parameter
        self.has_own_optimizer = own_optimizer
        self.trains_alone = trains_alone
        self.may_share_table = False  # with another module, which has opened it by name
        self.is_omitted = False  # from the state_dict() of its module and its optimizer
        self.passes = 0  # backward passes that have reached it since its last step
        self.last_pass = -2  # autograd's number for the newest of them
        self.wasted_steps = 0  # at which zero_grad() had discarded what those passes gave
        self.schedule: Schedule | None = None  # of its table's handle
        self.steps = 0  # as its optimizer would have counted them
        self.rule: Optimizer | None = None  # that follow() has given the table
        self._rule_set_at = -1, -2  # the job's rollbacks and this one's steps
        self._stepper: weakref.ref[torch.optim.Optimizer] | None = None
        self._past_steppers: weakref.WeakSet[torch.optim.Optimizer] = weakref.WeakSet()
        _bindings[id(parameter)] = self
        _orphans.pop(parameter, None)
        hooks = parameter._post_accumulate_grad_hooks or {}
        if not parameter.is_inference() and _on_gradient not in hooks.values():
            # A frozen parameter takes no hook, but keeps one.
            is_frozen = not parameter.requires_grad
            parameter.requires_grad_(True).register_post_accumulate_grad_hook(_on_gradient)
            parameter.requires_grad_(not is_frozen)

    def retire(self) -> None:
        super().retire()
        _orphans[self.parameter] = self.table.name

    def unbind(self) -> None:
        """Undoes a binding that could not be completed."""
        del _bindings[id(self.parameter)]

    def refuse_if_retired(self) -> None:
        if self.is_retired:
            raise _lost_table(self.table.name)

    def note_gradient(self) -> None:
        if self.is_retired:
            raise _lost_table(self.table.name)
        if self.training.is_live:
            self.count_pass()

    def count_pass(self) -> None:
        """A backward pass counts once, however many gradients it brings."""
        if (backward_pass := torch._C._current_graph_task_id()) != self.last_pass:
            self.passes += 1
            self.last_pass = backward_pass
            self.training.note_gradient(self)

    @abc.abstractmethod
    def take_gradient(self, *, clear: bool) -> list[Any]:
        """The parts whose sum is the gradient."""

    @abc.abstractmethod
    def push_parts(self, parts: list[Any], factor: float, call: Call) -> None: ...

    def steps_with(self, other: "ParameterBinding") -> bool:
        """Whether the gradients of two bindings of one table can go in one push."""
        is_alike = self.table.lr == other.table.lr and self.schedule == other.schedule
        return is_alike and self.may_share_table and other.may_share_table

    def discard_gradient(self) -> None:
        self.parameter.grad = None

    def has_rule(self, rule: Optimizer) -> bool:
        """Whether the table's state is of the kind that this rule keeps."""
        stored = self.training.comm._open_by_name(self.table.name)._definition.optimizer
        options = table_options(optimizer=rule)
        wanted = options.optimizer
        return bool(stored.kind == wanted.kind and bool(stored.momentum) == bool(wanted.momentum))

    def is_stepped_by(self, optimizer: torch.optim.Optimizer) -> bool:
        return self._stepper is not None and self._stepper() is optimizer

    def follow(self, optimizer: torch.optim.Optimizer, rule: Optimizer, rate: float) -> None:
        """Makes the table step as the optimizer would."""
        rollbacks = lib.corf_rollbacks(self.session.handle)
        is_unchanged = rule is self.rule and rollbacks == self._rule_set_at[0]
        if not is_unchanged or not self.is_stepped_by(optimizer):
            self._take_rule(optimizer, rule, rate, rollbacks)
        if self.table.lr != rate:
            self.table.lr = rate

    def _take_rule(
        self, optimizer: torch.optim.Optimizer, rule: Optimizer, rate: float, rollbacks: int
    ) -> None:
        is_another = self._stepper is not None and self._stepper() is not optimizer
        if is_another:
            self._change_stepper(optimizer, rule)
        elif self.rule not in (None, rule) and self._rule_set_at[1] == self.steps - 1:
            raise InvalidError(
                f"the optimizer of table {self.table.name!r} changes from step to step, from "
                f"{self.rule} to {rule}, and each change copies the table: vary only the "
                f"learning rate, {WAYS_OUT}"
            )
        if rule != self.rule or rollbacks != self._rule_set_at[0]:
            self.table.set_optimizer(dataclasses.replace(rule, lr=rate))  # type: ignore[call-arg]
            self.rule, self._rule_set_at = rule, (rollbacks, self.steps)
        if self._stepper is None or is_another:
            self._stepper = weakref.ref(optimizer)

    def _change_stepper(self, optimizer: torch.optim.Optimizer, rule: Optimizer) -> None:
        """A new optimizer starts from a fresh state."""
        assert self._stepper is not None
        assert self.rule is not None
        is_stateless = isinstance(rule, SGD) and not rule.momentum
        if is_stateless and rule == self.rule:
            return
        if optimizer in self._past_steppers:
            raise InvalidError(
                f"two optimizers take turns with table {self.table.name!r}, which has one "
                "optimizer's state: give the parameter to one of them"
            )
        if type(rule) is type(self.rule) and self.steps > 0 and not is_stateless:
            self._reset_state()
        if (previous := self._stepper()) is not None:
            self._past_steppers.add(previous)
        self.steps = 0

    def _reset_state(self) -> None:
        if not self.training.is_alone:
            raise InvalidError(
                f"a second optimizer of the same kind would reset the state of table "
                f"{self.table.name!r} once for each trainer: keep the first, and change its "
                "param_groups"
            )
        self.table.set_optimizer(SGD())  # which has no state to keep
        self.rule = None

    def state_floats(self) -> int:
        definition = self.table._definition
        counts = 2 if definition.clicks else 0
        return _whole_rows.row_floats(self.table) - int(definition.dim) - counts
