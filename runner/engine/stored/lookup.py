"""Finding the sweep that SWEEP names: a folder, a results.json, an archive, its id, an MLflow run id, or `latest`."""

import atexit
import contextlib
import dataclasses
import os
import re
import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path

from runner.analysis.summary import with_group
from runner.environments import cache
from runner.machine.scratch import Scratch
from runner.records import shell
from runner.records.errors import UserError, suggest
from runner.records.results import Cell, Results, Tracking
from runner.records.text import without_secrets
from runner.storage import trust
from runner.storage.archive import unpack
from runner.storage.folder import SweepFolder, read_results, write_atomically
from runner.tracking import uri as tracking_uri
from runner.tracking.tracker import Tracker

LATEST = Path("multirun/latest.txt")
RECEIVED = "received"  # in the cache
SWEEP_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}")


@dataclass(frozen=True)
class Stored:
    folder: SweepFolder
    results: Results
    is_temporary: bool = False  # its folder goes when the command ends


def remember_as_latest(folder: SweepFolder) -> None:
    """Record the sweep as `latest`: in multirun/ if the sweep is there, otherwise outside the user's checkout."""
    is_in_multirun = folder.path.is_relative_to(LATEST.parent.absolute())
    with contextlib.suppress(UserError, RuntimeError):  # there may be nowhere to write
        if is_in_multirun:
            write_atomically(LATEST, str(folder.path.relative_to(Path.cwd())))
        else:
            write_atomically(_latest_elsewhere(), str(folder.path))


def locate(name: str, uri: str | None = None) -> Stored:
    name = _folder_for(name)
    path = Path(name).expanduser().absolute()
    if not path.exists() and (re.fullmatch(r"[0-9a-f]{32}", name) or SWEEP_ID.fullmatch(name)):
        return _download(name, tracking_uri.resolve(uri))
    if not path.exists():
        raise UserError(f"There is no {name}. Give a sweep's folder, its id, its MLflow run id, or `latest`.")
    if path.is_file() and zipfile.is_zipfile(path):
        return dataclasses.replace(locate(str(unpack(path, _scratch() / "sweep").path)), is_temporary=True)
    file = SweepFolder(path).results if path.is_dir() else path
    if not file.exists():
        inside = sorted(path.glob("*/results.json")) + sorted(path.glob("*/*/results.json"))
        if SweepFolder(path).jobs.is_dir():
            raise UserError(f"The sweep in {name} was stopped before it measured anything. Run its command again.")
        raise UserError(f"{name} holds no results.json." + (f" Did you mean {inside[-1].parent}?" if inside else ""))
    return _with_late_groups(SweepFolder(file.parent), read_results(file))


def locate_folder(name: str) -> Stored:
    """Like `locate`, but only for a sweep's own folder, since the command will write to it."""
    name = _folder_for(name)
    if not Path(name).expanduser().exists():
        raise UserError(f"There is no {name} here. Give a sweep's folder, or `latest`.")
    stored, path = locate(name), Path(name).expanduser()
    is_whole = stored.folder.jobs.is_dir() or stored.folder.all_samples.is_dir()
    if not is_whole or (path.is_file() and path.name != stored.folder.results.name):
        raise UserError(f"{name} is not in a sweep's own folder, so nothing is written beside it. Give that folder.")
    if link := stored.folder.link_leading_out():
        raise UserError(
            f"{link} is a link that leads out of the sweep's folder, so nothing is written there. Remove it."
        )
    return stored


def kept_to_read(stored: Stored) -> Path:
    """The sweep's folder. One that was unpacked for this command is copied to where it stays."""
    if not stored.is_temporary:
        return stored.folder.path
    kept = cache.root() / RECEIVED / stored.results.sweep_id
    shutil.rmtree(kept, ignore_errors=True)
    return shutil.copytree(stored.folder.path, kept)


def cells_named(results: Results, name: str) -> list[Cell]:
    """Return the cell with this id or name, or else the cells that have this name within their groups."""
    for field in "id", "name", "way":
        if named := [cell for cell in results.cells if getattr(cell, field) == name]:
            return named
    raise UserError(f"No cell is named {name}. {suggest(name, dict.fromkeys(cell.way for cell in results.cells))}")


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
        raise UserError(
            f"This sweep came from elsewhere, and names its own store. To use that, add:\n  --uri {shell.quoted(own)}"
        )
    return own


def _folder_for(name: str) -> str:
    """The folder that `latest` or a sweep's id stands for, if it is known here. Otherwise the name itself."""
    if name == "latest":
        if not (latest := _latest()):
            raise UserError("No sweep has been run from this folder. Name one by its folder or MLflow run id.")
        return latest
    if SWEEP_ID.fullmatch(name) and not Path(name).exists():
        for folder in Path(_latest()), *Path().glob("*"), *LATEST.parent.glob("*/*"):
            with contextlib.suppress(OSError), SweepFolder(folder).results.open("rb") as file:
                if f'"{name}"'.encode() in file.read(200):  # the id is the second field of results.json
                    return str(folder)
    return name


def _latest() -> str:
    notes = [file for file in (LATEST, _latest_elsewhere()) if os.path.isfile(file)]  # noqa: PTH113  it never raises
    return max(notes, key=lambda file: file.stat().st_mtime_ns).read_text(encoding="utf-8").strip() if notes else ""


def _latest_elsewhere() -> Path:
    return trust.state_file(f"latest in {Path.cwd()!a}")


def _scratch() -> Path:
    scratch = Scratch()
    atexit.register(scratch.close)
    return scratch.path


def _download(run_id: str, uri: str) -> Stored:
    """Download and unpack a sweep from MLflow. `run_id` is the id of a run or of a sweep."""
    scratch = _scratch()
    with Tracker(uri) as tracker:
        if SWEEP_ID.fullmatch(run_id):
            if not (run := tracker.ask("find", sweep_id=run_id)):
                raise UserError(
                    f"{without_secrets(uri)} has no sweep {run_id}. Give its folder, or the store with --uri."
                )
            run_id = run["run"]
        found = tracker.ask("download", run_id=run_id, into=str(scratch))
    folder = unpack(Path(found["archive"]), scratch / "sweep")
    tracking = Tracking(without_secrets(uri), found["experiment"])
    return Stored(folder, dataclasses.replace(read_results(folder.results), tracking=tracking), is_temporary=True)
