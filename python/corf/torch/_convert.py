"""Moves an ordinary model to a job's tables, and makes an ordinary model of one that is there."""

import copy
import functools
from typing import Any, TypeVar

import numpy as np
import torch

from .._communicator import Communicator
from .._definitions import Normal, Optimizer
from .._errors import InvalidError
from . import _model_state
from ._binding import open_table
from ._extent import Extent
from ._share import (
    Parameters,
    Shared,
    check_layers,
    take_over,
    training_of,
    unbound_buffers,
    unbound_parameters,
)
from ._sparse_binding import SparseBinding
from ._swap import become
from ._weight import TableWeight

Model = TypeVar("Model", bound=torch.nn.Module)

_EMBEDDINGS = torch.nn.Embedding, torch.nn.EmbeddingBag


def convert(
    comm: Communicator,
    model: Model,
    *,
    optimizer: Optimizer | None = None,
    layers: str = "shared",
    prefix: str = "",
    **table_options: Any,
) -> Model:
    """Moves the model's parameters to tables of their names, in place, and returns the model.

    The weights of nn.Embedding and nn.EmbeddingBag go to sparse tables, which take `table_options`.
    They have `optimizer`, one of Corf's, or else follow the torch.optim optimizer that holds them.
    The other parameters and the buffers go to dense tables, unless `layers` is "local". A table
    that the job has already keeps its values.
    """
    if not isinstance(model, torch.nn.Module):
        raise InvalidError(f"convert() takes a torch.nn.Module, not {type(model).__name__}")
    if layers not in ("shared", "local"):
        raise InvalidError(f'layers must be "shared" or "local", not {layers!r}')
    if any(isinstance(each, torch.nn.parallel.DistributedDataParallel) for each in model.modules()):
        raise InvalidError("convert() the model before DistributedDataParallel wraps it")
    training = training_of(comm)
    others = unbound_parameters(comm, model, prefix)
    paddings = _paddings(model)
    weights = {name: others.pop(name) for name in list(others) if id(others[name]) in paddings}
    _refuse_shared_memory(weights | others)
    _materialise(model, set(paddings))
    if layers == "shared":
        check_layers(comm, others)
    else:
        others = {}
    buffers = unbound_buffers(training, model, prefix) if layers == "shared" else {}
    names = [*weights, *others, *buffers]
    take_over(training, model, set(names), always=True)
    shared = Shared(training, model, names)
    table_options.setdefault("init", Normal(0, 1))
    for name, weight in weights.items():
        make = functools.partial(comm.sparse_table, name, weight.shape[1], **table_options)
        table = open_table(comm, name, make, optimizer)
        _bind(shared, weight, table, paddings[id(weight)], optimizer is not None)
    if layers == "shared":
        options = {name: table_options[name] for name in ("reduce",) if name in table_options}
        shared._add_layers(others, buffers, None, **options)
    shared._finish(model)
    if comm.role == "client":
        shared._follow_job(model)
    return model


def _paddings(model: torch.nn.Module) -> dict[int, set[int]]:
    """By the id of each embedding's weight, the padding_idx of the modules that have it."""
    paddings: dict[int, set[int]] = {}
    for module in model.modules():
        weight = module._parameters.get("weight") if isinstance(module, _EMBEDDINGS) else None
        if weight is not None and weight.is_floating_point():
            paddings.setdefault(id(weight), set()).update({module.padding_idx} - {None})  # type: ignore[arg-type]
    return paddings


def _refuse_shared_memory(parameters: Parameters) -> None:
    owners: dict[int, str] = {}
    for name, parameter in parameters.items():
        has_memory = not parameter.is_meta and type(parameter.data) is torch.Tensor
        if has_memory and (other := owners.setdefault(parameter.data_ptr(), name)) != name:
            raise InvalidError(
                f"{other} and {name} are two parameters with the same memory, which tables cannot "
                "have: tie them as one parameter, as in head.weight = embedding.weight"
            )


def _materialise(model: torch.nn.Module, weights: set[int]) -> None:
    """Gives memory and initial values to the layers on the meta device, children first."""
    needs = []
    for path, module in reversed(list(model.named_modules())):
        own = module._parameters | module._buffers
        meta = [n for n, t in own.items() if t is not None and t.is_meta and id(t) not in weights]
        reset = getattr(module, "reset_parameters", getattr(module, "_reset_parameters", None))
        if meta and (reset is None or set(meta) & module._non_persistent_buffers_set):
            raise InvalidError(
                f"{path}.{meta[0]} is on the meta device, and no reset_parameters() gives it "
                'values: make only the embeddings there, as in nn.Embedding(..., device="meta")'
            )
        if meta:
            needs.append((module, meta, reset))
    for module, meta, _ in needs:
        for name in meta:
            tensor = getattr(module, name)
            # What the module then leaves out is refused, since no table holds a NaN.
            fill = torch.nan if tensor.is_floating_point() else 0
            real = torch.full_like(tensor, fill, device="cpu", requires_grad=False)
            if name in module._buffers:
                module._buffers[name] = real
            elif tensor.is_meta:
                become(tensor, torch.nn.Parameter(real, requires_grad=False))
    for _, _, reset in needs:
        assert reset is not None
        reset()


def _bind(
    shared: Shared, weight: torch.nn.Parameter, table: Any, paddings: set[int], has_optimizer: bool
) -> None:
    values, training = weight.data, shared._training
    extent = Extent(table.name, table.dim, len(values), is_closed=not values.is_meta)
    device = torch.device("cpu") if values.is_meta else values.device
    become(weight, TableWeight(extent.shape, values.dtype, device))
    assert isinstance(weight, TableWeight)
    binding = SparseBinding(
        training, table, weight, extent, own_optimizer=has_optimizer, trains_alone=has_optimizer
    )
    shared._add(binding)
    try:
        if not values.is_meta:
            binding.write_first_values(np.arange(len(values)), values)
        elif paddings:
            zeros = torch.zeros(len(paddings), table.dim, device="cpu")
            binding.write_first_values(np.array(sorted(paddings)), zeros)
    except BaseException:
        binding.unbind()
        binding.token = None
        become(weight, torch.nn.Parameter(values))
        del weight.binding
        raise
    training.sparse.append(binding)


def to_torch(model: Model) -> Model:
    """A copy that has all its rows in memory and needs no job, as torch.export and ONNX require."""
    plain = copy.deepcopy(model)
    for module in plain.modules():
        _model_state.remove_hooks(module)
    return plain
