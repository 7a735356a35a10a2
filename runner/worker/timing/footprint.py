"""What a template's imports hold in memory, so that a replicate counts only those that its own program would make."""

import builtins
import contextlib
import math
import mmap
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

from runner.records.protocol import ARCHITECTURES, PRELOADABLE

# In the order of importing. Each includes those before it.
MODELS, LIBRARIES, DYNAMO, COMPILERS, ALL = STAGES = "models", "libraries", "dynamo", "compilers", "all"
RESIDENT_IN_A_FILE = bytes(0xA0 & flags == 0xA0 for flags in range(256))  # by the top byte of an entry in `pagemap`
LIBRARY = re.compile(r"\.so\b|/bin/")


@dataclass(frozen=True)
class Footprint:
    anonymous_bytes: int = 0
    # By the address of each mapped file's part, a number with one bit set for each resident page.
    library_pages: dict[int, int] = field(default_factory=dict)
    data_bytes: int = 0  # resident, of the other mapped files

    def library_bytes_beyond(self, other: "Footprint") -> int:
        only_ours = (pages & ~other.library_pages.get(start, 0) for start, pages in self.library_pages.items())
        return mmap.PAGESIZE * sum(pages.bit_count() for pages in only_ours)

    def with_growth(self, before: "Footprint", after: "Footprint") -> "Footprint":
        pages = dict(self.library_pages)
        for start, resident in after.library_pages.items():
            pages[start] = pages.get(start, 0) | (resident & ~before.library_pages.get(start, 0))
        return Footprint(self.anonymous_bytes + after.anonymous_bytes - before.anonymous_bytes, pages)


AFTER: dict[str, Footprint] = {}  # by stage; the template fills it in


def stage_of(module: str) -> str:
    if module == "torch._dynamo":
        return DYNAMO
    if module.partition(".")[0] in PRELOADABLE and not module.startswith(ARCHITECTURES):
        return LIBRARIES
    if not module.startswith("runner.ways."):
        return MODELS
    return COMPILERS if module.endswith((".compile", ".export", ".aoti", ".quantize")) else ALL


def stage_for(imported: set[str]) -> str:
    """The last stage that a program needs which asks for these modules."""
    if any(name.startswith("torch._dynamo") for name in imported):
        return DYNAMO
    return LIBRARIES if any(name.partition(".")[0] in PRELOADABLE for name in imported) else MODELS


def note(stage: str, has_grown: bool) -> None:
    """Add what has been imported since the last note to a stage, and to those that include it."""
    if has_grown or not AFTER:
        before, after = AFTER.get(ALL, Footprint()), footprint()
        for including in STAGES[STAGES.index(stage) :]:
            AFTER[including] = AFTER.get(including, Footprint()).with_growth(before, after)


@contextlib.contextmanager
def noting_imports() -> Iterator[set[str]]:
    """Note the modules that are asked for, also those that the template has imported already."""
    names, plain = set[str](), builtins.__import__

    def noting(name: str, *args: Any, **kwargs: Any) -> Any:
        names.add(name)
        return plain(name, *args, **kwargs)

    with mock.patch.object(builtins, "__import__", noting):
        yield names


def footprint(like: Footprint | None = None) -> Footprint:
    """It is empty where the system does not tell.

    With `like`, a library is read only as far as that has resident pages, since those of CUDA map gigabytes.
    """
    libraries, data_pages = {}, 0
    with contextlib.suppress(OSError), open("/proc/self/pagemap", "rb", buffering=0) as pagemap:  # noqa: PTH123
        for start, end, file in mapped_files():
            is_library, count = LIBRARY.search(file), (end - start) // mmap.PAGESIZE
            if is_library and like:
                count = min(count, math.ceil(like.library_pages.get(start, 0).bit_length() / 8))  # a byte for each page
            pagemap.seek(8 * start // mmap.PAGESIZE)
            entries = pagemap.read(8 * count)
            pages = int.from_bytes(entries[7::8].translate(RESIDENT_IN_A_FILE), "little")
            if is_library:
                libraries[start] = pages
            else:
                data_pages += pages.bit_count()
    return Footprint(status().get("RssAnon", 0), libraries, mmap.PAGESIZE * data_pages)


def mapped_files() -> list[tuple[int, int, str]]:
    """The first address, the end and the file of each readable mapping. Shared memory is no file."""
    found = re.findall(r"^(\w+)-(\w+) r[^/\n]+(/(?!dev/|memfd:).*)$", _text("/proc/self/maps"), re.MULTILINE)
    return [(int(start, 16), int(end, 16), file) for start, end, file in found]


def status() -> dict[str, int]:
    sizes = re.findall(r"^(\w+):\s+(\d+) kB", _text("/proc/self/status"), re.MULTILINE)
    return {name: int(size) * 1024 for name, size in sizes}


def available_bytes() -> float:
    """Infinite where the system does not tell."""
    found = re.search(r"^MemAvailable:\s+(\d+) kB", _text("/proc/meminfo"), re.MULTILINE)
    return 1024 * int(found[1]) if found else math.inf


def _text(file: str) -> str:
    return Path(file).read_text("utf-8", errors="replace") if Path(file).exists() else ""
