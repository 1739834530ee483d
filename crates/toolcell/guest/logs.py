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
        caller = sys._getframe(1).f_code.co_filename
        # A library's call must not replace the handlers that a script chose.
        if caller.startswith("<script-") or imports.is_in_workspace(caller):
            if all(handler in _earlier_handlers for handler in logging.root.handlers):
                settings["force"] = True
            if logging.root.manager.disable == _earlier_disable:
                logging.disable(_earlier_disable := logging.NOTSET)
        original(**settings)

    logging.basicConfig = basicConfig


def end_script() -> None:
    global _earlier_handlers, _earlier_disable
    if _logging:
        _earlier_handlers = _logging.root.handlers.copy()
        _earlier_disable = _logging.root.manager.disable
