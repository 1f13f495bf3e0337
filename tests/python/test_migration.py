"""Runs every row of docs/migration.md, as it is written there."""

import concurrent.futures
import math
import re
import time

import numpy as np
import pytest
import torch
from support import PATIENCE, ROOT, run, wait_until

import corf
import corf.torch

PAGE = (ROOT / "docs" / "migration.md").read_text(encoding="utf-8")
ROWS = {
    theirs.replace("`", ""): ours
    for theirs, ours in re.findall(r"^\| (.+?) \| `(.+?)` \|", PAGE, re.MULTILINE)
}
X = np.array([1, 2, 3], np.float32)


def row(theirs, **names):
    """Runs it, and gives the names that there are afterwards."""
    names["corf"] = corf
    exec(ROWS[theirs], names)
    return names


@pytest.fixture(autouse=True)
def _job(cluster, monkeypatch):
    monkeypatch.setenv("CORF_COORDINATOR", cluster.address)


def test_no_row_is_left_out():
    source = (ROOT / "tests" / "python" / "test_migration.py").read_text(encoding="utf-8")
    assert len(ROWS) == PAGE.count("\n| ") - PAGE.count("\n|---")
    assert [theirs for theirs in ROWS if f'"{theirs}"' not in source] == []


def test_starting_and_finding_the_job(cluster, tmp_path):
    (tmp_path / "address").write_text(cluster.address)
    place = {"port": cluster.address.split(":")[1], "path": tmp_path / "address"}
    for way in ("peers by a DNS name", "peers by a shared folder", "Communicator(mode)"):
        comm = row(way, **place)["comm"]
        assert row("start, is_running, stop", comm=comm)["running"]
        assert not row("is_initialized", comm=comm)["ready"]
    assert corf.job_status()["mode"] == "half_async"


def test_tables(comm, tmp_path):
    sparse = row("init_with_ctx", comm=comm)["sparse"]
    dense = row("init_params", comm=comm, x=X)["dense"]
    names = {"comm": comm, "sparse": sparse, "dense": dense, "keys": [4, 5]}
    names["path"] = tmp_path / "table.corf"
    assert (row("pull_dense", **names)["values"] == X).all()
    row("push_sparse_param", rows=np.full((2, 8), 7), **names)
    row("LargeScaleKV.save", **names)
    sparse.remove([4, 5])
    row("LargeScaleKV.load", **names)
    assert row("LargeScaleKV.size", **names)["count"] == 2
    values = row("recv", **names)["values"]
    assert (values[sparse].sum(), values[dense].sum()) == (2 * 8 * 7, 6)
    comm.step()
    assert row("need_global_step", comm=comm)["step"] == 1


def test_paddles_rules_and_files(comm):
    factors = {
        "exponential decay": 0.25,
        "natural-exponential decay": math.exp(-1),
        "inverse-time decay": 0.5,
        "Noam decay": 0.5 / math.sqrt(21),
    }
    for decay, factor in factors.items():
        assert row(decay)["schedule"].factor(20) == pytest.approx(factor)
    sparse = comm.sparse_table("t", 1, optimizer=row("its Adagrad")["optimizer"], clicks=True)
    sparse.push([1, 2], [[1], [1]])
    comm.step()
    with corf.Communicator(role="client") as client:
        row("click statistics", sparse=client.table("t"), keys=[1, 2])
    assert sparse.pull([1, 2]).ravel() == pytest.approx([-0.05, 0])
    folder = ROOT / "tests" / "samples" / "formats" / "paddle"
    old = row("a table that Paddle saved", comm=comm, path=folder)["sparse"]
    assert old.pull(7).tolist() == [0.5, -1.25, 3]


def test_between_trainers(start_cluster):
    def train(comm):
        messages = "get_client_info, set_clients, create_client_to_client_connection"
        assert comm.rank != 0 or row(messages, comm=comm)["data"] == b"hello"
        assert row("allreduce", comm=comm, x=X * comm.rank)["mean"].tolist() == [0.5, 1, 1.5]
        assert (row("broadcast", comm=comm, x=X + comm.rank)["first"] == X).all()
        assert row("the rendezvous id", comm=comm)["generation"] == 1
        seen = row("a global shuffle", comm=comm)["records"]
        model = torch.nn.Linear(1, 1)
        names = {"model": model, "optimizer": torch.optim.SGD(model.parameters(), lr=0.1)}
        replica = row("need_broadcast, and a fixed global batch", comm=comm, **names)["replica"]
        replica.step(lambda i: model(torch.ones(1)).sum())
        row("data shards", comm=comm, read=lambda i: seen.append(b"%d" % i))
        comm.state[str(comm.rank)] = model.weight.detach().numpy().tobytes()
        row("barrier", comm=comm)
        assert comm.state["0"] == comm.state["1"]
        return seen

    first, second = start_cluster(trainers=2).in_threads(2, train)
    assert b"".join(sorted(first + second)) == b"012aabb"


def test_rounds_and_stages(comm):
    with (
        concurrent.futures.ThreadPoolExecutor(1) as pool,
        corf.Communicator(role="client", timeout=PATIENCE) as other,
    ):
        order = pool.submit(row("FLCommunicator.start_coordinator", comm=comm)["rounds"].next, 9)
        found = row("query_fl_clients_info", comm=other)
        assert [report.samples for report in found["reports"]] == [9]
        row("save_fl_strategy", comm=other, number=found["number"])
        assert order.result().local_steps == 20
        comm.step()

        layers = other.stage("layers", previous="embeddings")
        work = pool.submit(lambda: [(layers.backward(b.id, {}), b["x"].sum()) for b in layers])
        row("HeterClient.stop", stage=row("HeterClient", comm=comm, x=X)["stage"])
        assert work.result() == [(None, 6)]


def test_stale_gradients():
    with corf.Communicator() as comm:
        table = comm.sparse_table("t", 1, optimizer=row("scaling by 1 / staleness")["optimizer"])
        table.pull(0)
        for _ in range(2):
            table.push(0, [1])
            comm.flush()
        assert table.pull(0) == -1.5


def await_hang(*_):
    wait_until(lambda: "hung" in [gone["cause"] for gone in corf.job_status()["departed"]])


def test_a_missed_heartbeat():
    comm = row("heartbeats, and the first one's time-out")["comm"]
    await_hang()
    with pytest.raises(corf.EvictedError, match="no step or heartbeat"):
        comm.step()


def test_a_long_section(comm):
    comm.step()
    comm.step()
    row("calculate_and_set_timeouts", comm=comm)
    assert row("state_dict")["saved"]["between"] >= 10
    with pytest.raises(corf.EvictedError, match="section 'read'"):
        row("sections", comm=comm, read=await_hang)


def test_stragglers():
    with corf.Communicator(name="fast") as fast, corf.Communicator(name="slow") as slow:
        for _ in range(5):
            fast.step()
        for _ in range(5):
            time.sleep(0.05)
            slow.step()
        wait_until(lambda: row("stragglers")["slow"] == ["slow"])


def test_restarts(tmp_path):
    (tmp_path / "train.sh").write_text('[ "$CORF_RESTARTS" = 1 ] && echo again')
    assert run(*ROWS["the launcher's --max-restarts"].split(), cwd=tmp_path) == "again\n"


def test_probing_and_aborting(comm):
    row("check_collective_ops_peer_health", comm=comm)
    row("abort_collective_ops", comm=comm)
    with pytest.raises(corf.AbortedError, match="out of data"):
        comm.barrier()
