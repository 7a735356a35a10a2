"""Keeping a script's writes in its mirror, and its experiment trackers from recording."""

import functools
import importlib.abc
import importlib.util
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from runner.records.protocol import BUILT
from runner.ways.outside import wrap
from runner.worker.script.mirror import Mirror, real_path

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# Python's audit events that change files, with the places of their paths among the arguments.
CHANGING_CONTENT = dict.fromkeys(["os.truncate", "os.chmod", "os.utime", "shutil.rmtree", "sqlite3.connect"], (0,))
CHANGING_NAMES = {"os.remove": (0,), "os.rmdir": (0,), "os.mkdir": (0,), "os.rename": (0, 1)}
CHANGING_NAMES |= {"os.link": (1,), "os.symlink": (1,)}


def guard_writes(mirror: Mirror, project: Path, on_checkpoint: Callable[[], None]) -> None:
    temporary = Path(tempfile.gettempdir())
    # The folders of all the sweep's cells. A search keeps its builds in its own folder, behind a link.
    ours = [place for one in (temporary.parent, temporary / BUILT) for place in (one, real_path(one))]

    def protect(name: Any, own: Callable[[Path], None]) -> None:
        if not isinstance(name, str | bytes | os.PathLike) or name in ("", ":memory:"):
            return
        path = Path(os.path.abspath(os.fsdecode(name)))  # noqa: PTH100  it must not follow links
        if path.is_relative_to(mirror.root):
            own(path)
        elif not any(map(path.is_relative_to, ours)) and _is_the_users(real := real_path(path), project):
            raise PermissionError(f"torch-matrix keeps the script from changing {real}; give it a relative path")

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            if arguments[2] & WRITING:
                protect(arguments[0], functools.partial(mirror.own, keeps_content=not arguments[2] & os.O_TRUNC))
        elif event in CHANGING_CONTENT:
            protect(arguments[0], mirror.own)
        elif event in CHANGING_NAMES and arguments[-1] in (-1, None):  # otherwise it is within a folder that was opened
            for path in (arguments[index] for index in CHANGING_NAMES[event]):
                if event != "os.mkdir" or not os.path.exists(path):  # noqa: PTH110
                    protect(path, lambda path: mirror.open(path.parent))
        elif event == "os.chdir" and isinstance(arguments[0], str | os.PathLike):
            mirror.open(Path(os.path.abspath(arguments[0])))  # noqa: PTH100

    def saving(keyword: str, save: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Protect the target of a save function, which opens its file outside Python's audit hooks."""
        protect(args[1] if len(args) > 1 else kwargs.get(keyword), functools.partial(mirror.own, keeps_content=False))
        on_checkpoint()
        return save(*args, **kwargs)

    def resolving(resolve: Callable[..., Any], name: Any, *args: Any, **kwargs: Any) -> Any:
        """Resolve a path, and map it back into the mirror if a link led out of it."""
        real = resolve(name, *args, **kwargs)
        was_inside = isinstance(real, str | Path) and Path(name).absolute().is_relative_to(mirror.root)
        return (
            type(real)(mirror.place(Path(real))) if was_inside and not Path(real).is_relative_to(mirror.root) else real
        )

    sys.addaudithook(audit)
    wrap(os.path, "realpath", resolving)
    wrap(Path, "resolve", resolving)
    for owner in (
        torch,
        torch.serialization,
        torch.export,
        torch.jit,
        torch.jit.ScriptModule,
        torch.jit.RecursiveScriptModule,
    ):
        wrap(owner, "save", functools.partial(saving, "f"))
    when_imported("safetensors.torch", lambda module: wrap(module, "save_file", functools.partial(saving, "filename")))


def silence_trackers(folder: Path) -> None:
    """Weights & Biases is turned off. MLflow and TensorBoard write to `folder`, whatever the script tells them."""
    store = (folder / "mlruns").as_uri()
    os.environ.update(WANDB_MODE="disabled", MLFLOW_TRACKING_URI=store, MLFLOW_ALLOW_FILE_STORE="true")
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

    def disabled(init: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return init(*args, **kwargs | {"mode": "disabled"})

    def own_store(get: Callable[..., Any], registry: Any, *_: Any, **__: Any) -> Any:
        return get(registry, store)

    def own_folder(init: Callable[..., Any], writer: Any, logdir: str, *args: Any, **kwargs: Any) -> None:
        init(writer, str(folder / "tensorboard"), *args, **kwargs)

    when_imported("wandb", lambda module: wrap(module, "init", disabled))
    registry = "mlflow.tracking._tracking_service.registry"
    when_imported(registry, lambda module: wrap(module.TrackingStoreRegistry, "get_store", own_store))
    for name in "tensorboard.summary.writer.event_file_writer", "tensorboardX.event_file_writer":
        when_imported(name, lambda module: wrap(module.EventFileWriter, "__init__", own_folder))


def when_imported(name: str, change: Callable[[Any], None]) -> None:
    if name in sys.modules:
        change(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Finder(name, change))


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(self, name: str, change: Callable[[ModuleType], None]) -> None:
        self._name, self._change = name, change

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        others = (finder for finder in sys.meta_path if name == self._name and not isinstance(finder, _Finder))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            wrap(spec.loader, "exec_module", lambda run, module: (run(module), self._change(module)))
        return spec


def _is_the_users(path: Path, project: Path) -> bool:
    """Whether the path is part of the user's project. Hidden folders and environments count as caches instead."""
    words = path.relative_to(project).parts[:-1] if path.is_relative_to(project) else None
    is_cache = words is None or any(word.startswith((".", "__pycache__")) or "-packages" in word for word in words)
    return not is_cache and (path.is_file() or path.is_dir() or not path.exists())
