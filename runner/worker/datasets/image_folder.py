"""A folder of images as a dataset. An image is decoded only when its batch is made."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from runner.records.errors import UserError
from runner.records.grouping import grouped
from runner.records.parts import IMAGE_SUFFIXES, NO_LABELS, names_in
from runner.records.text import printable
from runner.ways.processing.decoding import HELD_FLOATS, UnknownRangeError, UnreadableImageError, decoded
from runner.worker.datasets import imagenet, labels
from runner.worker.datasets.dataset import Dataset, left_out, shuffled
from runner.worker.datasets.preprocessing import ForImages

FLOATS = "some images hold floats, which were read from 0 for black to 1 for white"


class ImageFolder(Dataset):
    def __init__(
        self,
        folder: Path,
        model: ForImages,
        text_column: str | list[str] | None,
        label_column: str | None,
        seed: int,
        most_rows: int,
        meaning: labels.Meaning = None,
    ) -> None:
        if text_column or label_column not in (None, NO_LABELS):
            key = "text_column" if text_column else "label_column"
            raise UserError(f"{folder} has no columns: its labels are the names of its folders. Leave out model.{key}.")
        self._folder, self.model, self._most_rows = folder, model, most_rows
        self.classes, self.notes = len(model.class_names) or None, []
        self._names = names_in(folder, IMAGE_SUFFIXES)
        if not self._names:
            raise UserError(
                f"{folder} has no images. Give model.dataset a folder with {', '.join(IMAGE_SUFFIXES)} files."
            )
        self.class_names = meaning if isinstance(meaning, list) else model.class_names
        self._labels = {} if label_column == NO_LABELS else self._classes(meaning)
        self._order = shuffled(list(self._labels or range(len(self._names))), seed)
        self.total = len(self._order)
        self._first_notes = list(self.notes)
        self._unreadable: dict[int, str] = {}
        if next(self._rows(), None) is None:
            example = next(iter(self._unreadable.values()))
            raise UserError(f"No image in {folder} can be read, such as {example}. Save them as JPEG or PNG.")

    def _classes(self, meaning: labels.Meaning) -> dict[int, int]:
        """Return the class of each image that is in a class's folder."""
        folders = {row: name.partition(os.sep)[0] for row, name in enumerate(self._names) if os.sep in name}
        if not folders:
            return {}
        if not self.classes:
            self.notes.append(labels.IGNORED)
            return {}
        names, class_names = set(folders.values()), self.model.class_names
        if meaning is None and (own := labels.from_folders(names, class_names)):
            self._refuse_splits()
            meaning = self.class_names = own
            self.notes.append(f"the classes are the folders in alphabetical order: {printable(', '.join(own))[:200]}")
        numbers = imagenet.synset_numbers(names, class_names) | labels.class_numbers(names, class_names, meaning)
        if not numbers:
            self.notes.append(
                f"the images have no labels, since no folder, such as {printable(min(names))}, is named after a class"
            )
            return {}
        if unknown := names - numbers.keys():
            raise UserError(
                f"{self._folder}: the folder `{printable(min(unknown))}` is not a class of the model, "
                f"though `{min(numbers)}` is. {labels.valid_labels(class_names)}"
            )
        self.notes += left_out(len(self._names) - len(folders), "image", "class folder")
        return {row: numbers[folder] for row, folder in folders.items()}

    def _refuse_splits(self) -> None:
        """Folders that all hold the same folders may be splits or sites, with the classes inside."""
        paths = (Path(name).parts for name in self._names if os.sep in name)
        inner = grouped((parts[0], parts[1] if len(parts) > 2 else "") for parts in paths)
        first, *others = (set(names) for names in inner.values())
        if len(first) > 1 and all(inside == first for inside in others):
            raise UserError(
                f"Each folder in {self._folder} holds `{printable(max(first))}`, so the classes are not known. "
                "Give model.dataset one of them, or list the outer ones, as in 'model.labels=[cat,dog]'."
            )

    def examples(self, count: int) -> list[Any]:
        return [self._folder / self._names[row] for row, _ in itertools.islice(self._readable(), count)]

    def _rows(self) -> Iterator[tuple[Any, int | None]]:
        return ((image, self._labels.get(row)) for row, image in itertools.islice(self._readable(), self._most_rows))

    def _readable(self) -> Iterator[tuple[int, Any]]:
        for row in self._order:
            if (image := read_image(self._folder / self._names[row])) is None:
                self._leave_out(row)
            else:
                if image.info.get(HELD_FLOATS) and FLOATS not in self._first_notes:
                    self._first_notes.append(FLOATS)
                    self.notes.append(FLOATS)
                yield row, image

    def _leave_out(self, row: int) -> None:
        self._unreadable[row] = printable(self._names[row])
        count, first = len(self._unreadable), next(iter(self._unreadable.values()))
        self.total = len(self._order) - count
        self.notes[:] = [
            *self._first_notes,
            f"1 image could not be read and was left out: {first}"
            if count == 1
            else f"{count:,} images could not be read and were left out, such as {first}",
        ]

    def collate(self, inputs: list[Any]) -> Any:
        return self.model.collate(inputs)


def read_image(file: Path) -> Any:
    """None if it cannot be read."""
    try:
        return decoded(file)
    except UnreadableImageError:
        return None
    except UnknownRangeError as error:
        raise UserError(
            f"{file} {error}. Scale them to lie from 0 to 1, or make the batches yourself: "
            "model.data=path/to/file.py:name."
        ) from None
