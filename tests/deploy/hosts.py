"""Pretend machines, each with its own name and network, on a bridge that leads nowhere else."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

BUILD = Path(os.environ["CORF_PROGRAM_DIR"])
DEPLOY = Path(os.environ["CORF_SOURCE_DIR"]).resolve() / "deploy"
ADDRESSES = {f"node{number}": f"10.74.0.{number}" for number in range(1, 6)}
PATIENCE = 180


def need(*programs):
    if missing := [program for program in programs if shutil.which(program) is None]:
        pytest.skip(f"{', '.join(missing)} is not on PATH")


def run(*command, **options):
    done = subprocess.run(
        command, stdout=subprocess.PIPE, text=True, timeout=PATIENCE, check=True, **options
    )
    return done.stdout


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it has not come about"
        time.sleep(0.2)
    return result


def status(*options):
    """The job's, or an empty one while its coordinator does not answer."""
    try:
        return json.loads(run("corf", "status", "--json", *options))
    except subprocess.CalledProcessError:
        return {}


def checksum(output):
    (line,) = (line for line in output.splitlines() if line.startswith("checksum"))
    return line.split()[1]


def make_hosts(folder):
    """This process becomes node1. `on HOST COMMAND...` runs elsewhere, and `rsh` is like ssh."""
    is_apart = os.getpid() == 1 and not run("ip", "link", "show", "up")
    assert is_apart, "these tests change the network, so run them by `make check-deploy`"
    lines = "".join(f"{address} {name}\n" for name, address in ADDRESSES.items())
    (folder / "hosts").write_text(f"127.0.0.1 localhost\n{lines}")
    script = f"""
        mount --bind {folder}/hosts /etc/hosts
        mount -t tmpfs none /run
        hostname node1
        ip link set lo up
        ip link add bridge0 up type bridge
        ip address add {ADDRESSES["node1"]}/24 dev bridge0
        ip netns attach node1 $$
    """
    for name, address in list(ADDRESSES.items())[1:]:
        script += f"""
            ip netns add {name}
            ip link add {name} up master bridge0 type veth peer eth0 netns {name}
            ip -n {name} address add {address}/24 dev eth0
            ip -n {name} link set eth0 up
            ip -n {name} link set lo up
        """
    run("sh", "-ec", script)
    programs = {
        "on": """exec ip netns exec "$1" unshare -u sh -c 'hostname "$0"; exec "$@"' "$@" """,
        "rsh": """host=$1; shift; exec env -i PATH="$PATH" on "$host" sh -c "$*" """,
    }
    for name, text in programs.items():
        (folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (folder / name).chmod(0o755)
    (folder / "corf-example-ctr").symlink_to(BUILD / "examples" / "ctr")
    os.environ["PATH"] = f"{folder}:{BUILD}:{os.environ['PATH']}"
