"""Making a sandbox show other files than the user's, before its process starts."""

import shutil
from collections.abc import Callable, Mapping
from pathlib import Path


def replace(replacements: Mapping[Path, Path | None], place_of: Callable[[Path], Path]) -> None:
    """Make each path show its source, or nothing. `place_of` says where a path is in the sandbox."""
    hidden = [place_of(path) for path, source in replacements.items() if source is None]
    for place in hidden:  # first, since a folder may take a file's place
        _remove(place)
    for path, source in replacements.items():
        if source:
            place = place_of(path)
            _remove(place)
            place.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, place, follow_symlinks=False)
    for place in hidden:
        _prune(place.parent)


def _prune(folder: Path) -> None:
    """Remove the folders that hold nothing but Python's cache any more, since those could still be imported."""
    if folder.resolve() != folder:  # a link has taken its place, and may lead out of the sandbox
        return
    while folder.is_dir() and all(entry.name == "__pycache__" for entry in folder.iterdir()):
        _remove(folder)
        folder = folder.parent


def _remove(place: Path) -> None:
    if place.is_dir() and not place.is_symlink():
        shutil.rmtree(place)
    else:
        place.unlink(missing_ok=True)
