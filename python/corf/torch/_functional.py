"""PyTorch's embedding functions, over a table.

Every lookup of every module passes through look_up(), so that is where they can be fused.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.nn import functional

from .._arrays import as_keys
from .._errors import InvalidError
from ._cuda import Gpu, is_capturing
from ._cuda_lookups import DeviceLookup, as_int64
from ._gradient import RowGradient
from ._lookups import Bags, HostLookup, Lookup, PaddedLookup

if TYPE_CHECKING:
    from ._sparse_binding import SparseBinding

_HOST = torch.device("cpu")
_FAKE = torch._subclasses.FakeTensor


class _Pull(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        weight: torch.Tensor,
        factors: torch.Tensor | None,
        binding: "SparseBinding",
        lookup: Lookup,
        untrained: torch.Tensor | None,
        wait: bool,
    ) -> torch.Tensor:
        ctx.lookup, ctx.untrained = lookup, untrained
        ctx.form = binding.extent, weight.device, weight.dtype
        result = lookup.start()
        return result.wait() if wait else result

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        if ctx.untrained is not None:
            gradient = gradient.masked_fill(ctx.untrained.unsqueeze(-1), 0)
        if not torch.is_grad_enabled():
            return *_first_order_gradients(ctx, gradient), None, None, None, None
        extent, device, dtype = ctx.form
        if extent.fits and not ctx.needs_input_grad[1]:
            # With create_graph=True, the gradient must be made by operations that have gradients.
            keys, rows = ctx.lookup.row_gradients(gradient).by_key()
            matrix = rows.new_zeros(extent.shape).index_add(0, keys, rows)
            return matrix.to(device, dtype), None, None, None, None, None
        only_once = torch.autograd.function.once_differentiable(_first_order_gradients)
        return *only_once(ctx, gradient), None, None, None, None


def _first_order_gradients(ctx: Any, gradient: torch.Tensor) -> tuple[Any, Any]:
    lookup: Lookup = ctx.lookup
    trains_rows, trains_factors = ctx.needs_input_grad[:2]
    of_factors = lookup.factor_gradients(gradient) if trains_factors else None
    of_rows = RowGradient.of(lookup.row_gradients(gradient), *ctx.form) if trains_rows else None
    return of_rows, of_factors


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
    gpu = Gpu.holding(binding.session, keys)
    if gpu is not None and bags is not None and bags.weights is not None:
        # The gradient of the weights needs each key's row, so PyTorch pools these.
        shape = tuple(keys.shape)
        starts, factors = torch.tensor(bags.edges(shape)[:-1]), bags.factors(shape)
        rows = look_up(binding, keys.reshape(-1), padding=padding, wait=True)
        assert factors is not None
        every_row = torch.arange(len(rows), device=keys.device)
        return functional.embedding_bag(
            every_row, rows, starts.to(keys.device), mode="sum", per_sample_weights=factors.to(rows)
        )
    if gpu is None:
        lookup = _on_host(binding, keys, bags, padding)
    else:
        lookup = DeviceLookup(gpu, binding.table, keys, padding, bags)
        _check_range(binding, lookup.keys)
    weight = binding.parameter
    with torch._C.DisableTorchFunctionSubclass():
        result: torch.Tensor = _Pull.apply(weight, lookup.factors, binding, lookup, untrained, wait)
        return result if weight.dtype == torch.float32 else result.to(weight.dtype)


def _on_host(binding: "SparseBinding", given: Any, bags: Bags | None, padding: Any) -> Lookup:
    device = given.device if isinstance(given, torch.Tensor) else _HOST
    keys = as_keys(given).copy()  # the program may change its own before the step
    _check_range(binding, keys)
    if bags is not None:
        return bags.on_host(binding.table, keys, device, padding)
    if padding is not None:
        return PaddedLookup(binding.table, keys, device, padding)
    return HostLookup(binding.table, keys, device)


def _check_range(binding: "SparseBinding", keys: Any) -> None:
    extent = binding.extent
    if not extent.is_closed or 0 in keys.shape:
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
    return bool(torch.jit.is_tracing())  # type: ignore[attr-defined,no-untyped-call]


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
