"""Lets each script set logging up, as it could in a process of its own.

`logging.basicConfig` does nothing once the root logger has a handler, and a mere
`logging.warning` in an earlier script gives it one. That set-up lasts until a script makes its own.
"""

from __future__ import annotations

import sys

from . import imports

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_logging: Any = None
#: The root logger's handlers and the level of `logging.disable`, as earlier scripts left them.
_earlier_handlers: list[object] = []
_earlier_disable = 0


def patch_logging(logging: Any) -> None:
    import functools

    global _logging
    _logging, original = logging, logging.basicConfig

    @functools.wraps(original)
    def basicConfig(**settings: Any) -> None:
        global _earlier_disable
        caller = sys._getframe(1).f_code
        is_helper = caller.co_name != "<module>" and imports.is_in_workspace(caller.co_filename)
        # A library's call, or one made by an import, must not replace what a script has chosen.
        if caller.co_filename.startswith("<script-") or is_helper:
            if all(handler in _earlier_handlers for handler in logging.root.handlers):
                settings["force"] = True
                if _earlier_handlers and logging.root.level > logging.WARNING:
                    settings.setdefault("level", logging.WARNING)
            if logging.root.manager.disable == _earlier_disable:
                logging.disable(_earlier_disable := logging.NOTSET)
        original(**settings)

    logging.basicConfig = basicConfig


def end_script() -> None:
    global _earlier_handlers, _earlier_disable
    if _logging:
        _earlier_handlers = _logging.root.handlers.copy()
        _earlier_disable = _logging.root.manager.disable
