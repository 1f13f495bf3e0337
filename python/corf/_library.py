"""Loads libcorf, and carries strings, structs, failures and Ctrl-C between it and Python.

cffi releases the GIL around every call.
"""

import collections
import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from types import TracebackType
from typing import Any, TypeAlias

from _corf_programs import NATIVE, missing_libraries

from ._errors import BY_STATUS, Error, InvalidError

try:
    from ._declarations import ffi as ffi
except ModuleNotFoundError as error:
    if error.name != "corf._declarations":
        raise
    raise ImportError("corf is not built: run `pip install .` at the top of its source") from None

CData: TypeAlias = Any


def load(library: str) -> Any:
    """Opens a library that the package ships."""
    try:
        return ffi.dlopen(os.path.join(NATIVE, library), ffi.RTLD_NOW | ffi.RTLD_NODELETE)
    except OSError as error:
        raise ImportError(f"cannot load {library}: {missing_libraries(library) or error}") from None


lib = load("libcorf.so.0")


class _Wait(threading.local):
    """Why this thread's wait inside the library ends early."""

    raised: BaseException | None = None
    give_up: Callable[[], bool] | None = None


_wait = _Wait()
_raised_messages: collections.deque[str] = collections.deque(maxlen=256)


def _keep_exception(_: type, error: BaseException, traceback: TracebackType | None) -> None:
    _wait.raised = error.with_traceback(traceback)


def callback(signature: str, function: Callable[..., bool], *, ends_with: bool) -> CData:
    """A C function that ends a call when `function` raises; check() then raises that again."""
    return ffi.callback(signature, function, error=ends_with, onerror=_keep_exception)


def _interrupted(_context: CData) -> bool:
    # Entering Python is what runs pending signal handlers, so KeyboardInterrupt is raised here.
    return _wait.raised is not None or (_wait.give_up is not None and _wait.give_up())


interrupted = callback("bool(void *)", _interrupted, ends_with=True)


@contextlib.contextmanager
def giving_up(when: Callable[[], bool]) -> Iterator[None]:
    """This thread's waits raise InterruptedError once `when()` is true."""
    outer, _wait.give_up = _wait.give_up, when
    try:
        yield
    finally:
        _wait.give_up = outer


def check(status: int) -> None:
    """Raises what a signal handler raised during the call, or else the call's failure."""
    if (raised := _wait.raised) is not None:
        _wait.raised = None
        raise raised
    if status:
        _raised_messages.append(from_text(lib.corf_last_error()))
        raise to_error(status)


def to_error(status: int) -> Error:
    """The failure of this thread's last call."""
    message = from_text(lib.corf_last_error())
    return BY_STATUS.get(from_text(lib.corf_status_name(status)), Error)(message)


def was_raised(error: Error) -> bool:
    """Whether check() has lately raised the same."""
    return str(error) in _raised_messages


def from_text(pointer: CData) -> str:
    return str(ffi.string(pointer), "utf-8", "surrogateescape")


def to_text(text: str, what: str) -> bytes:
    if not isinstance(text, str):
        raise InvalidError(f"{what} must be a str, not {type(text).__name__}")
    if "\0" in text:
        raise InvalidError(f"{what} must not contain a NUL character: {text!r}")
    return text.encode("utf-8", "surrogateescape")


def to_number(ctype: str, value: Any, what: str) -> Any:
    """The value as C takes it, or an error that names it."""
    try:
        return ffi.new(f"{ctype}[]", [value])[0]  # a lone None would be taken for 0
    except (TypeError, ValueError, OverflowError, RuntimeError):  # the last is PyTorch's
        raise InvalidError(f"{what} cannot be {value!r}") from None


def fill(struct: CData, **fields: Any) -> list[CData]:
    """Sets the fields that are not None. Returns the strings, which must outlive the struct."""
    strings = []
    for name, value in fields.items():
        if value is None:
            continue
        try:
            if isinstance(value, str):
                strings.append(ffi.new("char[]", to_text(value, name)))
                setattr(struct, name, strings[-1])
            else:
                setattr(struct, name, value)
        except AttributeError:
            raise InvalidError(f"there is no option {name!r}") from None
        except (TypeError, OverflowError):
            raise InvalidError(f"{name} cannot be {value!r}") from None
    return strings


class Options:
    """A corf_options, with the strings that it points to."""

    def __init__(self, **fields: Any) -> None:
        self.struct = ffi.new("corf_options *")
        lib.corf_options_init(self.struct, ffi.sizeof(self.struct[0]))
        self._strings = fill(self.struct, interrupted=interrupted, **fields)


def choose(what: str, name: str, choices: dict[str, int]) -> int:
    """The constant for a name, in either case."""
    if not isinstance(name, str) or name.lower() not in choices:
        raise InvalidError(f"{what} must be one of {', '.join(choices)}, not {name!r}")
    return choices[name.lower()]


def take_bytes(pointer: CData, size: int) -> bytes:
    """Copies and frees what the library allocated for its caller."""
    try:
        return bytes(ffi.buffer(pointer, size)) if size else b""
    finally:
        lib.corf_release(pointer)
