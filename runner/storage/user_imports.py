"""The user's own files that a model or mode needs, found by reading their imports. Nothing is run."""

import ast
import functools
import re
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from runner.records.parts import split_reference
from runner.records.paths import INSTALLED
from runner.records.setup import Setup
from runner.shipped import PACKAGE

LIBRARIES = ("torch", "torchvision")  # not the user's own, even if built from source


def references(setup: Setup) -> list[str]:
    """Every `file.py:name` and `module:name` in a setup, the `_target_`s among a factory's arguments included."""
    found = [*setup.model.functions.values(), *setup.task.functions.values()]
    return [*found, *([] if setup.mode.built_in else [setup.mode.code]), *_targets(setup.model.options.get("kwargs"))]


def own_files(reference: str, import_paths: list[str]) -> dict[Path, Path | None]:
    """Map each of the user's files that the reference may import to its search path folder, or None if implied."""
    place = split_reference(reference)[0]
    roots = [*map(Path, import_paths), *search_path()]
    if not place.endswith(".py"):
        return _follow(dict(_resolve(place, roots)), roots, [])
    file, package_root = Path(place), Path(place).parent
    found: dict[Path, Path | None] = {file: None}
    while (package_root / "__init__.py").exists():
        found[package_root / "__init__.py"] = None
        package_root = package_root.parent
    return _follow(found, roots, [package_root, file.parent])


def top_level_imports(setup: Setup) -> set[str]:
    """The top-level names that the setup's own code may import, those of libraries included."""
    found = set()
    for reference in references(setup):
        found.add(split_reference(reference)[0].partition(".")[0])
        for file in own_files(reference, setup.import_paths):
            found |= {name.partition(".")[0] for name, level in _imports(file) if not level}
    return found


def search_path() -> list[Path]:
    """Where imports are looked for, less the standard library and installed packages."""
    standard = Path(sysconfig.get_path("stdlib")).resolve()
    folders = dict.fromkeys(Path(entry).resolve() for entry in ["", *sys.path])
    outside = (folder for folder in folders if folder.is_dir() and not folder.is_relative_to(standard))
    return [folder for folder in outside if not INSTALLED & set(folder.parts)]


def _follow(found: dict[Path, Path | None], roots: list[Path], implied: list[Path]) -> dict[Path, Path | None]:
    waiting = list(found)
    while waiting:
        file = waiting.pop()
        for name, level in _imports(file):
            bases = list(file.parents[level - 1 : level]) if level else [*implied, *roots]
            for imported, root in _resolve(name, bases):
                if imported not in found and not imported.is_relative_to(PACKAGE):
                    found[imported] = None if level or root in implied else root
                    waiting.append(imported)
    return found


def _imports(file: Path) -> Iterator[tuple[str, int]]:
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError):  # the cell reports the error when it runs
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, 0) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((".".join(filter(None, [node.module, alias.name])), node.level) for alias in node.names)


def _resolve(name: str, roots: list[Path]) -> list[tuple[Path, Path]]:
    """The files that importing a dotted name would run, from the first root that has any."""
    words = name.split(".")
    if words[0] in LIBRARIES:
        return []
    for root in roots:
        places = [root.joinpath(*words[:length]) for length in range(1, len(words) + 1)]
        files = [file for place in places for file in (place / "__init__.py", Path(f"{place}.py")) if file.is_file()]
        if files:
            return [] if words[0] in _installed_in(root) else [(file, root) for file in files]
    return []


@functools.cache
def _installed_in(folder: Path) -> set[str]:
    """The top-level names that pip has installed in the folder, as `pip install --target` does on PYTHONPATH."""
    records = (record.read_text("utf-8", errors="replace").splitlines() for record in folder.glob("*.dist-info/RECORD"))
    return {re.split(r"[/.,]", line)[0] for lines in records for line in lines}


def _targets(value: object) -> Iterator[str]:
    if isinstance(value, dict) and isinstance(value.get("_target_"), str):
        yield ":".join(value["_target_"].rsplit(".", 1))
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _targets(item)
