"""An environment's Python and packages: as they were when cells ran, and as they are asked of the installer."""

import hashlib
import re
from dataclasses import dataclass, field

from runner.records import codec

PACKAGE_NAME = re.compile(r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?", re.ASCII)
VERSION = re.compile(r"\d[\w.!+-]*", re.ASCII)
BUILT_WITH_TORCH = ("torch", "torchvision", "torchaudio")  # each build of these fits one build of the others
OURS = "torch-matrix-runner"


@dataclass(frozen=True)
class Lock:
    """It holds names and versions only, so no address or credential of an index."""

    python: str
    platform: str  # such as `linux x86_64`; empty if an earlier release did not record it
    packages: dict[str, str]  # all that were installed
    unlisted: list[str] = field(default_factory=list)  # installed from a folder or a URL, so no index has them
    needed: list[str] = field(default_factory=list)  # where it is to be built again: those that the cells use

    @property
    def id(self) -> str:
        return hashlib.sha256(codec.dumps(self).encode()).hexdigest()[:12]


@dataclass(frozen=True)
class Request:
    """An environment to build."""

    pythons: list[str]  # versions or a path; the first that can be had is taken
    required: dict[str, str]  # by name, a specifier such as `==1.2.*`, or nothing for any version
    preferred: dict[str, str] = field(default_factory=dict)  # the versions to take wherever they fit
    left_out: list[str] = field(default_factory=list)  # never installed, whatever depends on them
    base: list[str] = field(default_factory=list)  # folders that have the preferred versions, and supply those
    may_download_python: bool = False


@dataclass(frozen=True)
class Built:
    """What has come of a request."""

    executable: str = ""
    problem: str = ""


def canonical(name: str) -> str:
    """A package's name as an index spells it."""
    return re.sub(r"[-_.]+", "-", name).lower()


def by_canonical_name(packages: dict[str, str]) -> dict[str, str]:
    return {canonical(name): version for name, version in packages.items()}
