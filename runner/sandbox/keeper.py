"""The process that builds one replicate's view, holds it for the replicate's processes, and throws it away.

It reads a `Plan` as a line of JSON, and answers with an error or null. When its input ends, it lists what was written.
"""

import json
import os
import shutil
import sys
from pathlib import Path
from typing import TypedDict

from runner.sandbox import changes, namespace, replacing
from runner.sandbox.overlay import View


class Plan(TypedDict):
    folder: str  # an empty one, for the layers
    writable: list[str]
    open_paths: list[str]
    replacements: dict[str, str | None]  # for a path in the view, the file that it must show, if any


def main() -> None:
    try:
        layers = _build(json.loads(sys.stdin.readline()))
    except OSError as error:
        print(json.dumps({"reason": error.strerror, "file": error.filename}))
        return
    before = _listing(layers)
    print("null", flush=True)
    sys.stdin.read()
    written = changes.changed(before, _listing(layers))
    for layer in layers.values():  # now, since unmounting would first write it all to the disk
        shutil.rmtree(f"{layer}/.", ignore_errors=True)
    print(json.dumps(written))


def _build(plan: Plan) -> dict[Path, Path]:
    """Build the view and move into it. Return each covered folder's layer, by a path that works from in there."""
    view = View(Path(plan["folder"]), namespace.create(), [*map(Path, plan["open_paths"])])
    view.build([*map(Path, plan["writable"])])
    layers = {folder: Path(f"/proc/self/fd/{os.open(layer, os.O_PATH)}") for folder, layer in view.written.items()}
    os.chroot(view.root)
    os.chdir("/")
    replacements = {Path(path): Path(source) if source else None for path, source in plan["replacements"].items()}
    replacing.replace(replacements, place_of=lambda path: path)
    return layers


def _listing(layers: dict[Path, Path]) -> changes.Listing:
    found: changes.Listing = {}
    for folder, layer in layers.items():
        found |= changes.listing(layer, seen_at=folder)
    return found
