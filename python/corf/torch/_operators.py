"""Lookups as custom operators, which is how torch.compile sees them.

A table's parameter has no memory, so it cannot be a graph's input. Its binding's *token* stands in
for it: a tensor that holds the binding's number, and that autograd takes to be made from the
parameter. The backward operators leave the real gradient with the token, and give the token a
gradient of zero. When that arrives, the token's node hands the real one to the parameter.
"""

import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from .._errors import InvalidError
from . import _fusion
from ._autograd import start
from ._cuda_lookups import make_lookup
from ._gradient import Part, RowGradient
from ._lookups import Bags, Lookup

if TYPE_CHECKING:
    from ._sparse_binding import SparseBinding

Tensors = Sequence[torch.Tensor]

_MODES = None, "sum", "mean"
_NUMBERS = itertools.count()

# A CUDA graph would replay the kernels without the requests.
_TAGS = [torch.Tag.cudagraph_unsafe] if hasattr(torch.Tag, "cudagraph_unsafe") else []

_bindings: "weakref.WeakValueDictionary[int, SparseBinding]" = weakref.WeakValueDictionary()

# What the backward operators have left for the tokens, by backward pass and binding's number.
_gradients: dict[int, dict[int, list[Part | torch.Tensor]]] = {}


# ---- Tokens ----


def make_token(binding: "SparseBinding") -> torch.Tensor:
    """Its node keeps the parameter alive where Python's collector cannot see, so the binding must
    drop it when the parameter's module goes."""
    _bindings[number := next(_NUMBERS)] = binding
    weight = binding.parameter
    with torch._C.DisableTorchFunctionSubclass(), torch.inference_mode(False), torch.enable_grad():
        was_trained = weight.requires_grad
        token: torch.Tensor = _Token.apply(weight.requires_grad_(True), number)
        weight.requires_grad_(was_trained)
    return token


class _Token(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, _: torch.Tensor, number: int) -> torch.Tensor:
        ctx.number = number
        return torch.tensor([number], dtype=torch.float64, device="cpu")

    @staticmethod
    def backward(ctx: Any, _: torch.Tensor) -> tuple[torch.Tensor | None, None]:
        binding, total = _bindings[ctx.number], None
        accumulates = torch.autograd._is_checkpoint_valid()  # no inputs= limits this pass
        with torch._C.DisableTorchFunctionSubclass():
            for left in _gradients_of_pass().pop(ctx.number, ()):
                if isinstance(left, torch.Tensor):
                    gradient = left
                elif accumulates and binding.accumulate(left):
                    continue
                else:
                    gradient = RowGradient.of(left, binding)
                total = gradient if total is None else total + gradient
        return total, None


def _gradients_of_pass() -> dict[int, list[Part | torch.Tensor]]:
    if (task := torch._C._current_graph_task_id()) not in _gradients:
        _gradients[task] = {}
        torch.autograd.Variable._execution_engine.queue_callback(
            lambda: _gradients.__delitem__(task)
        )
    return _gradients[task]


def _leave_gradient(token: torch.Tensor, gradient: Part | torch.Tensor) -> torch.Tensor:
    _gradients_of_pass().setdefault(int(token.item()), []).append(gradient)
    return torch.zeros_like(token)


def _token_of(binding: "SparseBinding") -> torch.Tensor:
    if binding.token is None:
        raise InvalidError("a table's parameter cannot be compiled once its module is gone")
    return binding.token if binding.is_trained else binding.token.detach()


def _define(name: str, schema: str, kernel: Callable[..., Any], fake: Callable[..., Any]) -> None:
    """`fake` gives results of the right shapes, without values, while the compiler traces."""
    torch.library.define(f"corf::{name}", schema, tags=[torch.Tag.pt2_compliant_tag, *_TAGS])
    torch.library.impl(f"corf::{name}", "default", kernel)
    torch.library.register_fake(f"corf::{name}", fake)


def _unique() -> torch.Tensor:
    """The compiler merges calls that have the same arguments, but never two of empty()."""
    return torch.empty(0, device="cpu")


# ---- Rows ----


class _Form(NamedTuple):
    """A lookup's settings, as the integers that an operator takes."""

    dim: int
    mode: int  # in _MODES
    has_offsets: int
    include_last_offset: int
    has_padding: int
    padding: int


def _forms(numbers: Sequence[int]) -> list[_Form]:
    size = len(_Form._fields)
    return [_Form(*numbers[first : first + size]) for first in range(0, len(numbers), size)]


def pull(
    binding: "SparseBinding",
    keys: torch.Tensor,
    bags: Bags | None,
    padding: int | None,
    norm: tuple[float, float] | None,
) -> torch.Tensor:
    """A lookup, for the compiler to trace. The bags have no weights."""
    offsets, form = keys, [binding.extent.dim, 0, 0, 0]
    if bags is not None:
        bags.check(keys.shape)
        offsets = keys if bags.offsets is None else torch.as_tensor(bags.offsets)
        form[1:] = _MODES.index(bags.mode), bags.offsets is not None, bags.include_last_offset
    form = [int(each) for each in form] + [int(padding is not None), padding or 0]
    norms = [-1.0, 0.0] if norm is None else [float(norm[0]), float(norm[1])]
    return torch.ops.corf.pull.default([_token_of(binding)], [keys], [offsets], form, norms)[0]  # type: ignore[no-any-return]


def _lookups(tokens: Tensors, keys: Tensors, offsets: Tensors, forms: Any) -> Iterator[Lookup]:
    for token, some, starts, form in zip(tokens, keys, offsets, _forms(forms), strict=True):
        mode, starts_if_any = _MODES[form.mode], starts if form.has_offsets else None
        bags = None if mode is None else Bags(mode, starts_if_any, bool(form.include_last_offset))
        padding = form.padding if form.has_padding else None
        yield make_lookup(_bindings[int(token.item())], some.detach(), bags, padding)


def _pull(tokens: Tensors, keys: Tensors, offsets: Tensors, forms: Any, norms: Any) -> Tensors:
    """`norms` has each lookup's max_norm, or -1, and its norm_type."""
    results = []
    for place, lookup in enumerate(_lookups(tokens, keys, offsets, forms)):
        (binding,), (max_norm, norm_type) = lookup.bindings, norms[2 * place : 2 * place + 2]
        if max_norm >= 0:
            binding.renormalise(keys[place], max_norm, norm_type)
        binding.before_read()
        results.append(start(lookup, is_trained=False))
    return [each.wait() for each in results]


def _fake_pull(tokens: Tensors, keys: Tensors, offsets: Tensors, forms: Any, norms: Any) -> Tensors:
    _fusion.watch_graph()
    results = []
    for some, starts, form in zip(keys, offsets, _forms(forms), strict=True):
        shape = some.shape[:1] if form.mode else some.shape
        if form.has_offsets:
            shape = (starts.shape[0] - form.include_last_offset,)  # type: ignore[assignment]
        results.append(some.new_empty((*shape, form.dim), dtype=torch.float32))
    return results


def _pull_backward(
    tokens: Tensors, keys: Tensors, offsets: Tensors, forms: Any, gradients: Tensors, _: Any
) -> Tensors:
    lookups = _lookups(tokens, keys, offsets, forms)
    # The compiled program uses the gradients' memory again.
    parts = [each.parts(rows.clone())[0] for each, rows in zip(lookups, gradients, strict=True)]
    return [_leave_gradient(token, part) for token, part in zip(tokens, parts, strict=True)]


def _fake_pull_backward(tokens: Tensors, *_: Any) -> Tensors:
    return [torch.empty_like(token) for token in tokens]


def _save_lookups(ctx: Any, inputs: Any, output: Tensors) -> None:
    tokens, keys, offsets, forms, _ = inputs
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(
        *[rows for rows, token in zip(output, tokens, strict=True) if not token.requires_grad]
    )
    ctx.save_for_backward(*tokens, *keys, *offsets)
    ctx.forms = _forms(forms)


def _differentiate_pull(ctx: Any, gradients: Any) -> Any:
    count, saved = len(gradients), ctx.saved_tensors
    used = [at for at in range(count) if gradients[at] is not None and ctx.needs_input_grad[0][at]]
    tensors = [[saved[first + at] for at in used] for first in (0, count, 2 * count)]
    forms, rows = (
        [number for at in used for number in ctx.forms[at]],
        [gradients[at] for at in used],
    )
    zeros = torch.ops.corf.pull_backward(*tensors, forms, rows, _unique()) if used else []
    by_place = dict(zip(used, zeros, strict=True))
    return [by_place.get(at) for at in range(count)], [None] * count, [None] * count, None, None


_LOOKUPS = "Tensor[] tokens, Tensor[] keys, Tensor[] offsets, SymInt[] forms"
_define("pull", f"({_LOOKUPS}, float[] norms) -> Tensor[]", _pull, _fake_pull)
_define(
    "pull_backward",
    f"({_LOOKUPS}, Tensor[] gradients, Tensor unique) -> Tensor[]",
    _pull_backward,
    _fake_pull_backward,
)
torch.library.register_autograd("corf::pull", _differentiate_pull, setup_context=_save_lookups)


# ---- The whole matrix, as a tied head needs it ----


def matrix(binding: "SparseBinding") -> torch.Tensor:
    """A copy, for the compiler to trace."""
    form = binding.extent.check_matrix(), binding.extent.dim, binding.dtype, binding.device
    return torch.ops.corf.matrix.default(_token_of(binding), *form)  # type: ignore[no-any-return]


def _matrix(token: torch.Tensor, *_: Any) -> torch.Tensor:
    return _bindings[int(token.item())].matrix.values().clone(memory_format=torch.contiguous_format)


def _fake_matrix(token: torch.Tensor, rows: int, dim: int, dtype: Any, on: Any) -> torch.Tensor:
    _fusion.watch_graph()
    return token.new_empty((rows, dim), dtype=dtype, device=on)


def _matrix_backward(token: torch.Tensor, gradient: torch.Tensor, _: Any) -> torch.Tensor:
    return _leave_gradient(token, gradient.clone())


def _fake_matrix_backward(token: torch.Tensor, *_: Any) -> torch.Tensor:
    return torch.empty_like(token)


def _save_token(ctx: Any, inputs: Any, output: torch.Tensor) -> None:
    ctx.save_for_backward(inputs[0])


def _differentiate_matrix(ctx: Any, gradient: torch.Tensor) -> Any:
    zero = torch.ops.corf.matrix_backward(*ctx.saved_tensors, gradient, _unique())
    return zero, None, None, None, None


_define(
    "matrix",
    "(Tensor token, SymInt rows, SymInt dim, ScalarType dtype, Device on) -> Tensor",
    _matrix,
    _fake_matrix,
)
_define(
    "matrix_backward",
    "(Tensor token, Tensor gradient, Tensor unique) -> Tensor",
    _matrix_backward,
    _fake_matrix_backward,
)
torch.library.register_autograd("corf::matrix", _differentiate_matrix, setup_context=_save_token)
