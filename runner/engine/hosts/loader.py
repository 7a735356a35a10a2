"""The first thing that runs on a host. It is sent as text, and is written for any Python from 3.6 on.

It says which system this is, takes the runner and uv if the cache lacks them, and starts `entry.py`.
"""

import io
import json
import os
import platform
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

GREETING = "torch-matrix is here: "  # a login script may print other lines first
PROGRAMS = "programs"
ENTER = "import sys; sys.path[0] = sys.argv[1]; from runner.engine.hosts.entry import main; main(*sys.argv[1:])"


def main(runner: str, uv: str, pythons: str, request: str) -> None:
    programs = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "torch-matrix" / PROGRAMS
    uv = f"{uv}-{platform.machine()}"  # machines of two kinds may share a home
    lacking = [name for name in (runner, uv) if not (programs / name).is_dir()]
    libc = "musl" if list(Path("/lib").glob("ld-musl*")) else "gnu"
    system = {"lacking": lacking, "platform": sys.platform, "machine": platform.machine(), "libc": libc}
    print("\n" + GREETING + json.dumps(system), flush=True)
    for name in lacking:
        _unpack(sys.stdin.buffer.read(int(sys.stdin.buffer.readline())), programs / name)
    os.environ["TORCH_MATRIX_UV"] = program = str(programs / uv / "uv")
    is_supported = (3, 10) <= sys.version_info[:2] < (3, 14)
    python = [sys.executable] if is_supported else [program, "run", "--no-project", "--python", pythons, "python"]
    os.execv(python[0], [*python, "-c", ENTER, str(programs / runner), request])


def _unpack(archive: bytes, folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    partial = Path(tempfile.mkdtemp(prefix="unfinished-", dir=str(folder.parent)))
    try:
        zipfile.ZipFile(io.BytesIO(archive)).extractall(str(partial))
        for file in partial.glob("uv"):
            file.chmod(0o755)
        if not folder.exists():  # unless another sweep was faster
            partial.rename(folder)
    finally:
        shutil.rmtree(str(partial), ignore_errors=True)
