"""A copy of the user's own code in the sweep's folder, without its secrets, and setups that point at such a copy."""

import dataclasses
import functools
import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from runner.masking import names, vault
from runner.records.errors import UserError
from runner.records.parts import (
    FILE_OPTIONS,
    IMAGE_SUFFIXES,
    PLACE_OPTIONS,
    SOUND_SUFFIXES,
    TRANSCRIPT_SUFFIXES,
    names_in,
    split_reference,
)
from runner.records.paths import project_of
from runner.records.results import Cell, Results
from runner.records.setup import Setup
from runner.records.sources import Sources, Withheld
from runner.records.text import as_text
from runner.records.workloads import kind_of
from runner.storage import file_secrets, ignored, nearby_secrets
from runner.storage.file_secrets import CONFIG_SUFFIXES
from runner.storage.folder import SweepFolder, write_atomically
from runner.storage.user_imports import own_files, references
from runner.ways.folder import file_digest

LARGEST_COPIED_MODEL = 256 * 2**20


def take(results: Results, folder: SweepFolder) -> Results:
    """Copy the code that the cells run into `source/`, and hash all else that they name."""
    try:
        return _take(results, folder)
    except OSError as error:
        raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from error


def _take(results: Results, folder: SweepFolder) -> Results:
    cells, code = _with_their_code(results.cells, folder)
    setups = [cell.setup for cell in cells]
    data = {Path(place) for setup in setups for key in PLACE_OPTIONS if (place := setup.model.options.get(key))}
    saved = _data_to_copy(setups, data, folder)
    credentials = {
        file: typed for setup in setups for file, typed in kind_of(setup).named_files(setup).credentials.items()
    }
    private = _private_among(code, saved, folder) | credentials.keys()
    saved -= private
    folders = [file.parent for file in code | saved] + [Path(path) for one in setups for path in one.import_paths]
    root = Path(os.path.commonpath([os.path.normpath(path) for path in folders])) if folders else Path()

    withheld = []
    for file in sorted(private - data):
        nearby_secrets.learn(file, is_credentials=file in credentials)
        name = file.relative_to(root).as_posix() if file in code else None
        withheld.append(Withheld(credentials.get(file) or _place_in_the_project(file, folder), file_digest(file), name))
    files = {file.relative_to(root).as_posix(): file for file in sorted((code | saved) - private)}
    masked = [name for name, file in files.items() if store(file, folder.source / name)]
    sources = dataclasses.replace(
        results.sources,
        root=str(root) if folders else "",
        files={name: file_digest(folder.source / name) for name in files},
        data={str(place): data_digest(place) for place in sorted(data - saved)},
        masked=masked,
        withheld=withheld,
        started_in=str(Path.cwd()),
        project=str(project_of(Path.cwd())),
    )
    return dataclasses.replace(results, cells=cells, sources=sources)


def _data_to_copy(setups: list[Setup], data: set[Path], folder: SweepFolder) -> set[Path]:
    """Saved models, each of which is its own source, and a revision's files, which will be removed."""
    models = {Path(path) for setup in setups if (path := setup.model.options.get("path"))}
    small = {file for file in models if file.stat().st_size <= LARGEST_COPIED_MODEL}
    return small | {file for file in data if file.is_relative_to(folder.path) and file.is_file()}


def _private_among(code: set[Path], saved: set[Path], folder: SweepFolder) -> set[Path]:
    """The files that must not be copied. Git may ignore the sweep's own folder, which says nothing of its files."""
    outside = {file for file in code | saved if not file.is_relative_to(folder.path)}
    suspect = {file for file in code if names.is_named_as_credentials(file) or not file_secrets.is_searchable(file)}
    return ignored.among(outside) | suspect


def _with_their_code(cells: list[Cell], folder: SweepFolder) -> tuple[list[Cell], set[Path]]:
    """Return the cells with the folders that their imports need, and the Python and config files of them all."""
    find = functools.cache(lambda reference, paths: own_files(reference, list(paths)))
    code: set[Path] = set()
    completed = []
    for cell in cells:
        setup = _with_live_model_copied(cell.setup, folder) if cell.setup.model.is_live else cell.setup
        found = [pair for ref in references(setup) for pair in find(ref, tuple(setup.import_paths)).items()]
        code |= {Path(os.path.normpath(file)) for file, _ in found} | kind_of(setup).named_files(setup).configs
        paths = dict.fromkeys([*setup.import_paths, *(str(root) for _, root in found if root)])
        completed.append(dataclasses.replace(cell, setup=dataclasses.replace(setup, import_paths=list(paths))))
    return completed, code


def _place_in_the_project(file: Path, folder: SweepFolder) -> str:
    """Where the file is as seen from the current folder. For a revision's file, that is its place in the repository."""
    if file.is_relative_to(folder.revisions):
        file = project_of(Path.cwd()).joinpath(*file.relative_to(folder.revisions).parts[1:])
    return os.path.relpath(file)


def store(file: Path, to: Path) -> bool:
    """Copy the file without its secrets, and return whether it had any."""
    if file.suffix not in CONFIG_SUFFIXES:
        copy(file, to)
        return file.suffix == ".pickle" and vault.PREFIX.encode() in to.read_bytes()  # a live model, concealed already
    content = file_secrets.concealed(file)
    has_secrets = content != file.read_bytes()
    if has_secrets:
        write_atomically(to, content)
    else:
        copy(file, to)
    return has_secrets


def digests_outside(setups: list[Setup], folder: SweepFolder) -> dict[str, str]:
    """Hash the checkpoints and datasets outside the sweep's folder, which no commit holds."""
    places = {Path(place) for setup in setups for key in PLACE_OPTIONS if (place := setup.model.options.get(key))}
    return {str(place): data_digest(place) for place in sorted(places) if not place.is_relative_to(folder.path)}


def data_digest(place: Path) -> str:
    """Hash a file's content, or the names and sizes of a folder's images or sounds, which may be too many to read."""
    if not place.is_dir():
        return file_digest(place)
    names = names_in(place, IMAGE_SUFFIXES) or names_in(place, (*SOUND_SUFFIXES, *TRANSCRIPT_SUFFIXES))
    files = ((name, place / name) for name in names)
    return hashlib.sha256(
        ascii([(name, file.stat().st_size) for name, file in files if file.exists()]).encode()
    ).hexdigest()


def _with_live_model_copied(setup: Setup, folder: SweepFolder) -> Setup:
    """Copy a live model into the sweep's folder, since `resume` would not find its temporary file."""
    file = Path(setup.model.options["path"])
    kept = folder.source / file.name
    if not kept.exists():
        copy(file, kept)
    return relocated(setup, lambda _: kept)


def copies(sources: Sources, folder: SweepFolder) -> dict[str, str]:
    """Map each Python or config file's original path to its copy in the sweep's folder, leaving out altered copies.

    A withheld file has no copy there, and maps to itself.
    """
    texts = {name: digest for name, digest in sources.files.items() if name.endswith(CONFIG_SUFFIXES)}
    intact = (name for name, digest in texts.items() if has_digest(folder.source / name, digest))
    stored = {str(Path(sources.root, name)): str(folder.source / name) for name in intact}
    withheld = [str(Path(sources.root, name)) for name in sources.withheld_code]
    return stored | {file: file for file in withheld}


def changes(sources: Sources, folder: SweepFolder) -> list[str]:
    """How the original files differ from when the snapshot was taken."""
    hashes = {Path(sources.root, name): digest for name, digest in (sources.files | sources.withheld_code).items()}
    hashes |= {Path(path): digest for path, digest in sources.data.items()}
    with_secrets = {Path(sources.root, name): folder.source / name for name in sources.masked}
    changed = (
        path
        for path, digest in hashes.items()
        if not has_digest(path, digest) and not (path in with_secrets and recover_secrets(with_secrets[path], path))
    )
    return [f"{path} {'has changed' if path.exists() else 'is gone'}" for path in changed]


def recover_secrets(stored: Path, original: Path) -> bool:
    """Take a stored file's secrets from the original. Return False if that is missing, or differs in anything else."""
    if stored.suffix not in CONFIG_SUFFIXES or not (stored.is_file() and original.is_file()):
        return False
    return vault.recover(as_text(stored.read_bytes()), as_text(original.read_bytes()))


def relocated(setup: Setup, move: Callable[[Path], Path]) -> Setup:
    """The setup with its paths moved. The dataset stays, so that every revision and copy runs on the same data."""

    def reference(text: str) -> str:
        place, name = split_reference(text)
        return f"{move(Path(os.path.normpath(place)))}:{name}" if place.endswith(".py") else text

    options = dict(setup.model.options)
    options |= {key: reference(text) for key, text in setup.model.functions.items()}
    task_options = setup.task.options | {key: reference(text) for key, text in setup.task.functions.items()}
    options |= {key: str(move(Path(os.path.normpath(options[key])))) for key in FILE_OPTIONS if options.get(key)}
    return dataclasses.replace(
        setup,
        model=dataclasses.replace(setup.model, options=options),
        task=dataclasses.replace(setup.task, options=task_options),
        mode=dataclasses.replace(setup.mode, code=reference(setup.mode.code)),
        import_paths=[str(move(Path(path))) for path in setup.import_paths],
    )


def has_digest(place: Path, digest: str) -> bool:
    return (place.is_file() or place.is_dir()) and data_digest(place) == digest


def copy(file: Path, to: Path) -> None:
    try:
        to.parent.mkdir(parents=True, exist_ok=True)
        if not (to.exists() and to.samefile(file)):
            shutil.copyfile(file, to)
    except OSError as error:
        raise UserError(f"Cannot copy {file} to {to}: {error.strerror}.") from error
