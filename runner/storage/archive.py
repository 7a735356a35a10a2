"""Packing a sweep's folder into a zip file, and unpacking it safely."""

import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from runner.records.errors import UserError
from runner.storage.folder import SweepFolder

PACKED = ("results.json", "requirements.txt", "locks/*.txt", "best.py", "samples/*.json*", "source/**/*")
MAX_FILES = 200_000
MAX_UNPACKED_MB = 8192
ALWAYS_ALLOWED_MB, MAX_RATIO = 300, 100  # a saved model of zeros may fill 256 MB; samples unpack to under 10 times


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
            limit_mb = min(MAX_UNPACKED_MB, ALWAYS_ALLOWED_MB + MAX_RATIO * archive.stat().st_size / 2**20)
            size_mb, count = sum(member.file_size for member in packed.infolist()) / 2**20, len(packed.infolist())
            if size_mb > limit_mb or count > MAX_FILES:
                raise UserError(
                    f"The archive would unpack to {size_mb:,.0f} MB in {count:,} files. The limit for one of its size "
                    f"is {limit_mb:,.0f} MB in {MAX_FILES:,} files, so nothing was unpacked."
                )
            packed.extractall(into)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, OSError) as error:
        raise UserError(
            f"The sweep's archive cannot be unpacked: {error}. Get it again, or log it again with `sync`."
        ) from error
    return SweepFolder(into)


def stays_inside(relative: str) -> bool:
    path = PurePosixPath(relative.replace("\\", "/"))
    return not path.is_absolute() and ".." not in path.parts and ":" not in relative[:2]
