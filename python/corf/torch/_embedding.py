"""torch.nn's embedding modules, over sparse tables that have a row for every key."""

import functools
import weakref
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike

from .._arrays import as_keys
from .._communicator import Communicator
from .._definitions import Init, Normal, Optimizer
from .._errors import InvalidError
from .._tables import SparseTable
from . import _model_state
from ._binding import open_table
from ._extent import Extent
from ._functional import is_tracing, look_up
from ._local_rows import InitialValues, find
from ._lookups import Bags
from ._share import training_of
from ._sparse_binding import SparseBinding
from ._weight import TableWeight

Module = TypeVar("Module", bound="_SparseModule")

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
    "_weight": "use from_pretrained()",
    "_freeze": "use freeze=",
    "device": "the result is on the keys' device",
}


def _note_unused(reference: "weakref.ref[SparseBinding]") -> None:
    if (binding := reference()) is not None:
        binding.is_unused = True


class _SparseModule(torch.nn.Module):
    """A copy or a pickle has no table. It holds the rows in `stored_keys` and `stored_rows`."""

    stored_keys: torch.Tensor
    stored_rows: torch.nn.Parameter
    _initial_values: InitialValues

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
        opened: SparseTable | None = table_options.pop("_table", None)  # by open()
        for keyword in table_options:
            if advice := _PYTORCH_KEYWORDS.get(keyword):
                raise InvalidError(f"Corf's embeddings take no {keyword}=: {advice}")
        if isinstance(table_options.get("dtype"), torch.dtype):
            raise InvalidError(
                "Corf's embeddings take no torch.dtype as dtype=: use module.to(dtype) for the "
                'type of their results, or dtype="float16" to store their rows in 16 bits'
            )
        self.padding_key = None if padding_key is None else int(as_keys(padding_key))
        self.defer = defer
        make = functools.partial(comm.sparse_table, name, dim, init=init, **table_options)
        table = opened or open_table(comm, name, make, optimizer)
        self._extent = Extent(name, table.dim, vocabulary=None)
        # It stands for the rows, and has their gradient.
        self.stand_in: torch.nn.Parameter = TableWeight(
            (0,), torch.get_default_dtype(), torch.device("cpu"), not freeze
        )
        assert isinstance(self.stand_in, TableWeight)
        training = training_of(comm)
        has_own = optimizer is not None or opened is not None
        binding = SparseBinding(
            training, table, self.stand_in, self._extent, own_optimizer=has_own, trains_alone=True
        )
        binding.may_share_table = True
        binding.schedule = table_options.get("schedule")
        training.sparse.append(binding)
        weakref.finalize(self, _note_unused, weakref.ref(binding))
        binding.keep_token_for(self)
        _model_state.add_hooks(self)

    @classmethod
    def open(
        cls: type[Module], comm: Communicator, name: str, wait: float = 0, **options: Any
    ) -> Module:
        """Over a table that the job has, or makes within `wait` seconds, with its definition."""
        table = comm.table(name, wait)
        if not isinstance(table, SparseTable):
            raise InvalidError(f"table {name!r} is dense, and an embedding needs a sparse one")
        known = {"padding_key", "freeze", "defer", "mode", "include_last_offset"}
        if unknown := options.keys() - known:
            raise InvalidError(f"open() takes no {min(unknown)}=: the table has its definition")
        return cls(comm, name, table.dim, _table=table, **options)

    @classmethod
    def from_pretrained(
        cls: type[Module],
        comm: Communicator,
        name: str,
        weights: torch.Tensor | ArrayLike,
        *,
        freeze: bool = True,
        **options: Any,
    ) -> Module:
        """Row i of `weights` is that of key i, unless the job has the table already.

        As in PyTorch, the module is frozen unless `freeze=False`.
        """
        weights = torch.as_tensor(weights).detach()
        if weights.dim() != 2:
            raise InvalidError(f"weights must be a matrix, not of shape {tuple(weights.shape)}")
        module = cls(comm, name, weights.shape[1], freeze=freeze, **options)
        binding = module._binding
        binding.write_first_values(np.arange(len(weights)), weights)
        binding.training.write_back()
        return module

    @property
    def _binding(self) -> SparseBinding:
        weight = self._parameters["stand_in"]
        if not isinstance(weight, TableWeight):
            raise InvalidError(
                f"this embedding is a copy, or its parameter was replaced, so it is not tied to "
                f"table {self._extent.name!r}: use the original. To export a model, or to call "
                "it with other parameters, take corf.torch.to_torch(model)"
            )
        return weight.binding

    @property
    def table(self) -> SparseTable:
        return self._binding.table

    @property
    def weight(self) -> torch.nn.Parameter:
        return self.stand_in

    @property
    def embedding_dim(self) -> int:
        return self._extent.dim

    def extra_repr(self) -> str:
        padding = "" if self.padding_key is None else f", padding_key={self.padding_key}"
        return f"{self._extent.name!r}, {self._extent.dim}{padding}"

    @property
    def freeze(self) -> bool:
        return not self.stand_in.requires_grad

    @freeze.setter
    def freeze(self, freeze: bool) -> None:
        self.requires_grad_(not freeze)

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, torch.nn.Parameter]]:
        # FSDP asks each module for its own, and would replace them with shards.
        for name, parameter in super().named_parameters(prefix, recurse, remove_duplicate):
            if recurse or parameter is not self.stand_in:
                yield name, parameter

    def _forward(self, keys: Any, bags: Bags | None) -> torch.Tensor:
        if "stored_rows" in self._parameters:
            return self._look_up_in_copy(keys, bags)
        return look_up(self._binding, keys, bags, padding=self.padding_key, wait=not self.defer)

    # Copies

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        if isinstance(weight := self.stand_in, TableWeight):
            keys, rows = weight.binding.stray_rows()
            is_trained, rows = weight.requires_grad, rows.to(weight.device, weight.dtype)
            state["_parameters"] = self._parameters | {
                "stand_in": torch.nn.Parameter(rows.new_empty(0), is_trained),
                "stored_rows": torch.nn.Parameter(rows, is_trained),
            }
            state["_buffers"] = self._buffers | {"stored_keys": keys.to(weight.device)}
            state["_initial_values"] = InitialValues.of(self.table)
            state["_extent"] = Extent(self._extent.name, self._extent.dim, vocabulary=None)
        return state

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any, **more: Any) -> None:
        keys = state_dict.get(prefix + _model_state.KEYS)
        is_copy = "stored_rows" in self._parameters
        if is_copy and keys is not None and keys.shape != self.stored_keys.shape:
            self.stored_keys = self.stored_keys.new_empty(len(keys))
            self.stored_rows.data = self.stored_rows.new_empty(len(keys), self._extent.dim)
        super()._load_from_state_dict(state_dict, prefix, *rest, **more)

    def _look_up_in_copy(self, given: Any, bags: Bags | None) -> torch.Tensor:
        is_plain = isinstance(given, torch.Tensor) and given.dtype in (torch.int64, torch.int32)
        keys = given.long() if is_plain else torch.from_numpy(as_keys(given).copy())
        device, keys = keys.device, keys.to(self.stored_keys.device)
        rows = self._initial_values(keys).to(self.stored_rows.dtype)
        is_real = keys == keys if self.padding_key is None else keys != self.padding_key
        is_missing = is_real
        if self.stored_keys.shape[0]:
            places, is_stored = find(self.stored_keys, keys)
            stored = torch.nn.functional.embedding(places, self.stored_rows)
            rows, is_missing = (
                torch.where(is_stored.unsqueeze(-1), stored, rows),
                is_real & ~is_stored,
            )
        if self.stored_rows.requires_grad and torch.is_grad_enabled():
            self._refuse_training_of(rows, is_missing)
        rows = rows * is_real.unsqueeze(-1)
        return (rows if bags is None else _pool(rows, is_real, bags)).to(device)

    def _refuse_training_of(self, rows: torch.Tensor, is_missing: torch.Tensor) -> None:
        def refuse(_: torch.Tensor) -> None:
            if is_missing.any():
                raise InvalidError(
                    f"a copy of table {self._extent.name!r} cannot make rows for new keys, so it "
                    "cannot train them: freeze it, or load its state_dict() into a new Embedding"
                )

        if not torch.compiler.is_compiling() and not is_tracing():
            rows.requires_grad_().register_hook(refuse)


def _pool(rows: torch.Tensor, is_real: torch.Tensor, bags: Bags) -> torch.Tensor:
    if bags.weights is not None:
        rows = rows * bags.weights.to(rows).unsqueeze(-1)
    if bags.offsets is None:
        sums, sizes = rows.sum(1), is_real.sum(1)
    else:
        starts = torch.as_tensor(bags.offsets, device=rows.device).long()
        starts = starts[:-1] if bags.include_last_offset else starts
        # A key's bag is the number of bags that have begun by its place, less one.
        begun = starts.new_zeros(rows.shape[0] + 1).scatter_add(0, starts, torch.ones_like(starts))
        bag_of_key = begun.cumsum(0)[:-1] - 1
        every_column = bag_of_key.unsqueeze(1).expand_as(rows)
        sums = rows.new_zeros(starts.shape[0], rows.shape[1]).scatter_add(0, every_column, rows)
        sizes = torch.zeros_like(starts).scatter_add(0, bag_of_key, is_real.long())
    return sums / sizes.clamp(min=1).unsqueeze(1) if bags.mode == "mean" else sums


class Embedding(_SparseModule):
    """torch.nn.Embedding with no vocabulary size.

    Rows start from Normal(0, 1), as PyTorch's do. `padding_key` gives zeros and is never trained;
    with `freeze`, nothing is. The pull waits until the values are needed, so that lookups share a
    round trip; `defer=False` pulls at once and gives a plain tensor. Other keywords are those of
    Communicator.sparse_table().
    """

    def forward(self, input: torch.Tensor | ArrayLike) -> torch.Tensor:
        return self._forward(input, None)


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
        bags = Bags(self.mode, offsets, self.include_last_offset, per_sample_weights)
        return self._forward(input, bags)
