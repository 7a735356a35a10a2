"""The config files that come with the package."""

import functools
from pathlib import Path

import yaml

from runner.records.parts import Traits

PACKAGE = Path(__file__).resolve().parent
# A wheel holds conf/ and sweeps/ inside the package; a checkout has them beside it.
_ROOT = PACKAGE if (PACKAGE / "conf").is_dir() else PACKAGE.parent

CONF = _ROOT / "conf"
SWEEPS = _ROOT / "sweeps"


@functools.cache
def mode_traits() -> dict[str, Traits]:
    files = (yaml.safe_load(path.read_bytes()) for path in sorted(CONF.glob("mode/*.yaml")))
    return {
        file["prepare"]: Traits(**file["traits"]) for file in files if "traits" in file and ":" not in file["prepare"]
    }
