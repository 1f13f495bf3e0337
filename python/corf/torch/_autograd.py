"""Lookups as autograd sees them: one node for a round, with an output for each lookup.

A node's outputs are fixed when it is made, and a model's lookups come one at a time. So the first
lookup of a round makes the outputs for all that followed it the last time. A lookup that was not
foreseen gets a node of its own, and an output that no lookup takes has no gradient. The gradients
are the same, and are added up in the same order, whatever was foreseen.
"""

import itertools
import threading
from typing import TYPE_CHECKING, Any

import torch
from torch.autograd.function import once_differentiable

from ._deferred import Deferred, deferred
from ._gradient import Part, RowGradient
from ._lookups import Bindings, Edges, Lookup, bag_of_each_key
from ._rounds import Round

if TYPE_CHECKING:
    from ._sparse_binding import SparseBinding

Form = tuple[Bindings, tuple[int, ...], torch.device]  # of a lookup's result

_accumulating = threading.Lock()


def start(lookup: Lookup, *, is_trained: bool) -> Deferred:
    """Adds the lookup to the open round. The caller has turned off __torch_function__."""
    with lookup.rounds.lock:
        round_ = lookup.rounds.open(lookup.bindings[0].session)
        if not is_trained:
            result = deferred(round_, lookup.shape, lookup.device)
        else:
            round_.forecast = round_.forecast or Forecast(lookup)
            result = round_.forecast.output_for(lookup, round_)
        round_.lookups[result._cell] = lookup
        return result


class Forecast:
    """The outputs of a round's newest node, which wait for their lookups."""

    def __init__(self, first: Lookup) -> None:
        leader = first.bindings[0]
        self._forms = list(itertools.takewhile(_can_be_spare, leader.last_round))
        self._outputs: tuple[Deferred, ...] = ()
        self._lookups: list[Lookup] = []  # those that have taken an output
        self._seen: list[Form] = []
        leader.last_round = self._seen

    def output_for(self, lookup: Lookup, round_: Round) -> Deferred:
        form, place = (lookup.bindings, lookup.shape, lookup.device), len(self._lookups)
        self._seen.append(form)
        if self._forms[place : place + 1] != [form]:
            self._forms, self._outputs, self._lookups, place = [form], (), [], 0
        if not self._outputs:
            forms = self._forms
            weights = [each.parameter for form in reversed(forms) for each in form[0]]
            self._outputs = _Pull.apply(round_, forms, self._lookups, *weights)
        self._lookups.append(lookup)
        return self._outputs[place]


def _can_be_spare(form: Form) -> bool:
    """A weight's hooks would be called even if its output went unused."""
    return all(binding.is_trained_without_hooks() for binding in form[0])


class _Pull(torch.autograd.Function):
    """The weights come last lookup first, which is the order in which separate nodes would run."""

    @staticmethod
    def forward(ctx: Any, round_: Round, forms: list[Form], lookups: list[Lookup], *_: Any) -> Any:
        ctx.set_materialize_grads(False)
        ctx.forms, ctx.lookups = forms, lookups
        return tuple([deferred(round_, shape, device) for _, shape, device in forms])

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> Any:
        results: list[Any] = [None, None, None]
        has_graph = torch.is_grad_enabled()
        # No inputs= limits this pass, and no field of a collection was frozen for its lookup.
        accumulates = torch.autograd._is_checkpoint_valid() and all(ctx.needs_input_grad[3:])
        with torch._C.DisableTorchFunctionSubclass():
            for place in reversed(range(len(gradients))):
                if (gradient := gradients[place]) is None:
                    results += [None] * len(ctx.forms[place][0])
                elif has_graph:
                    results += _differentiable_gradients(ctx.lookups[place], gradient)
                else:
                    results += weight_gradients(ctx.lookups[place], gradient, accumulates)
        return tuple(results)


def _parts(lookup: Lookup, gradient: torch.Tensor) -> "zip[tuple[SparseBinding, Part]]":
    if lookup.untrained is not None:
        gradient = gradient.masked_fill(lookup.untrained.unsqueeze(-1), 0)
    return zip(lookup.bindings, lookup.parts(gradient), strict=True)


def weight_gradients(
    lookup: Lookup, gradient: torch.Tensor, accumulates: bool = False
) -> tuple[torch.Tensor | None, ...]:
    """One for each table. If the pass `accumulates`, None stands for one that is in .grad now."""
    results = []
    with _accumulating:
        for binding, part in _parts(lookup, gradient):
            is_done = accumulates and binding.accumulate(part)
            results.append(None if is_done else RowGradient.of(part, binding))
    return tuple(results)


def _differentiable_gradients(lookup: Lookup, gradient: torch.Tensor) -> Any:
    """With create_graph=True, a gradient must be made by operations that have gradients."""
    if not all(binding.extent.fits for binding in lookup.bindings):
        return once_differentiable(weight_gradients)(lookup, gradient)
    matrices = []
    for binding, part in _parts(lookup, gradient):
        (keys, rows), weight = part.by_key(), binding.parameter
        matrix = rows.new_zeros(binding.extent.shape).index_add(0, keys, rows)
        matrices.append(matrix.to(weight.device, weight.dtype))
    return matrices


class Plain(torch.autograd.Function):
    """A Deferred's values in a plain tensor, with its history."""

    @staticmethod
    def forward(_: Any, rows: Deferred) -> torch.Tensor:
        return rows.wait().detach()

    @staticmethod
    def backward(_: Any, gradient: torch.Tensor) -> torch.Tensor:
        return gradient


class WeightedSums(torch.autograd.Function):
    """Pools a lookup's rows here, because the gradient of a key's factor needs its row."""

    @staticmethod
    def forward(ctx: Any, rows: Deferred, factors: torch.Tensor, edges: Edges) -> torch.Tensor:
        ctx.save_for_backward(rows, factors)
        ctx.edges = edges
        device, kept = rows.device, factors.detach().clone()

        def pool(values: torch.Tensor) -> torch.Tensor:
            every_row = torch.arange(len(values), device=device)
            starts = torch.tensor(edges[:-1], device=device)
            return torch.nn.functional.embedding_bag(
                every_row, values, starts, mode="sum", per_sample_weights=kept
            )

        return rows.then(pool, (len(edges) - 1, rows.shape[1]))

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        rows, factors = ctx.saved_tensors
        of_terms = gradient.index_select(0, bag_of_each_key(ctx.edges).to(gradient.device))
        of_rows = of_terms * factors[:, None] if ctx.needs_input_grad[0] else None
        return of_rows, (of_terms * rows).sum(1) if ctx.needs_input_grad[1] else None, None
