"""Building the environment that a request describes, once. It gets its name in the cache only when it is whole."""

import contextlib
import hashlib
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from runner import system
from runner.environments import cache
from runner.environments.uv import InstallError, Uv
from runner.records import codec
from runner.records.installed import platform_name
from runner.records.locks import Built, Request, canonical

ENVIRONMENTS = "environments"
DESCRIPTION = "description.txt"
BESIDE_TORCH = ("nvidia-", "cuda-")  # torch looks for these in its own folder


def build(request: Request, title: str, on_progress: Callable[[str], None]) -> Built:
    key = hashlib.sha256(codec.dumps([platform_name(), request]).encode()).hexdigest()[:16]
    folder = cache.root() / ENVIRONMENTS / key
    try:
        if not _python_in(folder).exists():  # also if the Python that it was made from has been removed
            on_progress(f"Building an environment for {title}, once.")
            _build(request, title, folder, Uv(on_progress))
    except (InstallError, OSError) as error:
        return Built(problem=f"the environment for {title} cannot be built: {error}")
    cache.mark_as_in_use(folder)
    return Built(str(_python_in(folder)))


def _build(request: Request, title: str, folder: Path, uv: Uv) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="unfinished-", dir=folder.parent) as name:
        work, new = Path(name), Path(name, "environment")
        cache.mark_as_in_use(work)
        _make_empty(request, new, uv)
        python = _python_in(new)
        pins = _lacking(request, _resolve(request, python, work, uv))
        if pins:
            wanted = _write(work / "wanted.txt", [f"{name}==={version}" for name, version in pins.items()])
            uv.pip("install", "--python", python, "--no-deps", "--compile-bytecode", "--requirement", wanted)
        if request.base:
            (packages,) = [*new.glob("lib/*/site-packages"), *new.glob("Lib/site-packages")]
            _write(packages / "base.pth", [f"import site; site.addsitedir({one!a})" for one in request.base])
        _write(new / DESCRIPTION, [title])
        if not _python_in(folder).exists():  # unless another command was faster
            shutil.rmtree(folder, ignore_errors=True)
            with contextlib.suppress(FileExistsError):
                new.rename(folder)


def _make_empty(request: Request, folder: Path, uv: Uv) -> None:
    flags = ["--no-project", "--relocatable", *([] if request.may_download_python else ["--no-python-downloads"])]
    *first_choices, last = request.pythons
    for python in first_choices:
        with contextlib.suppress(InstallError):
            return uv.run("venv", *flags, "--python", python, folder)
    return uv.run("venv", *flags, "--python", last, folder)


def _resolve(request: Request, python: Path, work: Path, uv: Uv) -> dict[str, str]:
    required = _write(work / "required.txt", [name + specifier for name, specifier in request.required.items()])
    overrides = _write(work / "overrides.txt", [f"{name}; sys_platform == 'never'" for name in request.left_out])
    # uv keeps the versions that it finds in its output file, wherever they fit.
    output = _write(work / "resolved.txt", [f"{name}=={version}" for name, version in request.preferred.items()])
    uv.pip("compile", required, "--python", python, "--overrides", overrides, "--output-file", output)
    pins = re.findall(r"^([\w.-]+)==(\S+)", output.read_text(encoding="utf-8"), re.MULTILINE)
    return {canonical(name): version for name, version in pins}


def _lacking(request: Request, pins: dict[str, str]) -> dict[str, str]:
    """The pins that the request's base does not supply."""
    changed = {name for name, version in pins.items() if not request.base or request.preferred.get(name) != version}
    if "torch" in changed:
        changed |= {name for name in pins if name.startswith(BESIDE_TORCH)}
    return {name: version for name, version in pins.items() if name in changed}


def _python_in(folder: Path) -> Path:
    return folder / ("Scripts/python.exe" if system.IS_WINDOWS else "bin/python")


def _write(file: Path, lines: list[str]) -> Path:
    file.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return file
