"""A loop over batch numbers that the trainers share."""

import contextlib
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator

from ._errors import Error, InvalidError, RollbackWarning
from ._library import CData, check, ffi, lib, to_number
from ._session import Session

ENDLESS = 2**64 - 1
NEXT_EPOCH = -1


def _refuse_pytorch_loader() -> None:
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__", "").startswith("torch.utils.data."):
            raise InvalidError(
                "PyTorch's DataLoader reads batches() ahead, which would put gradients in the "
                "wrong batch: use corf.torch.DataLoader(comm, dataset, ...) instead"
            )


class Batches:
    """This trainer's share of an epoch. Asking for the next batch ends the last as a step.

    Leaving a `for` loop early closes it, and gives the batch in hand back to the other trainers.
    """

    _handle: CData = None

    def __init__(self, session: Session, count: int | None, epoch: int | None) -> None:
        self._session = session
        self._turn = threading.RLock()  # held while waiting for a batch
        self._open = threading.RLock()  # keeps the handle alive for calls that do not wait
        self._begun = False
        self._finished = False
        self._undelivered: int | None = None
        self._rollbacks = lib.corf_rollbacks(session.handle)
        count = ENDLESS if count is None else to_number("uint64_t", count, "the number of batches")
        if epoch is not None and to_number("int64_t", epoch, "epoch") < 0:
            raise InvalidError(f"epoch cannot be {epoch}")
        session.push()
        handle = ffi.new("corf_batches **")
        status = lib.corf_batches_open(
            session.handle, count, NEXT_EPOCH if epoch is None else epoch, handle
        )
        self._handle = handle[0]
        check(status)
        self._epoch = int(lib.corf_batches_epoch(self._handle))

    @property
    def epoch(self) -> int:
        return self._epoch

    def __iter__(self) -> Iterator[int]:
        if not self._handle:
            raise InvalidError("this loop has ended: call comm.batches() again for each epoch")
        return self._until_left()

    def _until_left(self) -> Iterator[int]:
        # A generator learns that its `for` loop was left, even while the Batches has a name.
        try:
            while (batch := self._next()) is not None:
                yield batch
        finally:
            self._close_quietly()

    def __next__(self) -> int:
        if (batch := self._next()) is None:
            raise StopIteration
        return batch

    def _next(self) -> int | None:
        if not self._begun:
            _refuse_pytorch_loader()
            self._begun = True
        with self._turn:
            if not self._handle:
                return None
            # If the pull fails, a second call must give this batch, not end it untrained.
            if self._undelivered is None:
                self._session.push()
                self._undelivered = self._ask(lib.corf_batches_next)
            if self._undelivered is None:
                self._finished = True
                self.close()
            self._warn_of_rollback()
            self._session.pull()
            batch, self._undelivered = self._undelivered, None
            return batch

    def reserve(self) -> int | None:
        """Names a batch that this trainer will be given later, so that it can be read ahead.

        None when there is none for now. The loop may also give batches that were not reserved.
        """
        with self._open:
            if not self._handle:
                return None
            return self._ask(lib.corf_batches_reserve)

    def stop(self) -> None:
        """Ends the loop for everyone. Batches in hand are finished; no more are handed out."""
        with self._open:
            if self._handle:
                check(lib.corf_batches_stop(self._handle))
            elif not self._finished:
                raise InvalidError("this trainer has left the loop: call stop() inside it")

    def close(self) -> None:
        """Leaves the loop. Unfinished batches go back to the other trainers."""
        with self._turn, self._open:
            handle, self._handle = self._handle, None
            if not handle or not self._session.handle or self._session.is_inherited():
                return
            if not self._finished:
                self._session.drop()
            check(lib.corf_batches_close(handle))

    def _close_quietly(self) -> None:
        # A failure here would hide the one that ended the loop, and the next call repeats it.
        with contextlib.suppress(Error):
            self.close()

    def __del__(self) -> None:
        if self._handle and not self._session.is_inherited():
            self._close_quietly()

    def _ask(self, function: Callable[[CData, CData], int]) -> int | None:
        batch = ffi.new("uint64_t *")
        status = function(self._handle, batch)
        done = status == lib.CORF_DONE
        check(lib.CORF_OK if done else status)
        return None if done else int(batch[0])

    def _warn_of_rollback(self) -> None:
        before, self._rollbacks = self._rollbacks, lib.corf_rollbacks(self._session.handle)
        if self._rollbacks != before:
            warnings.warn(
                f"corf: the job went back to its last checkpoint (rollback {self._rollbacks}); "
                "the batches since then are trained again",
                RollbackWarning,
                stacklevel=4,
            )
