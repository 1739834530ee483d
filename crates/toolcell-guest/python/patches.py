"""The few changes that libraries need here, made when a module is first imported."""

from __future__ import annotations

import os
import posix
import sys

from . import logs, native, process_ids, sources, streams, threads, tools, unawaited

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_SEMAPHORE_BYTES = 64


def _fork_by_default(context: Any) -> None:
    """The other start methods import the main script again, and it is in no file."""
    context._default_context._default_context = context._concrete_contexts["fork"]


def _anonymous_locks(synchronize: Any) -> None:
    """Named semaphores live in /dev/shm, which all of the machine shares."""
    import ctypes
    import mmap

    named: Any = synchronize._multiprocessing.SemLock

    class SemLock(named):  # type: ignore[misc]
        def __new__(cls, kind: int, value: int, maximum: int, name: str, unlink: bool) -> Any:
            if not unlink:  # Another start method will open it by name.
                return named(kind, value, maximum, name, unlink)
            memory = mmap.mmap(-1, _SEMAPHORE_BYTES)
            address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
            if ctypes.CDLL(None).sem_init(ctypes.c_void_p(address), 1, value):
                raise ValueError("semaphore value out of range")
            lock = cls._rebuild(address, kind, maximum, None)
            lock.memory = memory
            return lock

    synchronize._multiprocessing.SemLock = SemLock


def _private_arenas(heap: Any) -> None:
    heap.Arena._dir_candidates = []  # Leaves the temporary folder, in place of /dev/shm.
    process_ids.patch_heap(heap)


def _libraries_without_proc(threadpoolctl: Any) -> None:
    """scikit-learn uses it, and it has another way to list libraries than /proc/self/maps."""
    threadpoolctl._HAS_PROCFS = False


def _cores_without_proc(loky_context: Any) -> None:
    """scikit-learn would run `lscpu`, which fails loudly without /proc."""
    loky_context.physical_cores_cache = os.cpu_count()


def _track_shelves(dumb: Any) -> None:
    from . import shelves

    shelves.patch(dumb)


def _kept_font_list(matplotlib: Any) -> None:
    from . import fonts

    fonts.provide_list(matplotlib)


def _show_figures(pyplot: Any) -> None:
    from . import figures

    figures.patch(pyplot)


def _show_images(image: Any) -> None:
    image.Image.show = lambda self, *_, **__: tools.display(self)


def _system(command: str | bytes) -> int:
    """The C library's `system` sits out every signal, so no time limit could interrupt it."""
    import subprocess

    streams.flush()
    code = subprocess.call(os.fspath(command), shell=True, close_fds=False)
    return -code if code < 0 else code << 8


def _waitpid(pid: int, options: int, /) -> tuple[int, int]:
    """After a rollback, earlier children are gone. `subprocess` would take that for success."""
    try:
        return posix.waitpid(pid, options)
    except ChildProcessError:
        if (status := native.ended_child(pid)) is None:
            raise
    return pid, status


_patches: dict[str, Callable[[Any], None]] = {
    "linecache": sources.patch_linecache,
    "inspect": sources.patch_inspect,
    "logging": logs.patch_logging,
    "warnings": unawaited.patch_warnings,
    "_thread": threads.patch_thread,
    "threading": threads.patch_threading,
    "queue": threads.patch_queue,
    "concurrent.futures.thread": threads.patch_executor,
    "multiprocessing.pool": threads.patch_pool,
    "signal": process_ids.patch_signal,
    "asyncio.events": process_ids.patch_events,
    "multiprocessing.process": process_ids.patch_process,
    "multiprocessing.util": process_ids.patch_finalizers,
    "multiprocessing.context": _fork_by_default,
    "multiprocessing.synchronize": _anonymous_locks,
    "multiprocessing.heap": _private_arenas,
    "dbm.dumb": _track_shelves,
    "threadpoolctl": _libraries_without_proc,
    "joblib.externals.loky.backend.context": _cores_without_proc,
    "matplotlib": _kept_font_list,
    "matplotlib.pyplot": _show_figures,
    "PIL.Image": _show_images,
}


class _Finder:
    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name in _patches:
            for finder in sys.meta_path:
                find = finder is not self and getattr(finder, "find_spec", None)
                if find and (spec := find(name, path, target)):
                    spec.loader = _Loader(spec.loader)
                    return spec
        return None


class _Loader:
    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        _patches[module.__spec__.name](module)


def install() -> None:
    vars(os).update(system=_system, waitpid=_waitpid)
    for name in _patches.keys() & sys.modules.keys():
        _patches[name](sys.modules[name])
    sys.meta_path.insert(0, _Finder())
