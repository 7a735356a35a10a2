"""What a host gets once, so that it needs only Python: this package, and uv."""

import functools
import hashlib
import importlib.metadata
import inspect
import io
import zipfile
from pathlib import Path
from typing import Any

from runner.engine import environments
from runner.engine.hosts import loader
from runner.environments import uv
from runner.machine.scratch import Scratch
from runner.records import codec
from runner.records.installed import platform_name
from runner.shipped import CONF, PACKAGE, SWEEPS


def first_line() -> bytes:
    """One line of Python, which runs the loader."""
    request = codec.dumps(environments.for_the_controller_on_a_host())
    arguments = _runner_name(), f"uv-{importlib.metadata.version('uv')}", environments.SUPPORTED_PYTHONS, request
    program = f"{inspect.getsource(loader)}\nmain(*{arguments!a})"
    return f"exec({program!a}, {{}})\n".encode()


def packed(name: str, system: dict[str, Any]) -> bytes:
    """The archive of what the loader has asked for."""
    if name == _runner_name():
        return _zipped(_runner_files())
    if f"{system['platform']} {system['machine']}" == platform_name() and system["libc"] == "gnu":
        return _zipped({"uv": Path(uv.program()).read_bytes()})
    machine = {"arm64": "aarch64"}.get(system["machine"], system["machine"])
    target = (
        f"{machine}-apple-darwin" if system["platform"] == "darwin" else f"{machine}-unknown-linux-{system['libc']}"
    )
    with Scratch() as folder:
        wanted = f"uv=={importlib.metadata.version('uv')}"
        uv.Uv(lambda line: None).pip("install", wanted, "--target", folder / "uv", "--python-platform", target)
        return _zipped({"uv": next(folder.glob("uv/[bS]*/uv")).read_bytes()})


@functools.cache
def _runner_name() -> str:
    digest = hashlib.sha256()
    for name, content in _runner_files().items():
        digest.update(name.encode() + content)
    return f"runner-{digest.hexdigest()[:16]}"


def _runner_files() -> dict[str, bytes]:
    """As a wheel has them."""
    return {
        f"{prefix}/{file.relative_to(folder).as_posix()}": file.read_bytes()
        for prefix, folder in {"runner": PACKAGE, "runner/conf": CONF, "runner/sweeps": SWEEPS}.items()
        for file in sorted(folder.rglob("*"))
        if file.suffix in (".py", ".yaml", ".html", ".css")
    }


def _zipped(files: dict[str, bytes]) -> bytes:
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as packing:
        for name, content in files.items():
            packing.writestr(name, content)
    return archive.getvalue()
