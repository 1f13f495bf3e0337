"""What the systems that run under PyTorch share: their models, and the loops that train them."""

import torch

from .catalog import TABLES, Setup
from .inputs import Array
from .trials import Fields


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
        self.gradient = torch.from_numpy(self.gradients).view(-1, TABLES * self.dim)

    def arrange(self, rows: Array) -> torch.Tensor:
        return torch.from_numpy(rows)

    def step(self, batch: torch.Tensor) -> None:
        output = self.layer(batch)
        output.backward(self.gradient)
        self.pulled = output.detach()
        self.end_step()

    def end_step(self) -> None:
        """Applies the gradients, unless backward() has."""
