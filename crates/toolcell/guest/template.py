"""The warm process that interpreters are forked from. It never runs a script."""

from __future__ import annotations

import gc
import os
import select
import site
import sys

from . import interpreter, kernel, patches, script, streams, wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal

_has_preloads = False


def main() -> None:
    try:
        _set_up()
    except OSError as error:
        wire.send(wire.FAILED, 0, wire.join(error))
        wire.give_up()
    wire.send(wire.READY, wire.owner, _describe())

    temporary_root, broker_filter = _configure()
    try:
        forked = _serve(host=wire.descriptors.pop())
    except (EOFError, ConnectionError):
        _end_descendants()
        from . import folders

        folders.remove(temporary_root)  # The host died, so nobody else will.
        os._exit(0)
    if forked:
        interpreter.main(broker_filter)
    _end_descendants()
    os._exit(0)


def _set_up() -> None:
    if not kernel.is_glibc():
        raise OSError("toolcell is not tested with musl. Name a Python that is built on glibc.")
    # Whatever the host left inheritable is none of a script's business.
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > 2 and descriptor != wire.CHANNEL:
            os.closerange(descriptor, descriptor + 1)
    streams.install()
    patches.install()
    kernel.adopt_orphans()


def _describe() -> bytes:
    packages = site.getsitepackages() + [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE)
    return wire.join(
        sys.version.split()[0],
        sys.executable,
        sys.prefix,
        sys.base_prefix,
        os.pathsep.join(map(os.path.abspath, packages)),
        os.pathsep.join(sys.path),
    )


def _configure() -> tuple[str, bytes]:
    global _has_preloads
    while (received := wire.receive())[0] == wire.PRELOAD:
        _has_preloads = True
        try:
            __import__(received[2].decode())
            kernel.stop_pool_threads()
        except BaseException as error:
            wire.send(wire.FAILED, 0, wire.join(f"{type(error).__name__}: {error}"))
        else:
            wire.send(wire.READY)

    temporary_root, limits, filters, *environment = wire.split(received[2])
    os.environ.clear()
    os.environ.update(entry.partition("=")[::2] for entry in environment)
    if site.ENABLE_USER_SITE:  # A script's own `python3` would look below the scratch folder.
        os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())
    file_limit, *call_limits = map(int, limits.split())
    script.call_limit, script.argument_limit, script.argument_budget = call_limits
    kernel.limit_files(file_limit)
    # The filters that need no broker are installed once here, and every fork inherits them.
    broker_filter, *inherited = map(bytes.fromhex, filters.split(","))
    try:
        if broker_filter:
            kernel.drop_privileges()
        for program in inherited:
            kernel.filter_calls(program)
    except OSError as error:
        wire.send(wire.UNENFORCEABLE, 0, wire.join(error))
        wire.give_up()
    streams.flush()
    gc.freeze()
    wire.send(wire.READY)
    return temporary_root, broker_filter


def _serve(host: int) -> bool:
    """Returns True in each new interpreter, and False when the host says to quit.

    `host` is the host's pidfd. A fork of the host keeps the channel open after the host has died.
    """
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    while True:
        while received := wire.take():
            if received[0] == wire.QUIT:
                return False
            if received[0] == wire.WARM:
                _warm()
            elif _fork(wire.descriptors.pop(0)):
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                while wire.descriptors:  # These are the channels of other interpreters.
                    os.close(wire.descriptors.pop())
                for descriptor in host, woken, wake:
                    os.close(descriptor)
                return True
        ready, _, _ = select.select([wire.CHANNEL, woken, host], [], [])
        if host in ready and wire.CHANNEL not in ready:
            raise EOFError
        if woken in ready:
            os.read(woken, 4096)
            wire.write(b"".join(wire.frame(wire.EXITED, *ended) for ended in _reap()))
        if wire.CHANNEL in ready:
            wire.read()


def _warm() -> None:
    from . import failure, rehearsal  # noqa: F401

    # Python specialises code after a few runs. Done here, all forks share the result.
    for _ in range(10):
        rehearsal.rehearse()
    gc.collect()
    gc.freeze()


def _fork(channel: int) -> bool:
    try:
        child = kernel.fork(with_hooks=_has_preloads or "random" in sys.modules)
    except OSError as error:
        try:
            os.write(channel, wire.frame(wire.FAILED, 0, wire.join(f"cannot fork: {error}")))
        except OSError:  # This is not the host's death: only that start was given up.
            pass
        child = -1
    if child:
        os.close(channel)
        return False
    try:
        wire.adopt(channel)
    except OSError:  # Nobody wants this interpreter any more.
        os._exit(0)
    return True


def _reap() -> list[tuple[int, bytes]]:
    ended = []
    try:
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended.append((child[0], wire.join(child[1])))
    except ChildProcessError:
        pass
    return ended


def _end_descendants() -> None:
    """Kills children until none is left: as each dies, its own become ours."""
    while True:
        with open(f"/proc/self/task/{os.getpid()}/children") as children:
            # Only this process reaps them, so these ids cannot have passed to strangers.
            for child in children.read().split():
                try:
                    os.kill(int(child), signal.SIGKILL)
                except PermissionError:  # Outside the sandbox a script can run setuid programs.
                    pass
        try:
            os.wait()
        except ChildProcessError:
            return
        _reap()
