"""A sweep from elsewhere may name code to run."""

import contextlib
import hashlib
import os
from pathlib import Path
from typing import Any

from runner.records import codec
from runner.records.errors import UserError
from runner.records.results import Results
from runner.records.setup import CURRENT_PYTHON, Setup
from runner.render.numbers import printable
from runner.storage.user_imports import references
from runner.tracking.uri import local_file

# These name no code. A mark leaves them out, so that the marks of format 1's first release still hold.
UNMARKED_FIELDS = ("limit", "lossy", "allocator")


def code_in(results: Results) -> list[str]:
    """Judged by what would run, not by what the sweep calls it."""
    found: dict[str, None] = {}
    for setup in (cell.setup for cell in results.cells):
        items = [f"function {reference}" for reference in references(setup)]
        items += [f"saved model {setup.model.options['path']}"] if "path" in setup.model.options else []
        items += [f"interpreter {setup.python}"] if setup.python != CURRENT_PYTHON else []
        items += [f"modules under {path}" for path in setup.import_paths]
        found |= dict.fromkeys(items)
    return [*found, *(f"file source/{name}" for name in results.sources.files)]


def require(code: list[str], trusted: bool) -> None:
    if code and not trusted:
        listing = "\n".join(f"  {printable(item)}" for item in code)
        raise UserError(f"This sweep would run code that came with it:\n{listing}\nRead it, then add --trust.")


def remember_as_own(results: Results) -> None:
    """Outside the sweep's folder, since anything in it can be forged. Only if there is something to trust."""
    if code_in(results) or results.launched_elsewhere or (results.tracking and not local_file(results.tracking.uri)):
        with contextlib.suppress(OSError, RuntimeError):  # there may be no home to write to
            _mark(results).parent.mkdir(parents=True, exist_ok=True)
            _mark(results).touch()


def is_own(results: Results) -> bool:
    return os.path.exists(_mark(results))  # noqa: PTH110  it does not raise where the home cannot be read


def _mark(results: Results) -> Path:
    asked = [results.sweep_id, results.arguments, results.tracking, [_as_marked(cell.setup) for cell in results.cells]]
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    return state / "torch-matrix" / hashlib.sha256(codec.dumps(asked).encode()).hexdigest()


def _as_marked(setup: Setup) -> dict[str, Any]:
    def kept(record: Any) -> dict[str, Any]:
        return {name: value for name, value in codec.plain(record).items() if name not in UNMARKED_FIELDS}

    return kept(setup) | {"mode": kept(setup.mode), "measure": kept(setup.measure)}
