"""Gives each script an empty pyplot, as a process of its own would have, and loses no chart."""

from __future__ import annotations

import contextlib
import functools
import weakref
from typing import Any

from . import pictures, streams

_pyplot: Any = None
_saved_or_shown: weakref.WeakSet[Any] = weakref.WeakSet()
_last_closed: Any = None
#: The figure that pyplot made up because none was open, until something is drawn on it.
_placeholder: Any = None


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
        if pyplot.get_fignums() and not _is_blank(current := original_gcf()):
            _last_closed = current
        original_close(*positional, **keywords)

    @functools.wraps(original_savefig)
    def savefig(self: Any, *positional: Any, **keywords: Any) -> None:
        figure = _meant_by_placeholder() if self is _placeholder else self
        original_savefig(figure, *positional, **keywords)
        _saved_or_shown.add(figure)

    def show(*_: object, **__: object) -> None:
        """Shows every open figure, and closes it."""
        try:
            for figure in _drawn_figures():
                pictures.display(figure)
        finally:
            close_all()

    pyplot.gcf, pyplot.close, pyplot.show = gcf, close, show
    pyplot.Figure.savefig = savefig
    pyplot.Figure.show = lambda self, *_, **__: pictures.display(self)


def _meant_by_placeholder() -> Any:
    """The figure to save when the script saves "the current one" and has not opened any."""
    if _has_data(_placeholder) or (_placeholder.axes and not _last_closed):
        return _placeholder
    if _placeholder.axes or not _last_closed:
        raise ValueError(
            "nothing is drawn on the current figure, so it was not saved. Figures close at "
            "plt.show() and when a script ends: finish a chart before that, or keep it in a "
            "variable and call its savefig."
        )
    return _last_closed


def _has_data(figure: Any) -> bool:
    own = figure.images, figure.lines, figure.patches, figure.artists, figure.texts, figure.legends
    return any(own) or any(
        axes.has_data() or axes.containers or axes.texts or axes.tables or axes.artists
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
            if figure not in _saved_or_shown:
                pictures.display(figure)
        except Exception as error:
            failures.append(error)
    if failures:
        streams.report(f"{len(failures)} open figure(s) could not be shown: {failures[0]}")


def close_all() -> None:
    if _pyplot.get_fignums():
        with contextlib.suppress(Exception):  # A script's own `close_event` handler can raise.
            _pyplot.close("all")
