"""A process's output. It goes to a private file first, and reaches the sweep's folder without its secrets."""

import contextlib
import json
import os
from dataclasses import dataclass
from pathlib import Path

from runner.masking.texts import masked
from runner.records.protocol import LOG_SECRETS
from runner.records.text import as_bytes, as_text

LARGEST_BYTES, KEPT_BYTES = 64 * 2**20, 2**20
CUT = b"\n[... cut: this log outgrew 64 MB ...]\n"


@dataclass(frozen=True)
class Log:
    raw: Path
    stored: Path | None = None

    def trim(self) -> None:
        with contextlib.suppress(OSError):
            _cut_the_middle(self.raw)

    def store(self) -> None:
        """Append the output to the stored log, once the process has ended."""
        with contextlib.suppress(OSError):  # a full disk is reported when the samples are written
            if self.stored:
                _cut_the_middle(self.raw)
                with self.stored.open("ab") as file:
                    file.write(as_bytes(masked(as_text(self.raw.read_bytes()), self._secrets())))
                _cut_the_middle(self.stored)
            self.raw.unlink()
            self.raw.with_suffix(LOG_SECRETS).unlink()

    def _secrets(self) -> list[str]:
        try:
            return json.loads(self.raw.with_suffix(LOG_SECRETS).read_text())
        except (OSError, ValueError):  # the process died before its first answer, or while it wrote this
            return []


def _cut_the_middle(log: Path) -> None:
    """Shorten an oversized log, so that a model that prints without end cannot fill the disk."""
    if log.stat().st_size <= LARGEST_BYTES:
        return
    with log.open("r+b") as file:
        opening = file.read(KEPT_BYTES).rpartition(b"\n")[0]  # whole lines, since half a secret is not recognized
        file.seek(-KEPT_BYTES, os.SEEK_END)
        ending = file.read(KEPT_BYTES).partition(b"\n")[2]
        file.seek(len(opening))
        file.write(CUT + ending)
        file.truncate()
