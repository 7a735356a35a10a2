"""Reading a model's dataset with the model's own tokenizer or transforms. No weights are loaded."""

import importlib
from pathlib import Path

from runner.records.errors import UserError
from runner.records.parts import Model
from runner.worker.datasets.dataset import Dataset
from runner.worker.datasets.image_folder import ImageFolder
from runner.worker.datasets.preprocessing import ForImages, ForSounds
from runner.worker.datasets.prompt_file import PromptFile
from runner.worker.datasets.sound_folder import SoundFolder
from runner.worker.datasets.text_file import TextFile


def read_dataset(model: Model, seed: int, most_rows: int, new_tokens: int | None = None) -> Dataset:
    """Return a random sample of `model.dataset`. With the same seed, a larger sample starts with the smaller one.

    `new_tokens` is given if the model generates.
    """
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
    if isinstance(preprocessing, ForSounds):
        if not (place.is_dir() and new_tokens):
            raise UserError(f"{model.title} transcribes. Give model.dataset a folder of sounds, with task=generate.")
        return SoundFolder(place, preprocessing, label_column or text_column, seed, most_rows)
    if place.is_dir():
        raise UserError(f"{model.title} takes text, and {place} is a folder. Give model.dataset a file of texts.")
    if new_tokens:
        return PromptFile(place, preprocessing, text_column, seed, most_rows, new_tokens)
    return TextFile(place, preprocessing, text_column, label_column, seed, most_rows, model.options.get("labels"))
