"""A copy of the user's own code in the sweep's folder, and setups that point at such a copy."""

import dataclasses
import functools
import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from runner.records import scripts
from runner.records.errors import UserError
from runner.records.parts import FILE_OPTIONS, PLACE_OPTIONS, image_names, split_reference
from runner.records.results import Results, Sources
from runner.records.setup import Setup
from runner.storage.archive import stays_inside
from runner.storage.folder import SweepFolder
from runner.storage.user_imports import own_files, references
from runner.ways.folder import file_digest

LARGEST_COPIED_MODEL, LARGEST_COPIED_CONFIG = 256 * 2**20, 2**20
CONFIG_SUFFIXES = (".py", ".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".gin")


def take(results: Results, folder: SweepFolder) -> Results:
    find = functools.cache(lambda reference, paths: own_files(reference, list(paths)))
    code: set[Path] = set()
    data: set[Path] = set()
    cells = []
    for cell in results.cells:
        setup = _with_live_model_copied(cell.setup, folder) if cell.setup.model.is_live else cell.setup
        options = setup.model.options
        found = [pair for ref in references(setup) for pair in find(ref, tuple(setup.import_paths)).items()]
        code |= {file for file, _ in found} | _named_in_command(setup)
        data |= {Path(options[key]) for key in FILE_OPTIONS if options.get(key)}
        if options.get("path") and Path(options["path"]).stat().st_size <= LARGEST_COPIED_MODEL:
            code.add(Path(options["path"]))  # a saved model is its own source
        paths = dict.fromkeys([*setup.import_paths, *(str(root) for _, root in found if root)])
        cells.append(dataclasses.replace(cell, setup=dataclasses.replace(setup, import_paths=list(paths))))

    code |= {file for file in data if file.is_relative_to(folder.path)}  # a revision's, which is about to be removed
    folders = [file.parent for file in code] + [Path(path) for cell in cells for path in cell.setup.import_paths]
    root = Path(os.path.commonpath([os.path.normpath(path) for path in folders])) if folders else Path()
    files = {Path(os.path.normpath(file)).relative_to(root).as_posix(): file for file in sorted(code)}
    for name, file in files.items():
        _copy(file, folder.source / name)
    datasets = {Path(place) for cell in cells if (place := cell.setup.model.options.get("dataset"))}
    sources = dataclasses.replace(
        results.sources,
        root=str(root) if folders else "",
        files={name: file_digest(folder.source / name) for name in files},
        data={str(place): data_digest(place) for place in sorted(data - code | datasets)},
    )
    return dataclasses.replace(results, cells=cells, sources=sources)


def _named_in_command(setup: Setup) -> set[Path]:
    """Find the config files that a script's arguments name, in the same revision as the script."""
    if not setup.model.is_script:
        return set()
    script, place = Path(split_reference(setup.model.options["script"])[0]), Path(setup.model.options["place"])
    words = (Path(word.rpartition("=")[2]) for word in scripts.command_of(setup))
    configs = (word for word in words if word.suffix in CONFIG_SUFFIXES and not word.is_absolute())
    files = (Path(os.path.normpath(script.parent / os.path.relpath(word, place.parent))) for word in configs)
    return {file for file in files if file.is_file() and file.stat().st_size <= LARGEST_COPIED_CONFIG}


def digests_outside(setups: list[Setup], folder: SweepFolder) -> dict[str, str]:
    """Hash the checkpoints and datasets outside the sweep's folder, which no commit holds."""
    places = {Path(place) for setup in setups for key in PLACE_OPTIONS if (place := setup.model.options.get(key))}
    return {str(place): data_digest(place) for place in sorted(places) if not place.is_relative_to(folder.path)}


def data_digest(place: Path) -> str:
    """Hash a file's content, or the names and sizes of a folder's images, which may be too many to read."""
    if not place.is_dir():
        return file_digest(place)
    images = ((name, place / name) for name in image_names(place))
    return hashlib.sha256(
        ascii([(name, file.stat().st_size) for name, file in images if file.exists()]).encode()
    ).hexdigest()


def _with_live_model_copied(setup: Setup, folder: SweepFolder) -> Setup:
    """Copy a live model into the sweep's folder, since `resume` would not find its temporary file."""
    file = Path(setup.model.options["path"])
    kept = folder.source / file.name
    if not kept.exists():
        _copy(file, kept)
    return relocated(setup, lambda _: kept)


def copies(sources: Sources, folder: SweepFolder) -> dict[str, str]:
    """Map each Python file's original path to its copy in the sweep's folder, leaving out altered copies."""
    found = ((name, folder.source / name, digest) for name, digest in sources.files.items() if name.endswith(".py"))
    return {str(Path(sources.root, name)): str(copy) for name, copy, digest in found if _has_digest(copy, digest)}


def changes(sources: Sources) -> list[str]:
    """How the original files differ from when the snapshot was taken."""
    hashes = {str(Path(sources.root, name)): digest for name, digest in sources.files.items()} | sources.data
    changed = (path for path, digest in hashes.items() if not _has_digest(Path(path), digest))
    return [f"{path} {'has changed' if Path(path).exists() else 'is gone'}" for path in changed]


def restore(sources: Sources, stored: SweepFolder, into: SweepFolder) -> None:
    """Copy one sweep's snapshot into another's folder."""
    for name, digest in sources.files.items():
        if not stays_inside(name):
            raise UserError(f"The sweep lists a source file outside its own folder ({name}); nothing was copied.")
        if not _has_digest(stored.source / name, digest):
            raise UserError(
                f"{stored.source / name} is missing or was changed. Use the sweep's whole folder, or its run id."
            )
    for name in sources.files:
        _copy(stored.source / name, into.source / name)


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


def _has_digest(place: Path, digest: str) -> bool:
    return (place.is_file() or place.is_dir()) and data_digest(place) == digest


def _copy(file: Path, to: Path) -> None:
    try:
        to.parent.mkdir(parents=True, exist_ok=True)
        if not (to.exists() and to.samefile(file)):
            shutil.copyfile(file, to)
    except OSError as error:
        raise UserError(f"Cannot copy {file} to {to}: {error.strerror}.") from error
