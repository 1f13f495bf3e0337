"""Finds and runs the programs and libraries that the corf package ships.

This is outside the package so that starting a daemon does not import numpy.
"""

import os
import re
import signal
import subprocess
import sys
from typing import NoReturn

NATIVE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "corf", "_native")
PROGRAMS = ("corf", "corf-coordinator", "corf-server")

# The -dev packages keep their names from one Debian release to the next, and bring the library.
DEBIAN_PACKAGES = {
    "libzmq": "libzmq3-dev",
    "libz": "zlib1g-dev",
}


def missing_libraries(*files: str) -> str | None:
    """A sentence on the system libraries that these shipped files need and lack, if any."""
    paths = [os.path.join(NATIVE, file) for file in files]
    try:
        listing = subprocess.run(["ldd", *paths], capture_output=True, check=False).stdout
    except OSError:
        return None
    missing = sorted(set(re.findall(r"(\S+) => not found", os.fsdecode(listing))))
    if not missing:
        return None
    stems = [library.partition(".so")[0] for library in missing]
    packages = [DEBIAN_PACKAGES.get(stem, f"{stem}-dev") for stem in stems]
    return f"this system lacks {', '.join(missing)}; on Debian: apt install {' '.join(packages)}"


def run(program: str) -> NoReturn:
    """Becomes the program, so that signals and the exit status are its own."""
    if problem := missing_libraries(program):
        sys.exit(f"{program}: {problem}")
    # Python ignores these, and an ignored signal stays ignored across exec.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    path = os.path.join(NATIVE, program)
    os.execv(path, [path, *sys.argv[1:]])


def corf() -> NoReturn:
    run("corf")


def coordinator() -> NoReturn:
    run("corf-coordinator")


def server() -> NoReturn:
    run("corf-server")
