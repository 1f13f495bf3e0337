"""Paddle's parameter server, in its asynchronous mode, through fleet and static programs.

Python can reach its tables only through a model, so S is an embedding whose loss has the wanted
gradient. Paddle cannot wait for a single push: it merges several, sends them in the background,
and applies the mean of a row's gradients. So a round waits once, at its end.
"""

import os
import re
import time
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle.distributed import fleet

from ..catalog import Failure, Setup
from ..inputs import FIELDS, STEP_KEYS, Array, keys_of, load_clicks
from ..trials import (
    BATCH_SIZE,
    PASSES,
    RATE,
    WATCH_EVERY,
    Model,
    System,
    Table,
    expect,
    serve,
    start_server,
)

FLUSH_SLEEP = 0.1  # seconds that a flush sleeps before it first looks
SHARDS = 24  # the default of 1,000 is meant for large clusters
EMBEDDING, UNITS = 8, 32  # as in examples/network.h


def embed(ids: Any, dim: int) -> Any:
    name = paddle.ParamAttr(name="rows")
    return paddle.static.nn.sparse_embedding(ids, [1, dim], param_attr=name)


def minimize(loss: Any, *, accumulator: float, initial_range: float) -> None:
    strategy = fleet.DistributedStrategy()
    strategy.a_sync = True
    table = strategy.sparse_table_configs.add()
    table.table_name, table.table_class, table.shard_num = "rows", "MemorySparseTable", SHARDS
    table.accessor.accessor_class = "SparseAccessor"
    for rule in table.accessor.embed_sgd_param, table.accessor.embedx_sgd_param:
        rule.name = "StdAdaGradSGDRule"  # an accumulator for each value
        rule.adagrad.learning_rate = RATE
        rule.adagrad.initial_g2sum = accumulator
        rule.adagrad.initial_range = initial_range
    fleet.distributed_optimizer(paddle.optimizer.Adam(0.003), strategy).minimize(loss)


def build_embedding(dim: int) -> Any:
    rows = embed(paddle.static.data("ids", [-1, 1], "int64"), dim)
    loss = paddle.sum(rows * paddle.static.data("gradient", [dim], "float32"))
    # With so large an accumulator, Adagrad does its usual work and yet only counts the pushes.
    minimize(loss, accumulator=2.0**60, initial_range=0)
    return rows


def build_wide_and_deep() -> Any:
    ids = paddle.static.data("ids", [-1, FIELDS + 1], "int64")
    labels = paddle.static.data("labels", [-1, 1], "float32")
    # One table serves both halves: a row is the wide weight, and then the embedding.
    rows = embed(ids.reshape([-1, 1]), 1 + EMBEDDING).reshape([-1, FIELDS + 1, 1 + EMBEDDING])
    wide, deep = paddle.split(rows, [1, EMBEDDING], axis=2)
    units = paddle.static.nn.fc(deep.flatten(1), UNITS, activation="relu")
    logits = wide.sum(1) + paddle.static.nn.fc(units, 1)
    loss = paddle.nn.functional.binary_cross_entropy_with_logits(logits, labels)
    # Paddle multiplies a gradient by the number of ids, where the loss's mean divided by samples.
    minimize(loss / (FIELDS + 1), accumulator=3, initial_range=0.01)
    return logits


def build(role: str, model: str) -> Any:
    """The server and the trainer build the same program, and fleet cuts it in two."""
    os.environ.update(
        TRAINING_ROLE=role,
        POD_IP="127.0.0.1",
        PADDLE_PORT="7001",
        PADDLE_PSERVERS_IP_PORT_LIST="127.0.0.1:7001",
        PADDLE_TRAINER_ID="0",
        PADDLE_TRAINERS_NUM="1",
    )
    paddle.enable_static()
    fleet.init()
    return build_wide_and_deep() if model == "wide-deep" else build_embedding(int(model))


def run_server(model: str) -> None:
    build("PSERVER", model)
    fleet.init_server()
    fleet.run_server()


class Trainer:
    def __init__(self, model: str) -> None:
        self.server_process = start_server(model)
        self.output = build("TRAINER", model)
        self.executor = paddle.static.Executor(paddle.CPUPlace())
        self.executor.run(paddle.static.default_startup_program())
        fleet.init_worker()
        self.program = paddle.static.default_main_program()
        self.forward = self.program._prune([self.output])
        self.client = fleet.fleet._runtime_handle._worker

    def infer(self, ids: Array) -> Array:
        result: Array = self.executor.run(self.forward, {"ids": ids}, [self.output])[0]
        return result


class PaddleTable(Table):
    def __init__(self, setup: Setup, workload: str) -> None:
        super().__init__(setup, workload)
        self.trainer = Trainer(str(self.dim))
        self.server_process = self.trainer.server_process
        self.gradient = self.gradients[0]

    def train(self, ids: Array, gradient: Array) -> None:
        feed = {"ids": ids[:, None], "gradient": gradient}
        self.trainer.executor.run(self.trainer.program, feed)

    def add(self, ids: Array) -> None:
        self.train(ids, np.zeros_like(self.gradient))

    def step(self, ids: Array) -> None:
        self.train(ids, self.gradient / np.float32(STEP_KEYS))  # which Paddle multiplies by

    def pull(self, ids: Array) -> Array:
        return self.trainer.infer(ids[:, None])

    def settle(self) -> float:
        self.trainer.client.client_flush()
        return FLUSH_SLEEP

    def count_rows(self) -> int:
        """Paddle does not return the count, but another thread prints it."""
        path, found = Path("count.txt"), None
        with path.open("w") as printed:
            output = os.dup(1)
            os.dup2(printed.fileno(), 1)
            self.trainer.client.sparse_table_stat(0)
            deadline = time.monotonic() + 10
            while not found and time.monotonic() < deadline:
                time.sleep(0.01)
                found = re.search(r"feasign size: (\d+),", path.read_text())
            os.dup2(output, 1)
            os.close(output)
        if not found:
            raise Failure("it did not print its count of rows")
        return int(found[1])

    def check(self, setup: Setup) -> None:
        """Merged pushes count as one, so a row has had from one to as many as its steps."""
        pushes = self.pull_watched() / (-RATE * self.gradient)
        steps = np.zeros(len(pushes))
        for rows, _ in self.replay(setup):
            steps[rows] += 1
        counts = np.rint(pushes[:, 0])
        expect(counts, np.clip(counts, np.minimum(steps, 1), steps), "the counts of pushes", 0)
        expected = np.repeat(counts[:, None], self.dim, 1)
        # The push that makes a row trains only its first value.
        made = np.arange(len(pushes)) * WATCH_EVERY >= self.rows
        expected[made & (counts > 0), 1:] -= 1
        expect(pushes, expected, "the trained values")


def with_bias(features: Array) -> Array:
    """Paddle's files take keys as positive numbers."""
    return keys_of(np.pad(features + 1, ((0, 0), (1, 0)))) & np.int64(2**63 - 1)


class WideAndDeep(Model):
    """As in PaddleRec: C++ threads train on a data set in memory, with no Python in the loop."""

    def __init__(self, setup: Setup) -> None:
        self.setup, self.trainer = setup, Trainer("wide-deep")
        features, labels, _ = load_clicks(setup, "train")
        lines = (
            f"{len(keys)} {' '.join(map(str, keys))} 1 {label}\n"
            for keys, label in zip(with_bias(features).tolist(), labels, strict=True)
        )
        Path("samples.txt").write_text("".join(lines) * PASSES)
        slots = [self.trainer.program.global_block().var(name) for name in ("ids", "labels")]
        self.samples = paddle.distributed.InMemoryDataset()
        self.samples.init(batch_size=BATCH_SIZE, thread_num=1, use_var=slots)
        self.samples.set_filelist(["samples.txt"])
        self.samples.load_into_memory()

    def train(self) -> float:
        self.trainer.executor.train_from_dataset(self.trainer.program, self.samples)
        return FLUSH_SLEEP  # it ends with a flush

    def predict(self, part: str) -> Array:
        # An executor crashes in the scope that train_from_dataset() has used.
        trained, scope = paddle.static.global_scope(), paddle.static.Scope()
        for name in {parameter.name for parameter in self.trainer.program.all_parameters()}:
            if name == "rows":  # of which the trainer has only the shape
                tensor = scope.var(name).get_selected_rows().get_tensor()
                values = np.zeros((1, 1 + EMBEDDING), np.float32)
            else:
                tensor = scope.var(name).get_tensor()
                values = np.array(trained.find_var(name).get_tensor())
            tensor.set(values, paddle.CPUPlace())
        with paddle.static.scope_guard(scope):
            return self.trainer.infer(with_bias(load_clicks(self.setup, part).features))[:, 0]


class Paddle(System):
    def version(self) -> str:
        return str(paddle.__version__)

    def make_table(self, workload: str) -> Table:
        return PaddleTable(self.setup, workload)

    def make_model(self) -> Model:
        return WideAndDeep(self.setup)


if __name__ == "__main__":
    serve(Paddle, run_server)
