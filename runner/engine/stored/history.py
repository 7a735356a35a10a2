"""Reading the cells that the user asks for from an MLflow store, as a history."""

from fnmatch import fnmatchcase
from pathlib import PurePath

from runner.analysis.across_sweeps.history import history
from runner.records.axes import MODEL_PATH_KEYS, is_version
from runner.records.errors import UserError, suggest
from runner.records.grouping import grouped
from runner.records.history import History, LoggedCell
from runner.records.text import without_secrets
from runner.storage.upgrades import decode_stored
from runner.tracking import uri as tracking_uri
from runner.tracking.tracker import Tracker


def load_history(filters: list[str], uri: str | None) -> History:
    wanted = dict(map(_parse, filters))
    experiment, store = wanted.pop("tracking.experiment", None), wanted.pop("tracking.uri", uri)
    with Tracker(tracking_uri.resolve(store)) as tracker:
        cells = decode_stored(list[LoggedCell], tracker.ask("logged_cells", experiment=experiment))
    if not cells:
        raise UserError(f"{without_secrets(tracker.uri)} holds no sweep. Name the store with --uri.")
    if not (cells := _of_plain_sweeps(cells, with_versions=any(map(is_version, wanted)))):
        raise UserError(
            "These runs are all of best, bisect or gates between versions. For the gates, add 'revision=*'."
        )
    for key, values in wanted.items():
        cells = _matching(cells, key, values)
    return history(cells)


def _of_plain_sweeps(cells: list[LoggedCell], with_versions: bool) -> list[LoggedCell]:
    """Drop the cells of searches, whose trials are brief, and of gates between versions, which confirm a change.

    `with_versions` keeps the gates.
    """
    left_out = {cell.sweep_id for cell in cells if cell.in_search}
    gated = ((cell.sweep_id, cell) for cell in cells if cell.in_gate and not with_versions)
    for sweep_id, own in grouped(gated).items():
        if len({frozenset(item for item in cell.params.items() if is_version(item[0])) for cell in own}) > 1:
            left_out.add(sweep_id)
    return [cell for cell in cells if cell.sweep_id not in left_out]


def _parse(text: str) -> tuple[str, str]:
    key, equals, values = text.partition("=")
    if not equals:
        raise UserError(f"`{text}` is not KEY=VALUE. To see one model, type model={text}.")
    return key.lstrip("+"), values


def _matching(cells: list[LoggedCell], key: str, values: str) -> list[LoggedCell]:
    def plain(value: str) -> str:
        """Normalize a value for matching. A path is cut to its file name, since folders differ between machines."""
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
