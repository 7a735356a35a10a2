"""Decoding an image as a viewer shows it."""

import io
from typing import Any

HELD_FLOATS = "held floats"  # a key of an image's `info`
OVERSHOOT = 0.01


class UnreadableImageError(ValueError):
    pass


class UnknownRangeError(ValueError):
    pass


def decoded(given: Any) -> Any:
    """From a path, a file's bytes or Pillow's image, make one that is upright and in RGB, on white."""
    from PIL import Image, ImageOps

    try:
        if isinstance(given, Image.Image):
            image = ImageOps.exif_transpose(given)
        else:
            with Image.open(io.BytesIO(given) if isinstance(given, bytes | bytearray) else given) as stored:
                image = ImageOps.exif_transpose(stored)
        if image.mode == "F":
            return from_floats(image)
        if image.mode.startswith("I"):  # 16 bits, which `convert` would clip to white
            image = image.convert("I").point(lambda value: value / 256)
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")
    except UnknownRangeError:
        raise
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:  # Pillow's for a bad file
        raise UnreadableImageError(f"cannot be read as an image: {error}") from None


def from_floats(image: Any) -> Any:
    least, most = image.getextrema()
    if not -OVERSHOOT <= least <= most <= 1 + OVERSHOOT:
        raise UnknownRangeError(f"holds floats from {least:.3g} to {most:.3g}, so what is black and white is not known")
    scaled = image.point(lambda value: 255 * value + 0.5).convert("RGB")
    scaled.info[HELD_FLOATS] = True
    return scaled
