"""A sweep's folder as one file."""

import zipfile
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from runner.records.errors import UserError
from runner.storage.folder import SweepFolder

PACKED = ("results.json", "requirements.txt", "samples/*.json", "source/**/*")
LARGEST_UNPACKED_BYTES = 8 * 2**30


def pack(folder: SweepFolder, archive: Path, after_each_file: Callable[[], None] = lambda: None) -> Path:
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as packed:
        for file in (file for pattern in PACKED for file in sorted(folder.path.glob(pattern)) if file.is_file()):
            if file.resolve().is_relative_to(folder.path.resolve()):  # a link could lead to any file of the user's
                packed.write(file, file.relative_to(folder.path))
            after_each_file()
    return archive


def unpack(archive: Path, into: Path) -> SweepFolder:
    try:
        with zipfile.ZipFile(archive) as packed:
            for name in packed.namelist():
                if not stays_inside(name):
                    raise UserError(
                        f"The sweep's archive would write outside its folder ({name}); nothing was unpacked."
                    )
            if sum(member.file_size for member in packed.infolist()) > LARGEST_UNPACKED_BYTES:
                raise UserError("The sweep's archive is larger than any sweep; nothing was unpacked.")
            packed.extractall(into)
    except zipfile.BadZipFile as error:
        raise UserError(f"The sweep's archive is damaged: {error}. Log it again with `torch-matrix sync`.") from error
    return SweepFolder(into)


def stays_inside(relative: str) -> bool:
    path = PurePosixPath(relative.replace("\\", "/"))
    return not path.is_absolute() and ".." not in path.parts and ":" not in relative[:2]
