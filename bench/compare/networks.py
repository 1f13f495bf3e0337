"""What the systems that run under PyTorch share: their models, and the loops that train them."""

from collections.abc import Iterable
from typing import TypeAlias

import deepfm
import torch

from .catalog import TABLES, Setup
from .inputs import FIELDS, Array, load_clicks
from .trials import BATCH_SIZE, PASSES, Fields, Model

Batch: TypeAlias = tuple[torch.Tensor, torch.Tensor]  # features and labels

# As in the example, the embeddings' accumulators start from 1.
WEIGHT_RATE, VECTOR_RATE, ACCUMULATOR, DEVIATION = 0.05, 0.01, 1, 0.01


class Embeddings(torch.nn.ModuleList):
    """A module for each field, as models are commonly written."""

    def forward(self, keys: torch.Tensor) -> torch.Tensor:
        return torch.cat([module(keys[:, field]) for field, module in enumerate(self)], 1)

    @torch.no_grad()
    def read(self, field: int, rows: Array) -> torch.Tensor:
        values: torch.Tensor = self[field](torch.from_numpy(rows))
        return values.clone()


class TorchFields(Fields):
    """Workload E. A subclass makes `layer`."""

    layer: torch.nn.Module

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        torch.set_num_threads(1)
        # It is in PyTorch's own memory, as the gradient from a model's later layers would be.
        self.gradient = torch.tensor(self.gradients).view(-1, TABLES * self.dim)

    def arrange(self, rows: Array) -> torch.Tensor:
        return torch.from_numpy(rows)

    def step(self, batch: torch.Tensor) -> None:
        output = self.layer(batch)
        output.backward(self.gradient)
        self.pulled = output.detach()
        self.end_step()

    def end_step(self) -> None:
        """Applies the gradients, unless backward() has."""


class DeepFM(torch.nn.Module):
    """The example's model, in plain PyTorch."""

    def __init__(self, weights: torch.nn.Module, vectors: torch.nn.Module) -> None:
        super().__init__()
        self.weights, self.vectors = weights, vectors
        torch.manual_seed(0)
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(FIELDS * deepfm.DIM, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1)
        )

    forward = deepfm.DeepFM.forward


class TorchDeepFM(Model):
    """Trains DeepFM with Adagrad. The embeddings are PyTorch's, unless a subclass has others."""

    index_type = torch.int64

    def __init__(self, setup: Setup) -> None:
        torch.manual_seed(0)
        torch.set_num_threads(1)  # which is faster with batches so small
        parts = {part: load_clicks(setup, part) for part in ("train", "test")}
        self.features = {
            part: torch.from_numpy(clicks.features).to(self.index_type)
            for part, clicks in parts.items()
        }
        labels = torch.from_numpy(parts["train"].labels).split(BATCH_SIZE)
        self.batches = list(zip(self.features["train"].split(BATCH_SIZE), labels, strict=True))
        self.loader: Iterable[Batch] = self.batches
        self.optimizers: list[torch.optim.Optimizer] = []
        rows = 1 + max(int(features.max()) for features in self.features.values())
        self.model = DeepFM(*self.make_embeddings(rows))
        layers = self.model.layers.parameters()
        self.optimizers.append(torch.optim.Adagrad(layers, deepfm.DENSE_RATE, fused=True))

    def make_embeddings(self, rows: int) -> tuple[torch.nn.Module, torch.nn.Module]:
        """The weights and the vectors. It adds the optimizers that they need."""
        weights = torch.nn.EmbeddingBag(rows, 1, mode="sum", sparse=True)
        vectors = torch.nn.Embedding(rows, deepfm.DIM, sparse=True)
        torch.nn.init.zeros_(weights.weight)
        torch.nn.init.normal_(vectors.weight, 0, DEVIATION)
        groups = [
            {"params": weights.parameters(), "lr": WEIGHT_RATE},
            {"params": vectors.parameters(), "lr": VECTOR_RATE},
        ]
        self.optimizers.append(torch.optim.Adagrad(groups, initial_accumulator_value=ACCUMULATOR))
        return weights, vectors

    def train(self) -> float:
        for _ in range(PASSES):
            for features, labels in self.loader:
                deepfm.loss(self.model(features), labels).backward()
                for optimizer in self.optimizers:
                    optimizer.step()
                    optimizer.zero_grad()
        return 0

    @torch.no_grad()
    def predict(self, part: str) -> Array:
        scores: Array = self.model(self.features[part]).numpy()
        return scores
