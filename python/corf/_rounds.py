"""Federated rounds: a trainer's side, and that of a program that decides who joins."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any

from ._errors import InvalidError
from ._library import CData, check, choose, ffi, fill, from_text, lib, to_number
from ._session import Session

_VERDICTS = {"join": lib.CORF_JOIN, "wait": lib.CORF_WAIT, "finish": lib.CORF_FINISH}
_SELECTIONS = {
    name: getattr(lib, f"CORF_SELECT_{name.upper()}")
    for name in ("all", "random", "fastest", "custom")
}


@dataclass(frozen=True)
class RoundOrder:
    """What a trainer is told: `verdict` is "join", "wait" or "finish"."""

    verdict: str
    round: int
    local_steps: int


@dataclass(frozen=True)
class RoundReport:
    """What a trainer has reported."""

    name: str
    device: str
    samples: int
    compute: float
    bandwidth: float
    loss: float
    accuracy: float


class Rounds:
    """A trainer's part in the rounds, as comm.rounds() returns it."""

    def __init__(self, session: Session, select: str, **options: Any) -> None:
        self._session = session
        self._options = ffi.new("corf_round_options *")
        selection = choose("select", select, _SELECTIONS)
        lib.corf_round_options_init(self._options, ffi.sizeof(self._options[0]))
        fill(self._options, select=selection, **options)

    def next(
        self,
        samples: int,
        *,
        device: str = "",
        compute: float = 0,
        bandwidth: float = 0,
        loss: float = math.nan,
        accuracy: float = math.nan,
    ) -> RoundOrder:
        """Reports, and waits for the next round. To join it: pull, train, push and comm.step()."""
        session = self._session
        report, order = ffi.new("corf_round_report *"), ffi.new("corf_round_order *")
        speeds = {"compute": compute, "bandwidth": bandwidth}
        _strings = fill(
            report, samples=samples, device=device, loss=loss, accuracy=accuracy, **speeds
        )
        session.before_change()
        check(lib.corf_round_next(session.handle, self._options, report, order))
        session.pull()
        verdict = next(name for name, number in _VERDICTS.items() if number == order.verdict)
        return RoundOrder(verdict, order.round, order.local_steps)


def _report_of(struct: CData) -> RoundReport:
    name, device, *numbers = (getattr(struct, field.name) for field in fields(RoundReport))
    return RoundReport(from_text(name), from_text(device), *numbers)


def reports_by_round(session: Session) -> Iterator[tuple[int, list[RoundReport]]]:
    number, count = ffi.new("uint64_t *"), ffi.new("size_t *")
    while True:
        structs = ffi.new("corf_round_report **")
        try:
            status = lib.corf_round_reports(session.handle, number, structs, count)
            check(lib.CORF_OK if status == lib.CORF_DONE else status)
            if status == lib.CORF_DONE:
                return
            reports = [_report_of(structs[0][i]) for i in range(count[0])]
        finally:
            lib.corf_release(structs[0])
        yield number[0], reports


def decide(session: Session, number: int, choices: Mapping[str, str | int]) -> None:
    structs = ffi.new("corf_round_choice[]", len(choices))
    strings = []
    for struct, (name, choice) in zip(structs, choices.items(), strict=True):
        if isinstance(choice, str):
            strings += fill(struct, name=name, verdict=choose("a verdict", choice, _VERDICTS))
        elif not choice:
            raise InvalidError(f"{name!r} cannot run {choice!r} local steps: tell it to 'wait'")
        else:
            strings += fill(struct, name=name, verdict=lib.CORF_JOIN, local_steps=choice)
    number = to_number("uint64_t", number, "the round")
    check(lib.corf_round_decide(session.handle, number, structs, len(structs)))
