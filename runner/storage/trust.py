"""Deciding whether a sweep's code may run. A sweep from elsewhere that names code needs `--trust`."""

import contextlib
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from runner.records import codec
from runner.records.current_folder import is_in_a_sweeps_folder
from runner.records.errors import UserError
from runner.records.results import Results
from runner.records.setup import CURRENT, LOCAL, Setup
from runner.records.text import printable
from runner.storage.upgrades import as_first_marked
from runner.storage.user_imports import references


def code_in(results: Results, more: Sequence[Setup] = ()) -> list[str]:
    """The code that a sweep would run, found from its references and files rather than from its labels."""
    found = dict.fromkeys(item for setup in (*(c.setup for c in results.cells), *more) for item in _code_of(setup))
    names = [*results.sources.files, *results.sources.stored_reads]
    return [*found, *(f"file source/{name}" for name in names)]


def import_folder(setups: list[Setup], is_stored: bool = False) -> Path | None:
    """The current folder, if replicates may import from it as under `python -m`.

    A stored sweep may import only if it names code, and so has needed trust, and never from within a sweep's folder.
    A new sweep may always import, except that within a sweep's folder the user must have named code.
    """
    names_code, is_own_folder = any(map(_code_of, setups)), not is_in_a_sweeps_folder()
    may_import = (names_code and is_own_folder) if is_stored else (names_code or is_own_folder)
    return Path.cwd() if may_import else None


def require(code: list[str], trusted: bool, where: str = "") -> None:
    if code and not trusted:
        listing = "\n".join(f"  {printable(item)}" for item in code)
        raise UserError(f"This sweep would run code that came with it:\n{listing}\nRead it{where}, then add --trust.")


def remember_as_own(results: Results, plan: str = "") -> None:
    """Record that this user made the sweep. The mark is outside its folder, where anything can be forged."""
    with contextlib.suppress(OSError, RuntimeError):  # there may be no home to write to
        _mark(results, plan).parent.mkdir(parents=True, exist_ok=True)
        _mark(results, plan).touch()


def is_own(results: Results, plan: str = "") -> bool:
    return os.path.exists(_mark(results, plan))  # noqa: PTH110  it does not raise where the home cannot be read


def state_file(key: str) -> Path:
    """Return the path of the state file for `key`, in the user's state folder and so outside every project."""
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    return state / "torch-matrix" / hashlib.sha256(key.encode()).hexdigest()


def _code_of(setup: Setup) -> list[str]:
    items = [f"function {reference}" for reference in references(setup)]
    items += [f"saved model {setup.model.options['path']}"] if "path" in setup.model.options else []
    if setup.model.options.get("kwargs") and not setup.model.is_user_code:  # some fetch kernels or unpickle files
        items.append(f"{setup.model.title} loaded with {setup.model.options['kwargs']}")
    items += [f"interpreter {setup.python}"] if setup.python != CURRENT else []
    items += [f"package {name} {version}" for name, version in setup.versions.items()]
    items += ["the packages in its requirements.txt"] if setup.lock else []
    items += [f"ssh to {setup.host}"] if setup.host != LOCAL else []
    return items + [f"modules under {path}" for path in setup.import_paths]


def _mark(results: Results, plan: str) -> Path:
    setups = [as_first_marked(cell.setup) for cell in results.cells]
    tracking = results.tracking and {key: value for key, value in vars(results.tracking).items() if value is not None}
    asked = [results.sweep_id, results.arguments, tracking, setups]
    return state_file(codec.dumps(asked) + plan)
