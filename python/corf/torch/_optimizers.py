"""Makes the step of a torch.optim optimizer the step of the tables whose parameters it holds.

Global hooks give the gradients to the tables, and hide them from the optimizer while it steps the
parameters that are its own.
"""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from .._errors import InterruptedError, InvalidError, TimeoutError
from .._library import lib
from .._session import OptimizerStep
from . import _holders, _optimizer_state
from ._binding import ParameterBinding, binding_of
from ._callers import called_from
from ._calls import Call
from ._cuda import hand_over
from ._dense_binding import DenseBinding
from ._holders import Optimizer
from ._rules import Group, is_known, rule_of
from ._training import ONE_STEP_A_BATCH, Training, live_trainings

Held = dict[ParameterBinding, Group]

_hidden: "weakref.WeakKeyDictionary[Optimizer, list[tuple[Any, Any]]]" = weakref.WeakKeyDictionary()


@functools.cache
def install() -> Callable[[Optimizer], None]:
    """Comes with the first binding, so that a program without any has no hooks."""
    register_optimizer_step_pre_hook(_before_step)
    register_optimizer_step_post_hook(_after_step)
    return _holders.watch(_optimizer_state.add_hooks)


def _outside_compiler(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any) -> Any:
        if torch.compiler.is_compiling():
            return torch.compiler.disable(function)(*args)
        return function(*args)

    return call


@_outside_compiler
def _before_step(optimizer: Optimizer, args: Any, kwargs: dict[str, Any]) -> Any:
    if not live_trainings:
        return None
    install()(optimizer)
    held: Held = {
        binding: group
        for group in optimizer.param_groups
        for parameter in group["params"]
        if (binding := binding_of(parameter))
    }
    for training in live_trainings:
        _refuse_scaled_gradients(training, optimizer)
        for model in training.models:
            model._refuse_strangers(optimizer)
    if not held or _is_wrapper(optimizer, held):
        return None
    closure = args[1] if len(args) > 1 else kwargs.get("closure")
    if closure is None and not is_known(optimizer):
        _step(optimizer, held)
        return None

    # As a closure it comes after the optimizer's own hooks, which may change the gradients.
    def step_after_closure() -> Any:
        loss = closure() if closure else None
        _step(optimizer, held)
        return loss

    if len(args) > 1:
        return (args[0], step_after_closure, *args[2:]), kwargs
    return args, {**kwargs, "closure": step_after_closure}


@_outside_compiler
def _after_step(optimizer: Optimizer, *_: Any) -> None:
    with torch._C.DisableTorchFunctionSubclass():
        for parameter, gradient in _hidden.pop(optimizer, ()):
            parameter.grad = gradient


def _is_wrapper(optimizer: Optimizer, held: Held) -> bool:
    """Whether it leaves the step to an optimizer within it, as Lookahead does."""
    if is_known(optimizer):
        return False
    inner = [each for each in vars(optimizer).values() if isinstance(each, Optimizer)]
    ids = {id(p) for each in inner for group in each.param_groups for p in group["params"]}
    return all(id(binding.parameter) in ids for binding in held)


def _refuse_scaled_gradients(training: Training, optimizer: Optimizer) -> None:
    if not (waiting := [each for each in training.unheld() if each.passes]):
        return
    if hasattr(optimizer, "found_inf") or called_from("torch.amp.grad_scaler", "_maybe_opt_step"):
        raise InvalidError(
            "GradScaler unscales only the gradients of an optimizer's parameters, and that of "
            f"table {waiting[0].table.name!r} is in none: give the optimizer model.parameters()"
        )


@_outside_compiler
def _step(optimizer: Optimizer, held: Held) -> None:
    with torch._C.DisableTorchFunctionSubclass(), torch.no_grad():
        # GradScaler leaves it to a fused optimizer to unscale, and to skip a step that overflowed.
        if not getattr(optimizer, "found_inf", None):
            for training in dict.fromkeys(binding.training for binding in held):
                own = {each: group for each, group in held.items() if each.training is training}
                _step_tables(training, optimizer, own)
        hidden = [(binding.parameter, binding.parameter.grad) for binding in held]
        for parameter, _ in hidden:
            parameter.grad = None
        _hidden[optimizer] = hidden


def _step_tables(training: Training, optimizer: Optimizer, held: Held) -> None:
    session, loop = training.session, training.session.loop
    if training.is_ending and training.last_stepper == id(optimizer):
        _end_step(training)
        return
    gradients = [each.parameter.grad for each in held if each.parameter.grad is not None]
    if loop and loop._is_spent():
        if any(each.any() for each in gradients):
            raise InvalidError(ONE_STEP_A_BATCH)
        return
    is_second = training.last_stepper != id(optimizer)
    if is_second and not gradients and session.optimizer_step is OptimizerStep.ENDED:
        return
    has_layers = any(isinstance(each, DenseBinding) and each.passes for each in held)
    _push(training, optimizer, held)
    # Layers must have their new values when step() returns, but a SYNC batch has only one step.
    can_wait = not has_layers or (loop and session.options.mode == lib.CORF_SYNC)
    if session.options.threads > 1:
        hand_over(session)  # the step ends when all the threads meet in comm.step()
    elif can_wait and _awaits_another(training):
        session.optimizer_step = OptimizerStep.OPEN
        training.awaits_layers = training.awaits_layers or has_layers
    else:
        _end_step(training)


def _push(training: Training, optimizer: Optimizer, held: Held) -> None:
    training.write_back()
    # Every table has its rule before any gets a push, since a table refuses those while it changes.
    _follow(optimizer, held)
    scale = getattr(optimizer, "grad_scale", None)
    unscale = 1 if scale is None else 1 / float(scale)
    factors = {each: -unscale if group.get("maximize") else unscale for each, group in held.items()}
    training.push_gradients(factors, call := Call(training.session), clear=False)
    call.push()
    training.last_stepper = id(optimizer)


def _end_step(training: Training) -> None:
    """After a time-out or Ctrl-C, a second call of the optimizer's step() goes on waiting."""
    training.is_ending = False
    try:
        training.session.step_for_optimizer()
    except (TimeoutError, InterruptedError, KeyboardInterrupt):
        training.is_ending = True
        raise


def _follow(optimizer: Optimizer, held: Held) -> None:
    rules = {}
    for binding, group in held.items():
        parameter = binding.parameter
        if binding.has_own_optimizer or not (parameter.requires_grad or parameter.grad is not None):
            continue
        if id(group) not in rules:
            rules[id(group)] = rule_of(optimizer, group, binding.table.name)
        is_first = not binding.is_stepped_by(optimizer)
        binding.follow(optimizer, rules[id(group)], float(group["lr"]))
        _optimizer_state.take_entry(optimizer, binding, is_first=is_first)


def _awaits_another(training: Training) -> bool:
    """Whether a second optimizer has gradients for this step, as SparseAdam's partner does."""
    waiting = [each for each in training.parameters if each.passes]
    held = _holders.held_ids() if waiting else ()
    return any(id(each.parameter) in held and each.parameter.grad is not None for each in waiting)
