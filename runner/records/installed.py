"""The packages of the interpreter that runs this. As a program it prints them, so it imports nothing of the runner."""

import dataclasses
import importlib.metadata
import json
import platform
import re
import sys
from dataclasses import dataclass
from pathlib import Path

TOP_LEVEL_MODULE = re.compile(r"^([A-Za-z_]\w*)(?:/|\.py,|\.[\w.-]*(?:so|pyd),)", re.MULTILINE)  # in a RECORD file


@dataclass(frozen=True)
class Installed:
    python: str
    platform: str
    packages: dict[str, str]
    unlisted: list[str]  # from a folder or a URL
    providers: dict[str, list[str]]  # by top-level module, the packages that have files in it
    folders: list[str]


def platform_name() -> str:
    return f"{sys.platform} {platform.machine()}"


def installed() -> Installed:
    packages: dict[str, str] = {}
    providers: dict[str, list[str]] = {}
    unlisted, seen = [], set()
    for distribution in importlib.metadata.distributions():
        metadata = distribution.metadata
        name, version = metadata["Name"], metadata["Version"]
        spelling = re.sub(r"[-_.]+", "-", name or "").lower()
        if not (name and version) or spelling in seen:  # the first on the path wins
            continue
        seen.add(spelling)
        origin = distribution.read_text("direct_url.json") or ""
        packages[name] = f"{version}+editable" if re.search(r'"editable": ?true', origin) else version
        if origin:
            unlisted.append(name)
        declared = (distribution.read_text("top_level.txt") or "").split()
        for module in {*declared, *TOP_LEVEL_MODULE.findall(distribution.read_text("RECORD") or "")}:
            providers.setdefault(module, []).append(name)
    return Installed(
        python=platform.python_version(),
        platform=platform_name(),
        packages=dict(sorted(packages.items(), key=lambda item: item[0].lower())),
        unlisted=sorted(unlisted),
        providers=providers,
        folders=[entry for entry in sys.path if Path(entry).name in ("site-packages", "dist-packages")],
    )


if __name__ == "__main__":
    print(json.dumps(dataclasses.asdict(installed())))
