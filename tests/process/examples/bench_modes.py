#!/usr/bin/env -S python3 -B
"""Compares the modes on a slow link.

The trainers reach the coordinator and the servers through a relay on a second loopback address,
which holds everything back for half the round trip in each direction.
"""

import argparse
import asyncio
import contextlib
import statistics
import threading
from collections.abc import Iterator

from jobs import Job, Report, train, wait_until

DAEMONS = "127.0.0.1"
RELAY = "127.0.0.2"
SETTINGS = (
    "--mode sync",
    "--mode sync --prefetch 1",
    "--mode half_async",
    "--mode async",
    "--mode async --prefetch 1",
    "--mode geo",
    "--mode geo --prefetch 12",
)


async def forward(source: asyncio.StreamReader, sink: asyncio.StreamWriter, delay: float) -> None:
    """Delays bytes without limiting how many are on their way."""
    clock = asyncio.get_running_loop().time
    underway: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue()

    async def receive() -> None:
        with contextlib.suppress(ConnectionError):
            while data := await source.read(1 << 20):
                underway.put_nowait((clock() + delay, data))
        underway.put_nowait((0, b""))

    async def deliver() -> None:
        with contextlib.closing(sink):
            while (parcel := await underway.get())[1] and not sink.is_closing():
                await asyncio.sleep(parcel[0] - clock())
                sink.write(parcel[1])

    await asyncio.gather(receive(), deliver())


@contextlib.contextmanager
def relay(ports: list[int], round_trip: float) -> Iterator[None]:
    """Passes each of RELAY's `ports` on to the same port of DAEMONS."""

    async def connect(near_in: asyncio.StreamReader, near_out: asyncio.StreamWriter) -> None:
        port = near_out.get_extra_info("sockname")[1]
        with contextlib.closing(near_out), contextlib.suppress(asyncio.CancelledError):
            far_in, far_out = await asyncio.open_connection(DAEMONS, port)
            delay = round_trip / 2
            await asyncio.gather(forward(near_in, far_out, delay), forward(far_in, near_out, delay))

    async def serve() -> None:
        async with contextlib.AsyncExitStack() as stack:
            for port in ports:
                await stack.enter_async_context(await asyncio.start_server(connect, RELAY, port))
            await asyncio.to_thread(finished.wait)

    finished = threading.Event()
    thread = threading.Thread(target=asyncio.run, args=(serve(),))
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


class DistantJob(Job):
    """A job whose servers tell the trainers to come through the relay."""

    def start_server(self, *arguments: object) -> None:
        super().start_server("--listen", f"{DAEMONS}:0", "--advertise", RELAY, *arguments)

    def ports(self) -> list[int]:
        wait_until(lambda: len(self.status()["servers"]) == self.servers)
        addresses = [self.address] + [server["address"] for server in self.status()["servers"]]
        return [int(address.rpartition(":")[2]) for address in addresses]


def measure(command: list[str], trainers: int, round_trip: float) -> Report:
    if round_trip == 0:
        return train(*command, servers=2, trainers=trainers)
    with DistantJob(servers=2, trainers=trainers) as job, relay(job.ports(), round_trip):
        return job.train(*command, "--coordinator", job.address.replace(DAEMONS, RELAY))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--round-trip", type=float, default=20, metavar="MS", help="0: no relay")
    parser.add_argument("--trainers", type=int, default=4)
    parser.add_argument("--runs", type=int, default=3, help="to take the median of")
    parser.add_argument("--setting", action="append", help="options of ctr to compare; repeatable")
    parser.add_argument(
        "command", nargs="*", default=["ctr"], help="an example and its arguments, after --"
    )
    options = parser.parse_args()

    print(f"{'':44}{'samples/s':>10}  quality")
    for setting in options.setting or SETTINGS:
        command = options.command + setting.split()
        round_trip = options.round_trip / 1000
        runs = [measure(command, options.trainers, round_trip) for _ in range(options.runs)]
        speed = statistics.median(float(run["samples/s"]) for run in runs)
        metric = "AUC" if "AUC" in runs[0] else "RMSE"
        quality = statistics.median(float(run[metric]) for run in runs)
        print(f"{setting:44}{speed:10,.0f}  {metric} {quality:.4f}", flush=True)


if __name__ == "__main__":
    main()
