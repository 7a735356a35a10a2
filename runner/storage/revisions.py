"""`revision=`: the user's model as a git commit has it, unpacked beside the working tree."""

import contextlib
import dataclasses
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

from runner.records import shell
from runner.records.errors import UserError, suggest
from runner.records.parts import split_reference
from runner.records.setup import WORKING_TREE, Setup
from runner.records.workloads import kind_of
from runner.sandbox.revision_view import LACKING, View, installed_roots
from runner.storage import nearby_secrets
from runner.storage.folder import write_atomically
from runner.storage.sources import relocated
from runner.storage.user_imports import own_files, search_path

SHORT_HASH = 10
GITLINK = "160000"  # the mode of a submodule in a tree


class Revisions:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._repositories: dict[str, tuple[Path, Path]] = {}
        self._trees: dict[tuple[Path, str], Path] = {}
        self._origins: dict[str, str] = {}
        self.commits: dict[str, str] = {}

    def apply(self, setup: Setup, is_beside_commits: bool = False) -> Setup:
        """Beside commits, the working tree too must run its own code, and no installed copy."""
        if setup.revision == WORKING_TREE and not is_beside_commits:
            return setup
        repository, factory_file = self._repository_of(setup)
        if setup.revision == WORKING_TREE:
            return dataclasses.replace(setup, import_paths=[*map(str, installed_roots(repository))])
        tree = self._tree(repository, setup.revision)
        if not kind_of(setup).is_whole_program:  # whose sandbox shows it the commit's files
            View(tree, repository).make()

        def move(path: Path) -> Path:
            """The path in the commit's tree, or in the working tree if the commit lacks it, as for a checkpoint."""
            real = path.resolve()
            there = tree / real.relative_to(repository) if real.is_relative_to(repository) else path
            return there if there.exists() else path

        if move(factory_file) == factory_file:
            missing = factory_file.resolve().relative_to(repository)
            raise UserError(f"revision={setup.revision} has no {missing}. Commit it first.")
        inside = [str(folder) for folder in search_path() if move(folder) != folder]
        moved = relocated(dataclasses.replace(setup, import_paths=inside), move)
        return dataclasses.replace(
            moved, import_paths=[*dict.fromkeys([*moved.import_paths, *map(str, installed_roots(tree))])]
        )

    def line(self, setup: Setup, first: str, last: str) -> list[str]:
        """List the short hashes from `first` to `last`, each a parent of the next. First parents are preferred."""
        repository = self._repository_of(setup)[0]
        start, end = (_commit(repository, revision) for revision in (first, last))
        rows = (_git(repository, "rev-list", "--ancestry-path", "--parents", f"{start}..{end}") or "").splitlines()
        parents = {commit: own for commit, *own in map(str.split, rows)}
        if not parents:
            raise UserError(f"{first} does not come before {last}. Name the older revision first.")
        line = [end]
        while line[-1] != start:
            line.append(next(one for one in parents[line[-1]] if one in parents or one == start))
        return [commit[:SHORT_HASH] for commit in reversed(line)]

    def merged(self, setup: Setup, parent: str, commit: str) -> list[list[str]]:
        """List the branches that the commit merged into `parent`, each as a `line` from its fork point to its tip."""
        repository = self._repository_of(setup)[0]
        others = [
            one for one in (_git(repository, "rev-parse", f"{commit}^@") or "").split() if not one.startswith(parent)
        ]
        forks = ((_git(repository, "merge-base", parent, other), other) for other in others)
        return [self.line(setup, fork, other) for fork, other in forks if fork and fork != other]

    def has_model(self, setup: Setup) -> bool:
        repository, factory_file = self._repository_of(setup)
        return (self._tree(repository, setup.revision) / factory_file.resolve().relative_to(repository)).exists()

    def describe(self, setup: Setup, parent: str, commit: str) -> str:
        """The commit with its subject, and the submodules that it moves."""
        repository = self._repository_of(setup)[0]
        before, after = (_submodules(repository, one) for one in (parent, commit))
        moved = [
            f"; it moves the submodule {path} from {before[path][:SHORT_HASH]} to {now[:SHORT_HASH]}"
            for path, now in after.items()
            if before.get(path, now) != now
        ]
        return f'{commit} ("{_git(repository, "show", "--no-patch", "--format=%s", commit)}"{"".join(moved)})'

    def with_origin(self, setup: Setup) -> Setup:
        """Set the setup's `origin` to its model's repository and the file's path there, if the model is in one."""
        if not (definition := setup.model.definition):
            return setup
        if definition not in self._origins:
            self._origins[definition] = ""
            with contextlib.suppress(UserError, OSError, ValueError):  # a bad file is reported when it is validated
                repository, file = self._repository_of(setup)
                # Use the repository's owner and name, which are the same over SSH and HTTPS, and hold no token.
                address = _git(repository, "remote", "get-url", "origin") or str(repository)
                name = "/".join(re.split(r"[/:@]", address.rstrip("/").removesuffix(".git").rstrip("/"))[-2:])
                inside = file.resolve().relative_to(repository).as_posix()
                self._origins[definition] = f"{name}/{inside}:{split_reference(definition)[1]}"
        return dataclasses.replace(setup, origin=self._origins[definition])

    def _repository_of(self, setup: Setup) -> tuple[Path, Path]:
        factory = setup.model.definition or next(iter((setup.task.functions | setup.model.functions).values()), None)
        if not factory:
            raise UserError(f"revision needs your own code, and model={setup.model.name} has none. Use model=custom.")
        if factory not in self._repositories:
            place = split_reference(factory)[0]
            endings = (place, f"{place.replace('.', os.sep)}.py", str(Path(*place.split("."), "__init__.py")))
            file = next((file for file in own_files(factory, []) if str(file).endswith(endings)), None)
            top = file and _git(file.parent, "rev-parse", "--show-toplevel")
            if not file or not top:
                raise UserError(f"revision needs your code to be in a git repository, and {place} is in none.")
            self._repositories[factory] = Path(top).resolve(), file
        return self._repositories[factory]

    def _tree(self, repository: Path, revision: str) -> Path:
        if (repository, revision) not in self._trees:
            commit = self.commits[revision] = _commit(repository, revision)
            tree = self._trees[repository, revision] = _unpack(repository, commit, self._folder / commit[:12])
            tracked = (_git(repository, "ls-files", "--recurse-submodules", "-z") or "").split("\0")
            lacking = [name for name in tracked if not (tree / name).is_file() and not (tree / name).is_symlink()]
            write_atomically(tree.with_suffix(LACKING), json.dumps(lacking))
            nearby_secrets.learn_below([tree])  # an old commit may have one that was removed since
        return self._trees[repository, revision]


def _commit(repository: Path, revision: str) -> str:
    if commit := _git(repository, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}"):
        return commit
    names = (_git(repository, "for-each-ref", "--format=%(refname:short)") or "").split()
    raise UserError(f"revision={revision} is not in {repository}. {suggest(revision, ['HEAD', *names])}")


def _unpack(repository: Path, commit: str, tree: Path) -> Path:
    """Check a commit out into `tree`. A temporary index leaves the repository's own unchanged."""
    with tempfile.TemporaryDirectory() as scratch:
        index = {"GIT_INDEX_FILE": str(Path(scratch, "index"))}
        for command in ("read-tree", commit), ("checkout-index", "--all", "--force", f"--prefix={tree}/"):
            if _git(repository, *command, environment=index) is None:
                raise UserError(f"git cannot unpack {commit} into {tree}. Is there room on the disk?")
    for path, pinned in _submodules(repository, commit).items():
        if not (repository / path / ".git").exists():
            continue  # the submodule is not checked out in the working tree either
        if _git(repository / path, "cat-file", "-e", pinned) is None:
            raise UserError(
                f"{commit[:SHORT_HASH]} has the submodule {path} at {pinned[:SHORT_HASH]}, which is not here. Get it:\n"
                f"  git -C {shell.quoted(repository / path)} fetch origin {pinned}"
            )
        _unpack(repository / path, pinned, tree / path)
    return tree


def _submodules(repository: Path, commit: str) -> dict[str, str]:
    """Return the commit that each submodule is pinned to, by the submodule's path."""
    rows = (row.partition("\t") for row in (_git(repository, "ls-tree", "-r", "-d", "-z", commit) or "").split("\0"))
    return {path: entry.split()[2] for entry, _, path in rows if entry.startswith(GITLINK)}


def _git(folder: Path, *arguments: str, environment: dict[str, str] | None = None) -> str | None:
    try:
        variables = os.environ | (environment or {})
        done = subprocess.run(
            ["git", *arguments], cwd=folder, env=variables, capture_output=True, encoding="utf-8", errors="replace"
        )
    except FileNotFoundError:
        raise UserError("revision needs git, which is not installed.") from None
    return done.stdout.strip() if done.returncode == 0 else None
