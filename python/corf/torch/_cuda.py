"""Pulls into CUDA tensors and pushes from them, through libcorf-cuda, on the current stream."""

import contextlib
import functools
import os
import threading
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from _corf_programs import NATIVE

from .._arrays import Values
from .._errors import Error, InterruptedError, InvalidError, UnavailableError
from .._library import CData, check, ffi, fill, interrupted, lib, load
from .._session import Follower, Session
from .._tables import DenseTable, SparseTable, Table, pull_together
from ._calls import Call
from ._deferred import Deferred
from ._rounds import Destination, Round, Rounds

_LIBRARY = "libcorf-cuda.so.0"
_TYPES = {
    torch.float32: lib.CORF_FLOAT32,
    torch.float16: lib.CORF_FLOAT16,
    torch.bfloat16: lib.CORF_BFLOAT16,
}


@functools.cache
def _library() -> Any:
    """None if CUDA tensors are to go through the host."""
    setting = os.environ.get("CORF_CUDA", "").lower() or "on"
    if setting not in ("on", "off"):
        raise InvalidError(f"CORF_CUDA must be on or off, not {setting!r}")
    if setting == "off":
        return None
    if os.path.exists(os.path.join(NATIVE, _LIBRARY)):
        return load(_LIBRARY)
    warnings.warn(
        "corf was built without libcorf-cuda, so CUDA tensors are copied through the host. "
        "Install it again where nvcc is found, or set CORF_CUDA=off to accept this.",
        RuntimeWarning,
        stacklevel=1,
    )
    return None


def _is_on_gpu(data: object) -> bool:
    return isinstance(data, torch.Tensor) and data.is_cuda


def is_on_host(tensor: torch.Tensor) -> bool:
    return tensor.is_cpu and not _is_on_gpu(tensor)


def is_capturing(data: object) -> bool:
    """Whether what is done to a tensor now goes into a CUDA graph."""
    return (
        isinstance(data, torch.Tensor) and data.is_cuda and torch.cuda.is_current_stream_capturing()
    )


def _address(tensor: torch.Tensor) -> CData:
    return ffi.cast("void *", tensor.data_ptr())


def _pointer_to(stream: torch.cuda.Stream) -> CData:
    return ffi.cast("corf_cuda_stream", stream.cuda_stream)


def _fits(tensor: torch.Tensor) -> bool:
    return tensor.dtype in _TYPES and tensor.is_contiguous() and not tensor.is_neg()


def _fitted(tensor: torch.Tensor) -> torch.Tensor:
    if isinstance(tensor, Deferred):
        tensor = tensor.wait()
    return (tensor if tensor.dtype in _TYPES else tensor.float()).resolve_neg().contiguous()


class DistinctKeys:
    """A batch's distinct keys, on the GPU. Its memory is used again once nothing refers to it."""

    handle: CData = None

    def __init__(self, gpu: "Gpu", keys: torch.Tensor, offsets: Any = None, **fields: Any) -> None:
        """The tensors are contiguous int64. `fields` are those of corf_cuda_lookup_options."""
        self.gpu = gpu
        self.handle = gpu.take_lookup()
        options = ffi.new("corf_cuda_lookup_options *")
        gpu.lib.corf_cuda_lookup_options_init(options, ffi.sizeof(options[0]))
        fill(options, offsets=None if offsets is None else _address(offsets), **fields)
        arguments = _address(keys), keys.numel(), options, _pointer_to(gpu.stream)
        check(gpu.lib.corf_cuda_lookup_set(self.handle, *arguments))
        if offsets is not None:
            # Found later, bad offsets would fail all the lookups that share a round trip.
            keys_out, count_out = ffi.new("uint64_t **"), ffi.new("size_t *")
            check(gpu.lib.corf_cuda_lookup_keys(self.handle, keys_out, count_out))

    def __del__(self) -> None:
        if self.handle:
            self.gpu.spare_lookups.append(self.handle)


class Pull(NamedTuple):
    table: Table
    lookup: DistinctKeys | None
    values: torch.Tensor


class _StreamRound(Round):
    """Its results are written on the stream that looked them up, whichever needs them first."""

    def __init__(self, gpu: "Gpu", stream: torch.cuda.Stream, lock: "threading.RLock") -> None:
        super().__init__(gpu.session, lock)
        self._gpu = gpu
        self._stream = stream

    def pull(self, destination: Destination | None) -> None:
        assert destination is None
        pulls = [lookup.request() for lookup in self.lookups.values()]
        self._gpu.pull_now(pulls)
        for cell, pull in zip(self.lookups, pulls, strict=True):
            cell.value = pull.values

    def finish(self, destination: Destination | None = None) -> None:
        user = self._gpu.stream
        if user == self._stream:
            super().finish()
            return
        if not self.done:
            self._stream.wait_stream(user)
            with torch.cuda.stream(self._stream):
                super().finish()
        user.wait_stream(self._stream)


class Gpu(Follower):
    """A communicator's corf_cuda for one device, which holds pushes until they are flushed."""

    _making = threading.Lock()
    _handle: CData = None

    def __init__(self, library: Any, session: Session, tensor: torch.Tensor) -> None:
        self.lib = library
        self.session = session
        self.device = tensor.device
        self.spare_lookups: list[CData] = []
        self._rounds: dict[int, Rounds] = {}  # by stream
        options = ffi.new("corf_cuda_options *")
        library.corf_cuda_options_init(options, ffi.sizeof(options[0]))
        timeout = session.options.timeout
        fill(options, device=tensor.get_device(), timeout=timeout, interrupted=interrupted)
        handle = ffi.new("corf_cuda **")
        try:
            check(library.corf_cuda_open(session.handle, options, handle))
        except UnavailableError as error:
            raise UnavailableError(f"{error} (CORF_CUDA=off copies through the host)") from None
        finally:
            self._handle = handle[0]

    @classmethod
    def holding(cls, session: Session, data: Any) -> "Gpu | None":
        """None unless `data` is a CUDA tensor, and need not go through the host."""
        if not _is_on_gpu(data) or (library := _library()) is None:
            return None
        with cls._making:
            for follower in session.followers:
                if isinstance(follower, cls) and follower.device == data.device:
                    return follower
            if not lib.corf_is_running(session.handle):
                return None  # the host's path says why
            # First, since its pushes are older than any lookup that waits.
            session.followers.insert(0, gpu := cls(library, session, data))
            return gpu

    @property
    def stream(self) -> torch.cuda.Stream:
        return torch.cuda.current_stream(self.device)

    def take_lookup(self) -> CData:
        with contextlib.suppress(IndexError):
            return self.spare_lookups.pop()
        handle = ffi.new("corf_cuda_lookup **")
        check(self.lib.corf_cuda_lookup_open(self._handle, handle))
        return handle[0]

    @property
    def rounds(self) -> Rounds:
        """Those of the current stream."""
        stream = self.stream
        if stream.cuda_stream not in self._rounds:
            rounds = Rounds(lambda _, lock: _StreamRound(self, stream, lock))
            self._rounds.setdefault(stream.cuda_stream, rounds)
        return self._rounds[stream.cuda_stream]

    def pull_now(self, pulls: Sequence[Pull]) -> None:
        structs = ffi.new("corf_cuda_pull_request[]", len(pulls))
        for struct, (table, lookup, values) in zip(structs, pulls, strict=True):
            struct.table = table._handle
            struct.values = _address(values)
            struct.type = _TYPES[values.dtype]
            if lookup is None:
                struct.count = values.numel()
            else:
                struct.lookup = lookup.handle
        check(self.lib.corf_cuda_pull(self._handle, structs, len(pulls), _pointer_to(self.stream)))

    def queue_push(self, table: Table, lookup: DistinctKeys | None, gradient: torch.Tensor) -> None:
        if self not in self.session.followers:  # it has stopped, and no one would flush this
            check(lib.corf_flush(self.session.handle))
        # As Session.before_change(), but without waiting for the earlier pushes.
        for follower in self.session.followers:
            if isinstance(follower, Gpu):
                follower.finish_lookups()
            else:
                follower._before_change()
        self.session.has_written = True
        self.session.changes += 1
        gradient = _fitted(gradient)
        handles = self._handle, table._handle
        rest = _TYPES[gradient.dtype], _pointer_to(self.stream)
        data = _address(gradient)
        if lookup is None:
            check(self.lib.corf_cuda_push_dense(*handles, data, gradient.numel(), *rest))
        else:
            check(self.lib.corf_cuda_push_sparse(*handles, lookup.handle, data, *rest))

    def finish_lookups(self) -> None:
        for rounds in list(self._rounds.values()):
            rounds.finish()

    def flush(self) -> None:
        check(self.lib.corf_cuda_flush(self._handle))

    def _before_change(self) -> None:
        self.finish_lookups()
        self.flush()

    def _drop(self) -> None:
        """As corf_drop_step(), this spares pushes that belong to no step."""
        options = self.session.options
        if (
            options.mode in (lib.CORF_SYNC, lib.CORF_HALF_ASYNC)
            and options.role == lib.CORF_TRAINER
        ):
            check(self.lib.corf_cuda_drop_pushes(self._handle))

    def _leave(self) -> None:
        if not self._handle:
            return
        try:
            self._drop()
            self.flush()
        except InterruptedError:
            pass
        except Error as error:
            warnings.warn(f"corf: {error}", RuntimeWarning, stacklevel=1)

    def __del__(self) -> None:
        if not self._handle or self.session.is_inherited():
            return
        if self.session.handle:
            self._leave()
        handle, self._handle = self._handle, ffi.NULL
        # The communicator may be freed by now, so the close must have nothing to hand it.
        self.lib.corf_cuda_drop_pushes(handle)
        self.lib.corf_cuda_close(handle)


def push_dense(table: DenseTable, gradient: torch.Tensor, call: Call) -> None:
    """Adds the push to the call. From a GPU, it is queued there until hand_over()."""
    if gpu := Gpu.holding(table._session, gradient):
        gpu.queue_push(table, None, gradient)
    else:
        call.add_dense(table, gradient)


def push_sparse(table: SparseTable, keys: torch.Tensor, rows: torch.Tensor, call: Call) -> None:
    """Likewise. The keys are int64, on the rows' device."""
    if gpu := Gpu.holding(table._session, rows):
        gpu.queue_push(table, DistinctKeys(gpu, keys.contiguous()), rows)
    else:
        call.add_rows(table, keys, rows)


def hand_over(session: Session) -> None:
    for follower in session.followers:
        if isinstance(follower, Gpu):
            follower.flush()


def pull_dense(
    session: Session, into: Sequence[tuple[DenseTable, torch.Tensor]], others: Sequence[DenseTable]
) -> list[Values]:
    """Fills the tensors and gives the values of the other tables, from one round trip."""
    on_one_device = len({tensor.device for _, tensor in into}) == 1
    gpu = Gpu.holding(session, into[0][1]) if on_one_device else None
    if gpu is None:
        requests = [table._request(None, tensor) for table, tensor in into]
        requests += [table._request(None) for table in others]
        return pull_together(session, requests)[len(into) :]

    def pull_of(table: DenseTable, tensor: torch.Tensor | None = None) -> Pull:
        if tensor is None or not _fits(tensor) or tensor.shape != table.shape:
            tensor = torch.empty(table.shape, dtype=torch.float32, device=gpu.device)
        return Pull(table, None, tensor)

    pulls = [pull_of(*pair) for pair in into] + [pull_of(table) for table in others]
    gpu.pull_now(pulls)
    for (_, tensor), pull in zip(into, pulls, strict=False):
        if pull.values is not tensor:
            tensor.detach().copy_(pull.values)
    return [pull.values.cpu().numpy() for pull in pulls[len(into) :]]
