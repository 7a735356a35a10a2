"""A group's finished sets, a line for each, so that an interrupt costs one set. The group's samples replace it."""

import dataclasses
import json
import os
from pathlib import Path

from runner.records import codec
from runner.records.errors import UserError
from runner.records.samples import GroupSamples


def append(path: Path, samples: GroupSamples, set_number: int) -> None:
    """Of the replicates, only that set's are written."""
    cells = {
        cell_id: dataclasses.replace(cell, replicates=[one for one in cell.replicates if one.set == set_number])
        for cell_id, cell in samples.cells.items()
    }
    try:
        path.parent.mkdir(exist_ok=True)
        with path.open("a", encoding="utf-8") as file:
            file.write("\n" + codec.dumps(dataclasses.replace(samples, cells=cells)))  # a cut line ends here
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Finished sets are kept. Free some space.") from error


def read(path: Path) -> GroupSamples | None:
    found: GroupSamples | None = None
    for line in path.read_bytes().splitlines() if path.exists() else ():
        try:
            later = codec.decode(GroupSamples, json.loads(line))
        except (ValueError, TypeError):  # cut short by a kill or a full disk; that set was measured again
            continue
        for cell_id, cell in found.cells.items() if found else ():
            later.cells[cell_id].replicates[:0] = cell.replicates
        found = later
    return found
