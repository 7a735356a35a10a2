"""What may be registered, and what the registry is told about it."""

import json
import re
from pathlib import Path

from runner.records.errors import UserError
from runner.records.results import Cell, Results
from runner.render import recipe
from runner.render.answers.best import winner
from runner.storage.folder import SweepFolder
from runner.tracking.tracker import Tracker
from runner.ways.folder import file_digest

NAME = re.compile(r"\w[\w .-]{0,199}")


def refuse_bad_name(name: str) -> None:
    if not NAME.fullmatch(name):
        raise UserError(f"`{name}` cannot name a registered model. Use letters, digits, spaces, `_`, `-` and `.`.")


def refuse_unfit(results: Results) -> None:
    best = results.best
    if not best:
        raise UserError("Only the winner of `best` can be registered, and this is a sweep.")
    if best.cell and not best.confirmed:
        raise UserError("The search has no confirmed answer. Run it again, with more time or on a quieter machine.")
    if not best.folder:
        raise UserError(f"There is no folder to register: {str(best.recipe_problem or 'no winner').rstrip('.')}.")
    if not best.folder.is_mlflow_model:
        reason = best.folder.no_mlflow_model or "it is a script's, or from an earlier release"
        raise UserError(f"The folder is no MLflow model: {reason}.")
    if best.folder.random_weights:
        raise UserError("Some or all of its weights are random. Give real ones, as with model.checkpoint=FILE.")


def register(tracker: Tracker, results: Results, folder: SweepFolder, run_id: str, name: str) -> str:
    """Upload the winner's folder to the sweep's run and register it. Returns the URI of the version."""
    refuse_unfit(results)
    cell = winner(results)
    assert cell
    version = tracker.ask(
        "register",
        run_id=run_id,
        folder=str(folder.handed_over),
        files=_own_files(folder.handed_over),
        name=name,
        description=f"{recipe.summary(cell, results)}.",
        tags=_tags(cell, results),
    )
    return f"models:/{name}/{version}"


def _own_files(folder: Path) -> list[str]:
    """Only those that the search wrote, since the user may have put others beside them."""
    try:
        manifest = json.loads((folder / "manifest.json").read_bytes())
        names = ["manifest.json", *manifest["editable"], *manifest["files"]]
        for name in names:
            is_inside = (folder / name).resolve(strict=True).is_relative_to(folder.resolve())
            if not is_inside or manifest["files"].get(name) not in (None, file_digest(folder / name)):
                raise UserError(f"{folder / name} is not the file that was tried. Run `best` again.")
    except (OSError, ValueError, LookupError) as error:
        raise UserError(f"{folder} is not complete ({error}). Put it back there, or run `best` again.") from None
    return names


def _tags(cell: Cell, results: Results) -> dict[str, str]:
    best = results.best
    assert best and best.speedup
    speedup, metric = best.speedup, cell.evaluation or results.cells[0].evaluation
    tags = {"way": cell.way, "baseline": speedup.baseline, "confirmed": str(best.confirmed).lower()}
    tags |= {"machine": cell.machine, "batch_size": str(cell.setup.batch_size), "sweep_id": results.sweep_id}
    figures = {"speedup": speedup.value, "speedup_low": speedup.low, "speedup_high": speedup.high}
    if metric:
        tags |= {"metric": metric.name, "metric_rows": str(metric.rows)}
        figures |= {"metric_value": metric.value, "metric_baseline": metric.baseline, "metric_drop": metric.drop}
    return tags | {key: f"{value:.4g}" for key, value in figures.items()}
