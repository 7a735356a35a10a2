"""Decoding an image as a viewer shows it."""

from pathlib import Path
from typing import Any

from runner.records.errors import UserError

HELD_FLOATS = "held floats"  # a key of an image's `info`
OVERSHOOT = 0.01


def read_image(file: Path) -> Any:
    """Return the image upright and in RGB, with white behind what is transparent; None if it cannot be read."""
    from PIL import Image, ImageOps

    try:
        with Image.open(file) as stored:
            image = ImageOps.exif_transpose(stored)
        if image.mode == "F":
            return _from_floats(image, file)
        if image.mode.startswith("I"):  # 16 bits, which `convert` would clip to white
            image = image.convert("I").point(lambda value: value / 256)
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):  # Pillow's errors for a bad file
        return None


def _from_floats(image: Any, file: Path) -> Any:
    least, most = image.getextrema()
    if not -OVERSHOOT <= least <= most <= 1 + OVERSHOOT:
        raise UserError(
            f"{file} holds floats from {least:.3g} to {most:.3g}, so what is black and white is not known. "
            "Scale them to lie from 0 to 1, or make the batches yourself: model.data=path/to/file.py:name."
        )
    converted = image.point(lambda value: 255 * value + 0.5).convert("RGB")
    converted.info[HELD_FLOATS] = True
    return converted
