"""Loading the saved folder by its recipe, and trying it on its sample."""

import ctypes
import hashlib
import importlib
import os
import sys
import warnings
from typing import Any

from .aliases import as_module, with_forward
from .cpu import cpu_features, lacking_features, overflows_in_int8
from .error import largest_gap
from .folder import AGAIN, Folder
from .layouts import builder
from .pieces import in_pieces
from .recipe import Recipe
from .watching import leaving_buffers, stored_tensors
from .way import converting


class Loader(Folder):
    def __init__(self, recipe: Recipe, file: str) -> None:
        super().__init__(file)
        self.recipe = recipe

    def load(self, model: Any) -> Any:
        if self._admit() and self.saved:
            self._compare(None)  # on a separately loaded copy, since a call may change its state
        return self._load(model)

    def check(self, model: Any) -> str:
        self._admit()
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
        if self._allowed() >= 1:
            return f"It runs. It is too lossy for one sample to show more: its largest error there is {error:.1g}."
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
            plain = self.recipe.runtime.plain(with_forward(model, self.recipe.method))
            output = converting(plain, self.recipe.convert)(*args, **kwargs)
        error = largest_gap(output, wanted, self.manifest["sample"]["sizes"])
        if error > 3 * self._allowed():  # a model in low precision adds its own error
            raise ValueError("This model computes something else than the saved one. Call prepare(model, *example).")

    def _admit(self) -> list[str]:
        """Warn of how this machine differs from the measured one. Raise if the model cannot run here."""
        manifest, found = self.manifest, self.differences()
        if manifest.get("needs_vnni") and overflows_in_int8(cpu_features()):
            raise RuntimeError(f"Its int8 weights would overflow here, without VNNI. Run `best` here, {AGAIN}.")
        if lacking := lacking_features(manifest["cpu_features"]):
            found.append(f"this CPU lacks {', '.join(lacking)}")
        needs_gpu = manifest["gpu"] and "torch" in manifest["requires"]
        if needs_gpu and not importlib.import_module("torch").cuda.is_available():
            raise RuntimeError(f"It was made for {manifest['gpu']}, and torch finds no GPU here. Run `best` here.")
        if needs_gpu and manifest["gpu"] not in gpu_names():
            found.append(f"it was made for {manifest['gpu']}, and this is {gpu_names()[0]}")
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
            recipe.refuse_added_hooks(model)
            recipe.place(model)
            self._refuse_other(model)
        program = recipe.restore(self.path, manifest["takes"], manifest["layout"])
        if model is None and (any_rows := manifest["any_rows"]):
            program.made, program.takes = in_pieces(program.made, *any_rows["piece"]), any_rows["takes"]
        return recipe.fast(program, model)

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


def gpu_names() -> list[str]:
    cuda = importlib.import_module("torch").cuda
    return [cuda.get_device_name(index) for index in range(cuda.device_count())]


def weights_digest(model: Any) -> str:
    digest = hashlib.sha256()
    for tensor in stored_tensors(model):
        flat = tensor.detach().contiguous().cpu()
        if flat.nbytes:
            digest.update((ctypes.c_char * flat.nbytes).from_address(flat.data_ptr()))  # without NumPy
    return digest.hexdigest()
