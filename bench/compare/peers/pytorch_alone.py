"""Plain PyTorch in one process, with sparse gradients and no server."""

import torch

from ..catalog import TABLES, Setup
from ..inputs import Array
from ..networks import Embeddings, TorchDeepFM, TorchFields
from ..trials import RATE, Model, System, serve


class PlainFields(TorchFields):
    layer: Embeddings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        zeros = (torch.zeros(self.table_rows, self.dim) for _ in range(TABLES))
        self.layer = Embeddings(
            torch.nn.Embedding.from_pretrained(each, freeze=False, sparse=True) for each in zeros
        )
        self.optimizer = torch.optim.Adagrad(self.layer.parameters(), RATE)

    def end_step(self) -> None:
        self.optimizer.step()
        self.optimizer.zero_grad()

    def read(self, table: int, rows: Array) -> torch.Tensor:
        return self.layer.read(table, rows)


class PyTorch(System):
    def version(self) -> str:
        return str(torch.__version__)

    def make_fields(self) -> TorchFields:
        return PlainFields(self.setup)

    def make_model(self) -> Model:
        return TorchDeepFM(self.setup)


if __name__ == "__main__":
    serve(PyTorch)
