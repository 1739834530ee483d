"""Gives each script an empty pyplot, as a process of its own would have, and loses no chart."""

from __future__ import annotations

import contextlib
import functools
import sys
import weakref
from typing import Any

from . import pictures, streams

_pyplot: Any = None
_saved: weakref.WeakSet[Any] = weakref.WeakSet()
#: The last figure that `show` or a script's end closed, unless a script has closed one since.
_last_closed: Any = None
_closed_by_earlier_script = False
#: The figure that pyplot made up because none was open, until something is drawn on it.
_placeholder: Any = None

_HOW = "Figures close at plt.show() and when a script ends"


def patch(pyplot: Any) -> None:
    global _pyplot
    _pyplot = pyplot
    original_gcf, original_close, original_savefig = pyplot.gcf, pyplot.close, pyplot.Figure.savefig

    @functools.wraps(original_gcf)
    def gcf() -> Any:
        global _placeholder
        if not pyplot.get_fignums():
            _placeholder = original_gcf()
        elif _placeholder and _has_data(_placeholder):
            _placeholder = None
        return original_gcf()

    @functools.wraps(original_close)
    def close(*positional: Any, **keywords: Any) -> None:
        global _last_closed
        if _drawn_figures():
            _last_closed = None
        original_close(*positional, **keywords)

    @functools.wraps(original_savefig)
    def savefig(self: Any, *positional: Any, **keywords: Any) -> None:
        figure = _to_save(self)
        original_savefig(figure, *positional, **keywords)
        _saved.add(figure)

    def show(*_: object, **__: object) -> None:
        """Shows every open figure, and closes it."""
        if not (figures := _drawn_figures()) and _last_closed and _closed_by_earlier_script:
            print(f"No figure is open. {_HOW}. display(figure) shows one again.", file=sys.stderr)
        try:
            for figure in figures:
                pictures.display(figure)
        finally:
            _close_all()

    pyplot.gcf, pyplot.close, pyplot.show = gcf, close, show
    pyplot.Figure.savefig = savefig
    pyplot.Figure.show = lambda self, *_, **__: pictures.display(self)


def _to_save(figure: Any) -> Any:
    """A script that finds an empty figure where it left a chart must not write a blank file."""
    if figure is _placeholder and _is_blank(figure) and _last_closed:
        if _closed_by_earlier_script:
            print("No figure is open, so an earlier script's last one is saved.", file=sys.stderr)
        return _last_closed
    if figure is _placeholder:
        is_mistaken = _is_blank(figure) or (_last_closed and not _has_data(figure))
    else:  # Such as after `plt.figure("name")`, which now opens a new one.
        is_mistaken = _last_closed and _is_blank(figure) and figure.canvas.manager
    if is_mistaken:
        raise ValueError(
            f"nothing is drawn on this figure, so it was not saved. {_HOW}: finish a chart before "
            "that, or keep it in a variable and call its savefig."
        )
    return figure


def _has_data(figure: Any) -> bool:
    own = figure.images, figure.lines, figure.patches, figure.artists, figure.texts, figure.legends
    return any(own) or any(
        axes.has_data()
        or any((axes.containers, axes.texts, axes.tables, axes.artists, axes.child_axes))
        for axes in figure.axes
    )


def _is_blank(figure: Any) -> bool:
    return not (figure.axes or _has_data(figure))


def _drawn_figures() -> list[Any]:
    """The open ones, found without changing which is current."""
    managers = sorted(_pyplot._pylab_helpers.Gcf.get_all_fig_managers(), key=lambda each: each.num)
    return [manager.canvas.figure for manager in managers if not _is_blank(manager.canvas.figure)]


def show_unseen() -> None:
    """For the end of a script that succeeded. A figure that cannot be shown does not fail it."""
    failures = []
    for figure in _drawn_figures():
        try:
            if figure not in _saved and (figure.stale or figure not in pictures.shown_figures):
                pictures.display(figure)
        except Exception as error:
            failures.append(error)
    if failures:
        streams.report(f"{len(failures)} open figure(s) could not be shown: {failures[0]}")


def _close_all() -> None:
    global _last_closed, _closed_by_earlier_script
    if not _pyplot.get_fignums():
        return
    drawn, current = _drawn_figures(), _pyplot.gcf()
    with contextlib.suppress(Exception):  # A script's own `close_event` handler can raise.
        _pyplot.close("all")
    if drawn:
        _last_closed, _closed_by_earlier_script = current if current in drawn else drawn[-1], False


def end_script() -> None:
    global _closed_by_earlier_script
    _close_all()
    _closed_by_earlier_script = True
