"""Applies to each warm module what it would have read from the session at its import.

A fix-up gets the module, and the environment variables that differ from the template's, by name.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from . import fonts

_OPENBLAS = "OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS", "OMP_NUM_THREADS"
#: The function that sets each library's thread count, and the variables for it, strongest first.
_THREAD_COUNTS = {
    "openblas_set_num_threads": _OPENBLAS,
    "openblas_set_num_threads64_": _OPENBLAS,
    "scipy_openblas_set_num_threads": _OPENBLAS,
    "scipy_openblas_set_num_threads64_": _OPENBLAS,
    "MKL_Set_Num_Threads": ("MKL_NUM_THREADS", "OMP_NUM_THREADS"),
    "omp_set_num_threads": ("OMP_NUM_THREADS",),
}
_seaborns_colormaps: dict[str, object] = {}


def prepare_template() -> None:
    """It also undoes what warming has done to a library that `preload` has imported."""
    with contextlib.suppress(Exception):
        # Its allocator begins with 4 MiB of huge pages. Taken here, sessions share them.
        sys.modules["pyarrow"].allocate_buffer(1)
    with contextlib.suppress(Exception):
        matplotlib = sys.modules["matplotlib"]
        for cached in matplotlib.get_configdir, matplotlib.get_cachedir:  # Each keeps its result.
            cached.__closure__[cached.__code__.co_freevars.index("called")].cell_contents = False
    with contextlib.suppress(Exception):
        registered, seaborn = sys.modules["matplotlib"].colormaps._cmaps, sys.modules["seaborn.cm"]
        for name in [name for name in registered if name in vars(seaborn)]:
            _seaborns_colormaps[name] = registered.pop(name)


def _thread_counts(extension: Any, changed: set[str]) -> None:
    """Takes an extension module, whose handle also finds the libraries that it links to."""
    cores = len(os.sched_getaffinity(0))
    for function, variables in _THREAD_COUNTS.items():
        if changed.intersection(variables) and (
            set_count := getattr(ctypes.CDLL(extension.__file__), function, None)
        ):
            given = [os.environ.get(name, "").partition(",")[0].strip() for name in variables]
            count = next((int(text) for text in given if text.isdecimal() and int(text)), cores)
            if function.startswith("omp"):
                _in_every_thread(functools.partial(set_count, count))
            else:
                set_count(min(count, cores))


def _in_every_thread(action: Callable[[], object]) -> None:
    """OpenMP keeps a thread count for each thread."""
    thread: Any = threading.Thread
    run = thread._bootstrap_inner
    thread._bootstrap_inner = lambda self: (action(), run(self))
    action()


def _new_seed(random: Any, _: set[str]) -> None:
    """Each worker of a process pool that is the first to import it must get numbers of its own."""
    random.seed()


def _time_zone_path(zoneinfo: Any, changed: set[str]) -> None:
    if "PYTHONTZPATH" in changed:
        zoneinfo.reset_tzpath()


def _temporary_folder(tempfile: Any, _: set[str]) -> None:
    tempfile.tempdir = None


def _authentication_key(process: Any, _: set[str]) -> None:
    process.current_process().authkey = os.urandom(32)


def _pandas_options(pandas: Any, changed: set[str]) -> None:
    for name in changed & os.environ.keys():
        value = os.environ[name]
        if name.startswith("PANDAS_FUTURE_"):
            pandas.set_option(f"future.{name.removeprefix('PANDAS_FUTURE_').lower()}", value == "1")
        elif name == "PANDAS_COPY_ON_WRITE" and pandas.__version__.startswith("2."):
            pandas.set_option("mode.copy_on_write", value if value == "warn" else value == "1")


def _sklearn_config(config: Any, changed: set[str]) -> None:
    types = {"assume_finite": bool, "working_memory": int, "pairwise_dist_chunk_size": int}
    for option, parse in types.items():
        if (name := f"SKLEARN_{option.upper()}") in changed & os.environ.keys():
            config._global_config[option] = parse(os.environ[name])


def _matplotlib_config(matplotlib: Any, _: set[str]) -> None:
    if not (file := matplotlib.matplotlib_fname()).startswith(matplotlib.get_data_path()):
        dict.update(matplotlib.rcParamsOrig, dict.items(matplotlib._rc_params_in_file(file)))
    dict.update(matplotlib.rcParams, dict.items(matplotlib.rcParamsOrig))
    if backend := os.environ.get("MPLBACKEND"):
        matplotlib.rcParams["backend"] = backend


def _own_fonts(font_manager: Any, _: set[str]) -> None:
    if folders := fonts.own_folders():
        known = font_manager.X11FontDirectories
        known += [folder for folder in folders if folder not in known]
        vars(font_manager.fontManager).update(vars(font_manager._load_fontmanager()))


def _own_styles(style: Any, _: set[str]) -> None:
    folder = os.path.join(__import__("matplotlib").get_configdir(), "stylelib")
    (style if hasattr(style, "USER_LIBRARY_PATHS") else style.core).USER_LIBRARY_PATHS[:] = [folder]
    if os.path.isdir(folder):
        style.reload_library()


def _backend_fallback(pyplot: Any, _: set[str]) -> None:
    """pyplot gives up a backend with windows where there is no display, unless `use` chose it."""
    settings = pyplot.rcParams
    backend = str(settings._get_backend_or_none()).lower()
    if settings["backend_fallback"] and backend.startswith(("tk", "qt", "gtk", "wx", "macosx")):
        dict.__setitem__(settings, "backend", pyplot.rcsetup._auto_backend_sentinel)


def _colormaps(module: Any, _: set[str]) -> None:
    __import__("matplotlib").colormaps._cmaps.update(_seaborns_colormaps)


#: They are applied in this order.
AT_IMPORT: dict[str, Callable[[Any, set[str]], None]] = {
    "tempfile": _temporary_folder,
    "multiprocessing.process": _authentication_key,
    "zoneinfo": _time_zone_path,
    "numpy.random": _new_seed,
    "numpy._core._multiarray_umath": _thread_counts,
    "numpy.core._multiarray_umath": _thread_counts,
    "scipy.linalg._fblas": _thread_counts,
    "sklearn.utils._openmp_helpers": _thread_counts,
    "sklearn._config": _sklearn_config,
    "pandas": _pandas_options,
    "matplotlib": _matplotlib_config,
    "matplotlib.font_manager": _own_fonts,
    "matplotlib.style": _own_styles,
    "matplotlib.pyplot": _backend_fallback,
    "seaborn.cm": _colormaps,
}
