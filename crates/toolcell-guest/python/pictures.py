"""Sends the images that a script shows. The host leaves out any that a model API would refuse."""

from __future__ import annotations

import io
import os
import weakref
from collections.abc import Callable
from typing import Any

from . import images, native, threads
from .arguments import is_instance
from .results import Media, ToolResult

_ENDINGS = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".tif", ".tiff", ".bmp")

shown_figures: weakref.WeakSet[Any] = weakref.WeakSet()


def display(thing: Any) -> None:
    if is_instance(thing, "matplotlib.axes", "Axes"):
        thing = thing.figure
    if isinstance(thing, ToolResult) and thing.images:
        for image in thing.images:
            display(image)
    elif is_instance(thing, "matplotlib.figure", "Figure"):
        _show(_draw, thing)
    elif is_instance(thing, "PIL.Image", "Image"):
        _show(images.encode, thing)
    elif isinstance(thing, Media):
        _show(images.fit, thing.data)
    elif isinstance(thing, (bytes, bytearray)):
        _show(images.fit, bytes(thing))
    elif isinstance(thing, os.PathLike) or _names_image(thing):
        with open(thing, "rb") as file:
            _show(images.fit, file.read())
    else:
        print(thing)


def _names_image(thing: object) -> bool:
    return isinstance(thing, str) and thing.lower().endswith(_ENDINGS) and os.path.isfile(thing)


def _draw(figure: Any, limits: images.Limits) -> bytes:
    dpi = min(figure.dpi, 0.9 * limits.side / max(figure.get_size_inches()))
    figure.canvas.print_figure(data := io.BytesIO(), format="png", dpi=dpi, bbox_inches="tight")
    shown_figures.add(figure)
    figure.stale = False  # matplotlib sets it again at any change.
    return images.fit(data.getvalue(), limits)  # A label outside the figure makes the image larger.


def _show(encode: Callable[[Any, images.Limits], bytes], thing: object) -> None:
    data = encode(thing, images.Limits(*native.image_limits()))
    if threads.is_left_behind() or not native.show(data):
        raise RuntimeError("only a running script can do this, and not from a child process")
