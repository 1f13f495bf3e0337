"""PyTorch's embedding functions, over tables. Every lookup of every module begins here."""

from typing import TYPE_CHECKING, Any

import torch
from torch.compiler import is_dynamo_compiling
from torch.nn import functional

from .._arrays import as_keys
from .._errors import InvalidError
from . import _operators
from ._autograd import Plain, WeightedSums, start
from ._calls import HOST
from ._cuda import Gpu, is_capturing
from ._cuda_lookups import as_int64, make_lookup
from ._deferred import Deferred
from ._lookups import Bags, Bindings, HostLookup, Lookup, Selection

if TYPE_CHECKING:
    from ._sparse_binding import SparseBinding

Norm = tuple[float, float]  # max_norm and norm_type

_FAKE = torch._subclasses.FakeTensor


def look_up(
    binding: "SparseBinding",
    keys: Any,
    bags: Bags | None = None,
    *,
    padding: int | None = None,
    untrained: torch.Tensor | None = None,
    norm: Norm | None = None,
    wait: bool = False,
) -> torch.Tensor:
    """The key `padding` has no row. Where the mask `untrained` is set, rows get no gradient."""
    if is_dynamo_compiling():
        return _trace(binding, torch.as_tensor(keys), bags, padding, untrained, norm)
    _refuse_recording(binding, keys)
    if norm is not None:
        binding.renormalise(keys, *norm)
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
    keys, fields, dim = as_keys(given), len(bindings), bindings[0].extent.dim
    selection = Selection(keys.reshape(-1, fields).T.copy(), fields, dim)
    return _result(HostLookup(bindings, selection, (*keys.shape, dim), HOST), wait)


def _trace(
    binding: "SparseBinding",
    keys: torch.Tensor,
    bags: Bags | None,
    padding: int | None,
    untrained: torch.Tensor | None,
    norm: Norm | None,
) -> torch.Tensor:
    """look_up(), in operations that torch.compile can put in a graph."""
    if bags is None or bags.weights is None:
        rows = _operators.pull(binding, keys, bags, padding, norm)
    else:
        bags.check(keys.shape)
        rows = _operators.pull(binding, keys.reshape(-1), None, padding, norm)
        rows = functional.embedding_bag(
            torch.arange(keys.numel(), device=keys.device).view(keys.shape),
            rows,
            None if bags.offsets is None else torch.as_tensor(bags.offsets).long(),
            mode="sum",
            per_sample_weights=bags.weights.to(rows),
            include_last_offset=bags.include_last_offset,
        )
    if untrained is not None:
        rows = torch.where(untrained.unsqueeze(-1), rows.detach(), rows)
    return rows.to(binding.dtype)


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
) -> torch.Tensor:
    padding = _padding_key(binding, padding_idx)
    norm = None if max_norm is None else (max_norm, norm_type)
    if scale_grad_by_freq:
        places, rows, padding = _distinct_rows(binding, input, padding, norm)
        return functional.embedding(places, rows, padding, scale_grad_by_freq=True)
    untrained = None if padding is None else input == padding
    return look_up(binding, input, untrained=untrained, norm=norm)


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
) -> torch.Tensor:
    if input.is_nested:
        nested: Any = input
        input, offsets, include_last_offset = nested.values(), nested.offsets(), True
        per_sample_weights = None if per_sample_weights is None else per_sample_weights.values()
    padding = _padding_key(binding, padding_idx)
    norm = None if max_norm is None else (max_norm, norm_type)
    if mode in ("sum", "mean") and not scale_grad_by_freq:
        bags = Bags(mode, offsets, include_last_offset, per_sample_weights)
        return look_up(binding, input, bags, padding=padding, norm=norm)
    places, rows, padding = _distinct_rows(binding, input, padding, norm)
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
    binding: "SparseBinding", keys: torch.Tensor, padding: int | None, norm: Norm | None
) -> tuple[torch.Tensor, torch.Tensor, int | None]:
    """A small matrix for PyTorch's own function, with the keys' and the padding's places in it."""
    if not is_dynamo_compiling():
        distinct, places = as_int64(keys).unique(return_inverse=True)
        found = [] if padding is None else (distinct == padding).nonzero().flatten().tolist()
        return places, look_up(binding, distinct, norm=norm, wait=True), found[0] if found else None
    # No shape in a graph may depend on the keys. Repeats stay, and only the first has a place.
    ordered = keys.reshape(-1).long().sort().values
    places, rows = (
        torch.searchsorted(ordered, keys.long().contiguous()),
        look_up(binding, ordered, norm=norm),
    )
    if padding is None:
        return places, rows, None
    place_of_padding = (ordered < padding).sum().clamp(max=len(ordered) - 1)
    rows = torch.cat([rows.index_select(0, place_of_padding[None]), rows])
    return torch.where(keys == padding, 0, places + 1), rows, 0
