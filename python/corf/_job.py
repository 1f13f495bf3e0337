"""Looking at a job, and ending it, without joining it."""

import json
from typing import Any

from ._files import FilePath, path_text
from ._library import Options, check, ffi, from_text, lib, to_text


def _ask_job(function: Any, options: Options) -> dict[str, Any]:
    text = ffi.new("char **")
    try:
        check(function(options.struct, text))
        return dict(json.loads(from_text(text[0])))
    finally:
        lib.corf_release(text[0])


def _visit(
    coordinator: str | None, timeout: float, secret_file: FilePath | None, no_encrypt: bool
) -> Options:
    path = None if secret_file is None else path_text(secret_file, "secret_file")
    return Options(
        coordinator=coordinator, timeout=timeout, secret_file=path, no_encrypt=no_encrypt
    )


def job_status(
    coordinator: str | None = None,
    *,
    timeout: float = 10,
    secret_file: FilePath | None = None,
    no_encrypt: bool = False,
) -> dict[str, Any]:
    """A job's members, health, tables and recent events, as `corf status --json` gives them."""
    return _ask_job(lib.corf_job_status, _visit(coordinator, timeout, secret_file, no_encrypt))


def job_verify(
    coordinator: str | None = None,
    *,
    timeout: float = 300,
    secret_file: FilePath | None = None,
    no_encrypt: bool = False,
) -> dict[str, Any]:
    """As job_status(), after comparing all copies of every row. Its "verified" has the result."""
    return _ask_job(lib.corf_job_verify, _visit(coordinator, timeout, secret_file, no_encrypt))


def job_drain(
    coordinator: str | None = None,
    *,
    server: str,
    timeout: float = 300,
    secret_file: FilePath | None = None,
    no_encrypt: bool = False,
) -> None:
    """Returns when a server has handed its partitions to the others and has gone.

    Training goes on. So does the handover, if this times out.
    """
    options = _visit(coordinator, timeout, secret_file, no_encrypt)
    check(lib.corf_job_drain(options.struct, to_text(server, "a server's name")))


def job_stop(
    coordinator: str | None = None,
    *,
    timeout: float = 300,
    secret_file: FilePath | None = None,
    no_encrypt: bool = False,
    discard: bool = False,
) -> None:
    """Ends a job, after a checkpoint if it has a folder for them and `discard` is false.

    Without `discard`, it refuses to end a job with tables that nothing has saved or can save.
    """
    options = _visit(coordinator, timeout, secret_file, no_encrypt)
    check(lib.corf_job_end(options.struct, lib.CORF_END_DISCARD if discard else lib.CORF_END_PLAIN))
