"""These tests run on the installed wheel, which `scripts/build` makes."""

import asyncio
import base64
import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest
import toolcell


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    """Otherwise every runtime would warm what other tests, or the user, have imported."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
async def runtime():
    async with toolcell.Runtime() as runtime:
        yield runtime


@pytest.fixture
def gif():
    return base64.b64decode("R0lGODlhAQABAAAAACwAAAAAAQABAAACAkQBADs=")


@pytest.fixture
def root():
    return Path(__file__).parents[3]


@pytest.fixture
def python(tmp_path):
    """Runs a program outside the checkout, which must succeed in silence. Gives its output."""
    (tmp_path / "tmp").mkdir(exist_ok=True)

    def run(*arguments, input="", env=(), executable=sys.executable):
        env = {"PATH": os.environ["PATH"], "TMPDIR": str(tmp_path / "tmp"), **dict(env)}
        ended = subprocess.run(
            [executable, *arguments],
            cwd=tmp_path,
            env=env,
            input=input,
            capture_output=True,
            text=True,
        )
        assert (ended.returncode, ended.stderr) == (0, "")
        return ended.stdout

    return run


@pytest.fixture
def is_alive():
    def check(pid):
        with contextlib.suppress(OSError):
            return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
        return False

    return check


class Hang:
    """A tool that tells when it is called and when it is cancelled."""

    def __init__(self):
        self.called, self.cancelled = asyncio.Event(), asyncio.Event()

    async def hang(self) -> None:
        self.called.set()
        try:
            await asyncio.Future()
        finally:
            self.cancelled.set()


@pytest.fixture
def hanging():
    return Hang()
