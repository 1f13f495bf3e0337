"""One exception for each failing status of corf.h."""

import builtins
from typing import ClassVar


class Error(Exception):
    """The base of Corf's exceptions. `status` is the name that C has for it, without CORF_."""

    status: ClassVar[str] = "UNKNOWN"


class InvalidError(Error, ValueError):
    """A bad argument; nothing changed."""

    status = "INVALID"


class NotFoundError(Error, LookupError):
    """No such table, member or entry."""

    status = "NOT_FOUND"


class ConflictError(Error):
    """Disagrees with what the job has fixed."""

    status = "CONFLICT"


class TimeoutError(Error, builtins.TimeoutError):
    """A deadline passed."""

    status = "TIMEOUT"


class UnavailableError(Error):
    """A process, or the job, is gone."""

    status = "UNAVAILABLE"


class RestartedError(Error):
    """The peer is another incarnation."""

    status = "RESTARTED"


class AbortedError(Error):
    """abort(), stop(), or a batch that keeps failing."""

    status = "ABORTED"


class InterruptedError(Error):
    """A wait was cut short. Ctrl-C raises KeyboardInterrupt instead."""

    status = "INTERRUPTED"


class EvictedError(Error):
    """The job has gone on without this member."""

    status = "EVICTED"


class RolledBackError(Error):
    """The job went back to a checkpoint."""

    status = "ROLLED_BACK"


class MembershipChangedError(Error):
    """The trainers changed: in a collective, or in a job that is not elastic."""

    status = "MEMBERSHIP_CHANGED"


class LimitError(Error):
    """Past a documented limit or a memory budget."""

    status = "LIMIT"


class NoMemoryError(Error, MemoryError):
    """An allocation failed."""

    status = "NO_MEMORY"


class IOError(Error, OSError):
    """A file or a socket failed."""

    status = "IO"


class CorruptError(Error):
    """Stored or received data is damaged."""

    status = "CORRUPT"


class DeniedError(Error):
    """The job does not admit this process."""

    status = "DENIED"


class ForkedError(Error):
    """The communicator belongs to the parent process."""

    status = "FORKED"


class RollbackWarning(RuntimeWarning):
    """The job went back to its last checkpoint, and a batch loop redoes the work since."""


BY_STATUS = {error.status: error for error in Error.__subclasses__()}
