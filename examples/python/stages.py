"""Wide & deep on Criteo's click logs, cut in two: embeddings in one stage, layers in the next.

corf run --trainers 3 -- python stages.py train.tsv.gz test.tsv.gz --layer-workers 1
"""

import criteo
import torch

import corf
import corf.torch

DIM = 8
RATE = 0.01


class Embeddings(torch.nn.Module):
    def __init__(self, comm: corf.Communicator) -> None:
        super().__init__()
        optimizer = corf.Adagrad(lr=0.05, initial_accumulator=1)
        self.wide = corf.torch.EmbeddingBag(
            comm, "wide", 1, mode="sum", optimizer=optimizer, init=corf.Zeros()
        )
        self.deep = corf.torch.Embedding(
            comm, "deep", DIM, optimizer=optimizer, init=corf.Normal(0, 0.01)
        )

    def forward(self, keys: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"wide": self.wide(keys), "deep": self.deep(keys).flatten(1)}


class Layers(torch.nn.Module):
    """On the servers too, so that several workers can train them."""

    def __init__(self, comm: corf.Communicator, device: str) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.stack = torch.nn.Sequential(
            torch.nn.Linear(criteo.FIELDS * DIM, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1)
        ).to(device)
        corf.torch.share(comm, self, corf.Adagrad(lr=RATE))

    def forward(self, wide: torch.Tensor, deep: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = wide + self.stack(deep)
        return logits.squeeze(1)


def loss(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.binary_cross_entropy_with_logits(logits, labels, reduction="sum")


def run_embeddings(
    comm: corf.Communicator, batches: list[tuple[torch.Tensor, torch.Tensor]], in_flight: int
) -> None:
    embeddings = Embeddings(comm)
    waiting: dict[int, dict[str, torch.Tensor]] = {}

    def finish(gradients: corf.MicroBatch | None) -> None:
        assert gradients is not None
        outputs = waiting.pop(gradients.id)
        given = [torch.from_numpy(gradients[name]) for name in outputs]
        torch.autograd.backward(list(outputs.values()), given)
        comm.step()

    with comm.stage("embeddings", next="layers", in_flight=in_flight) as stage:
        for number, (keys, labels) in enumerate(batches):
            waiting[number] = embeddings(keys)
            stage.forward(number, {**waiting[number], "labels": labels})
            if len(waiting) == in_flight:
                finish(stage.recv())
        for gradients in stage:
            finish(gradients)


def run_layers(comm: corf.Communicator, layers: Layers, device: str) -> None:
    stage = comm.stage("layers", previous="embeddings")
    for batch in stage:
        wide, deep, labels = (
            torch.from_numpy(batch[name]).to(device) for name in ("wide", "deep", "labels")
        )
        loss(layers(wide.requires_grad_(), deep.requires_grad_()), labels).backward()
        stage.backward(batch.id, {"wide": wide.grad, "deep": deep.grad})
        comm.step()


def main() -> None:
    parser = criteo.argument_parser(__doc__)
    parser.add_argument("--layer-workers", type=int, default=1, help="the lowest ranks")
    parser.add_argument("--in-flight", type=int, default=2)
    parser.add_argument("--device", default="cpu", help="of the layers")
    args = parser.parse_args()
    torch.set_num_threads(1)

    with corf.Communicator(mode="half_async") as comm:
        rank, readers = comm.rank, comm.world_size - args.layer_workers
        if readers < 1 or args.layer_workers < 1:
            parser.error("each of the two stages needs a trainer")
        if rank < args.layer_workers:
            layers = Layers(comm, args.device)
            run_layers(comm, layers, args.device)
        else:
            columns = (column.split(args.batch_size) for column in criteo.read(args.train).tensors)
            batches = list(zip(*columns, strict=True))[rank - args.layer_workers :: readers]
            run_embeddings(comm, batches * args.epochs, args.in_flight)
        comm.barrier()
        if rank == 0:
            keys, labels = criteo.read(args.test).tensors
            with torch.no_grad():
                inputs = {name: x.to(args.device) for name, x in Embeddings(comm)(keys).items()}
                print(f"auc {criteo.auc(layers(**inputs).cpu(), labels):.5f}")


if __name__ == "__main__":
    main()
