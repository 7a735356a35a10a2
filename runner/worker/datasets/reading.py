"""Reading a model's dataset with the model's own tokenizer or transforms. No weights are loaded."""

import importlib
from pathlib import Path

from runner.records.errors import UserError
from runner.records.parts import Model
from runner.worker.datasets.dataset import Dataset
from runner.worker.datasets.image_folder import ImageFolder
from runner.worker.datasets.preprocessing import ForImages
from runner.worker.datasets.text_file import TextFile


def read_dataset(model: Model, seed: int, most_rows: int) -> Dataset:
    """Return a random sample of `model.dataset`. With the same seed, a larger sample starts with the smaller one."""
    place = Path(model.options["dataset"])
    text_column, label_column = model.options.get("text_column"), model.options.get("label_column")
    # By name, since each of these files imports a library that is slow and may be missing.
    library = importlib.import_module(f"runner.worker.datasets.libraries.{model.code}")
    preprocessing = library.preprocessing(**model.own_options)
    if isinstance(preprocessing, ForImages):
        if not place.is_dir():
            raise UserError(f"{model.title} takes images, and {place} is no folder. Give model.dataset their folder.")
        return ImageFolder(
            place, preprocessing, text_column, label_column, seed, most_rows, model.options.get("labels")
        )
    if place.is_dir():
        raise UserError(f"{model.title} takes text, and {place} is a folder. Give model.dataset a file of texts.")
    return TextFile(place, preprocessing, text_column, label_column, seed, most_rows, model.options.get("labels"))
