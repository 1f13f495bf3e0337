"""A module whose parameters and buffers are tables."""

import functools
import gc
import weakref
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .._communicator import Communicator
from .._definitions import Optimizer, Schedule, Sum
from .._errors import InvalidError
from .._tables import Table
from . import _ddp, _model_state, _optimizers
from ._binding import Binding, ParameterBinding, binding_of, open_table
from ._dense_binding import BufferBinding, DenseBinding
from ._sparse_binding import SparseBinding
from ._training import Training
from ._weight import TableWeight

Parameters = dict[str, torch.nn.Parameter]
Buffers = dict[str, tuple[torch.nn.Module, str]]  # each with its module and its name there


def training_of(comm: Communicator) -> Training:
    _optimizers.install()
    _ddp.install()
    return Training.of(comm)


def _table_name(prefix: str, path: str) -> str:
    """Wrappers that torch.compile() and checkpointing add are no part of a name."""
    wrappers = "_orig_mod", "_checkpoint_wrapped_module"
    return prefix + ".".join(part for part in path.split(".") if part not in wrappers)


def unbound_parameters(comm: Communicator, module: torch.nn.Module, prefix: str) -> Parameters:
    """By the names of their tables."""
    parameters = {}
    for path, parameter in module.named_parameters():
        if torch.nn.parameter.is_lazy(parameter):
            raise InvalidError(f"{path} has no shape yet: run the model on one batch first")
        binding = parameter.binding if isinstance(parameter, TableWeight) else binding_of(parameter)
        if binding is None and parameter.numel():
            parameters[_table_name(prefix, path)] = parameter
        elif binding is not None and (binding.session is not comm._session or not binding.is_live):
            raise InvalidError(
                f"{path} belongs to another communicator, or has lost its table: build the model "
                "anew, or use corf.torch.to_torch(model) while it has its tables"
            )
    return parameters


def unbound_buffers(training: Training, module: torch.nn.Module, prefix: str) -> Buffers:
    """Those in the module's state_dict(), but for masks: no table holds an infinity."""
    seen = {id(each.tensor) for each in training.buffers}
    buffers = {}
    for path, owner in module.named_modules():
        for name, buffer in owner.named_buffers(recurse=False):
            is_saved = name not in owner._non_persistent_buffers_set
            if is_saved and id(buffer) not in seen and buffer.numel() and buffer.isfinite().all():
                buffers[_table_name(prefix, f"{path}.{name}".lstrip("."))] = owner, name
                seen.add(id(buffer))
    return buffers


class _BeforeForward:
    """A module's hook that its copies and pickles leave behind."""

    def __init__(self, action: Callable[[], None] | None = None, *, is_vital: bool = False) -> None:
        """Compiled code passes over the action, unless it `is_vital` and so breaks the graph."""
        self._action = action
        self._is_vital = is_vital

    def __call__(self, *_: Any) -> None:
        if not torch.compiler.is_compiling() and self._action is not None:
            self._action()
        elif self._is_vital:
            torch.compiler.disable(self._action)()

    def __reduce__(self) -> tuple[Any, ...]:
        return _BeforeForward, ()


class Shared:
    """A module's link to its tables, as share() returns it."""

    def __init__(self, training: Training, module: torch.nn.Module, names: list[str]) -> None:
        """`names` are those of the tables that it is about to open."""
        self._training = training
        self._module = weakref.ref(module)
        self._bindings: list[Binding] = []
        self._owners: list[tuple[weakref.ref[torch.nn.Module], str]] = []  # and parameters' names
        self._has_layers = False
        self._first_hooks: list[torch.utils.hooks.RemovableHandle] = []
        self._checked: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._existing = {name for name in names if training.comm.has_table(name)}
        self._is_resumed = self._has_job_trained(names)

    def _has_job_trained(self, names: list[str]) -> bool:
        """Whether the job has taken a step since the tables were made, which a mark records."""
        comm = self._training.comm
        mark = f"corf.made.{zlib.crc32(' '.join(sorted(names)).encode()):08x}"
        if not (step := comm.global_step) or not names:
            return False
        if not self._existing:
            comm.state[mark] = str(step).encode()
        return step > int(comm.state.get(mark, b"0"))

    @property
    def tables(self) -> dict[str, Table]:
        """The tables of parameters and buffers, by name."""
        return {each.table.name: each.table for each in self._bindings}

    def _trained_tables(self) -> Iterator[Table]:
        return (each.table for each in self._bindings if isinstance(each, ParameterBinding))

    @property
    def lr(self) -> float:
        """The learning rate. Setting it sets every parameter's."""
        return next((table.lr for table in self._trained_tables()), 0.0)

    @lr.setter
    def lr(self, lr: float) -> None:
        for table in self._trained_tables():
            table.lr = lr

    def pull(self) -> None:
        """Brings the module up to date, in one round trip. Each step does this."""
        session = self._training.session
        session.end_open_step()
        session.changes += 1
        self._training._pull()

    def _add(self, binding: Binding) -> None:
        binding.is_new = binding.table.name not in self._existing
        binding.was_trained = self._is_resumed and not binding.is_new
        self._bindings.append(binding)

    def _add_layers(
        self, parameters: Parameters, buffers: Buffers, optimizer: Optimizer | None, **options: Any
    ) -> None:
        training, comm = self._training, self._training.comm
        self._has_layers = True
        rule = dict.fromkeys(("own_optimizer", "trains_alone"), optimizer is not None)
        for name, value in parameters.items():
            make = functools.partial(comm.dense_table, name, value.shape, init=value, **options)
            binding = DenseBinding(training, open_table(comm, name, make, optimizer), value, **rule)
            training.dense.append(binding)
            self._add(binding)
        for name, (owner, own_name) in buffers.items():
            tensor = owner.get_buffer(own_name)
            table = comm.dense_table(name, tensor.shape, init=tensor, optimizer=Sum())
            training.buffers.append(buffer := BufferBinding(training, table, owner, own_name))
            buffer.is_stale = True
            self._add(buffer)

    def _finish(self, module: torch.nn.Module) -> None:
        bound = {
            id(each.parameter) for each in self._bindings if isinstance(each, ParameterBinding)
        }
        for owner in module.modules():
            _model_state.add_hooks(owner)
            own = [name for name, each in owner._parameters.items() if id(each) in bound]
            self._owners += [(weakref.ref(owner), name) for name in own]
            for name in own:
                if isinstance(weight := owner._parameters[name], TableWeight):
                    weight.binding.keep_token_for(owner)
            if (own or owner is module) and not isinstance(owner, torch.jit.ScriptModule):
                hook = _BeforeForward(self._end_initialisation)
                self._first_hooks.append(owner.register_forward_pre_hook(hook))
        self._training.models.append(self)
        self._training.settle()

    def _follow_job(self, module: torch.nn.Module) -> None:
        """For a client, which takes no steps that would bring its layers up to date."""

        def pull() -> None:
            if self._training.is_live:
                self.pull()

        module.register_forward_pre_hook(_BeforeForward(pull, is_vital=self._has_layers))

    def _end_initialisation(self) -> None:
        """The first forward pass sees the job's values, whatever this trainer has written."""
        if self._training.is_live:
            self._training.settle()
        for binding in self._bindings:
            if isinstance(binding, BufferBinding):
                binding.is_initialised = True
        while self._first_hooks:
            self._first_hooks.pop().remove()

    def _refuse_strangers(self, optimizer: torch.optim.Optimizer) -> None:
        """A parameter that has come later would be trained by each trainer alone, and not saved."""
        count = sum(len(group["params"]) for group in optimizer.param_groups)
        if self._checked.get(optimizer) == count or (module := self._module()) is None:
            return
        held = {id(each) for group in optimizer.param_groups for each in group["params"]}
        mine = {id(owner._parameters.get(name)) for ref, name in self._owners if (owner := ref())}
        for path, parameter in module.named_parameters():
            is_stranger = id(parameter) in held and parameter.numel() and not binding_of(parameter)
            if is_stranger and (self._has_layers or id(parameter) in mine):
                raise InvalidError(
                    f"{path} was added or replaced after its model went to Corf, and has no "
                    "table: call convert() or share() once the model is complete, or again"
                )
        self._checked[optimizer] = count


def take_over(training: Training, module: torch.nn.Module, names: set[str], always: bool) -> None:
    """Frees the names of an earlier model, as a notebook's cell needs that is run again.

    That model keeps its values, and can no longer be trained. Tables that this trainer made for it
    go, so the new model starts from its own values. If that opens tables by name, those keep their
    rows, and so its layers keep their values too. Unless `always`, the earlier must be out of use.
    """
    for earlier in list(training.models):
        clashing = [each for each in earlier._bindings if each.is_live and each.table.name in names]
        if not clashing:
            continue
        is_same = earlier._module() is module
        leaving = clashing if is_same else [each for each in earlier._bindings if each.is_live]
        loses_rows = any(isinstance(e, SparseBinding) and not e.can_hand_back() for e in leaving)
        if not is_same and (loses_rows or not always):
            gc.collect()
        is_free = is_same or earlier._module() is None or (always and not loses_rows)
        if not is_free or not training.is_alone:
            raise InvalidError(
                f"another shared module has the table {clashing[0].table.name!r}: give each call "
                "of convert() its own prefix=, and of share() its own name=, or delete that module"
            )
        training.session.flush()
        for binding in leaving:
            binding.hand_back()
        training.retire(leaving)
        for binding in leaving:
            if binding.is_new and (is_same or not _has_named_tables(module)):
                binding.table.drop()
                binding.marks.clear()
        if not is_same:
            training.models.remove(earlier)


def _has_named_tables(module: torch.nn.Module) -> bool:
    return any(isinstance(each, TableWeight) for each in module.parameters())


def check_layers(comm: Communicator, parameters: Parameters) -> None:
    if comm.threads > 1:
        raise InvalidError(
            "sharing layers needs threads=1: give each thread a communicator of its own"
        )
    for name, parameter in parameters.items():
        if parameter.is_complex() or parameter.is_meta or type(parameter.data) is not torch.Tensor:
            raise InvalidError(
                f"a table holds real numbers from a plain tensor, and {name} has none: convert() "
                'with layers="local", and before wrappers that shard or quantise parameters'
            )


def share(
    comm: Communicator,
    module: torch.nn.Module,
    optimizer: Optimizer | None,
    *,
    name: str | None = None,
    reduce: str = "mean",
    schedule: Schedule | None = None,
) -> Shared:
    """Keeps a module's parameters and buffers on the servers, in dense tables of their names.

    If `optimizer` is None, they follow the torch.optim optimizer that holds them. New tables start
    from the lowest rank's values. `name` is a prefix for the tables' names.
    """
    training, prefix = training_of(comm), f"{name}." if name else ""
    parameters = unbound_parameters(comm, module, prefix)
    check_layers(comm, parameters)
    buffers = unbound_buffers(training, module, prefix)
    earlier = [each for each in training.models if each._module() is module and each._has_layers]
    if earlier and not parameters and not buffers:
        return earlier[-1]  # type: ignore[no-any-return]
    take_over(training, module, {*parameters, *buffers}, always=False)
    shared = Shared(training, module, [*parameters, *buffers])
    shared._add_layers(parameters, buffers, optimizer, reduce=reduce, schedule=schedule)
    shared._finish(module)
    return shared
