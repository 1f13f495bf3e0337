"""Keeps DistributedDataParallel away from tables' parameters: the servers average those."""

import functools

import torch
from torch.nn.modules.module import register_module_module_registration_hook

from ._weight import TableWeight


@functools.cache
def install() -> None:
    register_module_module_registration_hook(_on_new_child)


def _on_new_child(parent: torch.nn.Module, _: str, child: torch.nn.Module | None) -> None:
    """The wrapper takes its module as a child before it broadcasts or buckets any parameter."""
    if child is None or not isinstance(parent, torch.nn.parallel.DistributedDataParallel):
        return
    for path, module in child.named_modules(remove_duplicate=False):
        for name, parameter in module._parameters.items():
            if isinstance(parameter, TableWeight):
                # It spells the names of the root's own parameters in both ways.
                parent.parameters_to_ignore |= {f"{path}.{name}", f"{path}.{name}".lstrip(".")}
                parameter.binding.extent.process_group = parent.process_group
