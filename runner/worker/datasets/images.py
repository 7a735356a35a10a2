"""Decoding an image as a viewer shows it."""

from pathlib import Path
from typing import Any


def read_image(file: Path) -> Any:
    """Return the image upright and in RGB, with white behind what is transparent; None if it cannot be read."""
    from PIL import Image, ImageOps

    try:
        with Image.open(file) as stored:
            image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I"):  # 16 bits, which `convert` would clip to white
            image = image.convert("I").point(lambda value: value / 256)
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):  # Pillow's errors for a bad file
        return None
