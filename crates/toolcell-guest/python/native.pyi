"""The functions of `src/native.rs`."""

from collections.abc import Callable
from typing import Literal, TypeAlias

#: A call's id, the class of its exception, its text, its structured content as JSON, and its media.
Answer: TypeAlias = tuple[
    int, Literal["ToolError", "TimeoutError"] | None, str, str | None, tuple[tuple[str, bytes], ...]
]

def source(module: str, /) -> str: ...
def is_forked_child() -> bool:
    """Whether this process was forked by a script, and so must not use the channel."""

def interpreter_id() -> int:
    """The id of the process that runs the scripts, also when a child of that asks."""

def channel() -> int:
    """The descriptor that is readable when there are `answers`."""

def call(tool: str, arguments: str, /) -> int | None:
    """Each of these three returns the call's id, or None if no script is running."""

def search(query: str, /) -> int | None: ...
def wake(line: int, payload: str, /) -> int | None: ...
def cancel(call: int, /) -> None: ...
def answers() -> tuple[Answer, ...] | None:
    """Those that have come, without waiting. None if no script is running."""

def spin() -> bool:
    """Stays awake for a moment while that pays, and returns whether the channel is readable."""

def end_calls() -> None:
    """From now on no script is running."""

def image_limits() -> tuple[int, int]:
    """The most pixels on a side, and the most bytes. Raises if no more images may be shown."""

def show(image: bytes, /) -> bool:
    """Returns False if no script is running."""

def flush_c_streams() -> None: ...
def restore_standard_streams() -> None: ...
def own_stderr() -> int:
    """A descriptor that reaches the host's `stderr`, whatever a script has done to number 2."""

def written_files() -> tuple[tuple[int, int], ...]:
    """The descriptor and inode of each file that is open for writing."""

def ended_child(pid: int, /) -> int | None:
    """The wait status of a child that a rollback has taken away. It is given once."""

def signal_thread(native_id: int, signal: int, /) -> None: ...
def well_known_modules() -> tuple[str, ...]:
    """The modules that a template may import ahead of time."""

def fixed_variables() -> tuple[tuple[str, str], ...]:
    """Each package, with each environment variable that cannot be applied after its import."""

def confine_thread(ruleset: int | None, /) -> None:
    """Lowers the calling thread's priority, and applies a Landlock ruleset to it."""

def font_list() -> tuple[str, str] | None:
    """The name and the contents of the matplotlib font list that the host has kept."""

def call_chosen(choose: Callable[[str], Callable[[str], object]], name: str, /) -> object:
    """`choose(name)(name)`, without a frame of its own, so that warnings name the true caller."""
