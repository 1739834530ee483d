"""Spares matplotlib reading every font, which it would do in each session's empty home."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Any

from . import native


def own_folders() -> list[str]:
    """The session's own font folders. If there are any, the host's list lacks their fonts."""
    data = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    return list(filter(os.path.isdir, [os.path.expanduser("~/.fonts"), f"{data}/fonts"]))


def provide_list(matplotlib: Any) -> None:
    """Puts the list that the host has kept where matplotlib will look for it."""
    if (kept := native.font_list()) and not own_folders():
        name, contents = kept
        with (
            contextlib.suppress(OSError),
            open(f"{matplotlib.get_cachedir()}/{name}", "x", encoding="utf-8") as file,
        ):
            file.write(contents)


def built_list() -> tuple[str, str] | None:
    """The name and the contents of the list's file, if matplotlib has loaded its fonts."""
    with contextlib.suppress(Exception):
        name = f"fontlist-v{sys.modules['matplotlib.font_manager'].FontManager.__version__}.json"
        with open(f"{sys.modules['matplotlib'].get_cachedir()}/{name}", encoding="utf-8") as file:
            return name, file.read()
    return None
