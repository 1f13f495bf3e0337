"""Embeddings, shared modules and a data loader for PyTorch."""

try:
    import torch as _  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError("corf.torch needs PyTorch: pip install torch", name="torch") from None

from ._embedding import Embedding, EmbeddingBag
from ._loader import DataLoader
from ._replica import Replica
from ._share import Shared, share

__all__ = ["DataLoader", "Embedding", "EmbeddingBag", "Replica", "Shared", "share"]
