"""A log of a group's finished sets, a line each, so that an interrupt loses at most one set.

The group's samples file replaces the log when the group ends.
"""

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from runner.records import codec
from runner.records.errors import UserError
from runner.records.samples import GroupSamples
from runner.storage.upgrades import decode_stored

T = TypeVar("T")


def append(path: Path, samples: GroupSamples, set_number: int) -> None:
    """Append the samples to the log, with only this set's replicates."""
    cells = {
        cell_id: dataclasses.replace(cell, replicates=[one for one in cell.replicates if one.set == set_number])
        for cell_id, cell in samples.cells.items()
    }
    append_record(path, dataclasses.replace(samples, cells=cells))


def read(path: Path) -> GroupSamples | None:
    found: GroupSamples | None = None
    for later in records(path, GroupSamples):
        if found:
            for cell_id, cell in found.cells.items():
                later.cells[cell_id].replicates[:0] = cell.replicates
        found = later
    return found


def append_record(path: Path, record: object) -> None:
    try:
        path.parent.mkdir(exist_ok=True)
        with path.open("a", encoding="utf-8") as file:
            file.write("\n" + codec.dumps(record))  # the newline ends any line that was cut short
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise UserError(
            f"Cannot write {path}: {error.strerror}. What was measured is kept. Free some space."
        ) from error


def records(path: Path, kind: type[T]) -> Iterator[T]:
    if not path.exists():
        return
    for line in path.read_bytes().splitlines():
        with contextlib.suppress(ValueError, TypeError):  # cut short by a kill or a full disk, and measured again
            yield decode_stored(kind, json.loads(line))
