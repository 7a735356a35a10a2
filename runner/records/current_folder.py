"""Detecting a current folder inside a sweep's. It imports only `os`, since it decides if other imports are safe."""

import os


def is_in_a_sweeps_folder() -> bool:
    """Whether the current folder is a sweep's folder or lies below one, so that its files cannot be trusted."""
    folder, above = "", os.path.realpath(".")
    while folder != above:
        folder, above = above, os.path.dirname(above)
        if _is_a_sweeps_results(os.path.join(folder, "results.json")):
            return True
    return False


def _is_a_sweeps_results(path: str) -> bool:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return b'"sweep_id"' in file.read(200)
