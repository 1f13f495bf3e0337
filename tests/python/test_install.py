"""From the source distribution, through a wheel, to a fresh environment outside the checkout."""

import os
import shutil
import subprocess
import sys

import pytest
from support import ROOT, run

import corf


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    build = f"from setuptools import build_meta; build_meta.build_sdist({str(folder)!r})"
    run(sys.executable, "-c", build, cwd=ROOT)
    return next(folder.glob("corf-*.tar.gz"))


def wheel_command(source, folder):
    return sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-cache-dir", "-w", folder, source


@pytest.fixture(scope="module")
def environment(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    # Without optimisation the build takes a third of the time.
    quickly = {**os.environ, "CFLAGS": "-O0", "CORF_CUDA": "off"}
    run(*wheel_command(source, folder), env=quickly, timeout=600)
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin" / "pip", "install", "--no-compile", *folder.glob("corf-*-py3-none-*.whl"))
    return folder


def in_environment(folder):
    return {"cwd": folder, "env": {"PATH": f"{folder}/bin:/usr/bin:/bin"}}


def test_the_package_and_the_programs_work_without_torch(environment):
    options = in_environment(environment)
    for program in ("corf", "corf-coordinator", "corf-server"):
        assert corf.__version__ in run(program, "--version", **options)
    assert "1." in run("python", ROOT / "examples" / "python" / "first.py", **options)
    join = "import corf\nwith corf.Communicator() as comm: print(comm.rank)"
    ranks = run("corf", "run", "--trainers", "2", "--", "python", "-c", join, **options)
    assert len(ranks.splitlines()) == 2
    command = ["python", "-c", "import corf; corf.torch"]
    failed = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert "pip install torch" in failed.stderr


def test_a_program_on_the_path_is_the_daemon_itself(environment):
    command = [
        environment / "bin" / "corf-coordinator",
        "--listen",
        "127.0.0.1:0",
        "--servers",
        "1",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as daemon:
        try:
            assert daemon.stdout.readline().startswith("listening on")
            assert os.readlink(f"/proc/{daemon.pid}/exe").endswith("_native/corf-coordinator")
        finally:
            daemon.terminate()


def test_a_library_missing_at_run_time_is_named_with_its_package(environment, tmp_path):
    (installed,) = environment.glob("lib/python*/site-packages")
    shutil.copytree(installed / "corf", tmp_path / "corf")
    shutil.copy(installed / "_corf_programs.py", tmp_path)
    for file in ("libcorf.so.0", "corf-server"):
        run("patchelf", "--add-needed", "libzmq.so.999", tmp_path / "corf" / "_native" / file)
    for program in ("import corf", "import _corf_programs; _corf_programs.server()"):
        command = [environment / "bin" / "python", "-c", program]
        failed = subprocess.run(command, capture_output=True, text=True, check=False, cwd=tmp_path)
        assert "lacks libzmq.so.999; on Debian: apt install libzmq3-dev" in failed.stderr


def test_a_library_missing_at_build_time_is_named_with_its_package(source, tmp_path):
    failed = subprocess.run(
        [*wheel_command(source, tmp_path), "--no-build-isolation"],
        capture_output=True,
        text=True,
        check=False,
        env={**os.environ, "PKG_CONFIG_LIBDIR": str(tmp_path)},
    )
    assert failed.returncode != 0
    assert "libzmq3-dev" in failed.stdout + failed.stderr
