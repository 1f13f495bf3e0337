"""Corf's allreduce beside that of PyTorch's Gloo, in turns in the same processes.

for n in 2 4; do corf run --trainers $n -- python allreduce.py; done
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable

import torch

import corf

SIZES = {"4 KiB": (1 << 10, 20), "64 MiB": (1 << 24, 1)}  # values, and calls in a round


def join_gloo(comm: corf.Communicator, folder: str) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    if comm.rank == 0:
        comm.state["gloo"] = f"file://{folder}/store".encode()
    comm.barrier()
    store = comm.state["gloo"].decode()
    torch.distributed.init_process_group("gloo", store, rank=comm.rank, world_size=comm.world_size)


def time_calls(
    comm: corf.Communicator, add_up: Callable[[torch.Tensor], object], count: int, calls: int
) -> float:
    values = torch.empty(count)
    seconds = 0.0
    for _ in range(calls):
        values.fill_(comm.rank + 1)
        if count > 1 << 20:
            comm.barrier()
        began = time.perf_counter()
        add_up(values)
        seconds += time.perf_counter() - began
    if not values.eq(sum(range(comm.world_size + 1))).all():
        raise SystemExit("the sum is wrong")
    return float(comm.allreduce(seconds / calls, "max"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=41)
    rounds = parser.parse_args().rounds
    torch.set_num_threads(1)
    with corf.Communicator() as comm, tempfile.TemporaryDirectory() as folder:
        join_gloo(comm, folder)
        rivals: list[Callable[[torch.Tensor], object]] = [
            lambda x: comm.allreduce(x, "sum", out=x),
            torch.distributed.all_reduce,
        ]
        for name, size in SIZES.items():
            times = [[time_calls(comm, one, *size) for one in rivals] for _ in range(rounds + 1)]
            ours, theirs = map(statistics.median, zip(*times[1:], strict=True))
            ratio = statistics.median(b / a for a, b in times[1:])
            if comm.rank == 0:
                print(
                    f"{comm.world_size} ranks, {name}: Corf {ours * 1e3:.3f} ms, "
                    f"Gloo {theirs * 1e3:.3f} ms, Gloo / Corf {ratio:.2f}"
                )
        torch.distributed.destroy_process_group()
        comm.barrier()


if __name__ == "__main__":
    main()
