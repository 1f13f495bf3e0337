"""Derives the binding's cffi declarations from the public C headers, when the package is built."""

import re
from collections.abc import Iterable
from pathlib import Path

import cffi

# What cffi's parser does not take, in the order in which it is removed.
NOT_DECLARATIONS = (
    r"/\*.*?\*/",
    r"^#ifdef __cplusplus$.*?^#endif$",
    r"^static inline .*?^}$",
    r"^#(?!define \w+ \d+ *$)(?:\\\n|[^\n])*",  # it does take plain numbers
)


def declarations(header: str) -> str:
    """The types and the exported functions of a header."""
    for pattern in NOT_DECLARATIONS:
        header = re.sub(pattern, "", header, flags=re.DOTALL | re.MULTILINE)
    return header


def write_module(headers: Iterable[Path], module: Path) -> None:
    """Writes a module whose `ffi` knows all that the headers declare."""
    ffi = cffi.FFI()
    for header in headers:
        ffi.cdef(declarations(header.read_text(encoding="utf-8")))
    ffi.set_source("corf._declarations", None)
    ffi.emit_python_code(str(module))
