"""torch.nn's embedding modules, over sparse tables."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from .._arrays import Keys, as_keys
from .._communicator import Communicator
from .._definitions import Init, Normal, Optimizer
from .._errors import InvalidError
from .._tables import Request, SparseTable
from ._cuda import Gpu
from ._cuda_embedding import run_on_gpu
from ._deferred import Deferred, Lookups

_STANDARD_NORMAL = Normal(0, 1)

# Keywords of torch.nn's modules, and what stands for each here.
_PYTORCH_KEYWORDS = {
    "padding_idx": "use padding_key=",
    "num_embeddings": "every 64-bit key has a row",
    "embedding_dim": "use dim=",
    "sparse": "gradients are always sparse",
    "max_norm": "an optimizer's bounds= limits each value",
    "norm_type": "an optimizer's bounds= limits each value",
    "scale_grad_by_freq": "scale the gradient with register_hook() on the result",
    "_weight": "use module.table.assign()",
    "_freeze": "use freeze=",
    "device": "the result is on the keys' device",
    "dtype": "use module.to(dtype)",
}


class _Lookup:
    """One forward call: the keys to pull, and how their rows become its result."""

    weights: torch.Tensor | None = None  # an input that may need a gradient

    def __init__(self, table: SparseTable, keys: Keys, device: torch.device) -> None:
        self.table = table
        self.keys = keys
        self.device = device
        self.rows = torch.zeros((*self.shape(), table.dim), dtype=torch.float32, device="cpu")

    def shape(self) -> tuple[int, ...]:
        """Of what is pulled, but for the rows' own axis."""
        return self.keys.shape

    def request(self) -> Request:
        return self.table._request(self.keys, self.rows.numpy())

    def start(self) -> Deferred:
        request = self.request()
        result = self.empty_result()
        complete = None if result is self.rows else lambda: result.copy_(self.result())
        return Lookups.of(self.table._session).add(request, result, complete)

    def empty_result(self) -> torch.Tensor:
        return self.rows.to(self.device)

    def result(self) -> torch.Tensor:
        return self.rows

    def row_gradients(self, gradient: torch.Tensor) -> torch.Tensor:
        return gradient

    def weight_gradients(self, gradient: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError


class _PaddedLookup(_Lookup):
    """Padding is zeros, and is neither pulled nor pushed."""

    def __init__(
        self, table: SparseTable, keys: Keys, device: torch.device, real: NDArray[np.bool_]
    ) -> None:
        super().__init__(table, keys[real], device)
        self.real = torch.from_numpy(np.asarray(real))

    def empty_result(self) -> torch.Tensor:
        return self.rows.new_zeros((*self.real.shape, self.table.dim), device=self.device)

    def result(self) -> torch.Tensor:
        result = self.rows.new_zeros((*self.real.shape, self.table.dim))
        result[self.real] = self.rows
        return result

    def row_gradients(self, gradient: torch.Tensor) -> torch.Tensor:
        return gradient[self.real]


class _BagLookup(_Lookup):
    """Each bag is the sum of its rows, each times a factor if there are any."""

    def __init__(
        self,
        table: SparseTable,
        keys: Keys,
        device: torch.device,
        sizes: NDArray[np.int64],
        factors: torch.Tensor | None,
    ) -> None:
        self.edges = np.append(0, np.cumsum(sizes))
        self.bag_of_key = torch.from_numpy(np.repeat(np.arange(len(sizes)), sizes))
        self.weights = factors
        self.factors = (
            None if factors is None else factors.detach().to("cpu", torch.float32, copy=True)
        )
        super().__init__(table, keys, device)

    def shape(self) -> tuple[int, ...]:
        return (len(self.edges) - 1,)

    def request(self) -> Request:
        return self.table._bags_request(self.keys, self.edges, self.factors, self.rows.numpy())

    def row_gradients(self, gradient: torch.Tensor) -> torch.Tensor:
        gradients = gradient.index_select(0, self.bag_of_key)
        return gradients if self.factors is None else gradients.mul_(self.factors[:, None])


class _LearntBagLookup(_BagLookup):
    """The factors' gradients need the rows themselves, so these are summed here."""

    def shape(self) -> tuple[int, ...]:
        return self.keys.shape

    def request(self) -> Request:
        return self.table._request(self.keys, self.rows.numpy())

    def empty_result(self) -> torch.Tensor:
        return self.rows.new_zeros((len(self.edges) - 1, self.table.dim), device=self.device)

    def result(self) -> torch.Tensor:
        every_row = torch.arange(len(self.rows), device="cpu")
        offsets = torch.from_numpy(self.edges[:-1])
        return torch.nn.functional.embedding_bag(
            every_row, self.rows, offsets, mode="sum", per_sample_weights=self.factors
        )

    def weight_gradients(self, gradient: torch.Tensor) -> torch.Tensor:
        self.table._session.before_change()  # nothing else may have needed the rows yet
        return (gradient.index_select(0, self.bag_of_key) * self.rows).sum(1).to(self.device)


class _PullAndPush(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, anchor: torch.Tensor, weights: Any, lookup: _Lookup, wait: bool
    ) -> torch.Tensor:
        ctx.lookup = lookup
        result = lookup.start()
        return result.wait() if wait else result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        lookup: _Lookup = ctx.lookup
        trains_rows, trains_weights = ctx.needs_input_grad[:2]
        gradient = gradient.detach().cpu()
        of_weights = lookup.weight_gradients(gradient) if trains_weights else None
        if trains_rows:
            lookup.table.push(lookup.keys, lookup.row_gradients(gradient))
        return None, of_weights, None, None


class _SparseModule(torch.nn.Module):
    def __init__(
        self,
        comm: Communicator,
        name: str,
        dim: int,
        *,
        optimizer: Optimizer | None = None,
        init: Init | None = _STANDARD_NORMAL,
        padding_key: int | None = None,
        freeze: bool = False,
        defer: bool = True,
        **table_options: Any,
    ) -> None:
        super().__init__()
        for keyword in table_options:
            if advice := _PYTORCH_KEYWORDS.get(keyword):
                raise InvalidError(f"Corf's embeddings take no {keyword}=: {advice}")
        # It stands for the rows: freezing or casting a model reaches only its parameters.
        self.stand_in = torch.nn.Parameter(torch.empty(0), requires_grad=not freeze)
        self.padding_key = None if padding_key is None else int(as_keys(padding_key))
        self.defer = defer
        self.table = comm.sparse_table(name, dim, optimizer=optimizer, init=init, **table_options)

    @property
    def embedding_dim(self) -> int:
        return self.table.dim

    def extra_repr(self) -> str:
        padding = "" if self.padding_key is None else f", padding_key={self.padding_key}"
        return f"{self.table.name!r}, {self.table.dim}{padding}"

    @property
    def freeze(self) -> bool:
        return not self.stand_in.requires_grad

    @freeze.setter
    def freeze(self, freeze: bool) -> None:
        self.stand_in.requires_grad_(not freeze)

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, torch.nn.Parameter]]:
        # DistributedDataParallel asks each module for its own, and then awaits their gradients.
        for name, parameter in super().named_parameters(prefix, recurse, remove_duplicate):
            if recurse or parameter is not self.stand_in:
                yield name, parameter

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any, **more: Any) -> None:
        state_dict.setdefault(f"{prefix}stand_in", self.stand_in)
        super()._load_from_state_dict(state_dict, prefix, *rest, **more)

    def _forward(self, *inputs: Any) -> torch.Tensor:
        if torch.compiler.is_compiling():
            # Not a decorator: that would import the compiler, which takes seconds, for everyone.
            return torch.compiler.disable(self._run)(*inputs, wait=True)  # type: ignore[no-any-return]
        return self._run(*inputs, wait=not self.defer)

    def _run(self, keys: Any, *more: Any, wait: bool) -> torch.Tensor:
        result, dtype = self._pull(keys, *more, wait=wait), self.stand_in.dtype
        return result if dtype == torch.float32 else result.to(dtype)

    def _pull(self, keys: Any, *more: Any, wait: bool) -> torch.Tensor:
        if gpu := Gpu.holding(self.table._session, keys):
            return run_on_gpu(gpu, self, keys, *more, wait=wait)
        device = keys.device if isinstance(keys, torch.Tensor) else torch.device("cpu")
        # The keys are copied, since they are used again in backward().
        lookup = self._lookup(as_keys(keys).copy(), device, *more)
        # Autograd records only what has an input that needs a gradient. The stand-in would not
        # do: it may be on another device.
        anchor = torch.empty(0, device="cpu", requires_grad=not self.freeze)
        return _PullAndPush.apply(anchor, lookup.weights, lookup, wait)  # type: ignore[no-any-return]

    def _lookup(self, keys: Keys, device: torch.device, *more: Any) -> _Lookup:
        raise NotImplementedError


class Embedding(_SparseModule):
    """torch.nn.Embedding with no vocabulary size: forward() pulls, and backward() pushes.

    Rows start from Normal(0, 1), as PyTorch's do. `padding_key` gives zeros and is never trained;
    with `freeze`, nothing is. The pull waits until the values are needed, so that lookups share a
    round trip; `defer=False` pulls at once and gives a plain tensor. Other keywords are those of
    Communicator.sparse_table().
    """

    def forward(self, input: torch.Tensor | ArrayLike) -> torch.Tensor:
        return self._forward(input)

    def _lookup(self, keys: Keys, device: torch.device, *more: Any) -> _Lookup:
        if self.padding_key is None:
            return _Lookup(self.table, keys, device)
        return _PaddedLookup(self.table, keys, device, keys != self.padding_key)


class EmbeddingBag(_SparseModule):
    """torch.nn.EmbeddingBag with no vocabulary size, in `mode` "mean" or "sum".

    `padding_key` does not count towards a mean. Other keywords are those of Embedding.
    """

    def __init__(
        self,
        comm: Communicator,
        name: str,
        dim: int,
        *,
        mode: str = "mean",
        include_last_offset: bool = False,
        **options: Any,
    ) -> None:
        if mode not in ("sum", "mean"):
            raise InvalidError(f"mode must be sum or mean, not {mode!r}")
        super().__init__(comm, name, dim, **options)
        self.mode = mode
        self.include_last_offset = include_last_offset

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"

    def forward(
        self,
        input: torch.Tensor | ArrayLike,
        offsets: torch.Tensor | ArrayLike | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Each row of a 2-D `input` is a bag; in a 1-D one, bags begin at `offsets`."""
        return self._forward(input, offsets, per_sample_weights)

    def _lookup(self, keys: Keys, device: torch.device, *more: Any) -> _Lookup:
        offsets, weights = more
        edges = self._edges(keys, offsets)
        factors = None if weights is None else self._weights(keys, weights)
        keys = keys.reshape(-1)
        if self.padding_key is not None:
            real = np.flatnonzero(keys != self.padding_key)
            keys, edges = keys[real], np.searchsorted(real, edges)
            factors = None if factors is None else factors[torch.from_numpy(real)]
        sizes = np.diff(edges)
        if self.mode == "mean":
            factors = torch.from_numpy(1 / np.repeat(sizes, sizes))
        learnt = factors is not None and factors.requires_grad
        return (_LearntBagLookup if learnt else _BagLookup)(
            self.table, keys, device, sizes, factors
        )

    def _edges(self, keys: Keys, offsets: Any) -> NDArray[np.int64]:
        """Where each bag begins in the flattened keys, and where the last ends."""
        if keys.ndim == 2 and offsets is None:
            return np.asarray(np.arange(len(keys) + 1) * keys.shape[1])
        if keys.ndim != 1 or offsets is None:
            raise InvalidError(
                "EmbeddingBag takes 2-D keys, or 1-D keys with offsets, not keys of shape "
                f"{keys.shape} {'without' if offsets is None else 'with'} offsets"
            )
        starts = as_keys(offsets)
        edges = starts if self.include_last_offset else np.append(starts, keys.size)
        if starts.ndim != 1 or not edges.size or edges[0] != 0 or edges[-1] != keys.size:
            raise InvalidError(f"offsets must run from 0 to the {keys.size} keys, not {starts}")
        if (np.diff(edges) < 0).any():
            raise InvalidError(f"offsets must not fall, nor pass the {keys.size} keys: {starts}")
        return np.asarray(edges)

    def _weights(self, keys: Keys, weights: torch.Tensor) -> torch.Tensor:
        if self.mode != "sum":
            raise InvalidError('per_sample_weights need mode="sum"')
        if tuple(weights.shape) != keys.shape:
            raise InvalidError(
                f"per_sample_weights need the keys' shape {keys.shape}, not {tuple(weights.shape)}"
            )
        return weights.reshape(-1)
