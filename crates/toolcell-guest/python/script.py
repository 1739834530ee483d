"""Runs one script as `python script.py` would, in a `__main__` that lasts."""

from __future__ import annotations

import builtins
import os
import sys
from types import CodeType, CoroutineType, ModuleType

from . import (
    PACKAGE,
    compiler,
    imports,
    interrupt,
    leftovers,
    logs,
    native,
    results,
    sources,
    streams,
    threads,
    tools,
    unawaited,
    unflushed,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_CO_COROUTINE = 0x80
_LOOP, _CALLS, _FIGURES, _SHELVES = (
    f"{PACKAGE}.{name}" for name in ("loop", "calls", "figures", "shelves")
)

_main = sys.modules["__main__"] = ModuleType("__main__")
namespace: dict[str, Any] = vars(_main)
namespace.update(__builtins__=builtins, tools=tools.by_name, ToolError=results.ToolError)
namespace.update(
    search_tools=tools.search_tools, wake_agent=tools.wake_agent, display=tools.display
)
_GIVEN = namespace.copy()

_workspace = ""
_parts: list[CodeType] = []
_value: str | None = None


class Ending:
    """What Rust reads of a script's end. `Done` in the protocol describes the fields."""

    exit_code = cancelled_tasks = working_threads = 0
    was_interrupted = access_denied = name_lookup_failed = file_too_large = False
    value: str | None = None
    exception: str | None = None
    busy_threads: tuple[str, ...] = ()
    appended_files: tuple[int, ...] = ()
    loop_descriptors: tuple[int, ...] = ()


def enter(workspace: str) -> None:
    global _workspace
    _workspace = workspace
    imports.install(workspace)
    leftovers.watch_forks()
    if loop := sys.modules.get(_LOOP):
        loop.detach()
    interrupt.listen(workspace)


def run(number: int, source: str) -> Ending:
    """Script 0 is a warm-up. `tidy` must follow, and does all that can wait."""
    global _value
    name, ending, _value = f"<script-{number}>", Ending(), None
    source = sources.by_name[name] = source.removeprefix("\ufeff")
    namespace["__file__"] = f"{_workspace}/{name}"
    sys.argv = [name]
    if "asyncio.base_events" in sys.modules:
        _mend_event_loop()
    threads.begin(number)
    unawaited.begin()

    # A warm-up must not take the signal of the script that follows it.
    interrupt.arm(number != 0)
    error = _execute(name, source)
    is_forked_child = native.is_forked_child()
    try:
        ending.cancelled_tasks = 0 if is_forked_child else _wind_down(error)
    except KeyboardInterrupt:  # The time limit came just now.
        pass
    ending.was_interrupted = interrupt.disarm()
    native.end_calls()

    if error is not None:
        from . import failure

        ending.exit_code, ending.exception = failure.report(error), type(error).__name__[:200]
        failure.note_troubles(error, ending)
        del error  # Its frames may hold files that should close now.
    if ending.exit_code == 0:
        unawaited.report_stored(_parts, namespace)
    if is_forked_child:  # It has run to the script's end, where `python script.py` would exit.
        streams.flush()
        os._exit(ending.exit_code)
    if calls := sys.modules.get(_CALLS):
        calls.abandon()
    if shelves := sys.modules.get(_SHELVES):
        shelves.write_indexes()
    if unflushed.flush(source):
        ending.exit_code = ending.exit_code or 1
    ending.appended_files = unflushed.appended_files
    streams.finish()
    if loop := sys.modules.get(_LOOP):
        ending.loop_descriptors = loop.descriptors()
    ending.value = _value
    ending.working_threads, ending.busy_threads = leftovers.threads()
    return ending


def _mend_event_loop() -> None:
    try:
        (sys.modules.get(_LOOP) or __import__(_LOOP).loop).make_current()
    except Exception:  # The script gets the same error if it needs a loop.
        pass


def _wind_down(error: BaseException | None) -> int:
    """The part of a script's end that its time limit covers. Returns how many tasks it left."""
    cancelled = loop.wind_down() if (loop := sys.modules.get(_LOOP)) else 0
    has_succeeded = error is None or (isinstance(error, SystemExit) and not error.code)
    if (figures := sys.modules.get(_FIGURES)) and has_succeeded and interrupt.is_armed():
        figures.show_unseen()
    return cancelled


def tidy(number: int) -> None:
    """Readies the interpreter for the next script, while the host reads the result."""
    global _parts
    if not any(isinstance(constant, CodeType) for part in _parts for constant in part.co_consts):
        sources.remove(f"<script-{number}>")  # Nothing that it defined can be shown later.
    _parts = []
    namespace.pop("__warningregistry__", None)  # It would mute a line that warned last time.
    _restore_given_names()
    if figures := sys.modules.get(_FIGURES):
        figures.end_script()
    imports.forget_listing()
    logs.end_script()
    streams.restore()
    interrupt.listen(_workspace)


def _restore_given_names() -> None:
    """Scripts clear their globals to free memory or to start afresh."""
    sys.modules["__main__"], namespace["__name__"] = _main, "__main__"
    for given in _GIVEN, tools.by_identifier:
        if not namespace.keys() >= given.keys():
            namespace.update({**given, **namespace})


def _execute(name: str, source: str) -> BaseException | None:
    global _parts
    try:
        _parts = compiler.compile_parts(name, source)
        if [part for part in _parts if part.co_flags & _CO_COROUTINE]:
            from . import loop

            loop.run(_evaluate_in_loop())
        else:
            _keep([eval(part, namespace) for part in _parts])
    except BaseException as error:
        return error
    return None


async def _evaluate_in_loop() -> None:
    evaluated = []
    for part in _parts:
        evaluated.append(eval(part, namespace))
        if part.co_flags & _CO_COROUTINE:
            evaluated[-1] = await evaluated[-1]
    _keep(evaluated)


def _keep(evaluated: list[object]) -> None:
    global _value
    if evaluated[-1] is None:
        return
    from . import values

    _value = values.describe(evaluated[-1]).encode(errors="backslashreplace").decode()
    if type(evaluated[-1]) is CoroutineType:  # Python warns of the line that lets go of it.
        line = min(line for _, _, line in _parts[-1].co_lines() if line)
        drop = compile("\n" * (line - 1) + "_.clear()", _parts[-1].co_filename, "eval")
        eval(drop, {"_": evaluated})
