"""The table's optimizer that does what a group of a torch.optim optimizer says."""

import functools
import inspect
from collections.abc import Callable, Hashable
from typing import Any, cast

import torch

from .._definitions import SGD, Adagrad, Adam, Optimizer
from .._errors import InvalidError

Group = dict[str, Any]

WAYS_OUT = (
    "or give the embeddings one of Corf's, which has its own rate, and keep the other "
    'parameters local: convert(comm, model, optimizer=corf.Adagrad(0.05), layers="local")'
)

# Settings that the servers' optimizers lack. OneCycleLR and CyclicLR add max_momentum to a group.
_UNSUPPORTED = {
    "dampening": "dampening=0",
    "lr_decay": "a scheduler in place of lr_decay",
    "amsgrad": "amsgrad=False",
    "differentiable": "differentiable=False",
    "max_momentum": "cycle_momentum=False in the scheduler",
}


@functools.lru_cache(256)
def _make(kind: Callable[..., Optimizer], *args: Any, **settings: Any) -> Optimizer:
    """Every step asks for each group's rule. The same object is quicker to get, and to compare."""
    return kind(*args, **settings)


def _sgd(group: Group) -> Optimizer:
    decay, nesterov = float(group["weight_decay"]), bool(group["nesterov"])
    return _make(SGD, 0, float(group["momentum"]), weight_decay=decay, nesterov=nesterov)


def _adagrad(group: Group) -> Optimizer:
    start, decay = float(group["initial_accumulator_value"]), float(group["weight_decay"])
    return _make(Adagrad, 0, start, float(group["eps"]), weight_decay=decay)


def _adam(group: Group, decoupled: bool = False) -> Optimizer:
    betas = float(group["betas"][0]), float(group["betas"][1])
    decay = float(group.get("weight_decay", 0))
    decoupled = decoupled or group.get("decoupled_weight_decay", False)
    return _make(Adam, 0, betas, float(group["eps"]), decay, decoupled=decoupled and decay != 0)


# AdamW comes before Adam, of which it is a subclass.
_KINDS: dict[type[torch.optim.Optimizer], Callable[[Group], Optimizer]] = {
    torch.optim.SGD: _sgd,
    torch.optim.Adagrad: _adagrad,
    torch.optim.AdamW: functools.partial(_adam, decoupled=True),
    torch.optim.Adam: _adam,
    torch.optim.SparseAdam: _adam,
}


@functools.cache
def _translator(kind: Any) -> Callable[[Group], Optimizer] | None:
    """A subclass counts only if it has left step() alone."""
    for known, translate in _KINDS.items():
        if issubclass(kind, known) and inspect.unwrap(kind.step) is inspect.unwrap(known.step):
            return translate
    return None


def is_known(optimizer: torch.optim.Optimizer) -> bool:
    return _translator(cast(Hashable, type(optimizer))) is not None


def rule_of(optimizer: torch.optim.Optimizer, group: Group, table: str) -> Optimizer:
    """Its rate is 0, since that travels with each push. `table` is for errors."""
    name = type(optimizer).__name__
    if (translate := _translator(cast(Hashable, type(optimizer)))) is None:
        raise InvalidError(
            f"the servers cannot run {name} on table {table!r}: use torch.optim's SGD, Adagrad, "
            f"Adam, AdamW or SparseAdam, {WAYS_OUT}"
        )
    for setting, advice in _UNSUPPORTED.items():
        if group.get(setting):
            raise InvalidError(
                f"the servers cannot run {name} with {setting} on table {table!r}: use {advice}, "
                f"{WAYS_OUT}"
            )
    return translate(group)
