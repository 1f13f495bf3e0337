"""Telling a program that ends of its own accord from one that is cut short."""

import inspect
import itertools
import signal
import sys
import traceback
from types import FrameType

# A program sets these for itself, as a limit on its time.
_TIMER_SIGNALS = (signal.SIGALRM, signal.SIGVTALRM, signal.SIGPROF)


def is_voluntary(error: BaseException) -> bool:
    """Whether an exception is only the way in which a program ends well."""
    if not isinstance(error, SystemExit):
        return isinstance(error, GeneratorExit)
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return not error.code and not any(map(_handles_outside_signal, frames))


def _handles_outside_signal(frame: FrameType) -> bool:
    """Python calls a handler with a signal's number and the frame that it has interrupted.

    The arguments tell that call from an ordinary one of the same function, and they still do after
    the handler has put another in its place.
    """
    names, rest_name, _, values = inspect.getargvalues(frame)
    arguments = [values.get(name) for name in names]
    if rest_name is not None and isinstance(rest := values.get(rest_name), tuple):
        arguments += rest
    return frame.f_back is not None and any(
        caller is frame.f_back and isinstance(number, int) and number not in _TIMER_SIGNALS
        for number, caller in itertools.pairwise(arguments)
    )


def has_crashed() -> bool:
    """Whether an uncaught exception is ending the process. At a prompt, none does."""
    return hasattr(sys, "last_value") and not hasattr(sys, "ps1")
