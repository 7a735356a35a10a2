"""Finding the secrets and the files that a sweep was stored without, and putting its project together again."""

import dataclasses
import itertools
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath

from runner.masking import vault
from runner.masking.digests import files_in
from runner.records import codec
from runner.records.errors import UserError
from runner.records.parts import PLACE_OPTIONS
from runner.records.results import Results
from runner.records.sources import Sources
from runner.records.text import as_text
from runner.records.workloads import kind_of
from runner.storage import nearby_secrets, read_files
from runner.storage.archive import stays_inside
from runner.storage.file_secrets import CONFIG_SUFFIXES
from runner.storage.folder import SweepFolder
from runner.storage.sources import data_digest, recover_secrets
from runner.storage.workspace import Workspace, stored_files

MOST_SEARCHED = 200_000
FULL_PATH = re.compile(r"(?<![\w./}:])~?/[\w.+@-][\w./+@-]*")


@dataclass(frozen=True)
class Needed:
    """A file or folder that the sweep knows only by its hash."""

    path: str  # the original's, in full
    typed: str  # as seen from the current folder
    digest: str
    digest_of: Callable[[Path], str | None]
    size: int | None = None
    is_code: bool = False
    key: str | None = None  # the setting that names it


@dataclass(frozen=True)
class Restored:
    workspace: Workspace
    sources: Sources  # with the hashes of the files that are used here
    warnings: list[str]


def require_secrets(results: Results, folder: SweepFolder) -> None:
    """Refuse to go on without the secrets of the sweep's settings and files. Files that are here give their own."""
    sources = results.sources
    texts = {"the settings": codec.dumps([cell.setup for cell in results.cells])}
    for name in sources.masked:
        stored = folder.source / name
        if stays_inside(name) and stored.is_file():
            read = sources.stored_reads.get(name)
            path = read.path if read else str(Path(sources.root, name))
            for original in path, sources.shown(path), name:
                recover_secrets(stored, Path(original))
            texts[f"source/{name}"] = as_text(stored.read_bytes())
    vault.require(texts)


def restore(results: Results, stored: SweepFolder, top: Path) -> Restored:
    """Build the project below `top`. What is not stored is sought in `files_from`, here, and where it once was."""
    sources, files = results.sources, Path(results.sources.files_from)
    workspace = Workspace(top, sources)
    workspace.unpack(stored)
    found = {one: _find(one, files) for one in _needed(results)}
    _refuse_without([one for one, place in found.items() if place is None and one.digest])
    warnings = [f"Warning: {one.typed} is not here. The original has read it." for one in found if not found[one]]
    present = {one: place for one, place in found.items() if place}
    for one, place in present.items():
        workspace.copy_in(one.path, place)
    changed = {}
    for one, place in sorted(present.items(), key=lambda item: item[0].path):
        workspace.link(one.path, place)
        is_private = one.is_code or not one.digest or one.path in map(sources.path_of, sources.withheld)
        if is_private and place.is_file():
            nearby_secrets.learn(place, is_credentials=not one.is_code)
        if one.digest and one.digest_of(place) != one.digest:
            changed[one.path] = place
            warnings.append(not_the_original(place))
    # A script cannot harm what it is shown, and an earlier release has not recorded all that a model needs.
    if not sources.project or kind_of(results.cells[0].setup).is_whole_program:
        for folder in dict.fromkeys([files, Path.cwd()]):
            workspace.show_the_rest_of(folder)
    workspace.make_views([cell.setup for cell in results.cells])
    warnings += _about_full_paths(sources, stored)
    return Restored(workspace, _with_digests_of(changed, sources), warnings)


def not_the_original(place: Path) -> str:
    return f"Warning: {place} is not the {'folder' if place.is_dir() else 'file'} that the original used."


def _needed(results: Results) -> list[Needed]:
    sources, found = results.sources, {}
    keys = {cell.setup.model.options.get(key): f"model.{key}" for cell in results.cells for key in PLACE_OPTIONS}
    sizes = {one.path: one.size for one in sources.read}
    for read in sources.read:
        found[read.path] = Needed(read.path, sources.shown(read.path), read.digest, read_files.digest_of, read.size)
    for path, digest in sources.data.items():
        found[path] = Needed(path, sources.shown(path), digest, data_digest, sizes.get(path), key=keys.get(path))
    for one in sources.withheld:
        path = sources.path_of(one)
        found[path] = Needed(path, one.place, one.sha256, data_digest, is_code=bool(one.name))
    return [found[path] for path in sources.not_stored]


def _find(needed: Needed, files: Path) -> Path | None:
    """The first place with the right content, or else the first with the right name."""
    typed = os.path.expanduser(needed.typed)  # noqa: PTH111  it never raises
    usual = [files / typed, files / PurePath(typed).name, Path.cwd() / typed, Path(needed.path)]
    if files == Path.cwd():  # which the user has not named as the place of these files
        del usual[:2]
    named = None
    for place in itertools.chain(usual, _anywhere_in(files, needed) if files != Path.cwd() else ()):
        if os.path.exists(place):  # noqa: PTH110  it never raises
            if not needed.digest or needed.digest_of(place) == needed.digest:
                return Path(os.path.abspath(place))  # noqa: PTH100
            if not named and place.name == PurePath(needed.path).name:
                named = Path(os.path.abspath(place))  # noqa: PTH100
    return named


def _anywhere_in(files: Path, needed: Needed) -> Iterator[Path]:
    """What may be the file under another name or in another place, or the folder."""
    name, seen = PurePath(needed.path).name, {files}
    if needed.digest:
        yield files
        for file in itertools.islice(files_in(files), MOST_SEARCHED):
            yield from (folder for folder in file.parents if folder.name == name and folder not in seen)
            seen.update(file.parents)
            may_be_it = file.stat().st_size == needed.size if needed.size else file.suffix == PurePath(name).suffix
            if file.name == name or may_be_it:
                yield file


def _refuse_without(missing: list[Needed]) -> None:
    if not missing:
        return
    listing = "".join(
        f"\n  {one.typed}  (hash {one.digest[:12]})" + (f"; or add {one.key}=PATH" if one.key else "")
        for one in missing
    )
    raise UserError(
        "The sweep was stored without these files, since they are large or private, or git ignored them. Get copies. "
        f"Put them at these paths, or anywhere in a folder that you name with --files DIR:{listing}"
    )


def _with_digests_of(changed: dict[str, Path], sources: Sources) -> Sources:
    def now(path: str, before: str, digest_of: Callable[[Path], str | None]) -> str:
        return (digest_of(changed[path]) or "") if path in changed else before

    return dataclasses.replace(
        sources,
        data={path: now(path, digest, data_digest) for path, digest in sources.data.items()},
        read=[dataclasses.replace(one, digest=now(one.path, one.digest, read_files.digest_of)) for one in sources.read],
        withheld=[
            dataclasses.replace(one, sha256=now(sources.path_of(one), one.sha256, data_digest))
            for one in sources.withheld
        ],
    )


def _about_full_paths(sources: Sources, stored: SweepFolder) -> Iterator[str]:
    """Warn of the files that the code names by a full path, which no workspace can lead elsewhere."""
    for name in (name for name in stored_files(sources, stored) if name.endswith(CONFIG_SUFFIXES)):
        spelled = set(FULL_PATH.findall((stored.source / name).read_text("utf-8", errors="replace")))
        fixed = [PurePath(os.path.expanduser(text)) for text in spelled]  # noqa: PTH111
        fixed = [path for path in fixed if path not in PurePath(sources.project).parents]
        for one in (one for one in sources.read if any(map(PurePath(one.path).is_relative_to, fixed))):
            now = read_files.digest_of(Path(one.path))
            if now is None or (one.digest and now != one.digest):
                state = "nothing" if now is None else "other content"
                yield f"Warning: {name} names {one.path} by its full path, where this machine has {state}."
