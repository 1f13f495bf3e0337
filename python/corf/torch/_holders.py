"""Knows the process's torch.optim optimizers, also before their first step.

PyTorch has global hooks for steps, but none for an optimizer's creation. Corf needs that to leave
gradients to the optimizer that will take them, and to load a state that comes before any step.
"""

import functools
import gc
import weakref
from collections.abc import Callable
from typing import Any

import torch

Optimizer = torch.optim.Optimizer

_optimizers: "weakref.WeakSet[Optimizer]" = weakref.WeakSet()


def optimizers() -> list[Optimizer]:
    return list(_optimizers)


def held_ids() -> set[int]:
    """The ids of all parameters that any optimizer holds."""
    if not _optimizers:
        return set()
    groups = [group for optimizer in optimizers() for group in optimizer.param_groups]
    return {id(parameter) for group in groups for parameter in group["params"]}


def watch(on_new: Callable[[Optimizer], None]) -> Callable[[Optimizer], None]:
    """Calls on_new() once for each optimizer that there is or will be.

    Returns the function that tells it of one that was copied or unpickled.
    """

    def meet(optimizer: Optimizer) -> None:
        # A proxy such as Lightning's is an Optimizer by its class alone.
        if optimizer not in _optimizers and "param_groups" in vars(optimizer):
            _optimizers.add(optimizer)
            on_new(optimizer)

    add_param_group = Optimizer.add_param_group

    @functools.wraps(add_param_group)
    def add_and_meet(optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
        add_param_group(optimizer, *args, **kwargs)
        meet(optimizer)

    Optimizer.add_param_group = add_and_meet  # type: ignore[method-assign,assignment]
    for each in gc.get_objects():
        if issubclass(type(each), Optimizer):
            meet(each)
    return meet
