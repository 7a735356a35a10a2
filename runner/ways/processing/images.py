"""From images to the values of their pixels."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy
from PIL import Image

from .decoding import decoded


class Images:
    read_at_once = 64

    def __init__(
        self,
        resize: int | list[int],  # the shorter side, or the height and the width
        resample: int,  # Pillow's number for the filter
        crop: list[int],
        rounds_down: bool,  # where a crop cannot be in the very middle
        mean: list[float],
        std: list[float],
        keyword: str | None,  # by which the model takes them
        threads: int,
    ) -> None:
        self.resize, self.resample, self.crop, self.rounds_down = resize, resample, crop, rounds_down
        self.mean, self.std = (255 * numpy.array(one, "float32").reshape(-1, 1, 1) for one in (mean, std))
        self.keyword, self.threads = keyword, threads

    def is_one(self, given: Any) -> bool:
        return isinstance(given, str | bytes | bytearray | os.PathLike | Image.Image)

    def read(self, numbered: list[tuple[int, Any]]) -> list[Any]:
        with ThreadPoolExecutor(self.threads) as pool:
            return list(pool.map(lambda item: self._pixels(*item), numbered))

    def collate(self, rows: list[Any]) -> Any:
        return {self.keyword: numpy.stack(rows)} if self.keyword else numpy.stack(rows)

    def _pixels(self, number: int, given: Any) -> Any:
        if not self.is_one(given):
            raise TypeError(f"Input {number} is a {type(given).__name__}. Pass a path, a file's bytes or a PIL image.")
        try:
            image = decoded(given)
        except ValueError as error:
            raise ValueError(f"Input {number} {error}.") from None
        if isinstance(self.resize, int):
            width, height = (int(self.resize * side / min(image.size)) for side in image.size)
        else:
            height, width = self.resize
        middle = int if self.rounds_down else round
        top, left = middle((height - self.crop[0]) / 2), middle((width - self.crop[1]) / 2)
        image = image.resize((width, height), self.resample).crop((left, top, left + self.crop[1], top + self.crop[0]))
        return (numpy.asarray(image).transpose(2, 0, 1).astype("float32", order="C") - self.mean) / self.std
