"""Trains PyTorch models on a job's tables."""

try:
    import torch as _  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError("corf.torch needs PyTorch: pip install torch", name="torch") from None

from ._collection import EmbeddingCollection
from ._convert import convert, to_torch
from ._embedding import Embedding, EmbeddingBag
from ._loader import DataLoader
from ._model_state import omit_rows
from ._replica import Replica
from ._share import Shared, share

__all__ = [
    "DataLoader",
    "Embedding",
    "EmbeddingBag",
    "EmbeddingCollection",
    "Replica",
    "Shared",
    "convert",
    "omit_rows",
    "share",
    "to_torch",
]
