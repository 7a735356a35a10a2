"""Summing paths up by their folders, and finding the project that one is in."""

from pathlib import Path

INSTALLED = {"site-packages", "dist-packages"}  # the folders of installed packages


def summed_up(paths: list[str], most: int) -> list[str]:
    """Replace paths by their folders, the deepest first, until there are at most so many or none has a folder."""
    paths = list(dict.fromkeys(paths))
    depth = max((path.rstrip("/").count("/") for path in paths), default=0)
    while len(paths) > most and depth > 0:
        paths = list(dict.fromkeys(_up_to(depth, path) for path in paths))
        depth -= 1
    return paths


def _up_to(depth: int, path: str) -> str:
    """The folder of the path's first `depth` parts, if the path goes deeper. `/` and `~/` alone would say nothing."""
    parts = path.rstrip("/").split("/")
    is_deeper = len(parts) > depth and parts[:depth] not in ([""], ["~"])
    return "/".join(parts[:depth]) + "/" if is_deeper else path


def project_of(folder: Path) -> Path:
    """The repository that the folder is in, or else the folder."""
    return next((one for one in (folder, *folder.parents) if (one / ".git").exists()), folder)
