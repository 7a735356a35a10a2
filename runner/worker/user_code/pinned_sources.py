"""Importing the user's files as they were when the sweep began, so that an edit cannot mix two programs in a cell."""

import importlib.util
import linecache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType

from runner.masking.vault import revealed_file


def pin(copies: dict[str, str]) -> None:
    """Make imports read each file's copy in `copies`. Modules keep their own paths, by which they may find data."""
    by_real_path = {Path(original).resolve(): Path(copy) for original, copy in copies.items()}
    get_code = SourceFileLoader.get_code

    def get_pinned_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        if (copy := by_real_path.get(Path(loader.path).resolve())) is None:
            return get_code(loader, name)
        source = revealed_file(copy.read_bytes())
        lines = importlib.util.decode_source(source).splitlines(keepends=True)
        linecache.cache[loader.path] = len(source), None, lines, loader.path  # TorchScript reads the text again
        return loader.source_to_code(source, loader.path)

    if copies:
        SourceFileLoader.get_code = get_pinned_code  # type: ignore[method-assign, assignment]
