"""A loop over batch numbers that the trainers share."""

import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator

from ._errors import Error, InterruptedError, InvalidError, RollbackWarning, TimeoutError
from ._library import CData, check, ffi, lib, to_number
from ._session import OptimizerStep, Session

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

    Leaving a `for` loop early closes it, and gives the batch in hand back to the other trainers,
    unless an optimizer's step has ended it.
    """

    _handle: CData = None

    def __init__(self, session: Session, count: int | None, epoch: int | None) -> None:
        self._session = session
        self._turn = threading.RLock()  # held while waiting for a batch
        self._open = threading.RLock()  # keeps the handle alive for calls that do not wait
        self._begun = False
        self._finished = False
        self._undelivered: int | None = None
        self._has_batch = False
        self._has_stepped = False  # since the batch in hand was given
        self._pulled_at: int | None = None  # the global step at that time
        self._is_last = False  # the caller has been given every batch, so it may ask for no more
        self._rollbacks = lib.corf_rollbacks(session.handle)
        count = ENDLESS if count is None else to_number("uint64_t", count, "the number of batches")
        if epoch is not None and to_number("int64_t", epoch, "epoch") < 0:
            raise InvalidError(f"epoch cannot be {epoch}")
        if (previous := session.loop) and previous._is_last:
            previous.close()
        session.flush()
        handle = ffi.new("corf_batches **")
        status = lib.corf_batches_open(
            session.handle, count, NEXT_EPOCH if epoch is None else epoch, handle
        )
        self._handle = handle[0]
        check(status)
        self._epoch = int(lib.corf_batches_epoch(self._handle))
        session.enter_loop(self)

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
                self._hand_in()
                self._undelivered = self._ask(lib.corf_batches_next)
            if self._undelivered is None:
                self._finished = True
                self.close()
            if self._warn_of_rollback() or self._finished or not self._is_up_to_date():
                self._session.pull()
            batch, self._undelivered = self._undelivered, None
            self._has_stepped, self._has_batch, self._pulled_at = False, True, None
            self._session.has_work = False
            return batch

    def _hand_in(self) -> None:
        if self._has_batch and not self._is_spent():
            self._session.push()
        else:
            self._session.flush()

    def _is_spent(self) -> bool:
        """Whether the batch in hand can take no further step."""
        return self._has_stepped and self._session.options.mode == lib.CORF_SYNC

    def _is_up_to_date(self) -> bool:
        """Whether what _step() has pulled will do for the next batch."""
        if self._pulled_at is None:
            return False
        return not self._is_spent() or self._pulled_at == lib.corf_global_step(self._session.handle)

    def _step(self) -> None:
        """Ends the step without asking for the next batch."""
        with self._turn:
            self._hand_in()
            status = lib.corf_batches_step(self._handle)
            check(lib.CORF_OK if status == lib.CORF_DONE else status)
            self._has_stepped = True
            if status == lib.CORF_DONE:
                self._finished = True
                self.close()
            self._warn_of_rollback()
            step = lib.corf_global_step(self._session.handle) if self._is_spent() else 0
            self._session.pull()
            self._pulled_at = step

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
            session = self._session
            if not self._handle or not session.handle or session.is_inherited():
                self._handle = None
                return
            try:
                if not self._finished and lib.corf_is_running(session.handle):
                    self._end_trained_batch()
            finally:
                handle, self._handle = self._handle, None
                status = lib.corf_batches_close(handle or ffi.NULL)
            if not self._finished and not self._has_stepped:
                session.drop()
            check(status)

    def _end_trained_batch(self) -> None:
        is_open = self._session.optimizer_step is OptimizerStep.OPEN
        if is_open or (self._is_last and self._session.has_work and not self._has_stepped):
            self._step()

    def _close_quietly(self) -> None:
        # A failure raised here would be ignored, or would hide the one that ended the loop.
        try:
            self.close()
        except (TimeoutError, InterruptedError):
            pass  # nothing is lost: the next flush waits for the same pushes
        except Error as error:
            self._session.keep(error.with_traceback(None))

    def __del__(self) -> None:
        if self._handle and not self._session.is_inherited():
            self._close_quietly()

    def _ask(self, function: Callable[[CData, CData], int]) -> int | None:
        batch = ffi.new("uint64_t *")
        status = function(self._handle, batch)
        done = status == lib.CORF_DONE
        check(lib.CORF_OK if done else status)
        return None if done else int(batch[0])

    def _warn_of_rollback(self) -> bool:
        before, self._rollbacks = self._rollbacks, lib.corf_rollbacks(self._session.handle)
        if self._rollbacks != before:
            warnings.warn(
                f"corf: the job went back to its last checkpoint (rollback {self._rollbacks}); "
                "the batches since then are trained again",
                RollbackWarning,
                stacklevel=4,
            )
        return bool(self._rollbacks != before)
