"""Builds Corf with its own configure and make, and puts the result in the Python package.

With $CORF_BUILD_DIR, the programs and libraries come from that configured build instead.
"""

import os
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

SOURCE = Path(__file__).resolve().parent
PROGRAMS = ("corf", "corf-coordinator", "corf-server")
HEADERS = ("corf.h", "corf_peers.h", "corf_io.h")
CUDA_HEADER = "include/corf_cuda.h"  # declared even if its library is not built
TOOLS = {  # with their Debian packages
    "autoreconf": "autoconf",
    "automake": "automake",
    "libtoolize": "libtool",
    "make": "make",
    "patchelf": "patchelf",
    "pkg-config": "pkg-config",
}
LEFT_BY_A_BUILD = shutil.ignore_patterns(".deps", ".libs", ".dirstamp", "*.o", "*.lo", "*.la")


def run(*command: str | Path, cwd: Path) -> None:
    if subprocess.run(command, cwd=cwd, check=False).returncode != 0:
        sys.exit(f"corf: `{command[0]}` failed; the lines above say why")


def require_tools(*tools: str) -> None:
    if missing := [tool for tool in tools if shutil.which(tool) is None]:
        packages = " ".join(TOOLS[tool] for tool in missing)
        sys.exit(f"corf: the build needs {', '.join(missing)}; on Debian: apt install {packages}")


def configure(scratch: Path) -> Path:
    """Configures a copy of the source, since the checkout may hold a build of its own."""
    require_tools(*TOOLS)
    copy = scratch / "source"
    copy.mkdir()
    for entry in SOURCE.iterdir():
        if entry.name in ("include", "m4") or (entry.is_dir() and any(entry.glob("*.mk"))):
            shutil.copytree(entry, copy / entry.name, ignore=LEFT_BY_A_BUILD)
        elif entry.suffix in (".ac", ".am", ".in"):
            shutil.copy(entry, copy)
    run("autoreconf", "--install", cwd=copy)
    options = ["--quiet", "--disable-tests", "--disable-dependency-tracking"]
    if os.environ.get("CORF_CUDA", "").lower() == "off":
        options.append("--without-cuda")
    run("./configure", *options, cwd=copy)
    return copy


def install(build: Path, stage: Path) -> None:
    jobs = len(os.sched_getaffinity(0))
    run("make", "--silent", f"--jobs={jobs}", "install", f"DESTDIR={stage}", cwd=build)


def collect(stage: Path, package: Path) -> None:
    """The programs and libraries go in one folder, where each finds the others."""
    native = package / "_native"
    shutil.rmtree(native, ignore_errors=True)
    native.mkdir(parents=True)
    files = {path.name: path for path in stage.rglob("*") if path.is_file()}
    libraries = [name for name in files if re.fullmatch(r"libcorf(-io|-cuda)?\.so\.\d+", name)]
    for name in (*PROGRAMS, *libraries):
        if name not in files:
            sys.exit(f"corf: `make install` did not install {name}")
        shutil.copy(files[name], native / name)
        run("patchelf", "--set-rpath", "$ORIGIN", name, cwd=native)
    write_module = runpy.run_path(str(SOURCE / "python" / "declarations.py"))["write_module"]
    headers = [files[name] for name in HEADERS if name in files]
    write_module([*headers, SOURCE / CUDA_HEADER], package / "_declarations.py")


class BuildWithCorf(build_py):
    def run(self) -> None:
        super().run()
        require_tools("make", "patchelf")
        root = SOURCE / "python" if self.editable_mode else Path(self.build_lib).resolve()
        with tempfile.TemporaryDirectory(prefix="corf-build-") as folder:
            scratch = Path(folder)
            given = os.environ.get("CORF_BUILD_DIR")
            install(Path(given) if given else configure(scratch), scratch / "stage")
            collect(scratch / "stage", root / "corf")


class PlatformDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class WheelForAnyPython(bdist_wheel):
    """The libraries are for one platform, but nothing in them is for one Python."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


def version() -> str:
    text = (SOURCE / "configure.ac").read_text(encoding="utf-8")
    return str(re.findall(r"AC_INIT\(\[Corf\], \[(.+?)\]", text)[0])


# A fresh folder, so that a module removed from the source cannot linger in the wheel.
with tempfile.TemporaryDirectory(prefix="corf-wheel-") as build_base:
    setup(
        version=version(),
        distclass=PlatformDistribution,
        cmdclass={"build_py": BuildWithCorf, "bdist_wheel": WheelForAnyPython},
        options={"build": {"build_base": build_base}},
    )
