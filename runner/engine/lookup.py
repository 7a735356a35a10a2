"""Finding the sweep that a SWEEP argument names: a folder, a results.json, an MLflow run id, or `latest`."""

import atexit
import contextlib
import dataclasses
import os
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from runner.analysis.summary import with_group
from runner.records.errors import UserError
from runner.records.results import Results, Tracking
from runner.records.text import without_secrets
from runner.storage import trust
from runner.storage.archive import unpack
from runner.storage.folder import SweepFolder, read_results, write_atomically
from runner.tracking import uri as tracking_uri
from runner.tracking.tracker import Tracker

LATEST = Path("multirun/latest.txt")


@dataclass(frozen=True)
class Stored:
    folder: SweepFolder
    results: Results


def remember_as_latest(folder: SweepFolder) -> None:
    path = folder.path.relative_to(Path.cwd()) if folder.path.is_relative_to(Path.cwd()) else folder.path
    with contextlib.suppress(UserError):  # the current folder may be read-only
        write_atomically(LATEST, str(path))


def locate(name: str, uri: str | None = None) -> Stored:
    if name == "latest":
        if not LATEST.exists():
            raise UserError("No sweep has been run from this folder. Name one by its folder or MLflow run id.")
        name = LATEST.read_text(encoding="utf-8").strip()
    path = Path(name).expanduser().absolute()
    if not path.exists() and re.fullmatch(r"[0-9a-f]{32}", name):
        return _download(name, tracking_uri.resolve(uri))
    if not path.exists():
        raise UserError(f"There is no {name}. Give a sweep's folder, its results.json, its MLflow run id, or `latest`.")
    file = SweepFolder(path).results if path.is_dir() else path
    if not file.exists():
        inside = sorted(path.glob("*/results.json")) + sorted(path.glob("*/*/results.json"))
        raise UserError(f"{name} holds no results.json." + (f" Did you mean {inside[-1].parent}?" if inside else ""))
    return _with_late_groups(SweepFolder(file.parent), read_results(file))


def locate_folder(name: str) -> Stored:
    """Like `locate`, but only for a sweep's own folder, since the command will write to it."""
    if name != "latest" and not Path(name).expanduser().exists():
        raise UserError(f"There is no {name}. Give a sweep's folder, or `latest`.")
    stored, path = locate(name), Path(name).expanduser()
    is_whole = stored.folder.jobs.is_dir() or stored.folder.all_samples.is_dir()
    if not is_whole or (path.is_file() and path.name != stored.folder.results.name):
        raise UserError(f"{name} is not in a sweep's own folder, so nothing is written beside it. Give that folder.")
    return stored


def _with_late_groups(folder: SweepFolder, results: Results) -> Stored:
    """Add the groups whose samples are on disk but not in results.json, as after the sweep was killed."""
    for group_id in dict.fromkeys(cell.group for cell in results.cells if cell.status == "pending"):
        if samples := folder.read_samples(group_id):
            results = with_group(results, group_id, samples)
    return Stored(folder, results)


def store_of(results: Results, typed: str | None) -> str:
    """The store that the user names, else the one that the sweep was logged to."""
    named = tracking_uri.resolve(typed)
    if typed or os.environ.get("MLFLOW_TRACKING_URI") or not results.tracking:
        return named
    own = results.tracking.uri
    file = tracking_uri.local_file(own)
    if file and not file.exists():  # the folder has been moved
        return named
    if not file and own != without_secrets(named) and not trust.is_own(results):
        raise UserError(f"This sweep came from elsewhere, and names the store {own}. To use that, add --uri {own}")
    return own


def _download(run_id: str, uri: str) -> Stored:
    scratch = Path(tempfile.mkdtemp(prefix="torch-matrix-"))
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    with Tracker(uri) as tracker:
        found = tracker.ask("download", run_id=run_id, into=str(scratch))
    folder = unpack(Path(found["archive"]), scratch / "sweep")
    tracking = Tracking(without_secrets(uri), found["experiment"])
    return Stored(folder, dataclasses.replace(read_results(folder.results), tracking=tracking))
