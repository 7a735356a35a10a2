"""The config files that come with the package."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
# A wheel holds conf/ and sweeps/ inside the package; a checkout has them beside it.
_ROOT = PACKAGE if (PACKAGE / "conf").is_dir() else PACKAGE.parent

CONF = _ROOT / "conf"
SWEEPS = _ROOT / "sweeps"
