import contextlib
import os
import signal
import subprocess

import hosts
import pytest

os.environ["CORF_RUN_NO_SAVE"] = "1"  # or `corf run` keeps its tables in the working directory


@pytest.fixture(scope="session", autouse=True)
def _hosts(tmp_path_factory):
    hosts.make_hosts(tmp_path_factory.mktemp("hosts"))


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts a process that lasts until the end of the test, in the test's folder."""
    monkeypatch.chdir(tmp_path)
    started = []

    def starting(*command, env=(), **options):
        env = os.environ | dict(env)
        started.append(
            subprocess.Popen(command, env=env, text=True, start_new_session=True, **options)
        )
        return started[-1]

    yield starting
    for process in started:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture
def secret(tmp_path, monkeypatch):
    hosts.run("corf", "secret", tmp_path / "secret")
    monkeypatch.setenv("CORF_SECRET_FILE", str(tmp_path / "secret"))
    return tmp_path / "secret"
