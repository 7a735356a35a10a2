"""What compile and aoti share."""

import tempfile
from pathlib import Path

import torch._inductor.compile_fx  # noqa: F401  compiling would import it, on the clock
from torch._inductor import codecache


def use_own_caches() -> None:
    """Give this cell its own precompiled headers. With the template's shared folder, only one compile would be cold."""
    headers = Path(tempfile.gettempdir(), "precompiled_headers")
    for name, folder in {"_HEADER_DIR": headers, "_HEADER_LOCK_DIR": headers / "locks"}.items():
        if hasattr(codecache, name):
            setattr(codecache, name, str(folder))
