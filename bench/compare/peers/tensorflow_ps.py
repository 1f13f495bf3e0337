"""TensorFlow's parameter server: variables on a `ps` task, and a graph that the worker runs.

That is what ParameterServerStrategy builds, without its coordinator and Keras between. The table is
a variable, so it is given row numbers. Gradients and pulled values stay in the worker's graph.
"""

from typing import Any, ClassVar

import tensorflow as tf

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
    await_listener,
    serve,
    start_server,
)

PS_PORT = 7001
CLUSTER = {"ps": [f"127.0.0.1:{PS_PORT}"], "worker": ["127.0.0.1:7002"]}
PS, WORKER = "/job:ps/task:0", "/job:worker/task:0"
PIECE = 1 << 20  # values


def start_task(job: str) -> Any:
    return tf.distribute.Server(tf.train.ClusterSpec(CLUSTER), job, 0, "grpc")


def run_server() -> None:
    start_task("ps").join()


def variable(name: str, device: str, shape: tuple[int, ...]) -> Any:
    with tf.device(device):
        return tf.Variable(lambda: tf.zeros(shape), name=name)


def start_session(target: str, given: list[tuple[Any, Array]]) -> Any:
    """For the default graph. The variables in `given` get those values, and the others zeros."""
    session = tf.compat.v1.Session(target)
    session.run(tf.compat.v1.global_variables_initializer())
    for holder, values in given:
        session.run(holder.initializer, {holder.initializer.inputs[1]: values})
    return session


class Readback:
    """A variable, fetched only when it is looked at."""

    def __init__(self, session: Any, holder: Any) -> None:
        self.fetch = session.make_callable(holder.read_value())

    def __array__(self, *_: Any, **__: Any) -> Any:
        return self.fetch()


class TensorFlowTable(Table):
    takes_keys: ClassVar[bool] = False

    def __init__(self, setup: Setup, workload: str, target: str) -> None:
        super().__init__(setup, workload)
        with tf.Graph().as_default(), tf.device(WORKER):
            self.build_rows()
            gradients = variable("gradients", WORKER, (STEP_KEYS, self.dim))
            pulled = variable("pulled", WORKER, (STEP_KEYS, self.dim))
            ids = tf.compat.v1.placeholder(tf.int64, [None])
            step, pull = self.build_step(ids, gradients, pulled), self.gather(ids)
            self.session = session = start_session(target, [(gradients, self.gradients)])
            self.run_step = session.make_callable(step, [ids])
            self.run_pull = session.make_callable(pull, [ids])
            self.pulled = Readback(session, pulled)

    def build_rows(self) -> None:
        self.values = variable("values", PS, (self.capacity, self.dim))
        self.squares = variable("squares", PS, (self.capacity, self.dim))

    def gather(self, rows: Any) -> Any:
        with tf.device(PS):
            return self.values.sparse_read(rows)

    def build_step(self, ids: Any, gradients: Any, pulled: Any) -> Any:
        rows, places = tf.unique(ids)
        pull = pulled.assign(tf.gather(self.gather(rows), places), read_value=False)
        with tf.control_dependencies([pull]):
            sums = tf.math.unsorted_segment_sum(gradients.read_value(), places, tf.size(rows))
        with tf.device(PS):
            return tf.raw_ops.ResourceSparseApplyAdagradV2(
                var=self.values.handle,
                accum=self.squares.handle,
                lr=RATE,
                epsilon=EPSILON,
                grad=sums,
                indices=rows,
            )

    def step(self, ids: Array) -> None:
        self.run_step(ids)

    def pull(self, ids: Array) -> Any:
        return self.run_pull(ids)


class TensorFlowLayer(Layer):
    def __init__(self, target: str) -> None:
        super().__init__()
        pieces = self.gradient.reshape(-1, PIECE)
        with tf.Graph().as_default(), tf.device(WORKER):
            values, gradients, copies = (
                [variable(name, device, (PIECE,)) for _ in pieces]
                for name, device in (("layer", PS), ("layer_gradient", WORKER), ("copy", WORKER))
            )
            pushes = [self.build_push(*pair) for pair in zip(values, gradients, strict=True)]
            with tf.control_dependencies(pushes):
                pulls = [self.build_pull(*pair) for pair in zip(values, copies, strict=True)]
            session = start_session(target, list(zip(gradients, pieces, strict=True)))
            self.run_step = session.make_callable(tf.group(pulls))
            self.fetch = session.make_callable(tf.concat(copies, 0))

    def build_push(self, values: Any, gradient: Any) -> Any:
        delta = gradient.read_value()
        with tf.device(PS):
            return tf.raw_ops.ResourceApplyGradientDescent(
                var=values.handle, alpha=DENSE_RATE, delta=delta
            )

    def build_pull(self, values: Any, copy: Any) -> Any:
        with tf.device(PS):
            fresh = values.read_value()
        return copy.assign(fresh, read_value=False)

    def step(self) -> None:
        self.run_step()

    def pulled(self) -> Array:
        values: Array = self.fetch().reshape(DENSE_VALUES)
        return values


class TensorFlow(System):
    def __init__(self, setup: Setup, name: str) -> None:
        super().__init__(setup, name)
        self.server_process = start_server()
        await_listener(PS_PORT)  # or gRPC would back off for many seconds
        self.worker = start_task("worker")

    def version(self) -> str:
        return str(tf.__version__)

    def make_table(self, workload: str) -> Table:
        return TensorFlowTable(self.setup, workload, self.worker.target)

    def make_layer(self) -> Layer:
        return TensorFlowLayer(self.worker.target)


if __name__ == "__main__":
    serve(TensorFlow, run_server)
