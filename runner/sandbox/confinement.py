"""What a replicate is told about its sandbox, and how it enters that."""

import functools
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from runner.sandbox import landlock, namespace

VARIABLE = "TORCH_MATRIX_SANDBOX"  # in the environment: the fields of `Confinement`, as JSON

Mechanism = Literal["overlay", "landlock", "none"]


@dataclass(frozen=True)
class Confinement:
    mechanism: Mechanism
    writable: list[str] = field(default_factory=list)  # folders, under Landlock
    keeper: int = 0  # the process that holds the overlay
    project: str = ""
    copy: str = ""  # if it runs in a copy of its project: the folder that stands for `/`
    temporary: str | None = None  # the user's own TMPDIR


@functools.cache
def entered() -> Confinement | None:
    """Enter the sandbox that the environment names, if any. The first call must come before any thread has started."""
    if VARIABLE not in os.environ:
        return None
    confinement = Confinement(**json.loads(os.environ.pop(VARIABLE)))
    if confinement.mechanism == "overlay":
        namespace.join(confinement.keeper)
    elif confinement.mechanism == "landlock":
        landlock.restrict([*map(Path, confinement.writable)])
    return confinement
