"""The settings of a runtime."""

import json
import math
import os
import sys
from collections.abc import Mapping, Sequence
from typing import TypedDict

AnyPath = str | os.PathLike[str]
Size = int | str


class Settings(TypedDict, total=False):
    """Times are in seconds, and sizes in bytes or such as "512MiB"."""

    python: AnyPath
    preload: Sequence[str]
    warm_imports: bool
    cache_folder: AnyPath
    env: Mapping[str, str]
    sandbox: bool
    allow_read: Sequence[AnyPath]
    allow_write: Sequence[AnyPath]
    allow_net: bool
    rollback: bool
    rollback_limit: Size
    time_limit: float
    grace: float
    tool_timeout: float
    start_timeout: float
    idle_reclaim: float
    memory_limit: Size
    total_memory_limit: Size
    file_limit: Size
    process_limit: int
    call_limit: int
    output_limit: Size
    source_limit: Size
    argument_limit: Size
    reply_limit: Size
    spares: int
    keep_workspaces: bool
    agent_idle_reclaim: float
    text_limit: int
    background_limit: int
    background_time_limit: float
    wake_limit: int
    wake_interval: float
    log_limit: Size
    tail_limit: int


def encode(settings: Settings) -> str:
    def plain(value: object) -> object:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        return dict(value) if isinstance(value, Mapping) else repr(value)

    finite = {name: 1e30 if value == math.inf else value for name, value in settings.items()}
    finite["python"] = finite.get("python") or sys.executable
    return json.dumps(finite, default=plain, allow_nan=False)
