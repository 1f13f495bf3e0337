"""Messages between trainers, and the shuffle of records."""

import contextlib
import ctypes
import itertools
import os
import signal
import socket
import sys
import threading
import time

import numpy as np
import pytest
from support import PATIENCE, ROOT, run, start_python, wait_until

import corf

IDLER = """
import sys, corf
with corf.Communicator(sys.argv[1]) as comm:
    print(comm.recv(), flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def pair(cluster):
    with cluster.communicator(queue_bytes=1 << 20, timeout=2) as one, cluster.communicator() as two:
        wait_until(lambda: one.world_size == 2)
        yield one, two


def test_messages_come_once_and_in_order_under_each_tag(start_cluster):
    def content(sender, number):
        size = 3_000_001 if number == 20 else number
        return np.random.default_rng([sender, number]).bytes(size)

    def train(comm):
        for number in range(60):
            for rank in range(3):
                comm.send(rank, content(comm.rank, number), tag=number % 2)
        comm.barrier()
        for tag in (1, 0):
            came = [comm.recv_from(tag, timeout=0) for _ in range(90)]
            for sender in range(3):
                expected = [content(sender, number) for number in range(tag, 60, 2)]
                assert [data for rank, data in came if rank == sender] == expected
        with pytest.raises(corf.TimeoutError, match="a message with tag 0"):
            comm.recv(timeout=0.01)
        comm.barrier()

    start_cluster(trainers=3).in_threads(3, train)


def test_a_sender_waits_for_a_receiver_that_does_not_read(pair):
    one, two = pair
    one.send(1, bytes(1 << 20))
    with pytest.raises(corf.TimeoutError, match="trainer-1 has yet to receive"):
        one.send(1, b"refused")
    with pytest.raises(corf.TimeoutError, match="one with tag 0 has come"):
        two.recv(5, timeout=0)
    assert len(two.recv()) == 1 << 20
    one.send(1, np.arange(4, dtype=np.uint8)[::2])
    assert two.recv() == b"\0\2"


def test_a_message_outlives_its_sender_and_then_no_more_are_awaited(pair):
    one, two = pair
    one.send(1, b"last words")
    one.stop()
    assert two.recv_from() == (0, b"last words")
    with pytest.raises(corf.UnavailableError, match="all other trainers have gone"):
        two.recv()


def test_messages_that_dead_trainers_never_had_are_reported_once(cluster):
    with cluster.communicator() as sender, contextlib.ExitStack() as idlers:
        for rank in (1, 2):
            idler = idlers.enter_context(start_python(IDLER, cluster.address))
            idlers.callback(idler.kill)
            wait_until(lambda: sender.world_size > rank)  # noqa: B023
            sender.send(rank, b"first")
            assert idler.stdout.readline() == "b'first'\n"
            sender.flush()
            idler.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, idler.pid, os.WSTOPPED)
        for rank in (1, 1, 2):
            sender.send(rank, b"unheard")
        idlers.close()
        with pytest.raises(corf.UnavailableError) as caught:
            sender.flush()
        assert caught.match("trainer-1 has gone, [a-z ]* last 2 of")
        assert caught.match("trainer-2 has gone, [a-z ]* last 1 of")
        sender.flush()


def test_stopping_an_aborted_sender_says_that_a_message_may_be_lost(cluster):
    with cluster.communicator() as sender, start_python(IDLER, cluster.address) as idler:
        try:
            wait_until(lambda: sender.world_size == 2)
            idler.send_signal(signal.SIGSTOP)
            os.waitid(os.P_PID, idler.pid, os.WSTOPPED)
            sender.send(1, b"unheard")
            sender.abort("enough")
            with pytest.raises(corf.AbortedError, match="enough"):
                sender.stop()
        finally:
            idler.kill()


def test_a_stalled_link_gets_nothing_twice_and_a_broken_one_loses_nothing(cluster, monkeypatch):
    dialled = []  # the first connection breaks after 6 MiB

    def carry(source, sink, most, stall):
        count = 0
        with contextlib.suppress(OSError):
            while count < most and (data := source.recv(1 << 16)):
                if count < 1 << 16 <= count + len(data):
                    time.sleep(stall)
                sink.sendall(data)
                count += len(data)
            sink.shutdown(socket.SHUT_RDWR)

    def relay():
        for most, stall in [(6 << 20, 1), (np.inf, 0)]:
            with door.accept()[0] as near, socket.create_connection(("127.0.0.1", port)) as far:
                back = threading.Thread(target=carry, args=(far, near, np.inf, 0))
                back.start()
                dialled.append(near)
                carry(near, far, most, stall)
                back.join()

    monkeypatch.setenv("CORF_TRANSPORT", "tcp")
    data = np.random.default_rng(0).bytes(5 << 20)
    with socket.create_server(("127.0.0.2", 0)) as door:
        port = door.getsockname()[1]
        relaying = threading.Thread(target=relay, daemon=True)
        relaying.start()
        behind = {"listen": f"127.0.0.1:{port}", "advertise": "127.0.0.2"}
        with cluster.communicator() as one, cluster.communicator(**behind) as two:
            wait_until(lambda: one.world_size == 2)
            one.send(1, b"")
            one.flush()
            for connections in (1, 2):
                one.send(1, data, tag=1)
                one.send(1, b"after", tag=1)
                assert (two.recv(1), two.recv(1)) == (data, b"after")
                one.send(1, b"")
                one.flush()
                assert len(dialled) == connections
        relaying.join(PATIENCE)


def test_bad_messages_are_refused(comm):
    with pytest.raises(corf.NotFoundError, match="no rank 1 among the 1"):
        comm.send(1, b"")
    with pytest.raises(corf.InvalidError, match="encode"):
        comm.send(0, "text")
    with pytest.raises(corf.InvalidError, match="tag"):
        comm.send(0, b"", tag=-1)
    with pytest.raises(corf.LimitError, match="1 GiB"):
        comm.send(0, np.empty((1 << 30) + 1, np.uint8))


def test_pointers_are_not_taken_for_bytes(comm):
    for data in (np.array(["a"], object), np.zeros(1, [("x", "O")]), (ctypes.c_wchar_p * 1)("a")):
        for call in (
            lambda data: comm.send(0, data),
            lambda data: comm.shuffle([data]),
            lambda data: comm.state.update(x=memoryview(data)),
        ):
            with pytest.raises(corf.InvalidError, match="objects or pointers"):
                call(data)
    numbers = np.ones(2, [("OP", "c8"), ("z", "i4")])
    assert comm.shuffle([numbers]) == [numbers.tobytes()]


def test_a_shuffle_deals_every_record_once_evenly_and_by_its_seed(start_cluster):
    own = [[b"%d" % n * (n % 4) for n in range(3000)], [], [bytes(3 << 20), b"", b"z"]]
    deals = start_cluster(trainers=3).in_threads(
        3, lambda comm: [comm.shuffle(own[comm.rank], seed) for seed in (1, 1, 2)]
    )
    first, again, other = zip(*deals, strict=True)
    assert first == again != other
    for deal in (first, other):
        assert sorted(itertools.chain(*deal)) == sorted(itertools.chain(*own))
        assert [len(share) for share in deal] == [1001] * 3
    numbers = [int(record) for record in first[0] if len(record) == 4 and int(record) % 4 == 1]
    assert abs(np.corrcoef(numbers, range(len(numbers)))[0, 1]) < 0.3


def test_a_shuffle_says_that_a_trainer_has_gone(start_cluster):
    def train(comm):
        comm.shuffle([])
        if comm.rank == 0:
            with pytest.raises(corf.MembershipChangedError, match="trainer-1 left"):
                comm.shuffle([b"mine"])
            assert comm.shuffle([b"mine"]) == [b"mine"]

    start_cluster(trainers=2).in_threads(2, train)


def test_the_example_mixes_the_files():
    example = ROOT / "examples" / "python" / "shuffle.py"
    output = run("corf", "run", "--trainers", "3", "--", sys.executable, example)
    assert output.count("{'file-0': 300, 'file-1': 300, 'file-2': 300}") == 3
