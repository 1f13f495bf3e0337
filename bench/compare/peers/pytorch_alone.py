"""Plain PyTorch in one process, with sparse gradients and no server."""

import deepfm
import torch

from ..catalog import TABLES, Setup
from ..inputs import FIELDS, Array, load_clicks
from ..networks import Embeddings, TorchFields
from ..trials import BATCH_SIZE, PASSES, RATE, Model, System, serve


class PlainFields(TorchFields):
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


class Network(torch.nn.Module):
    def __init__(self, features: int) -> None:
        super().__init__()
        self.weights = torch.nn.EmbeddingBag(features, 1, mode="sum", sparse=True)
        self.vectors = torch.nn.Embedding(features, deepfm.DIM, sparse=True)
        torch.nn.init.zeros_(self.weights.weight)
        torch.nn.init.normal_(self.vectors.weight, 0, 0.01)
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(FIELDS * deepfm.DIM, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1)
        )

    forward = deepfm.DeepFM.forward


class LocalDeepFM(Model):
    def __init__(self, setup: Setup) -> None:
        torch.manual_seed(0)
        torch.set_num_threads(1)  # faster with batches so small, and what Corf's trainer has
        features, labels = load_clicks(setup, "train")
        self.features = torch.from_numpy(features).split(BATCH_SIZE)
        self.labels = torch.from_numpy(labels).split(BATCH_SIZE)
        last = max(features.max(), load_clicks(setup, "test").features.max())
        self.model = model = Network(int(last) + 1)
        self.optimizers = [
            torch.optim.Adagrad(model.weights.parameters(), 0.05, initial_accumulator_value=1),
            torch.optim.Adagrad(model.vectors.parameters(), 0.01, initial_accumulator_value=1),
            torch.optim.Adagrad(model.layers.parameters(), deepfm.DENSE_RATE, fused=True),
        ]

    def train(self) -> float:
        for _ in range(PASSES):
            for features, labels in zip(self.features, self.labels, strict=True):
                deepfm.loss(self.model(features), labels).backward()
                for optimizer in self.optimizers:
                    optimizer.step()
                    optimizer.zero_grad()
        return 0

    def predict(self, features: Array) -> Array:
        with torch.no_grad():
            scores: Array = self.model(torch.from_numpy(features)).numpy()
        return scores


class PyTorch(System):
    def version(self) -> str:
        return str(torch.__version__)

    def make_fields(self) -> TorchFields:
        return PlainFields(self.setup)

    def make_model(self) -> Model:
        return LocalDeepFM(self.setup)


if __name__ == "__main__":
    serve(PyTorch)
