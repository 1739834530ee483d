"""Makes an image one that model APIs take: small enough, upright, and with 8-bit sRGB tones."""

from __future__ import annotations

import io
import math
from typing import Any, NamedTuple

_FORMATS = "PNG", "JPEG", "GIF", "WEBP"
_PLAIN_MODES = "1", "L", "LA", "P", "RGB", "RGBA"
_EXIF_ORIENTATION = 0x112


class Limits(NamedTuple):
    side: int
    size: int


def fit(data: bytes, limits: Limits) -> bytes:
    """Takes the contents of an image file, and returns them unchanged if they fit already."""
    try:
        from PIL import Image, UnidentifiedImageError
    except ImportError:
        return data
    try:
        image = Image.open(io.BytesIO(data))
        is_small = len(data) <= limits.size and max(image.size) <= limits.side
        image.draft(None, (limits.side, limits.side))  # A large JPEG is decoded at a part of it.
        image.load()
    except UnidentifiedImageError:
        raise ValueError("this is no image that can be shown, such as a PNG or a JPEG") from None
    except (OSError, SyntaxError) as error:
        raise ValueError(
            f"the image is damaged or cut short ({error}): if it is a file, close that first"
        ) from None
    is_plain = image.format in _FORMATS and image.mode in _PLAIN_MODES
    is_upright = image.getexif().get(_EXIF_ORIENTATION, 1) == 1
    return data if is_small and is_plain and is_upright else encode(image, limits)


def encode(image: Any, limits: Limits) -> bytes:
    """Takes a PIL image, and leaves it as it is."""
    from PIL import Image, ImageOps

    is_photo = image.format in ("JPEG", "MPO")
    image = _in_srgb(ImageOps.exif_transpose(image))
    image.thumbnail((limits.side, limits.side))
    image.info = {}
    if image.mode == "RGBA":  # A model API may put black behind it, which would hide black text.
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    attempts = [{"format": "PNG"}, *({"format": "JPEG", "quality": n} for n in (90, 70, 40))]
    for options in attempts[is_photo:]:
        image.save(data := io.BytesIO(), **options)  # type: ignore[arg-type]
        if data.tell() <= limits.size:
            break
    return data.getvalue()


def _in_srgb(image: Any) -> Any:
    if image.mode.startswith(("I", "F")):
        return _in_8_bits(image)
    if (profile := image.info.get("icc_profile")) and image.mode in ("RGB", "CMYK"):
        try:
            from PIL import ImageCms

            srgb = ImageCms.createProfile("sRGB")
            return ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB")
        except Exception:  # Viewers also ignore a profile that they cannot read.
            pass
    has_alpha = image.mode.endswith(("LA", "PA", "RGBA", "a")) or "transparency" in image.info
    return image.convert("RGBA" if has_alpha else "L" if image.mode in ("1", "L") else "RGB")


def _in_8_bits(image: Any) -> Any:
    """PIL's own conversion makes every value over 255 white."""
    is_16_bit = image.mode.startswith("I;")
    image = image.convert("I").convert("F") if image.mode != "F" else image
    low, high = image.getextrema()
    if not (math.isfinite(low) and math.isfinite(high)):
        finite = [*filter(math.isfinite, memoryview(image.tobytes()).cast("f"))] or [0]
        low, high = min(finite), max(finite)
    # 32-bit modes have no range of their own: take a usual one that the values fill, or theirs.
    usual = [white for white in (1, 255, 65535) if low >= 0 and white / 8 < high <= white]
    black, white = (0, 65535) if is_16_bit else (0, usual[0]) if usual else (min(low, 0), high)
    scale = 255 / ((white - black) or 1)
    return image.point(lambda value: value * scale + (0.5 - black * scale)).convert("L")
