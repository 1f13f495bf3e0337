"""One start of a communicator: the C handle, which its tables and loops keep alive."""

import atexit
import contextlib
import os
import time
import warnings
import weakref

from ._errors import Error, InterruptedError, RolledBackError
from ._library import CData, check, ffi, giving_up, lib

# Ctrl-C must not be followed by a long wait for servers that do not answer.
SECONDS_TO_LEAVE_IN_A_HURRY = 0.5


class Follower:
    """Holds pulls or gradients of its own, and so must keep in step with the communicator."""

    def _before_change(self) -> None:
        """What a pull would see is about to change."""

    def _push(self) -> None:
        """The step is about to end, or its pushes to be flushed."""

    def pull(self) -> None:
        """A step begins."""

    def _drop(self) -> None:
        """The step is discarded."""

    def _leave(self) -> None:
        """The communicator is about to leave without its unfinished step. Raises no Error."""


class Session:
    def __init__(self, handle: CData, options: CData) -> None:
        self.handle = handle
        self.options = options
        self.followers: list[Follower] = []
        self.has_written = False  # to a table, since a loader last cleared this
        self._step_lacks_pull = False
        self._untold_rollback: str | None = None
        self._pid = os.getpid()
        _sessions.add(self)

    def is_inherited(self) -> bool:
        """Whether this process is a forked child of the one that started it."""
        return os.getpid() != self._pid

    def before_change(self) -> None:
        for follower in self.followers:
            follower._before_change()

    def push(self) -> None:
        self.before_change()
        for follower in self.followers:
            follower._push()

    def pull(self) -> None:
        for follower in self.followers:
            follower.pull()

    def drop(self) -> None:
        for follower in self.followers:
            follower._drop()

    def step(self) -> None:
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
        try:
            check(lib.corf_step(self.handle))
        except RolledBackError as error:
            return str(error)
        return None

    def stop(self) -> None:
        try:
            if lib.corf_is_running(self.handle):
                self.push()
        except BaseException as error:
            self.abandon(hurry=isinstance(error, KeyboardInterrupt))
            raise
        self.followers = []
        check(lib.corf_stop(self.handle))

    def abandon(self, *, hurry: bool) -> Error | None:
        """Leaves without the unfinished step. Returns what went wrong, if anything did."""
        deadline = time.monotonic() + SECONDS_TO_LEAVE_IN_A_HURRY
        with giving_up(lambda: hurry and time.monotonic() > deadline):
            self._dismiss_followers()
            with contextlib.suppress(Error):
                check(lib.corf_drop_step(self.handle))
            try:
                check(lib.corf_stop(self.handle))
            except Error as error:
                return error
        return None

    def _dismiss_followers(self) -> None:
        followers, self.followers = self.followers, []
        for follower in followers:
            follower._leave()

    def __del__(self) -> None:
        # The handle is freed only here, where no other thread can be inside a call on it.
        if not self.is_inherited():
            self._dismiss_followers()
            handle, self.handle = self.handle, ffi.NULL
            lib.corf_free(handle)


_sessions: weakref.WeakSet[Session] = weakref.WeakSet()


@atexit.register
def _leave_jobs() -> None:
    """Flushes communicators that were never stopped: Python need not finalise them."""
    for session in list(_sessions):
        if session.handle and not session.is_inherited() and lib.corf_is_running(session.handle):
            error = session.abandon(hurry=False)
            if error is not None and not isinstance(error, InterruptedError):
                warnings.warn(f"corf: {error}", RuntimeWarning, stacklevel=1)
