"""Redis, through hiredis, with the optimizer in the trainer.

A key is its 8 bytes, and its value the row and the optimizer's state. A step is one MGET and one
MSET of the distinct keys, which is safe only because there is one trainer.
"""

import shutil
import subprocess
from typing import Any

import numpy as np
import redis

from ..catalog import Failure, Setup
from ..inputs import Array
from ..trials import DENSE_RATE, EPSILON, RATE, Layer, System, Table, await_listener, serve

PORT = 7001
PIECE = 1 << 18  # values


def as_strings(rows: Array) -> Any:
    """A bytes for each row."""
    return rows.view(f"V{rows[0].nbytes}").ravel().tolist()


def store(client: Any, keys: list[bytes], rows: Array) -> None:
    arguments = keys * 2
    arguments[::2], arguments[1::2] = keys, as_strings(rows)
    client.execute_command("MSET", *arguments)


class RedisTable(Table):
    def __init__(self, setup: Setup, workload: str, client: Any, process: int) -> None:
        super().__init__(setup, workload)
        self.client, self.server_process = client, process
        self.absent = bytes(2 * 4 * self.dim)

    def load(self, keys: list[bytes]) -> Array:
        rows = [row or self.absent for row in self.client.execute_command("MGET", *keys)]
        return np.frombuffer(bytearray().join(rows), np.float32).reshape(len(keys), -1)

    def add(self, ids: Array) -> None:
        store(self.client, as_strings(ids), np.zeros((len(ids), 2 * self.dim), np.float32))

    def step(self, ids: Array) -> None:
        distinct, places = np.unique(ids, return_inverse=True)
        rows = self.load(keys := as_strings(distinct))
        values, squares = rows[:, : self.dim], rows[:, self.dim :]
        self.pulled = values[places]
        cells = places[:, None] * self.dim + np.arange(self.dim)
        sums = np.bincount(cells.ravel(), self.gradients.ravel()).astype(np.float32)
        sums = sums.reshape(values.shape)
        squares += sums * sums
        values -= RATE * sums / (np.sqrt(squares) + EPSILON)
        store(self.client, keys, rows)

    def pull(self, ids: Array) -> Array:
        return self.load(as_strings(ids))[:, : self.dim]

    def count_rows(self) -> int:
        return int(self.client.dbsize())


class RedisLayer(Layer):
    def __init__(self, client: Any) -> None:
        super().__init__()
        self.client = client
        self.changes = DENSE_RATE * self.gradient.reshape(-1, PIECE)
        self.pieces = [bytes(4 * PIECE)] * len(self.changes)

    def step(self) -> None:
        for number, piece in enumerate(self.pieces):
            values = np.frombuffer(piece, np.float32) - self.changes[number]
            self.client.set(f"layer {number}", values.tobytes())
        self.pieces = [self.client.get(f"layer {number}") for number in range(len(self.pieces))]

    def pulled(self) -> Array:
        return np.frombuffer(b"".join(self.pieces), np.float32)


class Redis(System):
    def __init__(self, setup: Setup, name: str) -> None:
        super().__init__(setup, name)
        if not (program := shutil.which("redis-server")):
            raise Failure("redis-server is not installed; on Debian: apt install redis-server")
        options = ["--bind", "127.0.0.1", "--port", str(PORT), "--save", "", "--appendonly", "no"]
        self.server = subprocess.Popen([program, *options], stdin=subprocess.DEVNULL)
        self.client: Any = redis.Redis("127.0.0.1", PORT, socket_timeout=None)
        await_listener(PORT)

    def version(self) -> str:
        return str(self.client.info("server")["redis_version"])

    def make_table(self, workload: str) -> Table:
        return RedisTable(self.setup, workload, self.client, self.server.pid)

    def make_layer(self) -> Layer:
        return RedisLayer(self.client)


if __name__ == "__main__":
    serve(Redis)
