"""The folder as an MLflow model."""

import base64
import importlib
import json
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..structures import is_array, is_tensor, leaves

NOT_ASKED = -1  # the default of each parameter, since MLflow fills in those that a client has left out


class PyfuncOfPipeline:
    def __init__(self, manifest_file: str) -> None:
        self.pipeline = runpy.run_path(str(Path(manifest_file).with_name("best.py")))["pipeline"]()
        self.takes = json.loads(Path(manifest_file).read_bytes())["pipeline"]["takes"]

    def predict(self, table: Any, params: Any = None) -> Any:
        rows = list(table.itertuples(index=False, name=None))
        if len(rows) == 1 and all(isinstance(cell, list) for cell in rows[0]):  # MLflow makes one row of a dict's lists
            rows = list(zip(*rows[0], strict=True))
        if self.takes == "pair":
            return self.pipeline(rows)
        if table.columns[0] not in (0, self.takes):  # MLflow passes on a table's first column, whatever it holds
            raise ValueError(f"Pass a list, or a table whose first column is `{self.takes}`, not `{table.columns[0]}`.")
        if self.takes in ("prompt", "chat") and not all(isinstance(given, str | list) for (given,) in rows):
            raise ValueError(f"Pass a list of texts, or lists of messages as in {{'{self.takes}': [chat, chat]}}.")
        asked = {key: value for key, value in (params or {}).items() if value != NOT_ASKED}
        is_file = self.takes in ("image", "sound")
        return self.pipeline([self._file(given) if is_file else given for (given,) in rows], **asked)

    def _file(self, given: Any) -> Any:
        """Text is never a path here, or a client could name the server's files."""
        try:
            return base64.b64decode(given, validate=True) if isinstance(given, str) else bytes(memoryview(given))
        except (ValueError, TypeError):
            raise ValueError(f"Pass each {self.takes} as its file's bytes, or those in base64.") from None


class PyfuncOfTensors:
    def __init__(self, manifest_file: str) -> None:
        self.fast = runpy.run_path(str(Path(manifest_file).with_name("best.py")))["load"]()
        self.manifest = json.loads(Path(manifest_file).read_bytes())

    def predict(self, given: Any, params: Any = None) -> Any:
        arguments = {name: kind for name, kind in self.manifest["takes"]["arguments"].items() if name != "**kwargs"}
        positional = self.manifest["mlflow"]["positional"]
        arrays = given if isinstance(given, Mapping) else dict.fromkeys(arguments, given)
        inputs = {name: self._placed(arrays[name], kind["device"]) for name, kind in arguments.items()}
        output = self.fast(*[inputs.pop(name) for name in list(inputs)[:positional]], **inputs)
        found = [self._as_array(leaf) for _, leaf in leaves(output) if is_tensor(leaf) or is_array(leaf)]
        return found[0] if len(found) == 1 else dict(zip(self.manifest["mlflow"]["outputs"], found, strict=True))

    def _placed(self, array: Any, device: str) -> Any:
        needs_torch = "torch" in self.manifest["requires"]
        return importlib.import_module("torch").tensor(array, device=device) if needs_torch else array

    def _as_array(self, output: Any) -> Any:
        if is_array(output):
            return output
        return (output.float() if str(output.dtype) == "torch.bfloat16" else output).numpy(force=True)
