"""Turns what a program will give its embeddings into the very keys that they will pull."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from .._arrays import Keys, as_keys
from .._communicator import Communicator
from .._errors import InvalidError
from .._tables import SparseTable
from ._collection import EmbeddingCollection
from ._cuda import is_on_host
from ._embedding import Embedding, EmbeddingBag
from ._weight import TableWeight

Pulls = Iterator[tuple[SparseTable, Keys]]


def prefetch(comm: Communicator, inputs: Any) -> None:
    """`inputs` is what a loader's `prefetch` has returned."""
    if not isinstance(inputs, Mapping):
        raise InvalidError(f"prefetch= must return {{module or table: keys}}, not {type(inputs)}")
    calls: list[dict[SparseTable, Keys]] = [{}]
    for target, given in inputs.items():
        is_many = isinstance(given, list) and not any(map(np.isscalar, given[:1]))
        for each in given if is_many else [given]:
            for table, keys in _pulls(target, each):
                if table in calls[-1]:
                    calls.append({})
                calls[-1][table] = keys
    for call in calls:
        comm.prefetch(call)


def _pulls(target: Any, given: Any) -> Pulls:
    given = given[0] if isinstance(given, tuple) else given  # the arguments of a bag
    target = getattr(target, "_orig_mod", target)  # what torch.compile() has wrapped
    if isinstance(target, SparseTable):
        yield target, as_keys(given)
    elif isinstance(target, EmbeddingCollection):
        yield from _pulls_of_fields(target, given)
    elif isinstance(target, Embedding | EmbeddingBag):
        yield _pull(target._binding.parameter, as_keys(given), target.padding_key)
    elif isinstance(target, torch.nn.Embedding | torch.nn.EmbeddingBag) and isinstance(
        weight := target._parameters.get("weight"), TableWeight
    ):
        is_bag = isinstance(target, torch.nn.EmbeddingBag)
        if target.scale_grad_by_freq or (is_bag and target.mode == "max"):
            yield _pull(weight, np.unique(as_keys(given)), None)
        else:
            yield _pull(weight, as_keys(given), target.padding_idx if is_bag else None)
    else:
        raise InvalidError(
            "prefetch= names Corf's embeddings, converted ones and sparse tables, but not "
            f"this {type(target).__name__}"
        )


def _pulls_of_fields(collection: EmbeddingCollection, given: Any) -> Pulls:
    if isinstance(given, Mapping):
        by_name = list(given.items())
    else:
        keys = as_keys(given)
        axis = collection._axis_of_fields([collection[name] for name in collection.names], keys)
        by_name = list(zip(collection.names, np.moveaxis(keys, axis, 0), strict=True))
    for name, each in by_name:
        yield from _pulls(collection[name], each)


def _pull(weight: Any, keys: Keys, padding: int | None) -> tuple[SparseTable, Keys]:
    keys = keys.reshape(-1) if padding is None else keys[keys != padding]
    with torch._C.DisableTorchFunctionSubclass():
        if not is_on_host(weight):  # a GPU pulls the distinct keys, as they first appear
            keys = keys[np.sort(np.unique(keys, return_index=True)[1])]
    return weight.binding.table, keys
