"""Federated logistic regression on LIBSVM files such as a9a. Each client has a skewed share.

corf run --trainers 8 -- python federated.py train.svm test.svm
"""

import argparse
import sys
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

import corf

Array: TypeAlias = NDArray[np.float32]


def read(path: str, features: int) -> tuple[Array, Array]:
    """Lines of `label index:value ...`, with indexes from 1. Column 0 is for the bias."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            lines = [line.partition("#")[0].split() for line in file]
    except (OSError, UnicodeError) as error:
        sys.exit(f"{path}: {error}")
    samples = [(number, cells) for number, cells in enumerate(lines, 1) if cells]
    if not samples:
        sys.exit(f"{path}: it has no samples")
    x, y = np.zeros((len(samples), features + 1), np.float32), np.zeros(len(samples), np.float32)
    x[:, 0] = 1
    for row, (number, (label, *pairs)) in enumerate(samples):
        try:
            y[row] = float(label) > 0
            for index, value in (pair.split(":") for pair in pairs):
                x[row, range(1, features + 1).index(int(index)) + 1] = float(value)
        except ValueError:
            sys.exit(f"{path}: line {number} is not `label index:value ...`, from 1 to {features}")
    return x, y


def skewed_share(labels: Array, client: int, clients: int) -> NDArray[np.bool_]:
    """Low ranks get mostly negative samples, and high ranks most of the positive ones."""
    rising = np.arange(1, clients + 1) / np.arange(1, clients + 1).sum()
    draw = np.random.default_rng(0)
    positive, negative = (draw.choice(clients, len(labels), p=p) for p in (rising, rising[::-1]))
    return np.asarray(np.where(labels == 1, positive, negative) == client)


def score(weights: Array, x: Array, y: Array) -> dict[str, float]:
    margins = (x @ weights) * (2 * y - 1)
    return {
        "loss": float(np.logaddexp(0, -margins).mean()),
        "accuracy": float((margins > 0).mean()),
    }


def train(weights: Array, x: Array, y: Array, order: corf.RoundOrder) -> Array:
    draw = np.random.default_rng(order.round)
    rate = 0.5 / (1 + order.round / 3)
    weights = weights.copy()
    for batch in draw.integers(len(y), size=(order.local_steps, 64)):
        errors = 1 / (1 + np.exp(-x[batch] @ weights)) - y[batch]
        weights -= rate * errors @ x[batch] / len(batch)
    return weights


def send_update(comm: corf.Communicator) -> None:
    try:
        comm.step()
    except corf.ConflictError as error:  # the round has closed without it
        print(error, file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--features", type=int, default=123)
    parser.add_argument("--rounds", type=int, default=100)
    args = parser.parse_args()
    x, y = read(args.train, args.features)

    with corf.Communicator(mode="sync") as comm:
        own = skewed_share(y, comm.rank, comm.world_size)
        x, y = x[own], y[own]
        model = comm.dense_table("weights", x.shape[1], optimizer=corf.Sum())
        rounds = comm.rounds(args.rounds, select="random", share=0.5, local_steps=10, quorum=2)
        last = score(model.pull(), x, y)
        while True:
            try:
                order = rounds.next(
                    len(y), device="cpu", loss=last["loss"], accuracy=last["accuracy"]
                )
                if order.verdict == "finish":
                    break
                if order.verdict == "join":
                    weights = model.pull()
                    last = score(weights, x, y)
                    model.push(train(weights, x, y, order) - weights)
                    send_update(comm)
            except corf.RolledBackError as error:
                print(error, file=sys.stderr)
        if comm.rank == 0:
            accuracy = score(model.pull(), *read(args.test, args.features))["accuracy"]
            print(f"rounds {order.round} accuracy {accuracy:.4f}")


if __name__ == "__main__":
    main()
