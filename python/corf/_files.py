"""Tables to and from files, through libcorf-io."""

import functools
import os
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from ._errors import Error, InvalidError
from ._library import CData, callback, check, ffi, fill, from_text, load, to_text

FilePath: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Progress: TypeAlias = Callable[[str, int, int], object]

_OPTION = (
    r"(?<!\S)--(?P<option>format|vocab|since-step|keys|key-tensor|tensor|decimal|values-only"
    r"|paddle-rule|paddle-dim)\b(?: (?P<value>,|(?:csv|glove|none|int|text|mixed)\b))?"
)


@dataclass(frozen=True)
class FileReport:
    """What a save or a load did."""

    format: str
    rows: int  # in the file; for a dense table, values
    step: int  # saving: as `since_step`, gives every change that this file lacks
    unnamed_keys: int  # saving: keys written as numbers, since `vocab` lacks their words
    skipped_lines: int  # loading: titles and comments in a text file
    unended_files: int  # loading: text files whose last line has no line end, as if cut short
    repeated_keys: int  # loading: at least this many rows have the key of an earlier one


@functools.cache
def _library() -> Any:
    """Loaded at its first use: training needs none of the libraries that it brings."""
    return load("libcorf-io.so.0")


def _show_progress(context: CData, stage: CData, done: int, total: int) -> bool:
    # Called even with no one to tell, since entering Python is what notices Ctrl-C.
    if (progress := ffi.from_handle(context)) is not None:
        progress(from_text(stage), done, total)
    return True


_progress = callback("bool(void *, char *, uint64_t, uint64_t)", _show_progress, ends_with=False)


def path_text(path: FilePath, what: str) -> str:
    """The path as a str that to_text() turns into its bytes, whatever the locale."""
    try:
        return os.fsencode(path).decode("utf-8", "surrogateescape")
    except TypeError:
        raise InvalidError(f"{what} must be a path, not {type(path).__name__}") from None


def _warn(path: FilePath, report: CData) -> None:
    doubts = []
    if report.unended_files:
        doubts.append(
            "the last line has no line end; if the file was cut short, its last value may be "
            "wrong and rows are missing"
        )
    if report.repeated_keys:
        doubts.append(
            f"keys repeat, in at least {report.repeated_keys} of the {report.rows} rows; "
            "the table keeps one row for each key"
        )
    if report.zeroed_rows:
        doubts.append(
            f"{report.zeroed_rows} of the rows or blocks held a NaN or an infinity, first that of "
            f"key {int(ffi.cast('int64_t', report.first_zeroed_key))}; the file has 0 for those "
            "numbers, and no optimizer state there"
        )
    for doubt in doubts:
        warnings.warn(f"corf: {os.fsdecode(path)!r}: {doubt}", RuntimeWarning, stacklevel=4)


def _with_keywords(message: str, path: str) -> str:
    """The library's advice names the options of `corf dump` and `corf restore`."""

    def keyword(match: re.Match[str]) -> str:
        if match["option"] is None:
            return match[0]
        name = match["option"].replace("-", "_")
        value = f'"{match["value"]}"' if match["value"] else ""
        return f"{name}={True if name == 'values_only' else value}"

    return re.sub(f"{_OPTION}|{re.escape(path)}", keyword, message)


def transfer(
    function: str,
    subject: Sequence[Any],
    path: FilePath,
    *,
    progress: Progress | None = None,
    vocab: FilePath | None = None,
    keys: str = "auto",
    decimal: str | None = None,
    **fields: Any,
) -> FileReport:
    """Calls a function of corf_io.h with `subject`, the path, and the rest as its options."""
    io = _library()
    options = ffi.new("corf_io_options *")
    io.corf_io_options_init(options, ffi.sizeof(options[0]))
    check(io.corf_parse_key_form(to_text(keys, "keys"), ffi.addressof(options, "keys")))
    if decimal not in (None, ".", ","):
        raise InvalidError(f"decimal must be '.' or ',', not {decimal!r}")
    context = ffi.new_handle(progress)
    _strings = fill(
        options,
        progress=_progress,
        context=context,
        vocab=None if vocab is None else path_text(vocab, "vocab"),
        decimal=decimal and decimal.encode(),
        **fields,
    )
    name, report = to_text(path_text(path, "the file"), "a path"), ffi.new("corf_io_report *")
    try:
        check(getattr(io, function)(*subject, name, options, report))
    except Error as error:
        error.args = (_with_keywords(str(error), path_text(path, "the file")),)
        raise
    counts = report.rows, report.step, report.unnamed_keys, report.skipped_lines
    done = FileReport(from_text(report.format), *counts, report.unended_files, report.repeated_keys)
    _warn(path, report)
    return done
