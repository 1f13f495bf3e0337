"""PyTorch RPC, over TensorPipe's TCP or shared-memory transport.

The table is a tensor, so it is given row numbers. The trainer sends each distinct row once, and the
server runs Adagrad on those alone, without autograd. Dense values travel in concurrent pieces.
NumPy, on the tensors' own memory, sorts and moves rows: PyTorch's kernels take much longer.
"""

import os
import signal
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.distributed import rpc

from ..catalog import Setup
from ..inputs import STEP_KEYS, Array
from ..trials import (
    DENSE_RATE,
    DENSE_VALUES,
    EPSILON,
    RATE,
    Layer,
    System,
    Table,
    serve,
    start_server,
)

PIECE = 1 << 20  # values
PLACE_BITS = STEP_KEYS.bit_length()
TRANSPORTS = {"torch-tcp": (["uv"], ["basic"]), "torch-shm": (["shm"], ["cma", "basic"])}

held: dict[str, Any] = {}  # on the server


def take(table: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(table.numpy().take(rows.numpy(), 0))


def put(table: torch.Tensor, rows: torch.Tensor, values: torch.Tensor) -> None:
    whole_row = f"V{table[0].nbytes}"
    table.numpy().view(whole_row).put(rows.numpy(), values.numpy().view(whole_row))


def group(ids: Array) -> Iterator[torch.Tensor]:
    """The distinct rows; each id's place among them; and the ids of each, as bags with offsets."""
    packed = np.sort(ids << PLACE_BITS | np.arange(len(ids)))
    rows, order = packed >> PLACE_BITS, packed & ((1 << PLACE_BITS) - 1)
    is_first = np.concatenate([[True], rows[1:] != rows[:-1]])
    offsets, places = np.flatnonzero(is_first), np.empty_like(order)
    places[order] = np.cumsum(is_first) - 1
    return map(torch.from_numpy, (rows[offsets], places, order, offsets))


def create_table(rows: int, dim: int) -> None:
    held["values"], held["squares"] = torch.zeros(rows, dim), torch.zeros(rows, dim)


def pull_rows(rows: torch.Tensor) -> torch.Tensor:
    return take(held["values"], rows)


def push_rows(rows: torch.Tensor, sums: torch.Tensor) -> None:
    squares = take(held["squares"], rows).addcmul_(sums, sums)
    put(held["squares"], rows, squares)
    values = pull_rows(rows).addcdiv_(sums, squares.sqrt_().add_(EPSILON), value=-RATE)
    put(held["values"], rows, values)


def create_layer() -> None:
    held["pieces"] = [torch.zeros(PIECE) for _ in range(DENSE_VALUES // PIECE)]


def push_piece(number: int, gradient: torch.Tensor) -> None:
    held["pieces"][number].sub_(gradient, alpha=DENSE_RATE)


def pull_piece(number: int) -> Any:
    return held["pieces"][number]


def join(name: str, role: str) -> None:
    torch.set_num_threads(1)
    os.environ.update(TP_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo")
    transports, channels = TRANSPORTS[name]
    options = rpc.TensorPipeRpcBackendOptions(
        num_worker_threads=4,
        rpc_timeout=300,
        init_method="tcp://127.0.0.1:7001",
        _transports=transports,
        _channels=channels,
    )
    rpc.init_rpc(role, rank=int(role == "trainer"), world_size=2, rpc_backend_options=options)


def run_server(name: str) -> None:
    join(name, "server")
    signal.pause()


class RpcTable(Table):
    takes_keys = False

    def __init__(self, setup: Setup, workload: str) -> None:
        super().__init__(setup, workload)
        self.tensor_gradients = torch.from_numpy(self.gradients)
        rpc.rpc_sync("server", create_table, (self.capacity, self.dim))

    def step(self, ids: Array) -> None:
        rows, places, order, offsets = group(ids)
        self.pulled = take(rpc.rpc_sync("server", pull_rows, (rows,)), places)
        sums = torch.nn.functional.embedding_bag(order, self.tensor_gradients, offsets, mode="sum")
        rpc.rpc_sync("server", push_rows, (rows, sums))

    def pull(self, ids: Array) -> Any:
        return rpc.rpc_sync("server", pull_rows, (torch.from_numpy(ids),)).numpy()


class RpcLayer(Layer):
    def __init__(self) -> None:
        super().__init__()
        # Copies, since RPC would send the whole storage of a view, or copy it at every step.
        self.gradients = [piece.clone() for piece in torch.from_numpy(self.gradient).split(PIECE)]
        rpc.rpc_sync("server", create_layer)

    def step(self) -> None:
        pushes = [rpc.rpc_async("server", push_piece, piece) for piece in enumerate(self.gradients)]
        torch.futures.wait_all(pushes)
        pulls = [rpc.rpc_async("server", pull_piece, (number,)) for number in range(len(pushes))]
        self.values = torch.futures.wait_all(pulls)

    def pulled(self) -> Array:
        return torch.cat(self.values).numpy()


class PyTorchRpc(System):
    def __init__(self, setup: Setup, name: str) -> None:
        super().__init__(setup, name)
        start_server(name)
        join(name, "trainer")

    def version(self) -> str:
        return str(torch.__version__)

    def make_table(self, workload: str) -> Table:
        return RpcTable(self.setup, workload)

    def make_layer(self) -> Layer:
        return RpcLayer()


if __name__ == "__main__":
    serve(PyTorchRpc, run_server)
