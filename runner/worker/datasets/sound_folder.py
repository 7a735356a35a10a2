"""A folder of sound files as a dataset, with its transcripts if it has any."""

import importlib.util
import itertools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

from runner.records.errors import UserError
from runner.records.parts import NO_LABELS, SOUND_SUFFIXES, names_in
from runner.records.text import printable
from runner.ways.processing.samples import LongSoundError, UnreadableSoundError, samples_of
from runner.worker.datasets import columns
from runner.worker.datasets.dataset import Dataset, left_out, shuffled
from runner.worker.datasets.preprocessing import ForSounds
from runner.worker.datasets.tables import read_table, read_text
from runner.worker.datasets.text_file import texts_in

METADATA = ("metadata.csv", "metadata.jsonl")
FILE_NAMES = ("file_name", "file", "path", "audio")
TRANSCRIPT_NAMES = ("transcription", "transcript", "text", "sentence")
MOST_NAMED = 3


class SoundFolder(Dataset):
    model: ForSounds

    def __init__(self, folder: Path, model: ForSounds, label_column: str | None, seed: int, most_rows: int) -> None:
        if not all(map(importlib.util.find_spec, ("av", "rapidfuzz"))):
            raise UserError("Sound files need the extra `speech`: pip install av rapidfuzz")
        self._folder, self.model, self._most_rows = folder, model, most_rows
        self.classes, self.class_names = None, []
        names = names_in(folder, SOUND_SUFFIXES)
        if not names:
            raise UserError(
                f"{folder} has no sounds. Give model.dataset a folder with {', '.join(SOUND_SUFFIXES)} files."
            )
        self._transcripts = {} if label_column == NO_LABELS else _transcripts(folder, names, label_column)
        usable = list(self._transcripts) or names
        self._first_notes = left_out(len(names) - len(usable), "clip", "transcript")
        self._names = [usable[row] for row in shuffled(list(range(len(usable))), seed)]
        self.total, self.notes = len(usable), list(self._first_notes)
        if next(self._clips(), None) is None:
            raise UserError(f"No clip in {folder} can be used: {'; '.join(self.notes)}.")

    def examples(self, count: int) -> list[Any]:
        return [self._folder / name for name, _ in itertools.islice(self._clips(), count)]

    def features_of(self, clips: list[Any]) -> Any:
        extractor = self.model.extractor
        return extractor(clips, sampling_rate=extractor.sampling_rate, return_tensors="pt")["input_features"]

    def samples(self, file: Path) -> Any:
        return samples_of(file, self.model.extractor.sampling_rate, self.model.extractor.chunk_length)

    def _rows(self) -> Iterator[tuple[Any, str | None]]:
        return ((clip, self._transcripts.get(name)) for name, clip in itertools.islice(self._clips(), self._most_rows))

    def _targets(self, labels: list[Any]) -> list[str]:
        return labels

    def collate(self, inputs: list[Any]) -> Any:
        return {"input_features": self.features_of(inputs)}

    def _clips(self) -> Iterator[tuple[str, Any]]:
        unused: dict[str, list[str]] = defaultdict(list)
        for name in self._names:
            try:
                yield name, self.samples(self._folder / name)
            except (LongSoundError, UnreadableSoundError) as error:
                is_long = isinstance(error, LongSoundError)
                unused[f"are over {self.model.extractor.chunk_length} s" if is_long else "cannot be read"].append(name)
                self.notes = [*self._first_notes, *(_note(why, own) for why, own in unused.items())]


def _note(why: str, names: list[str]) -> str:
    more = f" and {len(names) - MOST_NAMED:,} more" if len(names) > MOST_NAMED else ""
    return f"clips that {why} were left out: {printable(', '.join(sorted(names)[:MOST_NAMED]))}{more}"


def _transcripts(folder: Path, names: list[str], label_column: str | None) -> dict[str, str]:
    """From a table of the folder, or else from a `.txt` beside each clip."""
    tables = [folder / name for name in names_in(folder, METADATA) if PurePath(name).name.lower() in METADATA]
    if not tables:
        if label_column:
            raise UserError(f"{folder} has no {METADATA[0]}, whose column model.label_column would name.")
        beside = {name: (folder / name).with_suffix(".txt") for name in names}
        return {
            name: text for name, file in beside.items() if file.exists() and (text := read_text(file).read().strip())
        }
    listed = {clip: text for file in tables for clip, text in _listed(file, label_column).items()}
    by_name = {name: listed.get(folder / name) or listed.get((folder / name).with_suffix("")) for name in names}
    if not any(by_name.values()):
        raise UserError(f"{tables[0]} names none of the clips. Give each as its path from there, as in {names[0]}.")
    return {name: text for name, text in by_name.items() if text}


def _listed(file: Path, label_column: str | None) -> dict[Path, str]:
    table = read_table(file)
    clips = texts_in(table, columns.one_of(table, FILE_NAMES, "Name the column of the clips file_name."))
    fix = "Name the column of the transcripts with model.label_column."
    texts = texts_in(table, columns.one_of(table, (label_column,) if label_column else TRANSCRIPT_NAMES, fix))
    return {
        file.parent / clip.strip().replace("\\", "/"): text.strip() for clip, text in zip(clips, texts, strict=True)
    }
