"""The user's files that go to a host beside the code. No cell has run yet, so they are found by their names."""

import contextlib
import glob
import hashlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from runner.masking.digests import MOST_LISTED, files_in
from runner.masking.texts import QUOTED_TEXT, in_each_text
from runner.records.setup import Setup
from runner.records.sources import Sources
from runner.sandbox.revision_view import LACKING
from runner.storage.file_secrets import CONFIG_SUFFIXES, LARGEST_CONFIG
from runner.storage.folder import SweepFolder
from runner.storage.nearby_secrets import OUTPUTS

LARGEST_GUESS = 2**30  # for what only a text in the code names: it may be a folder of old checkpoints
MOST_CONFIGS = 200
WORD = re.compile(r"""[^\s"'=,:;()\[\]]+""")


def places(sources: Sources, setups: list[Setup], folder: SweepFolder) -> tuple[list[Path], list[Path]]:
    """Return the files and folders to send, and those that are left out as too large for a guess."""
    here, code = Path(sources.started_in), [Path(sources.root, name) for name in sources.files | sources.withheld_code]
    trees = [folder.revisions / commit[:12] for commit in sources.revisions.values()]
    known = [*sources.data, *map(sources.path_of, sources.withheld), *(one.path for one in sources.read)]
    named = {Path(path).expanduser() for path in known} | {*trees, *(tree.with_suffix(LACKING) for tree in trees)}
    settings = _words_in(setups)
    named |= set(_existing(settings, [here], here))
    guessed: set[Path] = set()
    if any(setup.runs_own_code for setup in setups):
        project = Path(sources.project or here)
        near = {folder for file in code for folder in file.parents[:3] if folder.is_relative_to(project)}
        bases = sorted({here, project, *near, *(file.parent for file in code)})
        guessed = _mentioned([*code, *named], settings | {file.stem for file in code}, bases, here) - named
    too_large = {place for place in guessed if _is_larger(place, LARGEST_GUESS)}
    wanted = {place for place in named | guessed - too_large if place.exists()} - set(code)
    return sorted(place for place in wanted if wanted.isdisjoint(place.parents)), sorted(too_large)


def files_of(place: Path) -> Iterable[Path]:
    return files_in(place) if place.is_dir() else [place]


def signature(place: Path) -> str | None:
    """Equal for a file or folder that two machines share, or that was copied with its times."""
    with contextlib.suppress(OSError):
        found = ((file, file.stat()) for file in itertools.islice(files_of(place), MOST_LISTED))
        listing = [(str(file), status.st_size, status.st_mtime_ns) for file, status in found]
        return hashlib.sha256(ascii(listing).encode()).hexdigest()[:32] if listing else None
    return None


def _words_in(setups: list[Setup]) -> set[str]:
    words: set[str] = set()
    for setup in setups:
        options = [part.options for part in (setup.model, setup.task, setup.mode)]
        in_each_text(lambda text: words.update({text, text.partition("=")[2]}), options)
    return words


def _mentioned(files: list[Path], words: set[str], bases: list[Path], here: Path) -> set[Path]:
    """What the words name, and the texts in these files, and those in the configs and modules that they lead to."""
    found: set[Path] = set()
    waiting, read = list(files), set[Path]()
    while waiting and len(read) < MOST_CONFIGS:
        texts = (one for place in waiting for one in itertools.islice(files_of(place), MOST_CONFIGS))
        unread = {one for one in texts if one.suffix in CONFIG_SUFFIXES and one.is_file()} - read
        read |= unread
        words |= {word for file in unread for word in _words_of(file)}
        relative = {spelling for word in words if not word.startswith(("/", "~")) for spelling in _spellings(word)}
        waiting, words = list(set(_existing(relative, bases, here, with_any_suffix=True)) - found), set()
        found.update(waiting)
    return found


def _words_of(file: Path) -> list[str]:
    text = file.read_text("utf-8", errors="replace") if file.stat().st_size <= LARGEST_CONFIG else ""
    if file.suffix != ".py":
        return WORD.findall(text)[:5000]
    texts = (found["value"] for line in text.splitlines() for found in QUOTED_TEXT.finditer(line))
    return [*(one for one in texts if len(one) < 200), *([".env"] if "load_dotenv" in text else [])]


def _spellings(word: str) -> set[str]:
    """`data/{name}.csv` and `{root}/data` may both mean `data`, and `models.small` a module."""
    fixed = re.split(r"[{*%]", re.sub(r"^\$?\{[^}]*\}/", "", word))[0]
    if fixed != word and not fixed.endswith(("/", ".")) and not word.endswith(fixed):
        fixed = os.path.dirname(fixed)  # noqa: PTH120
    return {fixed, fixed.replace(".", "/").rstrip("/") if re.fullmatch(r"\w+(\.\w*)+", fixed) else fixed}


def _existing(words: set[str], bases: list[Path], here: Path, with_any_suffix: bool = False) -> Iterator[Path]:
    """Never a folder that holds the current one, an environment, or a tool's outputs."""
    for word, base in itertools.product(filter(None, words), bases):
        with contextlib.suppress(OSError, ValueError):
            place = Path(os.path.normpath(base / word))
            alike = place.parent.glob(f"{glob.escape(place.name)}.*") if with_any_suffix and place.name else ()
            for one in (place, *(file for file in alike if file.suffix in CONFIG_SUFFIXES)):
                is_a_tools = one.name in (*OUTPUTS, ".git") or (one / "pyvenv.cfg").exists()
                if one.exists() and not here.is_relative_to(one) and not is_a_tools and _is_data(one):
                    yield one


def _is_data(place: Path) -> bool:
    is_the_systems = place.parts[1:2] in (("dev",), ("proc",), ("sys",), ("etc",), ("usr",))
    return not is_the_systems and len(place.parts) > 2 and place != Path.home() and (place.is_file() or place.is_dir())


def _is_larger(place: Path, most: int) -> bool:
    sizes = itertools.accumulate(file.stat().st_size for file in files_of(place))
    return any(size > most for size in sizes)
