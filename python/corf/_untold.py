"""Telling a program of lost work when it has no call left that could fail."""

import ctypes
import os
import sys

from ._errors import Error

_failed_pid: int | None = None


def tell_beside(error: BaseException, loss: Error) -> None:
    """`error` is leaving a `with` block. If it stands for success, the loss takes its place."""
    if isinstance(error, GeneratorExit):
        fail_the_exit(loss)  # what a generator raises as it is collected is ignored
    elif isinstance(error, SystemExit) and error.code in (None, 0):
        raise loss
    else:
        print(f"corf: work was also lost: {type(loss).__name__}: {loss}", file=sys.stderr)


def fail_the_exit(error: Error) -> None:
    """For a communicator that has gone without a stop(), and has lost work."""
    global _failed_pid
    _failed_pid = os.getpid()
    print(
        "corf: a communicator that was not stopped has lost work, so this process will exit "
        f"with status 1: {type(error).__name__}: {error}",
        file=sys.stderr,
        flush=True,
    )


def set_exit_status() -> None:
    """Call it from an atexit handler.

    Such a handler cannot change the status, and os._exit() would skip the other handlers and leave
    files unflushed. So the C library is told to call _exit(1) once Python has finalised.
    """
    if _failed_pid == os.getpid():
        libc = ctypes.CDLL(None)
        libc["__cxa_atexit"](libc["_exit"], ctypes.c_void_p(1), None)
