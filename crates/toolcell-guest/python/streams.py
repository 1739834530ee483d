"""`sys.stdin`, `sys.stdout` and `sys.stderr`, which are put back after every script."""

from __future__ import annotations

import io
import sys

from . import native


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
    _streams[:] = map(_open, range(3))
    restore()


def flush() -> None:
    for stream in getattr(sys, "stdout", None), getattr(sys, "stderr", None), *_streams[1:]:
        try:
            stream.flush()  # type: ignore[union-attr]
        except Exception:  # A script can put anything there, or close it.
            pass
    native.flush_c_streams()


def finish() -> None:
    """Flushes what the script printed, and drops streams of its own, which may close files."""
    stdin, stdout, stderr = _streams
    try:
        if sys.stdout is stdout and sys.stderr is stderr and sys.stdin is stdin:
            stdout.flush()
            stderr.flush()
            native.flush_c_streams()
            return
    except Exception:
        pass
    restore()


def restore() -> None:
    flush()
    _expose()  # A stream of the script's own may close its descriptor as it goes.
    native.restore_standard_streams()
    for descriptor, stream in enumerate(_streams):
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
