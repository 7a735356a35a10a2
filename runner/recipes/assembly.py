"""Copying what some code needs of `runner/ways/` into one file. Nothing there is imported, so this needs no torch."""

import ast
import functools
import itertools
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent.parent
WAYS = PACKAGE / "ways"
HOOKS = ("preload", "unload", "describe", "operators", "unknown_option")  # only the runner calls them
MISSING_LIBRARY = """try:
    {}
except ModuleNotFoundError as error:
    raise ImportError(f"best.py needs {{error.name}}. In its folder, run: pip install -r requirements.txt") from None"""


@dataclass(frozen=True)
class Definition:
    file: str
    text: str
    uses: frozenset[str]


@dataclass(frozen=True)
class File:
    title: str
    imports: list[tuple[str, str, str]]  # the name that each binds, its module, and its statement
    definitions: dict[str, Definition]


def assemble(code: str, modules: Sequence[str] = (), has_titles: bool = True) -> str:
    """Return one file: the imports, `code`, and each definition that it needs, with dependencies first.

    `modules` are those that `code` itself uses.
    """
    needed: dict[str, Definition] = {}

    def visit(names: frozenset[str]) -> None:
        for name in sorted(names & definitions().keys() - needed.keys()):
            needed[name] = definitions()[name]
            visit(needed[name].uses)

    visit(_names(ast.parse(code)))
    imports, sections = {(module, f"import {module}") for module in modules}, []
    for path in _in_order(sorted({definition.file for definition in needed.values()})):
        file = files()[path]
        kept = [one for name, one in file.definitions.items() if name in needed]
        imports |= {(module, text) for name, module, text in file.imports if any(name in one.uses for one in kept)}
        if kept:
            sections.append(f"# ---- {file.title}\n{_joined(kept)}" if has_titles else _joined(kept))
    outside = sorted((module.partition(".")[0], text) for module, text in imports if not module.startswith("."))
    standard = _merged([text for module, text in outside if module in sys.stdlib_module_names])
    others = "\n    ".join(text for module, text in outside if module not in sys.stdlib_module_names)
    head = f"{standard}\n\n{MISSING_LIBRARY.format(others)}" if others else standard
    return "\n\n\n".join([head, code.strip(), *sections]) + "\n"


def _joined(kept: list[Definition]) -> str:
    text = kept[0].text
    for before, one in itertools.pairwise(kept):
        are_constants = not any(own.text.startswith(("def ", "class ", "@")) for own in (before, one))
        text += ("\n" if are_constants else "\n\n\n") + one.text
    return text


@functools.cache
def files() -> dict[str, File]:
    """The files of the ways by their paths, with those that a workload adds."""
    paths = [*WAYS.rglob("[a-z]*.py"), *PACKAGE.glob("workloads/*/ways/[a-z]*.py")]
    return {_key(path): _parse(path) for path in sorted(paths)}


@functools.cache
def definitions() -> dict[str, Definition]:
    return {name: one for file in files().values() for name, one in file.definitions.items() if name not in HOOKS}


def _parse(path: Path) -> File:
    source = path.read_text(encoding="utf-8")
    tree, lines, imports, found = ast.parse(source), source.splitlines(), [], {}
    for node in tree.body:
        if isinstance(node, ast.Import):
            imports += [(one.name.partition(".")[0], one.name, f"import {one.name}") for one in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = _module_of(node, path)
            imports += [(one.name, module, f"from {module} import {one.name}") for one in node.names]
        elif name := _defined(node):
            first = min(one.lineno for one in (node, *getattr(node, "decorator_list", ())))
            found[name] = Definition(_key(path), "\n".join(lines[first - 1 : node.end_lineno]), _names(node))
    return File(str(ast.get_docstring(tree)).partition("\n")[0], imports, found)


def _module_of(node: ast.ImportFrom, path: Path) -> str:
    """The name of a library's module, or a dot and the key of a file among the ways."""
    module = str(node.module)
    if node.level:
        return f".{_key(path.parents[node.level - 1] / module.replace('.', '/'))}"
    if module.startswith(f"{PACKAGE.name}."):
        return f".{_key(PACKAGE.parent / module.replace('.', '/'))}"
    return module


def _in_order(paths: list[str]) -> list[str]:
    """Sort the files, with all that they import, so that each comes after its imports."""
    imported = ([module[1:] for _, module, _ in files()[path].imports if module.startswith(".")] for path in paths)
    return list(
        dict.fromkeys(one for path, own in zip(paths, imported, strict=True) for one in (*_in_order(own), path))
    )


def _merged(statements: list[str]) -> str:
    names: dict[str, list[str]] = {}
    for statement in sorted(statements, key=lambda text: (text.startswith("from"), text)):
        start, _, name = statement.rpartition(" ") if statement.startswith("from") else (statement, "", "")
        names.setdefault(start, []).append(name)
    return "\n".join(f"{start} {', '.join(found)}".strip() for start, found in names.items())


def _defined(node: ast.stmt) -> str | None:
    target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
    return getattr(node, "name", None) or getattr(target, "id", None)


def _names(node: ast.AST) -> frozenset[str]:
    return frozenset(one.id for one in ast.walk(node) if isinstance(one, ast.Name))


def _key(path: Path) -> str:
    return path.relative_to(WAYS if path.is_relative_to(WAYS) else PACKAGE).with_suffix("").as_posix()
