"""TensorFlow Recommenders Addons (TFRA): a cuckoo hash table on TensorFlow's parameter server.

TFRA's own optimizers keep the accumulators in a second table, and compute on the worker. Here one
table holds a row's values and accumulators, and the server computes, which saves a copy of each
key, half of the searches and half of the traffic.
"""

from typing import Any

import tensorflow as tf
import tensorflow_recommenders_addons as tfra

from ..catalog import Setup
from ..inputs import Array
from ..trials import EPSILON, RATE, Table, Trial, memory_trial, serve
from .tensorflow_ps import PS, TensorFlow, TensorFlowTable, run_server


class CuckooTable(TensorFlowTable):
    takes_keys = True

    def __init__(self, setup: Setup, workload: str, system: "Tfra") -> None:
        self.workload = workload
        super().__init__(setup, workload, system.worker.target)
        self.server_process = system.server_process

    def build_rows(self) -> None:
        # For M it grows as it must. Otherwise it has room for all the rows to come, twice over,
        # since a cuckoo table is slow to insert into when it is nearly full.
        room = 0 if self.workload == "M" else 2 * self.capacity
        self.new_keys = tf.compat.v1.placeholder(tf.int64, [None])
        with tf.device(PS):
            self.table = tfra.dynamic_embedding.CuckooHashTable(
                tf.int64, tf.float32, tf.zeros(2 * self.dim), f"rows_of_{self.workload}",
                init_size=room,
            )  # fmt: skip
            zeros = tf.zeros((tf.size(self.new_keys), 2 * self.dim))
            self.insert, self.size = self.table.insert(self.new_keys, zeros), self.table.size()
            self.destroy = tf.raw_ops.DestroyResourceOp(resource=self.table.resource_handle)

    def find(self, keys: Any) -> Any:
        """The values and the accumulators."""
        with tf.device(PS):
            return tf.split(self.table.lookup(keys), 2, axis=1)

    def gather(self, rows: Any) -> Any:
        return self.find(rows)[0]

    def build_step(self, ids: Any, gradients: Any, pulled: Any) -> Any:
        keys, places = tf.unique(ids)
        values, squares = self.find(keys)
        pull = pulled.assign(tf.gather(values, places), read_value=False)
        with tf.control_dependencies([pull]):
            sums = tf.math.unsorted_segment_sum(gradients.read_value(), places, tf.size(keys))
        with tf.device(PS):
            squares += sums * sums
            values -= RATE * sums / (tf.sqrt(squares) + EPSILON)
            return self.table.insert(keys, tf.concat([values, squares], 1))

    def add(self, ids: Array) -> None:
        self.session.run(self.insert, {self.new_keys: ids})

    def count_rows(self) -> int:
        return int(self.session.run(self.size))


class Tfra(TensorFlow):
    def version(self) -> str:
        return f"{tfra.__version__} on TensorFlow {tf.__version__}"

    def make_table(self, workload: str) -> Table:
        return CuckooTable(self.setup, workload, self)

    def trial(self, workload: str) -> Trial:
        return self.weigh_table() if workload == "M" else super().trial(workload)

    def weigh_table(self) -> Trial:
        """M has a table of its own, whose memory the other workloads need back."""
        table = CuckooTable(self.setup, "M", self)
        table.fill()
        answers = list(memory_trial(table))
        table.session.run(table.destroy)
        return iter(answers)


if __name__ == "__main__":
    serve(Tfra, run_server)
