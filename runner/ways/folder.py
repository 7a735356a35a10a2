"""Loading the saved folder, after checking that it is complete and that this machine can run it."""

import ctypes
import hashlib
import importlib
import importlib.metadata
import importlib.util
import json
import os
import sys
import warnings
from pathlib import Path
from typing import Any

from .aliases import as_module, with_forward
from .cpu import cpu_features
from .error import largest_gap
from .layouts import builder
from .recipe import Recipe
from .watching import leaving_buffers, stored_tensors
from .way import converting

MANIFEST_KEYS = "files saved way requires operators_from gpu cpu_features threads weights takes layout sample"
AGAIN = "or build it here, with prepare(model, *example)"


class Folder:
    def __init__(self, recipe: Recipe, file: str) -> None:
        here = Path(file).resolve().parent
        self.recipe, self.path = recipe, here if (here / "manifest.json").exists() else here / "best"
        try:
            self.manifest = json.loads((self.path / "manifest.json").read_bytes())
            files, self.saved, *_ = (self.manifest[key] for key in MANIFEST_KEYS.split())
        except (OSError, ValueError, LookupError, TypeError):
            raise RuntimeError(f"{here} has no readable manifest.json. Copy the whole folder best/, {AGAIN}.") from None
        for name, digest in files.items():
            if not (self.path / name).is_file() or file_digest(self.path / name) != digest:
                raise RuntimeError(f"{self.path / name} is missing or damaged. Copy the folder again, {AGAIN}.")

    def load(self, model: Any) -> Any:
        if self.differences() and self.saved:
            self._compare(None)  # on a separately loaded copy, since a call may change its state
        return self._load(model)

    def check(self, model: Any) -> str:
        self.differences()
        return self._compare(model)

    def _compare(self, model: Any) -> str:
        args, kwargs, wanted = self._sample()
        output = self.recipe.entry(self._load(model))(*args, **kwargs)
        error = largest_gap(output, wanted, self.manifest["sample"]["sizes"])
        if error > self._allowed():
            raise RuntimeError(
                f"On this machine the output on the sample is off by {error:.2g}. Run `best` here, {AGAIN}."
            )
        if self.manifest["sample"]["tolerance"] is None:
            return "It runs. The model does not repeat its results, so only the shapes were compared, on one sample."
        return (
            f"It agrees with the model on one sample: the error is {error:.1g}, and {self._allowed():.1g} is allowed."
        )

    def _allowed(self) -> float:
        return self.manifest["sample"]["tolerance"] or sys.float_info.max

    def _refuse_other(self, model: Any) -> None:
        import torch

        if weights_digest(model) != self.manifest["weights"]:
            raise ValueError("This model has other weights than the saved one. Call prepare(model, *example).")
        args, kwargs, wanted = self._sample(as_tensors=True)
        with torch.no_grad(), leaving_buffers(model):
            output = converting(with_forward(model, self.recipe.method), self.recipe.convert)(*args, **kwargs)
        error = largest_gap(output, wanted, self.manifest["sample"]["sizes"])
        if error > 3 * self._allowed():  # a model in low precision adds its own error
            raise ValueError("This model computes something else than the saved one. Call prepare(model, *example).")

    def differences(self) -> list[str]:
        """List and warn of how this machine differs from the measured one. Raise if the model cannot run here."""
        manifest, install, found = self.manifest, f"pip install -r {self.path / 'requirements.txt'}", []
        for module, (package, version) in manifest["requires"].items():
            if not importlib.util.find_spec(module):
                raise ImportError(f"The saved model needs {package}. Run: {install}")
            installed = [one.version for one in importlib.metadata.distributions(name=package)]
            if installed[:1] != [version]:
                found.append(f"it was made with {package} {version}, not {(installed or ['this build'])[0]}: {install}")
        if (
            manifest["gpu"]
            and "torch" in manifest["requires"]
            and not importlib.import_module("torch").cuda.is_available()
        ):
            raise RuntimeError(f"It was made for {manifest['gpu']}, and torch finds no GPU here. Run `best` here.")
        if lacking := sorted(set(manifest["cpu_features"]) - set(cpu_features())):
            found.append(f"this CPU lacks {', '.join(lacking)}")
        if found and self.saved and self.recipe.runtime.is_machine_code:
            raise RuntimeError(f"The saved machine code cannot run here, as {found[0]}. Run `best` here, {AGAIN}.")
        if not manifest["gpu"] and (os.cpu_count() or 1) < manifest["threads"]:
            found.append(f"it runs on {manifest['threads']} threads, and there are fewer cores")
        for difference in found:
            warnings.warn(f"The speed may differ here, as {difference}", stacklevel=4)
        return found

    def _load(self, model: Any) -> Any:
        recipe, manifest = self.recipe, self.manifest
        if not self.saved:
            if model is None:
                raise ValueError(f"{manifest['way']} needs your model: call load(model), or check(model).")
            return recipe.prepare(model, *(self._sample()[:2] if manifest["takes"] else ((), {})))
        recipe.set_up()
        for module in manifest["operators_from"]:
            importlib.import_module(module)
        if model is not None:
            model = as_module(model)
            recipe.place(model)
            self._refuse_other(model)
        return recipe.fast(recipe.restore(self.path, manifest["takes"], manifest["layout"]), model)

    def _sample(self, as_tensors: bool = False) -> Any:
        """Load the saved sample: its arguments, its keywords, and the tensors of the model's output."""
        if not (sample := self.manifest["sample"]):
            raise ValueError(
                "The model's inputs could not be saved, so there is no sample. Call prepare(model, *example)."
            )
        if is_numpy := sample["file"].endswith(".npz"):
            arrays = list(importlib.import_module("numpy").load(self.path / sample["file"]).values())
            flat = iter(map(importlib.import_module("torch").from_numpy, arrays) if as_tensors else arrays)
        else:
            flat = iter(importlib.import_module("torch").load(self.path / sample["file"], weights_only=True))
        return *builder(sample["inputs"], as_tensors or not is_numpy)(flat), list(flat)


def file_digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def weights_digest(model: Any) -> str:
    digest = hashlib.sha256()
    for tensor in stored_tensors(model):
        flat = tensor.detach().contiguous().cpu()
        if flat.nbytes:
            digest.update((ctypes.c_char * flat.nbytes).from_address(flat.data_ptr()))  # without NumPy
    return digest.hexdigest()
