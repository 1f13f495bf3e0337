"""Rounds: lookups that wait for one another, so that a model's fields share one round trip."""

import contextlib
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from .._session import Session
from ._calls import HOST, Call

if TYPE_CHECKING:
    from ._autograd import Forecast

# Bounds what a program holds that looks up rows and never uses them.
_MOST_WAITING = 1024


def _outside_inference_mode() -> contextlib.AbstractContextManager[Any]:
    """Results may be used outside it, whatever the mode of the code that first needs them."""
    is_on = torch.is_inference_mode_enabled()
    return torch.inference_mode(False) if is_on else contextlib.nullcontext()


class Cell:
    """A tensor that a round will produce. It has its `value` once the round is done."""

    __slots__ = ("_columns", "value")

    value: torch.Tensor

    def take_later(self, matrix: torch.Tensor, first: int, count: int) -> None:
        """Its value is these columns, which are copied only if someone asks for them."""
        self._columns = matrix, first, count

    def __getattr__(self, name: str) -> torch.Tensor:
        if name != "value":
            raise AttributeError(name)
        matrix, first, count = self._columns
        columns = matrix.narrow(1, first, count)
        with _outside_inference_mode():
            self.value = columns.clone(memory_format=torch.contiguous_format)
        return self.value


class Destination(NamedTuple):
    """A matrix for some lookups' results, with the column at which each begins."""

    matrix: torch.Tensor
    columns: dict[Cell, int]


class Round:
    """Lookups that will be pulled together, and the work that then follows on their results.

    Whoever adds to a round holds its lock, and has seen that it is not done.
    """

    def __init__(self, session: Session, lock: "threading.RLock") -> None:
        self.session = session
        self.lock = lock
        self.lookups: dict[Cell, Any] = {}
        self.afterwards: list[tuple[Cell, Callable[[], torch.Tensor]]] = []
        self.forecast: Forecast | None = None
        self.done = False
        self.is_ready = False  # done, and its results need no finish() on any stream

    def pull(self, destination: Destination | None) -> None:
        """Gives the lookups' cells their values."""
        call, (matrix, columns) = Call(self.session), destination or (None, {})
        own = []
        for cell, lookup in self.lookups.items():
            if matrix is not None and cell in columns:
                lookup.request(call, matrix, columns[cell], matrix.shape[1])
            else:
                rows = torch.empty(lookup.shape, dtype=torch.float32, device=HOST)
                lookup.request(call, rows)
                own.append((cell, rows, lookup.device))
        call.pull()
        for cell, rows, device in own:
            cell.value = rows if device == HOST else rows.to(device)
        if matrix is not None:
            unchanged = torch._lazy_clone(matrix)  # whatever the program does to the matrix
            for cell, first in columns.items():
                cell.take_later(unchanged, first, self.lookups[cell].shape[1])

    def finish(self, destination: Destination | None = None) -> None:
        """After a failure the round still waits, and the next use of a result tries again."""
        with self.lock:
            if self.done:
                return
            with _outside_inference_mode():
                self._complete(destination)
            self.done = True
            self.is_ready = type(self) is Round
            self.lookups, self.afterwards, self.forecast = {}, [], None

    def _complete(self, destination: Destination | None) -> None:
        self.pull(destination)
        if self.afterwards:
            with torch._C._DisableAutocast():  # the work has been cast already
                for cell, work in self.afterwards:
                    cell.value = work()


class Rounds:
    """The open round of the host, or of one of a GPU's streams."""

    def __init__(self, new_round: Callable[[Session, Any], Round] = Round) -> None:
        self.lock = threading.RLock()
        self._new_round = new_round
        self._round: Round | None = None

    def open(self, session: Session) -> Round:
        """The round for one more lookup. The caller holds the lock."""
        if self._round is not None and len(self._round.lookups) >= _MOST_WAITING:
            self._round.finish()
        if self._round is None or self._round.done:
            self._round = self._new_round(session, self.lock)
        return self._round

    def finish(self) -> None:
        """Must come before anything changes what a pull would see."""
        if (round_ := self._round) is not None and not round_.is_ready:
            round_.finish()
