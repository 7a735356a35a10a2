"""From sound files to what Whisper takes."""

import io
import os
from pathlib import Path
from typing import Any

import numpy

from .files import MEL_FILTERS
from .samples import LongSoundError, UnreadableSoundError, samples_of


class Sounds:
    read_at_once = 1

    def __init__(self, folder: Path, rate: int, seconds: int, window: int, hop: int) -> None:
        self.filters = numpy.load(folder / MEL_FILTERS)
        self.rate, self.seconds, self.hop = rate, seconds, hop
        self.window = numpy.hanning(window + 1)[:-1].astype("float32")

    def is_one(self, given: Any) -> bool:
        return isinstance(given, str | bytes | bytearray | os.PathLike | dict | io.IOBase)

    def read(self, number: int, given: Any) -> Any:
        if not isinstance(given, str | bytes | bytearray | os.PathLike):
            raise TypeError(f"Input {number} is {given!r:.60}. Pass a sound file's path, or its bytes.")
        try:
            return self._log_mel(samples_of(given, self.rate, self.seconds))
        except (UnreadableSoundError, LongSoundError) as error:
            name = "" if isinstance(given, bytes | bytearray) else f", {given},"
            raise ValueError(f"Input {number}{name} {error}.") from None

    def collate(self, rows: list[Any]) -> dict[str, Any]:
        return {"input_features": numpy.stack(rows)}

    def _log_mel(self, samples: Any) -> Any:
        """The spectrogram of the clip and the silence after it, over the 80 dB below its peak."""
        whole = numpy.pad(samples, (0, self.seconds * self.rate - len(samples)))
        centred = numpy.pad(whole, len(self.window) // 2, "reflect")
        frames = numpy.lib.stride_tricks.sliding_window_view(centred, len(self.window))[:: self.hop][:-1]
        heard = min(len(frames), (len(samples) + len(self.window)) // self.hop + 1)
        power = numpy.zeros((len(self.filters), len(frames)), "float32")
        spectra = numpy.abs(numpy.fft.rfft(frames[:heard] * self.window)) ** 2
        power[:, :heard] = numpy.einsum("mf,tf->mt", self.filters, spectra)  # `@` would wake BLAS's threads
        levels = numpy.log10(power.clip(min=1e-10))
        return (levels.clip(min=levels.max() - 8) + 4) / 4
