"""Decoding a sound file as a player would."""

import io
import itertools
from pathlib import Path
from typing import Any

# Not playlists, for which FFmpeg would open other files and addresses.
SOUND_FORMATS = "wav,w64,flac,mp3,ogg,mov,aac,aiff,caf,asf,matroska,amr"
SPARE_S = 0.1  # that encoders add to a clip


class UnreadableSoundError(ValueError):
    pass


class LongSoundError(ValueError):
    pass


def samples_of(given: Any, rate: int, most_s: float) -> Any:
    """From a path or a file's bytes, make one channel of floats at this rate."""
    import av
    import numpy

    pieces, count = [], 0
    try:
        file = io.BytesIO(given) if isinstance(given, bytes | bytearray) else Path(given).open("rb")  # noqa: SIM115
        with file, av.open(file, "r", options={"format_whitelist": SOUND_FORMATS}) as sound:
            resampler = av.AudioResampler("fltp", rate=rate)
            for frame in itertools.chain(sound.decode(audio=0), [None]):  # None empties the resampler
                for resampled in resampler.resample(frame):
                    pieces.append(resampled.to_ndarray().mean(axis=0))
                    count += resampled.samples
                if count > (most_s + SPARE_S) * rate:
                    raise LongSoundError(f"is longer than the model's {most_s:g} s; cut it at a pause")
    except LongSoundError:
        raise
    except (OSError, ValueError, IndexError, av.FFmpegError) as error:
        raise UnreadableSoundError(f"cannot be read as a sound: {getattr(error, 'strerror', None) or error}") from None
    if not count or not all(numpy.isfinite(piece).all() for piece in pieces):
        raise UnreadableSoundError("holds no sound")
    return numpy.concatenate(pieces)[: int(most_s * rate)]
