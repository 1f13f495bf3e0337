"""Keeps DistributedDataParallel away from tables' parameters: the servers average those."""

import functools

import torch
from torch.nn.modules.module import register_module_module_registration_hook

from .._errors import InvalidError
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
                _refuse_lag(parameter)
                # It spells the names of the root's own parameters in both ways.
                parent.parameters_to_ignore |= {f"{path}.{name}", f"{path}.{name}".lstrip(".")}
                parameter.binding.extent.process_group = parent.process_group


def _refuse_lag(weight: TableWeight) -> None:
    binding = weight.binding
    if not binding.trains_alone and binding.training.comm.mode != "sync":
        raise InvalidError(
            f"DistributedDataParallel steps once on its ranks' mean gradient, which table "
            f'{binding.table.name!r} does only in SYNC: use mode="sync" and elastic=False'
        )
