"""Running a model on a revision's own files."""

import os
import sys
from pathlib import Path

from runner.records.errors import CellError
from runner.records.setup import Setup
from runner.sandbox.revision_view import View
from runner.worker.user_code.reads import Reads


def enter(setup: Setup) -> list[Path]:
    """Make imports and relative paths lead to the revision. Returns the folders that stand for the current one."""
    sys.path[:0] = setup.import_paths
    view = View.of(setup)
    folders = view.counterparts(Path.cwd().resolve()) if view else []
    if folders:
        folders[0].mkdir(parents=True, exist_ok=True)
        os.chdir(folders[0])
    return folders


def trees(setup: Setup) -> list[Path]:
    """Where the revision's own files are, if it is a commit."""
    view = View.of(setup)
    return [view.tree] if view else []


def refuse_files_of_the_working_tree(setup: Setup, reads: Reads) -> None:
    view = View.of(setup)
    name = next(view.foreign_among(reads.files()), None) if view else None
    if name:
        raise CellError(
            "failed",
            f"it reads the working tree's {name}, which is not what revision={setup.revision} has; "
            "name that file by a relative path, and start from within the repository",
        )
