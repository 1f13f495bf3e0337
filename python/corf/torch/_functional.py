"""PyTorch's embedding functions, over tables. Every lookup of every module begins here."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.nn import functional

from .._arrays import as_keys
from .._errors import InvalidError
from ._autograd import Plain, WeightedSums, start
from ._cuda import Gpu, is_capturing
from ._cuda_lookups import DeviceLookup, as_int64
from ._deferred import Deferred
from ._lookups import HOST, Bags, Bindings, HostLookup, Lookup, Selection, copy_keys

if TYPE_CHECKING:
    from ._sparse_binding import SparseBinding

_FAKE = torch._subclasses.FakeTensor


def look_up(
    binding: "SparseBinding",
    keys: Any,
    bags: Bags | None = None,
    *,
    padding: int | None = None,
    untrained: torch.Tensor | None = None,
    wait: bool = False,
) -> torch.Tensor:
    """The key `padding` has no row. Where the mask `untrained` is set, rows get no gradient."""
    _refuse_recording(binding, keys)
    binding.before_read()
    if bags is not None and _is_pooled_here(binding, keys, bags):
        keys = keys if isinstance(keys, torch.Tensor) else as_keys(keys)
        lookup = make_lookup(binding, keys.reshape(-1), None, padding)
        edges = bags.edges(keys.shape)
        factors = bags.weights.reshape(-1).to(lookup.device, torch.float32)  # type: ignore[union-attr]
        return _result(lookup, wait, lambda rows: WeightedSums.apply(rows, factors, edges))
    lookup = make_lookup(binding, keys, bags, padding)
    lookup.untrained = untrained
    return _result(lookup, wait)


def look_up_fields(bindings: Bindings, given: Any, *, wait: bool) -> torch.Tensor:
    """Keys [..., fields] in the host's memory give rows [..., fields, dim], from a table each."""
    _refuse_recording(bindings[0], given)
    for binding in bindings:
        binding.before_read()
    return _result(make_fields_lookup(bindings, given), wait)


def make_lookup(
    binding: "SparseBinding", given: Any, bags: Bags | None, padding: int | None
) -> Lookup:
    lookup: DeviceLookup | HostLookup
    if gpu := Gpu.holding(binding.session, given):
        lookup = DeviceLookup(gpu, binding, given, padding, bags)
    else:
        device = given.device if isinstance(given, torch.Tensor) else HOST
        lookup = HostLookup.of(binding, copy_keys(given), device, bags, padding)
    if binding.extent.is_closed:
        _check_range(binding, lookup.keys)
    return lookup


def make_fields_lookup(bindings: Bindings, given: Any) -> Lookup:
    keys = as_keys(given)
    fields, dim = len(bindings), bindings[0].extent.dim
    selection = Selection(keys.reshape(-1, fields).T.copy(), fields, dim)
    return HostLookup(bindings, selection, (*keys.shape, dim), HOST)


def _is_pooled_here(binding: "SparseBinding", keys: Any, bags: Bags) -> bool:
    """Whether the bags have weights that the library cannot take."""
    if bags.weights is None:
        return False
    is_learnt = bags.weights.requires_grad and torch.is_grad_enabled()
    return is_learnt or Gpu.holding(binding.session, keys) is not None


def _result(lookup: Lookup, wait: bool, pool: Any = None) -> torch.Tensor:
    with torch._C.DisableTorchFunctionSubclass():
        weight = lookup.bindings[0].parameter
        is_trained = weight.requires_grad or any(e.parameter.requires_grad for e in lookup.bindings)
        rows: torch.Tensor = start(lookup, is_trained=is_trained and torch.is_grad_enabled())
        rows = rows if pool is None else pool(rows)
        rows = Plain.apply(rows) if wait and type(rows) is Deferred else rows
        return rows if weight.dtype is torch.float32 else rows.to(weight.dtype)


def _check_range(binding: "SparseBinding", keys: Any) -> None:
    extent = binding.extent
    if 0 in keys.shape:
        return
    if isinstance(keys, np.ndarray):
        is_outside = keys.view(np.uint64).max() >= extent.vocabulary
    else:
        is_outside = ((keys < 0) | (keys >= extent.vocabulary)).any()
    if is_outside:
        raise IndexError(
            f"index out of range in self: {extent.name!r} has {extent.vocabulary} rows, and the "
            f"keys run from {int(keys.min())} to {int(keys.max())}. An embedding that is made "
            'with device="meta" takes any key once it is converted'
        )


def is_tracing() -> bool:
    return torch._C._is_tracing()


def _refuse_recording(binding: "SparseBinding", keys: Any) -> None:
    """A recording would replay the rows of the keys that it was made with."""
    name = binding.extent.name
    if type(keys) is _FAKE or is_tracing():
        raise InvalidError(
            f"a lookup in table {name!r} cannot be traced or exported: use "
            "corf.torch.to_torch(model), which has the rows"
        )
    if is_capturing(keys):
        raise InvalidError(
            f"a lookup in table {name!r} cannot be part of a CUDA graph: capture only the layers "
            "that follow the embeddings, as torch.cuda.make_graphed_callables() does"
        )


def embedding(
    binding: "SparseBinding",
    input: torch.Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
    *,
    wait: bool,
) -> torch.Tensor:
    padding = _padding_key(binding, padding_idx)
    if max_norm is not None:
        binding.renormalise(input, max_norm, norm_type)
    if scale_grad_by_freq:
        places, rows, padding = _distinct_rows(binding, input, padding)
        return functional.embedding(places, rows, padding, scale_grad_by_freq=True)
    untrained = None if padding is None else input == padding
    return look_up(binding, input, untrained=untrained, wait=wait)


def embedding_bag(
    binding: "SparseBinding",
    input: torch.Tensor,
    offsets: torch.Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: torch.Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
    *,
    wait: bool,
) -> torch.Tensor:
    if input.is_nested:
        nested: Any = input
        input, offsets, include_last_offset = nested.values(), nested.offsets(), True
        per_sample_weights = None if per_sample_weights is None else per_sample_weights.values()
    padding = _padding_key(binding, padding_idx)
    if max_norm is not None:
        binding.renormalise(input, max_norm, norm_type)
    if mode in ("sum", "mean") and not scale_grad_by_freq:
        bags = Bags(mode, offsets, include_last_offset, per_sample_weights)
        return look_up(binding, input, bags, padding=padding, wait=wait)
    places, rows, padding = _distinct_rows(binding, input, padding)
    return functional.embedding_bag(
        places,
        rows,
        None if offsets is None else offsets.long(),
        scale_grad_by_freq=scale_grad_by_freq,
        mode=mode,
        per_sample_weights=per_sample_weights,
        include_last_offset=include_last_offset,
        padding_idx=padding,
    )


def _padding_key(binding: "SparseBinding", padding_idx: int | None) -> int | None:
    if padding_idx is None or padding_idx >= 0:
        return padding_idx
    return padding_idx + (binding.extent.vocabulary or 0)


def _distinct_rows(
    binding: "SparseBinding", keys: torch.Tensor, padding: int | None
) -> tuple[torch.Tensor, torch.Tensor, int | None]:
    """A small matrix for PyTorch's own function, with the keys' and the padding's places in it."""
    distinct, places = as_int64(keys).unique(return_inverse=True)
    found = [] if padding is None else (distinct == padding).nonzero().flatten().tolist()
    return places, look_up(binding, distinct, wait=True), found[0] if found else None
