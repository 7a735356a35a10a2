"""Putting a stored sweep's code together again, with the secrets and the files that it was stored without."""

import os
from pathlib import Path

from runner.masking import vault
from runner.records import codec
from runner.records.errors import UserError
from runner.records.results import Results, Sources, Withheld
from runner.storage import nearby_secrets
from runner.storage.archive import stays_inside
from runner.storage.file_secrets import CONFIG_SUFFIXES
from runner.storage.folder import SweepFolder
from runner.storage.sources import copy, has_digest, recover_secrets


def require_secrets(results: Results, folder: SweepFolder) -> None:
    """Refuse to go on without the secrets of the sweep's settings and files. Files that are here give their own."""
    sources = results.sources
    texts = {"the settings": codec.dumps([cell.setup for cell in results.cells])}
    for name in sources.masked:
        stored = folder.source / name
        if stays_inside(name) and stored.is_file():
            for original in Path(sources.root, name), Path(name):
                recover_secrets(stored, original)
            texts[f"source/{name}"] = os.fsdecode(stored.read_bytes())
    vault.require(texts)
    for one in sources.withheld:
        if file := _find(one, sources):
            nearby_secrets.learn(file, is_credentials=one.name is None)


def is_incomplete(sources: Sources) -> bool:
    """Whether the code in `source/` cannot run as it is there."""
    is_masked = any(name.endswith(CONFIG_SUFFIXES) for name in sources.masked)
    return is_masked or bool(sources.withheld_code)


def restore(sources: Sources, stored: SweepFolder, into: Path) -> dict[Path, Withheld]:
    """Write the sweep's code into a folder, with its secrets. Return the withheld files, by where they are now."""
    for name in *sources.files, *sources.withheld_code:
        if not stays_inside(name):
            raise UserError(f"The sweep lists a source file outside its own folder ({name}); nothing was copied.")
    for name, digest in sources.files.items():
        if not has_digest(stored.source / name, digest):
            raise UserError(
                f"{stored.source / name} is missing or was changed. Use the sweep's whole folder, or its run id."
            )
    found = {one: _find(one, sources) for one in sources.withheld}
    if missing := [one for one, file in found.items() if file is None]:
        listing = "".join(f"\n  {one.place}  (SHA-256 {one.sha256[:12]})" for one in missing)
        raise UserError(
            "The sweep was stored without these files, since git ignored them or they hold credentials. "
            f"Put your own at these paths, then repeat the command:{listing}"
        )
    for name in sources.files:
        copy(stored.source / name, into / name)
        if name in sources.masked and name.endswith(CONFIG_SUFFIXES):
            (into / name).write_bytes(vault.revealed_file((into / name).read_bytes()))
    given_back = {}
    for one, file in found.items():
        assert file
        if one.name:
            copy(file, into / one.name)
        given_back[into / one.name if one.name else file] = one
    return given_back


def _find(withheld: Withheld, sources: Sources) -> Path | None:
    """The withheld file at its place as seen from the current folder, or else where the original sweep had it."""
    places = [os.path.expanduser(withheld.place)]  # noqa: PTH111  it never raises
    if withheld.name:
        places.append(str(Path(sources.root, withheld.name)))
    return next((Path(os.path.abspath(place)) for place in places if os.path.isfile(place)), None)  # noqa: PTH100, PTH113
