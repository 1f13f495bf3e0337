"""Changes what a parameter is, while every module, optimizer and list that has it keeps it."""

import torch


def become(parameter: torch.nn.Parameter, other: torch.nn.Parameter) -> None:
    """Takes the other's class and memory, and keeps its own hooks, attributes and gradient.

    torch.utils.swap_tensors() would refuse a parameter that an old loss still refers to.
    """
    with torch._C.DisableTorchFunctionSubclass():
        gradient, parameter.grad = parameter.grad, None
        was_trained = parameter.requires_grad
        torch._C._swap_tensor_impl(parameter, other)
        parameter.__class__, other.__class__ = other.__class__, parameter.__class__
        # Assigning the dictionaries registers them with the new memory, if it takes gradients.
        parameter.requires_grad_(True)
        if hooks := parameter._backward_hooks:
            parameter._backward_hooks = hooks
        if (hooks := parameter._post_accumulate_grad_hooks) is not None:
            parameter._post_accumulate_grad_hooks = hooks
        parameter.requires_grad_(was_trained)
        if gradient is not None and not gradient.is_meta:
            parameter.grad = gradient
