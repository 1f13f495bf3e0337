"""What trainers do among themselves."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._arrays import _is_tensor, as_bytes
from ._errors import InvalidError
from ._library import check, choose, ffi, lib, take_bytes, to_number
from ._rounds import RoundReport, Rounds, decide, reports_by_round
from ._session import Session
from ._stages import Stage
from ._tensors import as_typed, like

_OPERATIONS = {
    "mean": lib.CORF_OP_MEAN,
    "sum": lib.CORF_OP_SUM,
    "min": lib.CORF_OP_MIN,
    "max": lib.CORF_OP_MAX,
}


def _room_for(array: NDArray[Any], out: Any) -> NDArray[Any]:
    if out is None:
        return np.empty_like(array)
    on_cpu = _is_tensor(out) and out.device.type == "cpu" and out.is_contiguous()
    room = as_typed(out, "out")[0] if on_cpu else out
    if not (isinstance(room, np.ndarray) and room.flags.carray):
        raise InvalidError("out must be a contiguous, writable array, or such a tensor on the CPU")
    if (room.dtype, room.shape) != (array.dtype, array.shape):
        raise InvalidError(
            f"out must be {array.dtype} of shape {array.shape}, not {room.dtype} of {room.shape}"
        )
    return room


class PeerCalls:
    """A Communicator's calls among the trainers."""

    @property
    def _session(self) -> Session:
        raise NotImplementedError

    def allreduce(self, x: Any, op: str = "mean", *, out: Any = None) -> Any:
        """The "mean", "sum", "min" or "max" of all trainers' `x`, with the same bits on each.

        `x` is float32, float64 or int64, and `out` may be `x`. When a trainer joins or leaves, one
        call raises MembershipChangedError on all the others, and can be repeated.
        """
        array, kind = as_typed(x, "the values")
        if kind is None:
            raise InvalidError(f"an allreduce takes float32, float64 or int64, not {array.dtype}")
        operation = choose("op", op, _OPERATIONS)
        return self._collective(lib.corf_allreduce, x, array, out, array.size, kind, operation)

    def broadcast(self, x: Any, root: int = 0, *, out: Any = None) -> Any:
        """The root's `x`. Every trainer gives an array, or bytes, of the same type and size."""
        if isinstance(x, bytes):
            result = self.broadcast(np.frombuffer(x, np.uint8), root, out=out)
            return result.tobytes() if out is None else result
        array, kind = as_typed(x, "the values")
        count, kind = (array.nbytes, lib.CORF_UINT8) if kind is None else (array.size, kind)
        rank = to_number("int32_t", root, "root")
        return self._collective(lib.corf_broadcast, x, array, out, count, kind, rank)

    def shuffle(self, records: Iterable[bytes], seed: int = 0) -> list[bytes]:
        """A collective: deals all trainers' records out evenly and at random. Returns ours."""
        views = [as_bytes(record, "a record") for record in records]
        data = ffi.from_buffer(b"".join(views))
        sizes = ffi.new("uint64_t[]", [view.nbytes for view in views])
        given = ffi.new("corf_records *", (data, sizes, len(views)))
        dealt = ffi.new("corf_records **")
        seed = to_number("uint64_t", seed, "seed")
        try:
            check(lib.corf_shuffle(self._session.handle, given, seed, dealt))
            ends = [0, *itertools.accumulate(ffi.unpack(dealt[0].sizes, dealt[0].count))]
            whole = ffi.buffer(dealt[0].data, ends[-1])
            return [whole[start:end] for start, end in itertools.pairwise(ends)]
        finally:
            lib.corf_release(dealt[0])

    def send(self, rank: int, data: bytes, tag: int = 0) -> None:
        """Copies the bytes and returns, unless that trainer has `queue_bytes` of ours unread."""
        view = as_bytes(data, "a message")
        to, tag = to_number("int32_t", rank, "rank"), to_number("uint64_t", tag, "tag")
        check(lib.corf_send(self._session.handle, to, ffi.from_buffer(view), view.nbytes, tag))

    def recv(self, tag: int = 0, *, timeout: float | None = None) -> bytes:
        """The oldest message with that tag, from any trainer."""
        return self.recv_from(tag, timeout=timeout)[1]

    def recv_from(self, tag: int = 0, *, timeout: float | None = None) -> tuple[int, bytes]:
        """As recv(), with the rank that the sender had."""
        tag = to_number("uint64_t", tag, "tag")
        seconds = -1 if timeout is None else max(to_number("double", timeout, "timeout"), 0)
        message = ffi.new("corf_message *")
        status = lib.corf_recv(self._session.handle, tag, seconds, message)
        data = take_bytes(message.data, message.size)
        check(status)
        return message.rank, data

    def stage(
        self, name: str, *, previous: str | None = None, next: str | None = None, in_flight: int = 2
    ) -> Stage:
        """Becomes a worker of a stage, with up to `in_flight` micro-batches at each of the next."""
        return Stage(self._session, name, previous=previous, next=next, in_flight=in_flight)

    def rounds(
        self,
        n: int | None,
        *,
        select: str = "all",
        share: float = 1,
        local_steps: int = 1,
        quorum: int = 1,
        deadline: float = 60,
        seed: int = 0,
    ) -> Rounds:
        """Takes part in `n` federated rounds; with None, there is no last.

        `select` is "all", a `share` of "random" or of the "fastest" trainers, or "custom".
        """
        if n == 0:
            raise InvalidError("there must be at least one round; None has no last")
        limits = {"rounds": n, "quorum": quorum, "deadline": deadline}
        return Rounds(
            self._session, select, share=share, local_steps=local_steps, seed=seed, **limits
        )

    def round_reports(self) -> Iterator[tuple[int, list[RoundReport]]]:
        """With select="custom": each round's number and reports, for decide_round()."""
        return reports_by_round(self._session)

    def decide_round(self, number: int, choices: Mapping[str, str | int]) -> None:
        """Tells trainers, by name, to "join", "wait" or "finish", or how many steps to run."""
        decide(self._session, number, choices)

    def _collective(self, call: Any, x: Any, array: NDArray[Any], out: Any, *rest: int) -> Any:
        result = _room_for(array, out)
        check(call(self._session.handle, ffi.from_buffer(array), ffi.from_buffer(result), *rest))
        return like(x, result) if out is None else out
