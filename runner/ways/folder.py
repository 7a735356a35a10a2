"""The saved folder: whether it is complete, and whether this machine is like the one that was measured."""

import functools
import hashlib
import importlib.metadata
import importlib.util
import json
import runpy
from pathlib import Path
from typing import Any

MANIFEST_KEYS = "files saved way requires operators_from gpu cpu_features threads weights takes layout sample"
AGAIN = "or build it here, with prepare(model, *example)"


class Folder:
    def __init__(self, file: str) -> None:
        here = Path(file).resolve().parent
        self.path = here if (here / "manifest.json").exists() else here / "best"
        try:
            self.manifest = json.loads((self.path / "manifest.json").read_bytes())
            self.files, self.saved, *_ = (self.manifest[key] for key in MANIFEST_KEYS.split())
        except (OSError, ValueError, LookupError, TypeError):
            raise RuntimeError(f"{here} has no readable manifest.json. Copy the whole folder best/, {AGAIN}.") from None

    def differences(self) -> list[str]:
        """List how the packages differ from the measured ones. Raise if a file or a package is missing."""
        manifest, install, found = self.manifest, f"pip install -r {self.path / 'requirements.txt'}", []
        for name, digest in self.files.items():
            if not (self.path / name).is_file() or file_digest(self.path / name) != digest:
                raise RuntimeError(f"{self.path / name} is missing or damaged. Copy the folder again, {AGAIN}.")
        for module, (package, version) in manifest["requires"].items():
            if not importlib.util.find_spec(module):
                raise ImportError(f"The saved model needs {package}. Run: {install}")
            installed = [one.version for one in importlib.metadata.distributions(name=package)]
            if installed[:1] != [version]:
                found.append(f"it was made with {package} {version}, not {(installed or ['this build'])[0]}: {install}")
        return found


@functools.cache
def code_in(file: str, name: str) -> dict[str, Any]:
    """Run another file of the folder. An import would find that of another folder, if one was loaded before."""
    return runpy.run_path(str(Folder(file).path / name))


def pickled_as(made: Any, folder: Folder, make: Any, *arguments: Any) -> Any:
    """A runtime's session cannot be pickled, so another process loads the folder again."""

    def refuse_another(manifest: Any) -> None:
        if manifest != folder.manifest:
            raise ValueError(f"It was pickled from another folder than {folder.path}, which `best` is here.")

    vars(made).update(__reduce_ex__=lambda protocol: (make, arguments, folder.manifest), __setstate__=refuse_another)
    return made


def file_digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()
