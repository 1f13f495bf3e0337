"""A program of peers/, with all its processes, in namespaces of its own.

There it has no network but loopback, whatever it listens on, and nothing that it starts can outlive
it or this process.
"""

import contextlib
import dataclasses
import json
import os
import re
import secrets
import select
import signal
import subprocess
import time
from pathlib import Path

from .catalog import ENTRIES, Failure, Json, Link, Setup
from .environments import SOURCE, Environments, last_words, run

# The shell stays as process 1, which has duties and privileges that no peer expects.
ISOLATE = (
    *("setpriv", "--pdeathsig", "KILL"),
    *("unshare", "--map-root-user", "--net", "--uts", "--pid", "--mount-proc", "--kill-child"),
    *(
        "sh",
        "-c",
        'PATH=$PATH:/usr/sbin ip link set lo up && hostname localhost && "$@"; exit',
        "-",
    ),
)
# They would change Corf's defaults, or send a peer to a proxy that it cannot reach.
UNWANTED_VARIABLE = re.compile(r"corf_.*|.*_proxy", re.IGNORECASE)


class Hang(Failure):
    pass


def check_isolation() -> None:
    run("make a network namespace, which takes util-linux and iproute2", *ISOLATE, "true")


def descendants(ancestor: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for file in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            parent = int(file.read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(file.parent.name))
    family = [ancestor]
    for process in family:
        family += children.get(process, [])
    return family[1:]


def link_variables(link: Link, folder: Path) -> dict[str, str]:
    """What makes Corf use that link. Given a secret, it encrypts unless it is told not to."""
    variables = {} if link is Link.HOST else {"CORF_TRANSPORT": "tcp"}
    if link is Link.ENCRYPTED:
        (secret := folder / "secret").touch(0o600)
        secret.write_text(secrets.token_hex(32))
        variables["CORF_SECRET_FILE"] = str(secret)
    return variables


class Contestant:
    def __init__(self, name: str, setup: Setup, environments: Environments, folder: Path) -> None:
        entry = ENTRIES[name]
        self._is_peer = not entry.is_corf
        python = environments.python(entry.environment)
        variables = {
            variable: value
            for variable, value in os.environ.items()
            if not UNWANTED_VARIABLE.fullmatch(variable)
        }
        paths = (environments.package, SOURCE, SOURCE / "examples" / "python")
        variables |= entry.variables | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
        scratch = Path(setup.inputs, name)
        scratch.mkdir(exist_ok=True)
        if entry.is_corf:
            variables |= link_variables(entry.link, scratch)
        self._log = folder / f"{name}.log"
        self._answers, theirs = os.pipe()
        program = (python, "-u", "-m", f"{__package__}.peers.{entry.program}")
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [*ISOLATE, *program, name, json.dumps(dataclasses.asdict(setup)), str(theirs)],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[theirs],
                cwd=scratch,
                env=variables | {"TMPDIR": str(scratch)},
                start_new_session=True,
            )
        os.close(theirs)

    def ask(self, workload: str = "") -> None:
        """Starts a workload's trial, or lets the present one go on."""
        assert self._process.stdin
        self._signal(signal.SIGCONT)
        self._asked = time.monotonic()
        with contextlib.suppress(BrokenPipeError):  # answer() says why
            self._process.stdin.write(f"{workload}\n".encode())

    def answer(self, patience: float) -> Json:
        """Waits until `patience` seconds after ask()."""
        line = b""
        while not line.endswith(b"\n"):
            left = max(0, self._asked + patience - time.monotonic())
            if not select.select([self._answers], [], [], left)[0]:
                raise Hang(f"no answer in {patience:g} s")
            if not (more := os.read(self._answers, 1 << 16)):
                words = last_words(self._log.read_text(errors="replace"))
                raise Failure(f"it ended: {words}" if words else "it ended without a word")
            line += more
        answer: Json = json.loads(line)
        if "error" in answer:
            raise Failure(answer["error"])
        self._signal(signal.SIGSTOP)
        return answer

    def _signal(self, number: int) -> None:
        """A peer is stopped out of its turn, for TensorPipe's threads poll without rest. Corf's
        processes would take that for one another's death, and are measured idle instead."""
        if self._is_peer:
            for process in self._family():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process, number)

    def _family(self) -> list[int]:
        """Without process 1, which only reaps the others."""
        return descendants(self._process.pid)[1:]

    def cpu_seconds(self) -> dict[int, float]:
        """By process."""
        used = {}
        for process in self._family():
            with contextlib.suppress(OSError):
                clock = ~process << 3 | 2  # clock_getcpuclockid(), which Python lacks
                used[process] = time.clock_gettime(clock)
        return used

    def end(self) -> None:
        """Returns when its memory is free again, or in a few seconds."""
        assert self._process.stdin
        family = self._family()
        self._process.kill()
        self._process.wait()
        self._process.stdin.close()
        os.close(self._answers)
        deadline = time.monotonic() + 5
        while family and time.monotonic() < deadline:
            time.sleep(0.01)
            family = [process for process in family if Path(f"/proc/{process}").exists()]
