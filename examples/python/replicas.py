"""A network that every trainer holds whole, trained by allreduce. Trainers may come and go.

corf run --trainers 2 -- python replicas.py
"""

import torch

import corf
import corf.torch

STEPS = 200


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(2, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)

    def loss_of(batch: int) -> torch.Tensor:
        # A batch depends on its number alone, so it does not matter which trainer computes it.
        x = torch.randn(32, 2, generator=torch.Generator().manual_seed(batch))
        return torch.nn.functional.mse_loss(model(x), x.prod(1, keepdim=True).tanh())

    with corf.Communicator() as comm:
        replica = corf.torch.Replica(comm, model, optimizer, batches_per_step=4)
        while replica.steps < STEPS:
            loss = replica.step(loss_of)
            if comm.rank == 0 and replica.steps % 50 == 0:
                print(f"step {replica.steps} trainers {comm.world_size} loss {loss:.4f}")


if __name__ == "__main__":
    main()
