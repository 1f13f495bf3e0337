"""One start of a communicator: the C handle, which its tables and loops keep alive."""

import atexit
import enum
import math
import os
import time
import weakref
from typing import TYPE_CHECKING

from ._endings import has_crashed
from ._errors import AbortedError, Error, InterruptedError, RolledBackError, TimeoutError
from ._library import CData, check, ffi, giving_up, lib, to_error, was_raised
from ._untold import fail_the_exit, set_exit_status

if TYPE_CHECKING:
    from ._batches import Batches

# Ctrl-C must not be followed by a long wait for servers that do not answer.
SECONDS_TO_LEAVE_IN_A_HURRY = 0.5
SECONDS_TO_HAND_BACK_IN_A_HURRY = 5

# Nor may the garbage collector hold a program up for a whole time-out.
SECONDS_TO_LEAVE_AS_GARBAGE = 10


class Follower:
    """Holds pulls or gradients of its own, and so must keep in step with the communicator."""

    def _before_change(self) -> None:
        """What a pull would see is about to change."""

    def _flush(self) -> None:
        """What the program has written to its own copies must reach the tables now."""

    def _push(self) -> None:
        """The step is about to end."""

    def _pull(self) -> None:
        """A step begins."""

    def _drop(self) -> None:
        """The step is discarded."""

    def _forget(self, table: str) -> None:
        """The table has been dropped."""

    def _hand_back(self) -> None:
        """The program will go on without the communicator, after an exception."""

    def _stop(self) -> None:
        """The communicator is about to stop in good order."""

    def _leave(self) -> None:
        """The communicator is about to leave without its unfinished step. Raises no Error."""


class OptimizerStep(enum.Enum):
    """What a torch.optim optimizer has done about the communicator's step."""

    NONE = enum.auto()
    OPEN = enum.auto()  # it has pushed, and left the end of the step to another optimizer
    ENDED = enum.auto()  # it has ended the step, and nothing has been computed for the next


class Session:
    def __init__(self, handle: CData, options: CData) -> None:
        self.handle = handle
        self.options = options
        self.followers: list[Follower] = []
        self.has_written = False  # to a table, since a loader last cleared this
        self.has_work = False  # that the end of the batch in hand would train
        self.optimizer_step = OptimizerStep.NONE
        self.changes = 0  # rises whenever a pull might give other values than before
        self.advances = 0  # rises with each step and each batch loop
        self.next_epoch = 0
        self._loop: weakref.ref[Batches] | None = None
        self._step_lacks_pull = False
        self._untold_rollback: str | None = None
        self._kept: Error | None = None
        self._has_left = False
        self._pid = os.getpid()
        _sessions.add(self)

    def is_inherited(self) -> bool:
        """Whether this process is a forked child of the one that started it."""
        return os.getpid() != self._pid

    @property
    def loop(self) -> "Batches | None":
        """The batch loop that is running."""
        loop = self._loop and self._loop()
        return loop if loop and loop._handle else None

    def enter_loop(self, loop: "Batches") -> None:
        self._loop = weakref.ref(loop)
        self.next_epoch = loop.epoch + 1
        self.advances += 1

    def before_change(self) -> None:
        for follower in self.followers:
            follower._before_change()
        self.changes += 1

    def before_write(self) -> None:
        self.before_change()
        self.has_written = True
        self.note_work(needs_no_optimizer=True)

    def note_work(self, *, needs_no_optimizer: bool) -> None:
        """There is something for the next step, so comm.step() is not the last one over again."""
        self.has_work = self.has_work or needs_no_optimizer
        if self.optimizer_step is OptimizerStep.ENDED:
            self.optimizer_step = OptimizerStep.NONE

    def flush(self) -> None:
        """Hands the library all but gradients, which wait for a step."""
        self._raise_kept()
        self.end_open_step()
        self.before_change()
        for follower in self.followers:
            follower._flush()

    def keep(self, error: Error | None) -> None:
        """Takes a failure that cannot be raised now, for the next step, flush or stop to raise."""
        self._kept = self._kept or error

    def _take_kept(self) -> Error | None:
        kept, self._kept = self._kept, None
        return kept

    def _raise_kept(self) -> None:
        if self._kept is not None and (kept := self._take_kept()):
            raise kept

    def push(self) -> None:
        self._raise_kept()
        self.before_change()
        for follower in self.followers:
            follower._push()
        self.optimizer_step = OptimizerStep.NONE
        self.advances += 1

    def pull(self) -> None:
        self.changes += 1
        for follower in self.followers:
            follower._pull()

    def drop(self) -> None:
        self.optimizer_step = OptimizerStep.NONE
        for follower in self.followers:
            follower._drop()

    def step(self) -> None:
        if self.optimizer_step is OptimizerStep.OPEN:
            self.step_for_optimizer()
        if self.optimizer_step is OptimizerStep.ENDED:
            self.optimizer_step = OptimizerStep.NONE
        else:
            self._step()

    def step_for_optimizer(self) -> None:
        """Ends the step, in a batch loop too."""
        self.optimizer_step = OptimizerStep.NONE
        if loop := self.loop:
            loop._step()
        else:
            self._step()
        self.optimizer_step = OptimizerStep.ENDED

    def end_open_step(self) -> None:
        """Comes before a read, which must see what an optimizer has done."""
        if self.optimizer_step is OptimizerStep.OPEN:
            self.step_for_optimizer()

    def _step(self) -> None:
        # When only the pull failed, a second call must not end a second step.
        rollback = self._untold_rollback if self._step_lacks_pull else self._end_step()
        try:
            # Before a rollback is told, or the next step would start from undone values.
            self.pull()
        except BaseException:
            # Not set any sooner: another thread of the meeting would then skip its next step.
            self._step_lacks_pull, self._untold_rollback = True, rollback
            raise
        self._step_lacks_pull = False
        if rollback is not None:
            raise RolledBackError(rollback)

    def _end_step(self) -> str | None:
        """The message of a rollback, if there was one."""
        self.push()
        # A client has no part in the job's steps, but its modules' gradients wait for one too.
        only_flushes = self.options.role == lib.CORF_CLIENT and self.followers
        try:
            check((lib.corf_flush if only_flushes else lib.corf_step)(self.handle))
        except RolledBackError as error:
            return str(error)
        return None

    def stop(self) -> None:
        kept = self._take_kept()
        try:
            if lib.corf_is_running(self.handle):
                if loop := self.loop:
                    loop.close()
                self.flush()
                for follower in self.followers:
                    follower._stop()
        except BaseException as error:
            self.abandon(hurry=isinstance(error, KeyboardInterrupt))
            raise
        self.followers = []
        self._has_left = True
        status = lib.corf_stop(self.handle)
        check(status if kept is None else lib.CORF_OK)
        if kept is not None:
            raise kept

    def hand_back(self, *, hurry: bool) -> None:
        """Lets a program that catches an exception outside its `with` block save its model."""
        deadline = time.monotonic() + SECONDS_TO_HAND_BACK_IN_A_HURRY
        self.optimizer_step = OptimizerStep.NONE
        try:
            with giving_up(lambda: hurry and time.monotonic() > deadline):
                for follower in self.followers if lib.corf_is_running(self.handle) else ():
                    follower._hand_back()
        except Error as error:
            self.keep(error)

    def abandon(self, *, hurry: bool, ends_well: bool = False) -> Error | None:
        """Leaves without the unfinished step. Returns a loss that the program has not heard of.

        To a program that ends well, the pushes of that step are such a loss.
        """
        loss = self._leave(SECONDS_TO_LEAVE_IN_A_HURRY if hurry else math.inf, ends_well=ends_well)
        check(lib.CORF_OK)  # raises what a signal handler has raised meanwhile
        return loss

    def _leave(self, seconds: float, *, ends_well: bool) -> Error | None:
        self._has_left = True
        deadline = time.monotonic() + seconds
        with giving_up(lambda: time.monotonic() > deadline):
            self._dismiss_followers()
            ending = None
            if not ends_well or not lib.corf_is_running(self.handle):
                ending = to_error(status) if (status := lib.corf_drop_step(self.handle)) else None
            loss = to_error(status) if (status := lib.corf_stop(self.handle)) else None
        if isinstance(loss, InterruptedError) and time.monotonic() > deadline:
            loss = TimeoutError(f"gave up after {seconds:g} s: {loss}")
        # What was unsent when the communicator ended is no news to a program that knows of the end.
        is_known = ending is not None and (isinstance(ending, AbortedError) or was_raised(ending))
        return self._take_kept() or (None if is_known and str(loss) == str(ending) else loss)

    def _dismiss_followers(self) -> None:
        followers, self.followers = self.followers, []
        for follower in followers:
            follower._leave()

    def leave_unasked(self, seconds: float, *, ends_well: bool = True) -> None:
        """For a communicator that the program has not stopped, and will not call again."""
        if not ends_well:
            lib.corf_interrupt_run(self.handle)
        loss = self._take_kept() if self._has_left else self._leave(seconds, ends_well=ends_well)
        if loss is not None:
            fail_the_exit(loss)

    def __del__(self) -> None:
        # The handle is freed only here, where no other thread can be inside a call on it.
        if not self.is_inherited():
            self.leave_unasked(SECONDS_TO_LEAVE_AS_GARBAGE)
            handle, self.handle = self.handle, ffi.NULL
            lib.corf_free(handle)


_sessions: weakref.WeakSet[Session] = weakref.WeakSet()


@atexit.register
def _leave_jobs() -> None:
    """Flushes communicators that were never stopped: Python need not finalise them."""
    for session in list(_sessions):
        if session.handle and not session.is_inherited():
            session.leave_unasked(math.inf, ends_well=not has_crashed())
    set_exit_status()
