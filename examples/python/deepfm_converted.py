"""An ordinary PyTorch DeepFM on Criteo's click logs, which convert() moves to Corf's servers.

corf run --trainers 3 -- python deepfm_converted.py train.tsv.gz test.tsv.gz

It ends with the same bits on any number of trainers, also if some are killed on the way.
"""

import zlib

import criteo
import deepfm
import torch

import corf
import corf.torch


class DeepFM(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # Keys are 64-bit hashes. An embedding from the meta device takes any, whatever its size.
        self.weights = torch.nn.EmbeddingBag(1, 1, mode="sum", device="meta")
        self.vectors = torch.nn.Embedding(1, deepfm.DIM, device="meta")
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(criteo.FIELDS * deepfm.DIM, 64),
            torch.nn.ReLU(),
            torch.nn.Linear(64, 1),
        )

    forward = deepfm.DeepFM.forward


def make_optimizer(model: DeepFM) -> torch.optim.Optimizer:
    groups: list[dict[str, object]] = [
        {"params": model.weights.parameters(), "lr": 0.05, "initial_accumulator_value": 1},
        {"params": model.vectors.parameters(), "initial_accumulator_value": 1},
        {"params": model.layers.parameters()},
    ]
    return torch.optim.Adagrad(groups, lr=0.01)


def checksum(model: DeepFM) -> int:
    return zlib.crc32(b"".join(each.numpy().tobytes() for each in model.state_dict().values()))


def main() -> None:
    args = criteo.argument_parser(__doc__).parse_args()
    train = criteo.read(args.train)
    torch.manual_seed(0)
    torch.set_num_threads(1)

    with corf.Communicator(mode="sync", batches_per_step=3) as comm:
        model = corf.torch.convert(comm, DeepFM(), init=corf.Normal(0, 0.01))
        optimizer = make_optimizer(model)
        loader = corf.torch.DataLoader(
            comm,
            train,
            args.batch_size,
            shuffle=True,
            prefetch=lambda batch: {model.weights: batch[0], model.vectors: batch[0]},
        )
        for _ in range(args.epochs):
            for keys, labels in loader:
                optimizer.zero_grad()
                deepfm.loss(model(keys), labels).backward()
                optimizer.step()
        if comm.rank == 0:
            deepfm.report(model, args.test)
            print(f"checksum {checksum(model):08x}")
        comm.barrier()  # ranks close up when a trainer leaves


if __name__ == "__main__":
    main()
