"""A worker in a model that is cut into stages."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import TracebackType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import InvalidError, LimitError
from ._library import CData, check, ffi, fill, from_text, lib, to_number, to_text
from ._session import Session
from ._tensors import TYPES, as_typed

_DTYPES = {kind: dtype for dtype, kind in TYPES.items()} | {lib.CORF_BFLOAT16: np.dtype(np.uint16)}


@dataclass(frozen=True)
class MicroBatch:
    """Inputs from the previous stage or, if `backward`, gradients from the next."""

    id: int
    backward: bool
    tensors: dict[str, NDArray[Any]]

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.tensors[name]


def _copy_of(tensor: CData) -> NDArray[Any]:
    array = np.empty(list(tensor.shape)[: tensor.axes], _DTYPES[tensor.type])
    ffi.memmove(array, tensor.data, array.nbytes)
    if tensor.type == lib.CORF_BFLOAT16:  # which numpy lacks: the upper half of a float32
        return np.asarray(array.astype(np.uint32) << 16).view(np.float32)
    return array


class Stage:
    """As comm.stage() returns it. One thread at a time may receive; `with` calls stop()."""

    def __init__(self, session: Session, name: str, **options: Any) -> None:
        self._session = session
        struct, handle = ffi.new("corf_stage_options *"), ffi.new("corf_stage **")
        lib.corf_stage_options_init(struct, ffi.sizeof(struct[0]))
        _strings = fill(struct, **options)
        check(lib.corf_stage_open(session.handle, to_text(name, "a stage's name"), struct, handle))
        self._handle = handle[0]
        self.given_up: list[int] = []  # the ids for which recv() has raised UnavailableError

    def forward(self, id: int, tensors: Mapping[str, Any]) -> None:
        """Sends a micro-batch to a worker of the next stage. Its gradients come back under `id`."""
        self._send(lib.corf_stage_forward, id, tensors)

    def backward(self, id: int, gradients: Mapping[str, Any]) -> None:
        """Answers a micro-batch that has been received."""
        self._send(lib.corf_stage_backward, id, gradients)

    def recv(self) -> MicroBatch | None:
        """Gradients, or else inputs. None when nothing is in flight and nothing more will come."""
        batch = ffi.new("corf_micro_batch *")
        status = lib.corf_stage_recv(self._handle, batch)
        if status == lib.CORF_UNAVAILABLE and batch.backward:
            self.given_up.append(batch.id)
        check(lib.CORF_OK if status == lib.CORF_DONE else status)
        if status == lib.CORF_DONE:
            return None
        tensors = (batch.tensors[i] for i in range(batch.count))
        return MicroBatch(
            batch.id, batch.backward, {from_text(t.name): _copy_of(t) for t in tensors}
        )

    def __iter__(self) -> Iterator[MicroBatch]:
        return iter(self.recv, None)

    def stop(self) -> None:
        """Waits for what is in flight. Once all of a stage have stopped, the next ends."""
        check(lib.corf_stage_stop(self._handle))

    def __enter__(self) -> "Stage":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None:
            self.stop()

    def _send(self, call: Any, id: int, tensors: Mapping[str, Any]) -> None:
        if not isinstance(tensors, Mapping):
            raise InvalidError(f"tensors must be a dict by name, not {type(tensors).__name__}")
        structs = ffi.new("corf_tensor[]", len(tensors))
        kept = []
        for struct, (name, data) in zip(structs, tensors.items(), strict=True):
            text = ffi.new("char[]", to_text(name, "a tensor's name"))
            array, kind = as_typed(data, f"tensor {name!r}")
            if kind is None:
                raise InvalidError(f"tensor {name!r}: a stage cannot send {array.dtype}")
            if array.ndim > len(struct.shape):
                raise LimitError(f"tensor {name!r} has over {len(struct.shape)} axes")
            values = ffi.from_buffer(array)
            fill(struct, name=text, type=kind, axes=array.ndim, shape=array.shape, data=values)
            kept.append((text, values))
        check(call(self._handle, to_number("uint64_t", id, "id"), structs, len(structs)))
