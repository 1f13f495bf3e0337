"""Entries in the job's state that say which of its starting values a table has been given.

Every trainer initialises and loads the model, and so does each that is restarted or resumes the
job. The marks let such a write count once. They go back with the tables in a rollback.
"""

import contextlib
from typing import NamedTuple

from .._arrays import keys
from .._communicator import Communicator

# Once this is in the job's state, a restarted program passes over the batches that were trained.
HAS_LOOPED = "corf.looped"


class Mark(NamedTuple):
    step: int  # the global step at the time
    among_many: bool  # there were other trainers
    content: str  # what was written, where that varies


class Marks:
    """Those of one table."""

    def __init__(self, comm: Communicator, table: str) -> None:
        self._comm = comm
        self._prefix = f"corf.wrote.{int(keys(table)) % 2**64:016x}."  # a name may be too long

    def get(self, name: str) -> Mark | None:
        if (value := self._comm.state.get(self._prefix + name)) is None:
            return None
        step, among_many, content = value.decode().split(" ", 2)
        return Mark(int(step), among_many == "1", content)

    def set(self, name: str, content: str = "") -> None:
        comm = self._comm
        value = f"{comm.global_step} {int(comm.world_size > 1)} {content}"
        comm.state[self._prefix + name] = value.encode()

    def discard(self, name: str) -> None:
        with contextlib.suppress(KeyError):
            del self._comm.state[self._prefix + name]

    def clear(self) -> None:
        for name in [name for name in self._comm.state if name.startswith(self._prefix)]:
            self.discard(name.removeprefix(self._prefix))
