"""Crops of the real photos that ship inside installed packages, so that nothing is downloaded."""

import importlib.util
import random
from pathlib import Path

from PIL import Image, ImageOps

PHOTOS = {
    "sklearn/datasets/images/china.jpg": "danielbuechele on Flickr, CC BY 2.0",
    "sklearn/datasets/images/flower.jpg": "vultilion on Flickr, CC BY 2.0",
    "matplotlib/mpl-data/sample_data/grace_hopper.jpg": "US Navy, public domain",
    "skimage/data/astronaut.png": "NASA, public domain",
    "skimage/data/chelsea.png": "Stefan van der Walt, CC0",
    "skimage/data/coffee.png": "Rachel Michetti, CC0",
    "skimage/data/rocket.jpg": "SpaceX, public domain",
    "skimage/data/motorcycle_left.png": "the Middlebury 2014 stereo data set, by Scharstein and others",
}
SHORTEST_SIDE = 0.7  # of the photo's, so that a crop shows the subject


def cut(folder: Path, count: int, seed: int) -> None:
    """Write `count` JPEG files, each a random crop of a random photo. About half are mirrored."""
    photos, draw = [Image.open(_located(name)).convert("RGB") for name in PHOTOS], random.Random(seed)
    folder.mkdir()
    for number in range(count):
        photo = draw.choice(photos)
        width, height = (round(side * draw.uniform(SHORTEST_SIDE, 1)) for side in photo.size)
        left, top = draw.randint(0, photo.width - width), draw.randint(0, photo.height - height)
        crop = photo.crop((left, top, left + width, top + height))
        (ImageOps.mirror(crop) if draw.random() < 0.5 else crop).save(folder / f"{number:04}.jpg", quality=90)


def _located(name: str) -> Path:
    package, _, inside = name.partition("/")
    spec = importlib.util.find_spec(package)  # without importing it
    if not spec or not spec.origin:
        raise ModuleNotFoundError(f"The photos need {package}, which the extra `dev` installs.")
    return Path(spec.origin).parent / inside
