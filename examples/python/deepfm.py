"""DeepFM on Criteo's click logs, with the embeddings and the layers on Corf's servers.

corf run --trainers 2 -- python deepfm.py train.tsv.gz test.tsv.gz
"""

import criteo
import torch

import corf
import corf.torch

DIM = 8
# Gradients are summed over a batch. An accumulator of 1 keeps the first steps of a rare key small.
SPARSE_OPTIMIZER = corf.Adagrad(lr=0.05, initial_accumulator=1)
DENSE_RATE = 0.01


class DeepFM(torch.nn.Module):
    def __init__(self, comm: corf.Communicator) -> None:
        super().__init__()
        self.weights = corf.torch.EmbeddingBag(
            comm, "weights", 1, mode="sum", optimizer=SPARSE_OPTIMIZER, init=corf.Zeros()
        )
        self.vectors = corf.torch.Embedding(
            comm,
            "vectors",
            DIM,
            optimizer=corf.Adagrad(lr=0.01, initial_accumulator=1),
            init=corf.Normal(0, 0.01),
        )
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(criteo.FIELDS * DIM, 64),
            torch.nn.ReLU(),
            torch.nn.Linear(64, 1),
        )

    def forward(self, keys: torch.Tensor) -> torch.Tensor:
        linear, vectors = self.weights(keys), self.vectors(keys)  # one round trip for both
        pairs = (vectors.sum(1).square() - vectors.square().sum(1)).sum(1, keepdim=True) / 2
        logits: torch.Tensor = linear + pairs + self.layers(vectors.flatten(1))
        return logits.squeeze(1)


def loss(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.binary_cross_entropy_with_logits(logits, labels, reduction="sum")


@torch.no_grad()
def report(model: torch.nn.Module, path: str) -> None:
    keys, labels = criteo.read(path).tensors
    logits = torch.cat([model(part) for part in keys.split(4096)])
    print(f"auc {criteo.auc(logits, labels):.5f} logloss {loss(logits, labels) / len(labels):.5f}")


def main() -> None:
    parser = criteo.argument_parser(__doc__)
    parser.add_argument("--mode", default="sync", choices=["sync", "async", "half_async", "geo"])
    parser.add_argument("--batches-per-step", type=int, default=2)
    parser.add_argument("--workers", type=int, default=0, help="loader processes for each trainer")
    args = parser.parse_args()
    train = criteo.read(args.train)
    torch.manual_seed(0)
    torch.set_num_threads(1)

    with corf.Communicator(mode=args.mode, batches_per_step=args.batches_per_step) as comm:
        model = DeepFM(comm)
        corf.torch.share(comm, model, corf.Adagrad(lr=DENSE_RATE))
        loader = corf.torch.DataLoader(
            comm,
            train,
            args.batch_size,
            shuffle=True,
            num_workers=args.workers,
            prefetch=lambda batch: {model.weights: batch[0], model.vectors: batch[0]},
        )
        for _ in range(args.epochs):
            for keys, labels in loader:
                total = loss(model(keys), labels)
                total.backward()
                comm.report_scalar("loss", total / len(labels))
        if comm.rank == 0:
            report(model, args.test)
        comm.barrier()  # ranks close up when a trainer leaves


if __name__ == "__main__":
    main()
