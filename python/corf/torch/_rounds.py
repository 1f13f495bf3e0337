"""Rounds: lookups that wait for one another, so that a model's fields share one round trip."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from .._session import Session
from ._calls import Call

if TYPE_CHECKING:
    from ._autograd import Forecast

# Bounds what a program holds that looks up rows and never uses them.
_MOST_WAITING = 1024


class Cell:
    """A tensor that a round will produce. It has its `value` once the round is done."""

    __slots__ = ("value",)

    value: torch.Tensor


class Round:
    """Lookups that will be pulled together, and the work that then follows on their results.

    Whoever adds to a round holds its lock, and has seen that it is not done.
    """

    def __init__(self, session: Session, lock: "threading.RLock") -> None:
        self.session = session
        self.lock = lock
        self.lookups: list[Any] = []
        self.cells: list[Cell] = []  # one for each lookup
        self.afterwards: list[tuple[Cell, Callable[[], torch.Tensor]]] = []
        self.forecast: Forecast | None = None
        self.done = False
        self.is_ready = False  # done, and its results need no finish() on any stream

    def pull(self) -> list[torch.Tensor]:
        call = Call(self.session)
        results = [lookup.request(call) for lookup in self.lookups]
        call.pull()
        pairs = zip(self.lookups, results, strict=True)
        return [lookup.delivered(rows) for lookup, rows in pairs]

    def finish(self) -> None:
        """After a failure the round still waits, and the next use of a result tries again."""
        with self.lock:
            if self.done:
                return
            if torch.is_inference_mode_enabled():  # the results may be used outside it
                with torch.inference_mode(False):
                    self._complete()
            else:
                self._complete()
            self.done = True
            self.is_ready = type(self) is Round
            self.lookups, self.cells, self.afterwards, self.forecast = [], [], [], None

    def _complete(self) -> None:
        for cell, rows in zip(self.cells, self.pull() if self.lookups else (), strict=True):
            cell.value = rows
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
