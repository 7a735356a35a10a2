"""Reading the cells that the user asks for from an MLflow store, as a history."""

from fnmatch import fnmatchcase
from pathlib import PurePath

from runner.analysis.history import history
from runner.records import codec
from runner.records.axes import MODEL_PATH_KEYS
from runner.records.errors import UserError, suggest
from runner.records.history import History, LoggedCell
from runner.records.text import without_secrets
from runner.tracking import uri as tracking_uri
from runner.tracking.tracker import Tracker


def load_history(filters: list[str], uri: str | None) -> History:
    wanted = dict(map(_parse, filters))
    experiment, store = wanted.pop("tracking.experiment", None), wanted.pop("tracking.uri", uri)
    with Tracker(tracking_uri.resolve(store)) as tracker:
        cells = codec.decode(list[LoggedCell], tracker.ask("logged_cells", experiment=experiment))
    # bisect measures old commits, and best makes brief trials.
    cells = [cell for cell in cells if cell.arguments[:1] not in (["bisect"], ["best"])]
    if not cells:
        raise UserError(f"{without_secrets(tracker.uri)} holds no sweep. Name the store with --uri.")
    for key, values in wanted.items():
        cells = _matching(cells, key, values)
    return history(cells)


def _parse(text: str) -> tuple[str, str]:
    key, equals, values = text.partition("=")
    if not equals:
        raise UserError(f"`{text}` is not KEY=VALUE. To see one model, type model={text}.")
    return key.lstrip("+"), values


def _matching(cells: list[LoggedCell], key: str, values: str) -> list[LoggedCell]:
    def plain(value: str) -> str:
        """A file is at another path on each machine."""
        return (PurePath(value).name if key in MODEL_PATH_KEYS else value).replace(" ", "").lower()

    logged = [(cell, (cell.params | {"name": cell.name, "cell_id": cell.cell_id}).get(key)) for cell in cells]
    present = dict.fromkeys(value for _, value in logged if value is not None)
    if not present:
        keys = sorted({"name", "cell_id", *(key for cell in cells for key in cell.params)})
        raise UserError(f"No logged cell has the key {key}. {suggest(key, keys)}")
    patterns = [plain(value) for value in (values, *values.split(","))]
    kept = {
        one for one in present if any(plain(one) == p or ("*" in p and fnmatchcase(plain(one), p)) for p in patterns)
    }
    if not kept:
        raise UserError(f"No logged cell has {key}={values}. {suggest(values, present)}")
    return [cell for cell, value in logged if value in kept]
