"""1,000 real labelled photos, one for each of ImageNet's classes. They are not ours to pass on.

IMAGENET_SAMPLES names a clone of the repository EliSchwartz/imagenet-sample-images on GitHub.
"""

import os
from pathlib import Path


def files() -> list[Path]:
    """In the order of their classes."""
    found = sorted(Path(os.environ.get("IMAGENET_SAMPLES", "")).resolve().glob("n*.JPEG"))
    if len(found) != 1000:
        raise SystemExit(
            "Clone EliSchwartz/imagenet-sample-images from GitHub, and set IMAGENET_SAMPLES to its folder."
        )
    return found


def link(folder: Path, has_labels: bool, count: int = 1000) -> Path:
    for file in files()[:: 1000 // count]:
        place = folder / file.name.partition("_")[0] if has_labels else folder
        place.mkdir(parents=True, exist_ok=True)
        (place / file.name).symlink_to(file)
    return folder
