"""A sweep's folder: the path of each file, atomic writes, and reading results and samples."""

import contextlib
import json
import math
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from runner.records import codec
from runner.records.errors import UserError
from runner.records.results import Results
from runner.records.samples import GroupSamples
from runner.records.version import FORMAT
from runner.storage.upgrades import decode_stored

T = TypeVar("T")

OPEN_ENDS = (("low", 0), ("high", math.inf))  # a single repeat gives no interval


class _Entry:
    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, folder: "SweepFolder", owner: type) -> Path:
        return folder.path / self._name


@dataclass(frozen=True)
class SweepFolder:
    path: Path

    results = _Entry("results.json")
    csv = _Entry("results.csv")
    report = _Entry("report.html")
    gate = _Entry("gate.md")
    recipe = _Entry("best.py")
    requirements = _Entry("requirements.txt")
    locks = _Entry("locks")
    jobs = _Entry("jobs")
    all_samples = _Entry("samples")
    logs = _Entry("logs")
    traces = _Entry("traces")
    source = _Entry("source")
    revisions = _Entry("revisions")
    ended_plan = _Entry("jobs/ended.json")  # of a search, which can choose again under other limits
    # Working files of `best` and `bisect`, removed when they end; but for the builds in a search's trade-off.
    plan = _Entry("jobs/plan.json")
    journal = _Entry("jobs/journal.jsonl")
    builds = _Entry("jobs/builds")

    def own_paths(self) -> list[Path]:
        """Everything that a sweep may write here."""
        return [getattr(self, name) for name, entry in vars(SweepFolder).items() if isinstance(entry, _Entry)]

    @property
    def handed_over(self) -> Path:
        """The folder with the winner's code, which only `best` writes."""
        return self.path / "best"

    def job(self, group_id: str) -> Path:
        return self.jobs / f"{group_id}.json"

    def samples(self, group_id: str) -> Path:
        return self.all_samples / f"{group_id}.json"

    def finished_sets(self, group_id: str) -> Path:
        return self.all_samples / f"{group_id}.jsonl"

    def link_leading_out(self) -> Path | None:
        """Find a link out of the folder among the paths we write, through which a sweep could overwrite any file."""
        written = [
            *self.own_paths(),
            self.path / ".lock",
            *self.logs.glob("*"),
            *self.builds.glob("*"),
            *self.all_samples.glob("*"),
            *self.traces.glob("*"),
            *self.source.rglob("*"),
        ]
        return next((path for path in written if not path.resolve().is_relative_to(self.path.resolve())), None)

    def log(self, cell_id: str) -> Path:
        return self.logs / f"{cell_id}.log"

    def trace(self, cell_id: str) -> Path:
        return self.traces / f"{cell_id}.json"

    def read_samples(self, group_id: str) -> GroupSamples | None:
        path = self.samples(group_id)
        return read_record(GroupSamples, path) if path.exists() else None


def write_atomically(path: Path, content: str | bytes) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise UserError(
            f"Cannot write {path}: {error.strerror}. The files written so far are whole. "
            "Free some space, or choose another folder with hydra.sweep.dir=DIR."
        ) from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def read_record(kind: type[T], path: Path) -> T:
    return _decode(kind, _parse(path), path)


def read_results(path: Path) -> Results:
    data = _parse(path)
    if not isinstance(data, dict) or not isinstance(data.get("format"), int) or "sweep_id" not in data:
        raise UserError(f"{path} is not a sweep's results: it has no `format` and `sweep_id`.")
    if data["format"] > FORMAT:
        raise UserError(
            f"{path} has format {data['format']}, and this version reads up to {FORMAT}. Upgrade torch-matrix-runner."
        )
    results = _decode(Results, data, path)
    group_ids = {group.id for group in results.groups}
    # Ids become file names and search filters, and the file may come from anywhere.
    ids = [results.sweep_id, results.reproduces or "none", *group_ids, *(cell.id for cell in results.cells)]
    if not all(re.fullmatch(r"[\w-]+", id_) for id_ in ids) or any(c.group not in group_ids for c in results.cells):
        raise UserError(f"{path} is damaged: its ids are not ones that a sweep writes.")
    if problem := _impossible_in(results):
        raise UserError(f"{path} is damaged: {problem}. Copy it again.")
    return results


def _impossible_in(results: Results) -> str | None:
    """Describe anything in the results that no sweep writes and that would break rendering, or return None."""
    if not results.cells or {cell.group for cell in results.cells} != {group.id for group in results.groups}:
        return "it has no cells, or a group without any"
    for cell in results.cells:
        fields = [codec.plain(cell.step_ms)] if cell.step_ms else []
        fields += [{name: getattr(cell.speedup, name) for name in ("value", "low", "high")}] if cell.speedup else []
        figures = [value for own in fields for name, value in own.items() if (name, value) not in OPEN_ENDS]
        if not all(value is None or 0 < value < math.inf for value in figures):
            return f"a time or speedup of {cell.name} is not a positive number"
    return None


def _parse(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())  # from bytes, a byte-order mark or UTF-16 is understood
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is damaged or cut short: it is not JSON ({error}). Copy it again.") from error


def _decode(kind: type[T], data: Any, path: Path) -> T:
    try:
        return decode_stored(kind, data)
    except TypeError as error:
        raise UserError(f"{path} is damaged: {str(error).replace('.__init__()', '')}. Copy it again.") from error
