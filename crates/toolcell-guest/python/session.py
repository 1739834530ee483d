"""All that Rust calls in Python. `src/session.rs` is the other side."""

from __future__ import annotations

import gc
import os
import site
import sys
from types import SimpleNamespace

from . import PACKAGE, imported, leftovers, patches, process_ids, script, streams, tools

#: Descriptors, each with its path.
Files = tuple[tuple[int, bytes], ...]

run, tidy, reap_orphans = script.run, script.tidy, leftovers.reap_orphans
new_imports = imported.news
_has_preloads = False

streams.install()
patches.install()


def installation() -> SimpleNamespace:
    packages = site.getsitepackages() + [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE)
    return SimpleNamespace(
        version=sys.version.split()[0],
        executable=os.fsencode(sys.executable),
        prefix=os.fsencode(sys.prefix),
        base_prefix=os.fsencode(sys.base_prefix),
        site_packages=tuple(os.fsencode(os.path.abspath(folder)) for folder in packages),
        import_path=tuple(map(os.fsencode, sys.path)),
    )


def preload(module: str) -> str | None:
    global _has_preloads
    _has_preloads = True
    try:
        __import__(module)
    except BaseException as error:
        return f"{type(error).__name__}: {error}".encode(errors="replace").decode()
    return None


def configure(environment: tuple[tuple[bytes, bytes], ...]) -> None:
    os.environ.clear()
    os.environb.update(environment)
    if site.ENABLE_USER_SITE:  # A script's own `python3` would look below the scratch folder.
        os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())
    streams.flush()
    imported.begin()


def begin_warming(workspace: bytes, scratch: bytes, installation: tuple[bytes, ...]) -> None:
    global _has_preloads
    _has_preloads = True
    from . import warming

    warming.begin(workspace, scratch, installation)


def warm(module: str, ruleset: int | None) -> str | None:
    from . import warming

    return warming.load(module, ruleset)


def finish_warming() -> tuple[str, str] | None:
    """Returns matplotlib's font list, if it has one."""
    from . import fonts, warming

    font_list = fonts.built_list()
    warming.finish()
    streams.flush()
    imported.begin()
    return font_list


def import_ahead() -> None:
    from . import calls, failure  # noqa: F401


def freeze() -> bool:
    """Keeps the collector from writing to the template's objects in every fork.

    Returns whether a module is loaded that may need Python's fork hooks.
    """
    if "asyncio" in sys.modules:  # Otherwise there is little garbage, and a cold start is waiting.
        gc.collect()
    gc.freeze()
    return _has_preloads or "random" in sys.modules


def enter(workspace: bytes, scratch: bytes) -> None:
    """Makes a new fork of the template a session of its own."""
    for name in b"HOME", b"TMPDIR":
        os.environb.setdefault(name, scratch)
    if tempfile := sys.modules.get("tempfile"):
        vars(tempfile)["tempdir"] = None
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()  # Unlike `random`, it has no fork hook.
    if warm_modules := sys.modules.get(f"{PACKAGE}.warm"):
        warm_modules.enter()
    if threading := sys.modules.get("threading"):  # Python's fork hooks may not have run.
        threading.main_thread()._native_id = os.getpid()
    script.enter(os.fsdecode(workspace))


def set_tools(functions: tuple[tuple[str, str, str, tuple[str, ...]], ...]) -> None:
    tools.update(functions, script.namespace)


def names_used_by(source: str) -> tuple[str, ...] | None:
    from . import names

    return names.used_by(source)


def took_over(
    closed: Files, changed_databases: Files, new_ids: tuple[tuple[int, int], ...]
) -> None:
    """`new_ids` has each thread's old and new id."""
    process_ids.renew(dict(new_ids))
    if shelves := sys.modules.get(f"{PACKAGE}.shelves"):
        shelves.read_indexes()
    if closed or changed_databases:
        from . import closing

        closing.close_owners(dict(closed), dict(changed_databases))
