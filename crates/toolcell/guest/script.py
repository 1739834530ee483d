"""Runs one script as `python script.py` would, in a `__main__` that lasts."""

from __future__ import annotations

import builtins
import os
import sys
from types import CodeType, CoroutineType, ModuleType

from . import (
    PACKAGE,
    compiler,
    disk,
    imports,
    interrupt,
    leftovers,
    logs,
    sources,
    streams,
    threads,
    tools,
    unawaited,
    unflushed,
    wire,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_CO_COROUTINE = 0x80
_LOOP, _CALLS, _FIGURES = (f"{PACKAGE}.{name}" for name in ("loop", "calls", "figures"))

_main = sys.modules["__main__"] = ModuleType("__main__")
namespace: dict[str, Any] = vars(_main)
namespace.update(__builtins__=builtins, tools=tools.by_name, ToolError=tools.ToolError)
namespace.update(
    search_tools=tools.search_tools, wake_agent=tools.wake_agent, display=tools.display
)
_GIVEN = namespace.copy()

#: How many tool calls the host accepts at once, and how many bytes in each and in all.
call_limit = argument_limit = argument_budget = 0
#: Tool calls are accepted only while this is true.
running = False
#: How many images the running script has shown.
images = 0
_workspace = ""
_parts: list[CodeType] = []
_value = b""


def enter(workspace: str) -> None:
    global _workspace
    _workspace = workspace
    imports.install(workspace)
    disk.watch_file_limit()
    leftovers.watch_forks()
    if loop := sys.modules.get(_LOOP):
        loop.detach()
    interrupt.listen(workspace)


def run(number: int, source: str) -> bytes:
    """Returns the payload of the DONE frame. `tidy` must follow, and does all that can wait."""
    global running, images, _value
    name = f"<script-{number}>"
    source = sources.by_name[name] = source.removeprefix("\ufeff")
    namespace["__file__"] = f"{_workspace}/{name}"
    sys.argv = [name]
    images, _value = 0, b""
    _mend_surroundings()
    threads.begin(number)
    unawaited.begin()
    running = True

    # A rehearsal must not take the signal of the script that follows it.
    interrupt.arm(number != 0)
    error = _execute(name, source)
    is_fork = os.getpid() != wire.owner
    try:
        cancelled = 0 if is_fork else _wind_down(error)
    except KeyboardInterrupt:  # The time limit came just now.
        cancelled = 0
    timed_out = interrupt.disarm()

    running = False
    status, exception, troubles = 0, "", set[str]()
    if error is not None:
        from . import failure

        status, exception, troubles = (
            failure.report(error),
            type(error).__name__,
            failure.troubles(error),
        )
        del error  # Its frames may hold files that should close now.
    if status == 0:
        unawaited.report_stored(_parts, namespace)
    if is_fork:  # A child that the script forked has run to its end.
        streams.flush()
        os._exit(status)
    if calls := sys.modules.get(_CALLS):
        calls.abandon()
    own = loop.descriptors() if (loop := sys.modules.get(_LOOP)) else ()
    if unflushed.flush(own, source):
        status = status or 1
    troubles.update(disk.troubles(_workspace))
    streams.finish()
    ending = (
        status,
        timed_out,
        exception[:200].encode(errors="replace"),
        " ".join(troubles).encode(),
    )
    left = cancelled, leftovers.has_children(), *leftovers.threads(), b"%d %d" % own if own else b""
    return b"%d\0%d\0%b\0%b\0%d\0%d\0%d\0%b\0%b\0%b" % (*ending, *left, _value)


def _mend_surroundings() -> None:
    """Gives a script a working directory and an event loop, whatever became of the last ones."""
    try:
        if "asyncio.base_events" in sys.modules:
            from . import loop

            loop.make_current()
        try:
            os.getcwd()
        except FileNotFoundError:
            os.chdir(_workspace)
    except Exception:  # The script gets the same error if it needs either.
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
    results = []
    for part in _parts:
        results.append(eval(part, namespace))
        if part.co_flags & _CO_COROUTINE:
            results[-1] = await results[-1]
    _keep(results)


def _keep(results: list[object]) -> None:
    global _value
    if results[-1] is None:
        return
    from . import values

    _value = values.describe(results[-1]).encode(errors="backslashreplace")
    if type(results[-1]) is CoroutineType:  # Python warns of the line that lets go of it.
        line = min(line for _, _, line in _parts[-1].co_lines() if line)
        drop = compile("\n" * (line - 1) + "_.clear()", _parts[-1].co_filename, "eval")
        eval(drop, {"_": results})
