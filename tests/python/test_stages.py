"""Models cut into stages."""

import contextlib
import importlib
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support import ROOT, real_data, run, start_python

import corf

EXAMPLES = ROOT / "examples" / "python"
DYING_WORKER = """
import os, sys, corf
comm = corf.Communicator(sys.argv[1], role="client")
comm.start()
comm.stage("last", previous="first").recv()
os._exit(1)
"""


def double_all(stage):
    count = 0
    for count, batch in enumerate(stage, 1):  # noqa: B007
        stage.backward(batch.id, {"x": batch["x"] * 2})
    return count


def test_wide_and_deep_in_two_stages_follows_the_uncut_model(start_cluster, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    example = importlib.import_module("stages")
    keys = torch.randint(50, (40, 32, 39), generator=torch.Generator().manual_seed(0))
    batches = [(each + 50 * torch.arange(39), (each[:, 0] % 2).float()) for each in keys]

    def predict(embeddings, layers):
        with torch.no_grad():
            return layers(**embeddings(torch.cat([each for each, _ in batches])))

    with start_cluster().communicator("half_async") as comm:
        embeddings, layers = example.Embeddings(comm), example.Layers(comm, "cpu")
        untrained = predict(embeddings, layers)
        for each, labels in batches:
            example.loss(layers(**embeddings(each)), labels).backward()
            comm.step()
        uncut = predict(embeddings, layers)

    def work(comm):
        if comm.rank == 1:
            return example.run_embeddings(comm, batches, in_flight=1)
        layers = example.Layers(comm, "cpu")
        example.run_layers(comm, layers, "cpu")
        return predict(example.Embeddings(comm), layers)

    cut, _ = start_cluster(trainers=2).in_threads(2, work, "half_async")
    assert (uncut - untrained).abs().mean() > 0.1
    torch.testing.assert_close(cut, uncut, rtol=0, atol=1e-5)


def test_stages_of_different_sizes_answer_each_micro_batch_and_stop_in_turn(start_cluster):
    def first(comm):
        with comm.stage("first", next="middle", in_flight=3) as stage:
            for number in range(30):
                stage.forward(number, {"x": np.full((2, 2), number + comm.rank / 2)})
            return {batch.id: batch["x"][1, 1] for batch in stage}

    def middle(stage):
        for batch in stage:
            (stage.backward if batch.backward else stage.forward)(batch.id, {"x": batch["x"] + 1})

    def work(comm):
        rank = comm.rank
        if rank < 2:
            result = first(comm)
        elif rank == 2:
            result = middle(comm.stage("middle", previous="first", next="last"))
        else:
            result = double_all(comm.stage("last", previous="middle"))
        comm.barrier()
        return result

    results = start_cluster(trainers=6).in_threads(6, work)
    for rank in (0, 1):
        assert results[rank] == {number: (number + rank / 2 + 1) * 2 + 1 for number in range(30)}
    assert sum(results[3:]) == 60


@contextlib.contextmanager
def two_stages(cluster, **options):
    with cluster.communicator(**options) as one, cluster.communicator(role="client") as two:
        yield one.stage("first", next="last", in_flight=2), two.stage("last", previous="first")


def test_tensors_keep_their_names_types_and_shapes(cluster):
    sent = {dtype: np.arange(6).reshape(3, 2).T.astype(dtype) for dtype in "edfilB?"}
    sent |= {"ü scalar": np.float32(1), "empty": np.zeros((0, 3)), "large": np.arange(400_001)}
    with two_stages(cluster) as (first, last):
        first.forward(7, {**sent, "half": torch.tensor([1.5], dtype=torch.bfloat16)})
        batch = last.recv()
        assert not batch.backward
        assert list(batch.tensors) == [*sent, "half"]
        for name, array in {**sent, "half": np.float32([1.5])}.items():
            np.testing.assert_array_equal(batch[name], array, strict=True)
        last.backward(batch.id, {})
        assert first.recv() == corf.MicroBatch(7, True, {})


def test_a_full_pipeline_and_bad_calls_say_what_is_wrong(cluster):
    with two_stages(cluster, timeout=1.5) as (first, last):
        first.forward(0, {})
        for call, text in [
            (lambda: first.forward(0, {}), "in flight already"),
            (lambda: first.forward(1, {"x": np.zeros(1, "c8")}), "complex64"),
            (lambda: first.forward(1, {"": 1}), "name"),
            (lambda: first.backward(0, {}), "no micro-batch 0 awaits"),
            (lambda: last.forward(0, {}), "is the last"),
        ]:
            with pytest.raises(corf.InvalidError, match=text):
                call()
        first.forward(1, {})
        with pytest.raises(corf.TimeoutError, match="no word from client-0"):
            first.forward(2, {})


@pytest.mark.parametrize("max_attempts", [1, 2])
def test_a_dead_workers_micro_batches_are_redone_or_reported(cluster, max_attempts):
    with cluster.communicator(max_attempts=max_attempts) as comm:
        first = comm.stage("first", next="last")
        dying = start_python(DYING_WORKER, cluster.address)
        try:
            first.forward(5, {"x": [21]})
            dying.communicate(timeout=30)
        finally:
            dying.kill()
        if max_attempts == 1:
            with pytest.raises(corf.UnavailableError, match="micro-batch 5 is given up"):
                first.recv()
            assert (first.given_up, first.recv()) == ([5], None)
            return
        with cluster.communicator(role="client") as other, ThreadPoolExecutor(1) as pool:
            done = pool.submit(double_all, other.stage("last", previous="first"))
            assert [(batch.id, batch["x"]) for batch in first] == [(5, [42])]
            first.stop()
            assert done.result() == 1


def test_a_micro_batch_that_the_last_stage_loses_is_reported_in_the_first(cluster):
    with (
        cluster.communicator(timeout=5) as one,
        cluster.communicator(role="client", max_attempts=1) as two,
    ):
        first = one.stage("first", next="middle")
        middle = two.stage("middle", previous="first", next="last")
        first.forward(5, {})
        with cluster.communicator(role="client") as three:
            last = three.stage("last", previous="middle")
            middle.forward(middle.recv().id, {})
            last.recv()
        with pytest.raises(corf.UnavailableError, match="1 workers of stage 'last'"):
            middle.recv()
        with pytest.raises(corf.UnavailableError, match=r"5 is given up.* a stage after 'middle'"):
            first.recv()
        first.stop()
        assert (first.given_up, middle.recv()) == ([5], None)


def test_a_stage_without_workers_is_named(cluster):
    with cluster.communicator(timeout=1) as comm:
        stage = comm.stage("first", next="lats")
        with pytest.raises(corf.TimeoutError, match="stage 'lats' has no workers"):
            stage.forward(0, {})
        with pytest.raises(corf.InvalidError, match="has opened 'first'"):
            comm.stage("second", previous="first")


def test_the_example_learns_criteo():
    files = real_data("criteo/train.tsv.gz"), real_data("criteo/test.tsv.gz")
    output = run(
        "corf", "run", "--trainers", "3", "--", sys.executable, EXAMPLES / "stages.py", *files
    )
    assert float(re.findall(r"auc (\S+)", output)[0]) >= 0.75
