"""All of a communicator's bindings, and what becomes of them as its steps begin and end."""

import contextlib
import threading
import warnings
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from .._communicator import Communicator
from .._errors import InvalidError
from .._library import check, ffi, lib
from .._session import Follower, OptimizerStep
from . import _holders, _optimizer_state
from ._binding import Binding, ParameterBinding
from ._calls import Call
from ._cuda import hand_over, pull_dense
from ._dense_binding import BufferBinding, DenseBinding
from ._marks import HAS_LOOPED
from ._rounds import Rounds
from ._sparse_binding import SparseBinding

# More than programs accumulate for their first step, and few enough to come within seconds.
_MOST_PASSES_BEFORE_A_STEP = 64
_MOST_WASTED_STEPS = 8

_HOW_TO_STEP = (
    "gradients wait for a step: call the step() of a torch.optim optimizer that holds the "
    "parameters, or give them one of Corf's and call comm.step() or loop over corf.torch.DataLoader"
)

ONE_STEP_A_BATCH = (
    "in SYNC a batch of Corf's loader is one step, and an optimizer has taken it: call every "
    "optimizer's step() after the batch's last backward(), or use PyTorch's own DataLoader"
)

live_trainings: "weakref.WeakSet[Training]" = weakref.WeakSet()


class Training(Follower):
    _making = threading.Lock()

    def __init__(self, comm: Communicator) -> None:
        self.comm = comm
        self.session = comm._session
        self.is_live = comm.is_running()
        self.rounds = Rounds()  # of lookups in the host's memory
        self.sparse: list[SparseBinding] = []
        self.dense: list[DenseBinding] = []
        self.buffers: list[BufferBinding] = []
        self.models: list[Any] = []  # the Shared of each call of share() or convert()
        self.lacks_checkpoint = False  # of values that a rollback could not make again
        self.awaits_layers = False  # an optimizer has pushed their gradients, and the step is open
        self.last_stepper = 0  # the id of the optimizer that pushed last
        self.is_ending = False  # its step has raised after the push, so a retry must not push
        self._unsent: list[Call] = []  # gradients that have left .grad, for a step that is repeated
        self._rollbacks = comm.rollbacks
        self._has_stepped = False
        self._has_looped = False

    @classmethod
    def of(cls, comm: Communicator) -> "Training":
        with cls._making:
            for follower in comm._session.followers:
                if isinstance(follower, cls):
                    return follower
            comm._session.followers.append(training := cls(comm))
            live_trainings.add(training)
            return training

    @property
    def is_alone(self) -> bool:
        """Whether no other member trains."""
        return self.comm.world_size <= (self.comm.role == "trainer")

    @property
    def parameters(self) -> list[ParameterBinding]:
        """In the order of a backward pass, so that the servers begin with what came first."""
        return [*reversed(self.sparse), *self.dense]

    @property
    def bindings(self) -> list[Binding]:
        return [*self.sparse, *self.dense, *self.buffers]

    def retire(self, bindings: Iterable[Binding]) -> None:
        for binding in bindings:
            binding.retire()
        self.sparse = [each for each in self.sparse if not each.is_retired]
        self.dense = [each for each in self.dense if not each.is_retired]
        self.buffers = [each for each in self.buffers if not each.is_retired]

    # Gradients

    def unheld(self) -> list[ParameterBinding]:
        """Those whose step is the communicator's, since no torch.optim optimizer holds them."""
        able = [each for each in self.parameters if each.trains_alone]
        held = _holders.held_ids() if able else ()
        return [each for each in able if id(each.parameter) not in held]

    def note_gradient(self, binding: ParameterBinding) -> None:
        session = self.session
        if session.optimizer_step is OptimizerStep.OPEN and self.awaits_layers:
            raise InvalidError(ONE_STEP_A_BATCH)
        session.note_work(needs_no_optimizer=binding.trains_alone)
        self.is_ending = False
        if not self._has_stepped and binding.passes == _MOST_PASSES_BEFORE_A_STEP:
            message = f"{binding.passes} backward passes have trained nothing, since {_HOW_TO_STEP}"
            if binding in self.unheld():
                raise InvalidError(message)
            warnings.warn(f"corf: {message}", RuntimeWarning, stacklevel=1)

    def push_gradients(
        self, factors: dict[ParameterBinding, float], call: Call, *, clear: bool
    ) -> None:
        """Modules that share a table make one push, so that each row takes one step."""
        self._has_stepped = True
        by_table: dict[str, list[tuple[ParameterBinding, list[Any]]]] = {}
        for binding, factor in factors.items():
            binding.passes = 0
            if not (parts := binding.take_gradient(clear=clear)):
                continue
            binding.steps += 1
            pushes = by_table.setdefault(binding.table._name, [])
            for other, its_parts in pushes:
                if factors[other] == factor and binding.steps_with(other):
                    its_parts += parts
                    break
            else:
                pushes.append((binding, parts))
        for pushes in by_table.values():
            for binding, parts in pushes:
                binding.push_parts(parts, factors[binding], call)

    @staticmethod
    def _refuse_waste(unheld: list[ParameterBinding]) -> None:
        """One step's gradient may be discarded on purpose, but not that of every step."""
        for binding in unheld:
            if binding.passes and not binding.steps and binding.parameter.grad is None:
                binding.wasted_steps += 1
                if binding.wasted_steps == _MOST_WASTED_STEPS:
                    raise InvalidError(
                        f"{binding.wasted_steps} steps have not trained table "
                        f"{binding.table.name!r}, since zero_grad() came between backward() and "
                        "the step: call it before backward(), or not at all"
                    )

    # The communicator's steps

    def write_back(self) -> None:
        """Gives the tables what the program has written to its tensors."""
        for binding in self.bindings:
            binding.flush()
        if self.lacks_checkpoint:
            self.lacks_checkpoint = False
            with contextlib.suppress(InvalidError):  # the job keeps no checkpoints
                check(lib.corf_checkpoint(self.session.handle, ffi.NULL))

    def pull(self, *, only_stale: bool = False) -> None:
        """Brings the layers up to date, in one round trip."""
        if (rollbacks := lib.corf_rollbacks(self.session.handle)) != self._rollbacks:
            for binding in self.dense:  # it may go back to before a parameter was frozen
                binding.is_stale = True
            self._rollbacks = rollbacks
        dense = [
            each
            for each in self.dense
            if each.is_stale or (each.parameter.requires_grad and not only_stale)
        ]
        buffers = [each for each in self.buffers if each.is_stale or not only_stale]
        if not dense and not buffers:
            return
        tables = [each.table for each in buffers]
        in_place = [(each.table, host) for each in dense if (host := each.host_memory())]
        if len(in_place) == len(dense):
            call, pulled = Call(self.session), [np.empty(e.shape, np.float32) for e in tables]
            for table, host in in_place:
                call.add(table, host, 0, host.count, host.address)
            for table, values in zip(tables, pulled, strict=True):
                call.add_dense(table, values)
            call.pull()
        else:
            into = [(each.table, each.parameter.data) for each in dense]
            pulled = pull_dense(self.session, into, tables)
        for binding in dense:
            binding.note_pull()
        for buffer, values in zip(buffers, pulled, strict=True):
            buffer.take(values)

    def settle(self) -> None:
        """Afterwards tensors that the program has written to agree with their tables."""
        self.write_back()
        self.pull(only_stale=True)

    def _before_change(self) -> None:
        self.rounds.finish()

    def _flush(self) -> None:
        with torch._C.DisableTorchFunctionSubclass():
            self.settle()
            if not self.session.loop and not any(each.passes for each in self.parameters):
                for buffer in self.buffers:
                    buffer.keep_changes()

    def _push(self) -> None:
        if self.session.loop and not self._has_looped:
            self.comm.state[HAS_LOOPED], self._has_looped = b"", True
        with torch._C.DisableTorchFunctionSubclass():
            for buffer in self.buffers:
                buffer.is_initialised = True
            self.write_back()
            unheld = self.unheld()
            self._refuse_waste(unheld)
            gradients = self._unsent.pop() if self._unsent else Call(self.session)
            self.push_gradients(dict.fromkeys(unheld, 1), gradients, clear=True)
        # Statistics are averaged over the trainers. SYNC and GEO do that; the others only add.
        adds = self.buffers and self.session.options.mode in (lib.CORF_ASYNC, lib.CORF_HALF_ASYNC)
        share = 1 / max(self.comm.world_size, 1) if adds else 1
        call = gradients.copy()
        statistics = [(buffer, buffer.push(share, call)) for buffer in self.buffers]
        try:
            call.push()
        finally:
            if call.was_cut_short:
                self._unsent.append(gradients)
        for buffer, values in statistics:
            buffer.note_push(values)
        hand_over(self.session)
        self.sparse = [each for each in self.sparse if not each.is_unused]
        self.awaits_layers = False

    def _pull(self) -> None:
        with torch._C.DisableTorchFunctionSubclass():
            for binding in self.dense:
                binding.flush()
            self.pull()
            for sparse in self.sparse:
                sparse.begin_step()

    def _drop(self) -> None:
        for binding in self.parameters:
            binding.discard_gradient()
            binding.passes = 0
        for buffer in self.buffers:
            buffer.drop()
        self._unsent.clear()
        self.awaits_layers = self.is_ending = False

    def _forget(self, table: str) -> None:
        dropped = [each for each in self.bindings if each.table.name == table]
        for binding in dropped:
            binding.marks.clear()
        self.retire(dropped)

    def _hand_back(self) -> None:
        """A model that came from this process's memory goes back, with its optimizer's state."""
        for optimizer in _holders.optimizers():
            _optimizer_state.hand_back(optimizer, self)
        for binding in self.sparse:
            binding.hand_back()

    def _stop(self) -> None:
        self._hand_back()
        if not self._has_stepped and any(each.passes for each in self.parameters):
            message = f"corf: the program has trained nothing in Corf, since {_HOW_TO_STEP}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        self._leave()

    def _leave(self) -> None:
        self.is_live = False
        live_trainings.discard(self)
