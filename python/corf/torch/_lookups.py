"""One lookup in a sparse table: what it pulls, and how its result's gradient maps to rows."""

import abc
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .._arrays import Keys, as_keys
from .._errors import InvalidError
from .._tables import Request, SparseTable
from ._deferred import Deferred, Lookups
from ._gradient import KeyedRows, Part

_HOST = torch.device("cpu")


class Lookup(abc.ABC):
    factors: torch.Tensor | None = None  # an input that may need a gradient

    @abc.abstractmethod
    def start(self) -> Deferred: ...

    @abc.abstractmethod
    def row_gradients(self, gradient: torch.Tensor) -> Part:
        """From the result's gradient, with which it shares no memory."""

    def factor_gradients(self, gradient: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError


class HostLookup(Lookup):
    """A row for each key, pulled into the host's memory. It keeps `keys`, which must not change."""

    def __init__(self, table: SparseTable, keys: Keys, device: torch.device) -> None:
        self.table = table
        self.keys = keys
        self.device = device
        self.rows = torch.empty(*self.shape(), table.dim, dtype=torch.float32, device=_HOST)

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
        return self.rows if self.device == _HOST else self.rows.to(self.device)

    def result(self) -> torch.Tensor:
        return self.rows

    def row_gradients(self, gradient: torch.Tensor) -> Part:
        rows = self.for_each_key(gradient.cpu()).view(-1, self.table.dim)
        return KeyedRows(torch.from_numpy(self.keys.reshape(-1)), rows)

    def for_each_key(self, gradient: torch.Tensor) -> torch.Tensor:
        is_whole = type(gradient) is torch.Tensor and gradient._base is None
        if is_whole and gradient.is_contiguous() and gradient.untyped_storage().resizable():
            # Copy-on-write costs nothing in the usual case, where autograd now drops its own.
            return torch._lazy_clone(gradient)
        return gradient.clone(memory_format=torch.contiguous_format)


class PaddedLookup(HostLookup):
    """Padding is zeros, and is neither pulled nor pushed."""

    def __init__(self, table: SparseTable, keys: Keys, device: torch.device, padding: int) -> None:
        real = np.asarray(keys != padding)
        super().__init__(table, keys[real], device)
        self.real = torch.from_numpy(real)

    def empty_result(self) -> torch.Tensor:
        return self.rows.new_empty((*self.real.shape, self.table.dim), device=self.device)

    def result(self) -> torch.Tensor:
        result = self.rows.new_zeros((*self.real.shape, self.table.dim))
        result[self.real] = self.rows
        return result

    def for_each_key(self, gradient: torch.Tensor) -> torch.Tensor:
        return gradient[self.real].contiguous()


class _BagLookup(HostLookup):
    """Each bag is the sum of its rows, each times a factor if there are any."""

    def __init__(
        self,
        table: SparseTable,
        keys: Keys,
        device: torch.device,
        edges: NDArray[np.int64],
        factors: torch.Tensor | None,
    ) -> None:
        self.edges = edges
        self.factors = factors
        self.host_factors = (
            None if factors is None else factors.detach().to("cpu", torch.float32, copy=True)
        )
        super().__init__(table, keys, device)

    def shape(self) -> tuple[int, ...]:
        return (len(self.edges) - 1,)

    def of_each_keys_bag(self, gradient: torch.Tensor) -> torch.Tensor:
        sizes = self.edges[1:] - self.edges[:-1]
        if gradient.requires_grad:
            return gradient.repeat_interleave(torch.from_numpy(sizes), 0)
        return torch.from_numpy(gradient.numpy().repeat(sizes, 0))  # several times as fast

    def request(self) -> Request:
        return self.table._bags_request(self.keys, self.edges, self.host_factors, self.rows.numpy())

    def for_each_key(self, gradient: torch.Tensor) -> torch.Tensor:
        rows = self.of_each_keys_bag(gradient)
        return rows if self.host_factors is None else rows.mul_(self.host_factors[:, None])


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
            every_row, self.rows, offsets, mode="sum", per_sample_weights=self.host_factors
        )

    def factor_gradients(self, gradient: torch.Tensor) -> torch.Tensor:
        self.table._session.before_change()  # nothing else may have needed the rows yet
        return (self.of_each_keys_bag(gradient.cpu()) * self.rows).sum(1).to(self.device)


class Bags:
    """How keys are pooled, in the terms of torch.nn.functional.embedding_bag()."""

    def __init__(
        self, mode: str, offsets: Any, include_last_offset: bool, weights: torch.Tensor | None
    ) -> None:
        self.mode = mode
        self.offsets = offsets
        self.include_last_offset = include_last_offset
        self.weights = weights

    def edges(self, shape: tuple[int, ...]) -> NDArray[np.int64]:
        """Where each bag begins in flattened keys of this shape, and where the last ends."""
        if len(shape) == 2 and self.offsets is None:
            return np.asarray(np.arange(shape[0] + 1) * shape[1])
        if len(shape) != 1 or self.offsets is None:
            raise InvalidError(
                "EmbeddingBag takes 2-D keys, or 1-D keys with offsets, not keys of shape "
                f"{shape} {'without' if self.offsets is None else 'with'} offsets"
            )
        starts, count = as_keys(self.offsets), shape[0]
        edges = starts if self.include_last_offset else np.append(starts, count)
        if starts.ndim != 1 or not edges.size or edges[0] != 0 or edges[-1] != count:
            raise InvalidError(f"offsets must run from 0 to the {count} keys, not {starts}")
        if (np.diff(edges) < 0).any():
            raise InvalidError(f"offsets must not fall, nor pass the {count} keys: {starts}")
        return np.array(edges)  # the program may change its own before the step

    def factors(self, shape: tuple[int, ...]) -> torch.Tensor | None:
        """The weights of flattened keys of this shape."""
        if self.weights is None:
            return None
        if self.mode != "sum":
            raise InvalidError('per_sample_weights need mode="sum"')
        if tuple(self.weights.shape) != shape:
            raise InvalidError(
                f"per_sample_weights need the keys' shape {shape}, not {tuple(self.weights.shape)}"
            )
        return self.weights.reshape(-1)

    def on_host(
        self, table: SparseTable, keys: Keys, device: torch.device, padding: int | None
    ) -> Lookup:
        edges, factors = self.edges(keys.shape), self.factors(keys.shape)
        keys = keys.reshape(-1)
        if padding is not None:
            real = np.flatnonzero(keys != padding)
            keys, edges = keys[real], np.searchsorted(real, edges)
            factors = None if factors is None else factors[torch.from_numpy(real)]
        if self.mode == "mean":
            sizes = np.diff(edges)
            factors = torch.from_numpy(1 / np.repeat(sizes, sizes))
        learnt = factors is not None and factors.requires_grad
        return (_LearntBagLookup if learnt else _BagLookup)(table, keys, device, edges, factors)
