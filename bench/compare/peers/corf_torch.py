"""The example's DeepFM, with its embeddings and layers on a Corf server, in ASYNC."""

from importlib import metadata

import deepfm
import torch

import corf
import corf.torch

from ..catalog import Setup
from ..inputs import Array, keys_of, load_clicks
from ..trials import BATCH_SIZE, PASSES, Model, System, serve


class SharedDeepFM(Model):
    def __init__(self, setup: Setup) -> None:
        torch.manual_seed(0)
        torch.set_num_threads(1)
        features, labels = load_clicks(setup, "train")
        self.keys = torch.from_numpy(keys_of(features)).split(BATCH_SIZE)
        self.labels = torch.from_numpy(labels).split(BATCH_SIZE)
        self.comm = corf.Communicator("local")
        self.comm.start()
        self.model = deepfm.DeepFM(self.comm)
        corf.torch.share(self.comm, self.model, corf.Adagrad(lr=deepfm.DENSE_RATE))

    def train(self) -> float:
        for _ in range(PASSES):
            for batch in self.comm.batches(len(self.keys)):
                deepfm.loss(self.model(self.keys[batch]), self.labels[batch]).backward()
        return 0

    def predict(self, features: Array) -> Array:
        with torch.no_grad():
            scores: Array = self.model(torch.from_numpy(keys_of(features))).numpy()
        return scores


class Corf(System):
    def version(self) -> str:
        return metadata.version("corf")

    def make_model(self) -> Model:
        return SharedDeepFM(self.setup)


if __name__ == "__main__":
    serve(Corf)
