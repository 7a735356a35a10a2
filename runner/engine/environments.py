"""Which environment each cell needs: another version beside the current packages, a stored lock's, or a host's."""

import functools
import json
import re
import subprocess
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from runner.environments.building import build
from runner.records import installed as inventory
from runner.records.errors import UserError
from runner.records.grouping import grouped
from runner.records.installed import Installed
from runner.records.locks import BUILT_WITH_TORCH, OURS, PACKAGE_NAME, VERSION, Built, Lock, Request, canonical
from runner.records.locks import by_canonical_name as spelled_alike
from runner.records.protocol import PRELOADABLE
from runner.records.setup import CURRENT, LOCAL, Setup
from runner.render.progress import Progress
from runner.storage.user_imports import top_level_imports

SUPPORTED_PYTHONS = ">=3.10,<3.14"
OF_THE_CONTROLLER = ("filelock", "hydra-core", "jinja2", "nvidia-ml-py", "psutil", "pyyaml", "rich", "scipy")
MODULES_OF_SOURCES = {
    "torchvision": ("torchvision",),
    "timm": ("timm",),
    "hf": ("transformers", "torchvision"),
    "live": ("cloudpickle", *PRELOADABLE),
}
USED_IF_FOUND = {"pandas": ("pyarrow", "openpyxl"), "transformers": ("accelerate", "sentencepiece", "tiktoken")}
MODULES_BY_SIGN = {".safetensors": "safetensors", ".parquet": "pyarrow", "_target_": "hydra"}  # in the model's options


def requests_for(setups: Iterable[Setup], locks: Mapping[str, Lock]) -> dict[str, Request]:
    """By interpreter, for those that must be built."""
    requests = {}
    for interpreter, alike in grouped((setup.interpreter, setup) for setup in setups).items():
        first = alike[0]
        if first.lock:
            requests[interpreter] = _as_locked(locks[first.lock])
        elif first.host != LOCAL and first.python == CURRENT:
            requests[interpreter] = _on_a_host(alike)
        elif first.versions:
            requests[interpreter] = _beside_the_current_packages(alike)
    return {interpreter: _checked(request) for interpreter, request in requests.items()}


def for_the_controller_on_a_host() -> Request:
    here = installed_in(CURRENT)
    return Request([], dict.fromkeys(OF_THE_CONTROLLER, ""), _public_versions(here.packages))


def build_all(requests: Mapping[str, Request], setups: list[Setup], progress: Progress) -> dict[str, Built]:
    """Build them, or take them from the cache. Raises only if that leaves no setup that can run."""
    titles = {setup.interpreter: _title(setup) for setup in setups}

    def show(line: str) -> None:
        (progress.say if line.endswith(".") else progress.announce)(line)

    built = {key: build(request, titles[key], show) for key, request in requests.items() if key in titles}
    problems = [one.problem for one in built.values() if one.problem]
    if len(problems) == len(titles):
        raise UserError("\n".join(problem[0].upper() + problem[1:] for problem in problems))
    for problem in problems:
        progress.say(f"Warning: {problem}")
    return built


def needed_by(setups: list[Setup], providers: Mapping[str, list[str]]) -> set[str]:
    """The packages that the cells are known to import before they run. A module of no known package stands for one."""
    modules, named = {"torch", "numpy"}, set[str]()
    for setup in setups:
        modules |= {*MODULES_OF_SOURCES.get(setup.model.code, ()), *setup.mode.traits.packages}
        modules |= {module for sign, module in MODULES_BY_SIGN.items() if sign in str(setup.model.options)}
        modules |= {"PIL"} if setup.model.options.get("dataset") else set()
        modules |= {"setuptools"} if setup.mode.traits.inductor else set()
        modules |= (
            {"torchao"} if setup.quantizes_by_torchao or (setup.as_shipped and setup.limit.allows_loss) else set()
        )
        named |= setup.packages.keys()
    for setup in {str([one.model.functions, one.task.functions, one.mode.code]): one for one in setups}.values():
        modules |= top_level_imports(setup) - sys.stdlib_module_names
    modules |= {extra for module in modules for extra in USED_IF_FOUND.get(module, ())}
    return named | {canonical(name) for module in modules for name in providers.get(module, [module])} - {OURS}


@functools.cache
def installed_in(python: str) -> Installed:
    if python == CURRENT:
        return inventory.installed()
    done = subprocess.run([python, Path(inventory.__file__)], capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"{python} cannot list its packages. It must be Python 3.10 or later.")
    return Installed(**json.loads(done.stdout))


def _beside_the_current_packages(setups: list[Setup]) -> Request:
    """Only the named versions change, and whatever does not fit those."""
    asked, base = setups[0].versions, installed_in(setups[0].python)
    present = spelled_alike(base.packages)
    fixed = {*map(canonical, base.unlisted), *(name for name, version in present.items() if "+" in version)}
    needed = needed_by(setups, base.providers) - {"numpy"}  # it requires nothing, so it fits any version
    if asked.keys() & BUILT_WITH_TORCH:
        needed, fixed = needed | set(BUILT_WITH_TORCH), fixed - set(BUILT_WITH_TORCH)
    else:
        fixed |= set(BUILT_WITH_TORCH)
    return Request(
        pythons=[sys.executable if setups[0].python == CURRENT else setups[0].python],
        required=dict.fromkeys(sorted(needed & present.keys() - fixed), "") | _specifiers(asked),
        preferred={name: version for name, version in present.items() if _is_plain(name, version)},
        left_out=sorted(fixed - asked.keys()),
        base=base.folders,
    )


def _on_a_host(setups: list[Setup]) -> Request:
    """The versions that are here, in the builds that the host's own index has for it."""
    asked, here = setups[0].versions, installed_in(CURRENT)
    present, unlisted = _public_versions(here.packages), _unlisted(here.unlisted) - asked.keys()
    needed = sorted(needed_by(setups, here.providers) & present.keys() - unlisted)
    return Request(
        pythons=[here.python, here.python.rpartition(".")[0], SUPPORTED_PYTHONS],
        required={name: "" if asked or name == "numpy" else f"=={present[name]}" for name in needed}
        | _specifiers(asked),
        preferred=present,
        left_out=sorted(unlisted),
    )


def _as_locked(lock: Lock) -> Request:
    """The build of torch is the lock's too, unless that is one for another system."""
    versions, unlisted = _public_versions(lock.packages), _unlisted(lock.unlisted)
    required = {name: f"=={versions[name]}" for name in lock.needed if name in versions and name not in unlisted}
    if lock.platform in ("", inventory.platform_name()):
        builds = spelled_alike(lock.packages)
        required |= {name: f"==={builds[name]}" for name in BUILT_WITH_TORCH if name in required}
    pythons = [lock.python, lock.python.rpartition(".")[0]]
    if not re.fullmatch(r"3\.\d+\.\w+", lock.python):
        raise UserError(f"The sweep's lock names no version of Python: {lock.python}")
    return Request(pythons, required, versions, sorted(unlisted), may_download_python=True)


def _checked(request: Request) -> Request:
    """A stored sweep may come from anywhere, and a line of a requirements file can be an option or an address."""
    for name, specifier in (dict.fromkeys(request.left_out, "") | request.required).items():
        version = specifier.lstrip("=").removesuffix(".*")
        if not PACKAGE_NAME.fullmatch(name) or (version and not VERSION.fullmatch(version)):
            raise UserError(f"{name}{specifier} is no package and version, so nothing was installed.")
    return request


def _specifiers(versions: dict[str, str]) -> dict[str, str]:
    return {name: f"=={one}.*" if re.fullmatch(r"\d+(\.\d+)?", one) else f"=={one}" for name, one in versions.items()}


def _public_versions(packages: dict[str, str]) -> dict[str, str]:
    public = {name: version.partition("+")[0] for name, version in spelled_alike(packages).items()}
    return {name: version for name, version in public.items() if _is_plain(name, version)}


def _is_plain(name: str, version: str) -> bool:
    return bool(PACKAGE_NAME.fullmatch(name) and VERSION.fullmatch(version)) and not version.endswith("editable")


def _unlisted(names: list[str]) -> set[str]:
    """Under such a name, an index may have a stranger's package."""
    return set(map(canonical, names)) - set(BUILT_WITH_TORCH)


def _title(setup: Setup) -> str:
    if setup.lock:
        return "the original's Python and packages"
    return ", ".join(f"{name} {version}" for name, version in setup.versions.items()) or "your current packages"
