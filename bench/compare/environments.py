"""Builds Corf, and installs it and the peers, each from its own package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from .catalog import BARE_REQUIREMENTS, REQUIREMENTS, Failure

SOURCE = Path(__file__).resolve().parents[2]
LONGEST_INSTALL = 1800  # seconds


def last_words(output: str) -> str:
    return next((line.strip() for line in reversed(output.splitlines()) if line.strip()), "")


def run(what: str, *command: str | Path, **variables: str) -> None:
    try:
        done = subprocess.run(
            command,
            cwd=SOURCE,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=LONGEST_INSTALL,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Failure(f"cannot {what}: {error}") from None
    if done.returncode != 0:
        raise Failure(f"cannot {what}: {last_words(done.stderr or done.stdout)}")


class Environments:
    def __init__(
        self, work: Path, build: Path, given: dict[str, Path], package: Path | None = None
    ) -> None:
        self.work, self.build = work, build
        self.package = package or work / "package"  # Corf's, which is in no environment
        self._pythons: dict[str, Path | Failure] = {
            name: folder / "bin" / "python" for name, folder in given.items()
        }

    def python(self, name: str) -> Path:
        """Installs the environment if need be, and tries only once."""
        if name not in self._pythons:
            try:
                self._pythons[name] = self._install(name)
            except Failure as failure:
                self._pythons[name] = failure
        if isinstance(found := self._pythons[name], Failure):
            raise found
        return found

    def _install(self, name: str) -> Path:
        folder = self.work / "envs" / name
        python, note = folder / "bin" / "python", folder / "requirements.txt"
        whole, bare = REQUIREMENTS[name], BARE_REQUIREMENTS.get(name, [])
        wanted = "".join(f"{requirement}\n" for requirement in whole + bare)
        if not note.exists() or note.read_text() != wanted:
            print(f"installing {' '.join(whole + bare)}", file=sys.stderr)
            run(f"make {name}'s environment", sys.executable, "-m", "venv", folder)
            install = (f"install {name}", python, "-m", "pip", "install", "--quiet")
            run(*install, *whole)
            if bare:
                run(*install, "--no-deps", *bare)
            note.write_text(wanted)
        return python

    def build_corf(self) -> None:
        run("build Corf", "make", "--silent", f"--jobs={os.cpu_count()}", "-C", self.build)

    def install_corf(self) -> None:
        python = self.python("corf")
        shutil.rmtree(self.package, ignore_errors=True)
        run(
            "install Corf's Python package",
            *(python, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"),
            *("--target", self.package, SOURCE),
            CORF_BUILD_DIR=str(self.build),
            PATH=f"{python.parent}{os.pathsep}{os.environ['PATH']}",
        )
