"""The ties of a layer's parameters and buffers to their dense tables."""

import weakref
from typing import TYPE_CHECKING

import numpy as np
import torch

from .. import _whole_rows
from .._arrays import Values
from .._errors import InvalidError
from .._library import ffi
from .._tables import DenseTable
from ._binding import Binding, ParameterBinding
from ._calls import Call
from ._cuda import is_capturing, is_on_host, push_dense

if TYPE_CHECKING:
    from ._training import Training


class _HostMemory:
    """A parameter that the library can read and write where it is. Every step comes this way."""

    def __init__(self, values: torch.Tensor, shadow: torch.Tensor) -> None:
        self.address = values.data_ptr()
        self.count = values.numel()
        self.values = ffi.buffer(ffi.from_buffer(values.numpy()))
        self.shadow = ffi.buffer(ffi.from_buffer(shadow.numpy()))
        self._owners = values, shadow

    @staticmethod
    def suits(tensor: torch.Tensor) -> bool:
        return tensor.dtype is torch.float32 and tensor.is_contiguous() and is_on_host(tensor)


class DenseBinding(ParameterBinding):
    """A write through .data leaves no trace but the values, so those are compared with a copy."""

    table: DenseTable

    def __init__(
        self, training: "Training", table: DenseTable, parameter: torch.nn.Parameter, **rule: bool
    ) -> None:
        super().__init__(training, table, parameter, **rule)
        self.is_stale = True  # it needs a pull, even if it is frozen
        self._is_replayed = False  # a CUDA graph writes the gradient, always to the same memory
        self._was_pushed = False
        self._take_shadow()

    def _take_shadow(self) -> None:
        values = self.parameter.data
        with torch.inference_mode(False):
            self._shadow = values.clone(memory_format=torch.contiguous_format)
        suits = _HostMemory.suits(values) and values.shape == self.table.shape
        self._host = _HostMemory(values, self._shadow) if suits else None

    def host_memory(self) -> _HostMemory | None:
        """None also if the parameter has been given other memory."""
        host, parameter = self._host, self.parameter
        is_same = host and host.address == parameter.data_ptr() and parameter.is_contiguous()
        return host if is_same else None

    def note_gradient(self) -> None:
        self._is_replayed = self._is_replayed or is_capturing(self.parameter)
        super().note_gradient()

    def flush(self) -> None:
        if (host := self.host_memory()) and host.values == host.shadow:
            return
        if not torch.equal(self.parameter, self._shadow.to(self.parameter)):
            self._take_shadow()
            self.is_stale = True
            self.write_in_place(lambda: _whole_rows.set_dense_values(self.table, self._shadow))

    def load(self, values: torch.Tensor) -> None:
        self.parameter.data.copy_(values.detach())
        self._take_shadow()
        self.is_stale = True
        self.write_loaded(lambda: _whole_rows.set_dense_values(self.table, values), values)

    def take_gradient(self, *, clear: bool) -> list[torch.Tensor]:
        if (gradient := self.parameter.grad) is None:
            return []
        # The gradient of a function such as sgn() is zeros that have no memory.
        if (clear and self._is_replayed) or gradient._is_zerotensor():
            gradient = gradient.clone()
        if clear:
            self.discard_gradient()
        return [gradient if gradient.layout is torch.strided else gradient.to_dense()]

    def discard_gradient(self) -> None:
        if self._is_replayed and self.parameter.grad is not None:
            self.parameter.grad.zero_()
        else:
            self.parameter.grad = None

    def push_parts(self, parts: list[torch.Tensor], factor: float, call: Call) -> None:
        (gradient,) = parts
        push_dense(self.table, gradient if factor == 1 else gradient * factor, call)
        self._was_pushed = True

    def note_pull(self) -> None:
        if host := self.host_memory():
            host.shadow[:] = host.values
        else:
            self._take_shadow()
        if self._was_pushed:
            # Lets autograd refuse a backward() whose forward() saw the old values.
            torch.autograd.graph.increment_version(self.parameter)
        self.is_stale = self._was_pushed = False


class BufferBinding(Binding):
    """Its table adds up the changes that trainers make. Those are found against `_base`."""

    table: DenseTable

    def __init__(
        self, training: "Training", table: DenseTable, module: torch.nn.Module, name: str
    ) -> None:
        super().__init__(training, table)
        table.wire_type = "float32"  # counts and constants must not be rounded
        # Modules replace their buffers as well as change them, so it is looked up each time.
        self.module = weakref.ref(module)
        self.name = name
        self.is_initialised = False  # later changes are those of training
        self._tensor = module.get_buffer(name)
        self._base = self._values()

    @property
    def tensor(self) -> torch.Tensor:
        if (module := self.module()) is not None:
            self._tensor = module.get_buffer(self.name)
        return self._tensor

    def _values(self) -> Values:
        tensor = self.tensor
        if tensor is None or tensor.shape != self.table.shape:
            raise InvalidError(
                f"the buffer of table {self.table.name!r} no longer has the shape "
                f"{self.table.shape}: register it with persistent=False, which keeps it local"
            )
        return tensor.detach().to("cpu", torch.float32, copy=True).numpy()

    def flush(self) -> None:
        if self.is_initialised or not self.is_starting:
            return
        if not np.array_equal(values := self._values(), self._base):
            self._base, self.is_stale = values, True
            self.write_in_place(lambda: self.table.assign(values))

    def keep_changes(self) -> None:
        """For those that belong to no step, such as statistics that were found anew."""
        if not np.array_equal(values := self._values(), self._base):
            self.table.assign(values)
            self._base = values

    def load(self, values: torch.Tensor) -> None:
        self.tensor.data.copy_(values.detach())
        self._base, self.is_stale = self._values(), True
        self.write_loaded(lambda: self.table.assign(self._base), values)

    def push(self, share: float, call: Call) -> Values:
        """Gives the values for note_push(), once the call has been made."""
        values = self._values()
        if not np.array_equal(values, self._base):
            call.add_dense(self.table, (values - self._base) * share)
        return values

    def note_push(self, values: Values) -> None:
        self._base = values

    def take(self, pulled: Values) -> None:
        """Changes that wait for a step stay on top of the table's values."""
        if not self.tensor.is_floating_point():
            pulled = np.asarray(np.rint(pulled))
        if not np.array_equal(pulled, self._base):
            unpushed = self._values() - self._base
            self._write(np.asarray(pulled + unpushed))
            self._base = pulled if unpushed.any() else self._values()
        self.is_stale = False

    def drop(self) -> None:
        self._write(self._base)

    def _write(self, values: Values) -> None:
        # Only what differs is written, so a constant that float32 cannot hold stays exact.
        tensor = self.tensor.data
        differs = torch.from_numpy(np.asarray(values != self._values())).to(tensor.device)
        if differs.any():
            tensor.copy_(torch.where(differs, torch.from_numpy(values).to(tensor), tensor))
