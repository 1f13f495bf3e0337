"""Tells who is calling, for the few places where PyTorch asks one question to two ends."""

import sys
from types import FrameType

_DEPTH = 12


def called_from(module: str, function: str | None = None) -> bool:
    """Whether one of the nearest callers is in this module, and is `function` if that is given."""
    frame: FrameType | None = sys._getframe(1)
    for _ in range(_DEPTH):
        if frame is None:
            break
        if frame.f_globals.get("__name__") == module and function in (None, frame.f_code.co_name):
            return True
        frame = frame.f_back
    return False
