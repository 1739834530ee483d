"""The standard streams, put back in order after every script."""

from __future__ import annotations

import ctypes
import io
import os
import sys

from . import kernel, wire

_IOLBF = 1


def _open(descriptor: int) -> io.TextIOWrapper:
    raw = io.FileIO(descriptor, "w" if descriptor else "r", closefd=False)
    raw.name = ("<stdin>", "<stdout>", "<stderr>")[descriptor]
    buffer = io.BufferedWriter(raw) if descriptor else io.BufferedReader(raw)
    if descriptor:  # A script's own wrapper around the buffer would close it when it is collected.
        vars(buffer)["close"] = buffer.flush
    errors = "backslashreplace" if descriptor == 2 else "surrogateescape"
    # Each line is written at once, so a kill loses none and a subprocess's come in order.
    text = io.TextIOWrapper(buffer, "utf-8", errors, line_buffering=True)
    text.mode = "w" if descriptor else "r"  # type: ignore[misc]
    return text


_streams: list[io.TextIOWrapper] = []


def install() -> None:
    wire.move(os.open(os.devnull, os.O_RDONLY), wire.STDIN)
    os.dup2(2, wire.STDOUT, inheritable=False)
    os.dup2(2, wire.STDERR, inheritable=False)
    os.dup2(wire.STDIN, 0)
    os.dup2(2, 1)  # A stream remembers whether it can seek, so it must begin on a pipe.
    _streams[:] = map(_open, range(3))
    kernel.libc.setvbuf(ctypes.c_void_p.in_dll(kernel.libc, "stdout"), None, _IOLBF, 0)
    restore()


def redirect() -> None:
    """Switches to the pair of pipes that the host has just sent."""
    wire.move(wire.descriptors.pop(0), wire.STDOUT)
    wire.move(wire.descriptors.pop(0), wire.STDERR)
    restore()


def flush() -> None:
    for stream in getattr(sys, "stdout", None), getattr(sys, "stderr", None), *_streams[1:]:
        try:
            stream.flush()  # type: ignore[union-attr]
        except Exception:  # A script can put anything there, or close it.
            pass
    kernel.libc.fflush(None)


def finish() -> None:
    """Sends on all that the script printed. Streams of its own go now, as they may close files."""
    stdin, stdout, stderr = _streams
    try:
        if sys.stdout is stdout and sys.stderr is stderr and sys.stdin is stdin:
            stdout.flush()
            stderr.flush()
            kernel.libc.fflush(None)
            return
    except Exception:
        pass
    restore()


def restore() -> None:
    flush()
    _expose()  # A stream of the script's own may close its descriptor as it goes.
    for descriptor in range(3):
        os.dup2(wire.STDIN + descriptor, descriptor)
        os.set_blocking(descriptor, True)
        stream = _streams[descriptor]
        try:
            usable = not stream.closed and stream.line_buffering
        except ValueError:  # Detached.
            usable = False
        if not usable:
            _streams[descriptor] = _open(descriptor)
    _expose()


def _expose() -> None:
    stdin, stdout, stderr = _streams
    vars(sys).update(stdin=stdin, stdout=stdout, stderr=stderr)
    vars(sys).update(__stdin__=stdin, __stdout__=stdout, __stderr__=stderr)


def for_report() -> io.TextIOWrapper:
    """A standard error that reaches the host, whatever the script did to it."""
    restore()
    return _streams[2]


def report(line: str) -> None:
    print(line, file=for_report())
