"""Libraries that only some ways need."""

import contextlib
from collections.abc import Iterator

from runner.records.errors import CellError

PACKAGES = {"onnx": ("onnx", "onnxruntime", "onnxscript"), "quantize": ("torchao",)}


@contextlib.contextmanager
def needing(extra: str) -> Iterator[None]:
    """A missing library costs only its own cells."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in PACKAGES[extra]:
            raise
        command = f"pip install {' '.join(PACKAGES[extra])}"
        raise CellError("unsupported", f"it needs the extra `{extra}`: {command}") from None
