"""The files that a script must see in place of those on the disk: a revision's, a stored sweep's, or a trial's."""

import ast
import filecmp
import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from runner.masking import vault
from runner.records.parts import split_reference
from runner.records.setup import Setup
from runner.sandbox.revision_view import LACKING
from runner.workloads.script.command import TRIAL, file_of, where_they_part
from runner.workloads.script.recipe import LINES


class Replacements:
    def __init__(self) -> None:
        self._alike: set[tuple[object, ...]] = set()  # pairs of files, with their times when they were compared

    def for_cell(self, setup: Setup, copies: Mapping[str, str], folder: Path) -> dict[Path, Path | None]:
        """Map each path that must show something else to the file with that content, which may be put in `folder`.

        A path that must not exist maps to None. `copies` has the user's files as they were when the sweep began.
        """
        usual, given = file_of(setup), Path(split_reference(setup.model.options["script"])[0])
        found: dict[Path, Path | None] = {}
        if given.resolve() == usual.resolve():
            wanted = {Path(original).resolve(): _revealed(Path(copy), folder) for original, copy in copies.items()}
        else:
            top, tree = where_they_part(usual, given)
            wanted = dict(_laid_over(top, tree))
            found = dict.fromkeys(_to_hide(top, tree, wanted))
        found |= {path: source for path, source in wanted.items() if not self._are_alike(path, source)}
        if trial := setup.task.options.get(TRIAL):
            script = usual.resolve()
            (folder / script.name).write_bytes(_with_lines((found.get(script) or script).read_bytes(), LINES))
            found |= {script: folder / script.name, script.with_name(Path(trial).name): Path(trial)}
        return found

    def _are_alike(self, path: Path, source: Path) -> bool:
        if source.is_symlink():
            return path.is_symlink() and path.readlink() == source.readlink()
        if not path.is_file():
            return False
        now = path.stat()
        pair = path, now.st_ctime_ns, now.st_size, source
        if pair not in self._alike and filecmp.cmp(path, source, shallow=False):
            self._alike.add(pair)
        return pair in self._alike


def _revealed(copy: Path, folder: Path) -> Path:
    """The copy itself, or if it was stored without its secrets, a file in `folder` that has them."""
    content = copy.read_bytes()
    whole = vault.revealed_file(content)
    if whole == content:
        return copy
    file = Path(tempfile.mkdtemp(dir=folder), copy.name)
    file.write_bytes(whole)
    return file


def _laid_over(folder: Path, tree: Path) -> Iterator[tuple[Path, Path]]:
    for parent, folders, files in os.walk(tree):
        links = [name for name in folders if Path(parent, name).is_symlink()]
        for source in (Path(parent, name) for name in (*files, *links)):
            yield folder / source.relative_to(tree), source


def _to_hide(folder: Path, tree: Path, wanted: dict[Path, Path]) -> list[Path]:
    """The files that were committed after a revision, and packages that would be imported in a module's place."""
    listing = tree.with_suffix(LACKING)
    later = [folder / name for name in json.loads(listing.read_text())] if listing.exists() else []
    packages = [path.with_suffix("") / "__init__.py" for path in wanted if path.suffix == ".py"]
    return [path for path in (*later, *packages) if path not in wanted and os.path.isfile(path)]  # noqa: PTH113


def _with_lines(script: bytes, lines: list[str]) -> bytes:
    """Insert the lines after the script's docstring and `__future__` imports."""
    body = ast.parse(script).body
    future_imports = [node for node in body if getattr(node, "module", None) == "__future__"]
    if future_imports:
        at = future_imports[-1].end_lineno
    elif isinstance(getattr(body[0], "value", None), ast.Constant):
        at = body[0].end_lineno
    else:
        at = body[0].lineno - 1
    old = script.splitlines(keepends=True)
    return b"".join([*old[:at], *(f"{line}\n".encode() for line in lines), *old[at:]])
