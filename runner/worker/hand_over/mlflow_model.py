"""The files that make a folder an MLflow model. They are written without MLflow, which the machine may lack."""

import base64
import hashlib
import io
import json
import platform
import wave
from pathlib import Path
from typing import Any

from runner.recipes.processing import mlflow_loader
from runner.ways.arguments import ranges_of, tensor_paths
from runner.ways.processing.pyfunc import NOT_ASKED

CODE, EXAMPLE, SERVING_EXAMPLE = "code", "input_example.json", "serving_input_example.json"
ENVIRONMENT = "python_env.yaml"
EDITABLE = (".py", "requirements.txt", "MLmodel", ENVIRONMENT, EXAMPLE)  # by users and by MLflow, so without a digest
MLFLOW = "mlflow>=3,<4"
MOST_EXAMPLE_VALUES = 2**18
COLUMNS = {"text": {"text": "string"}, "pair": {"text": "string", "text_pair": "string"}, "image": {"image": "binary"}}
COLUMNS |= {"prompt": {"prompt": "string"}, "chat": {"chat": "string"}, "sound": {"sound": "binary"}}
GENERATION_PARAMS = dict.fromkeys(("max_new_tokens", "do_sample", "top_k", "num_beams"), "long")
GENERATION_PARAMS |= dict.fromkeys(("temperature", "top_p", "repetition_penalty"), "double")


def write_for_pipeline(folder: Path, pipeline: dict[str, Any]) -> None:
    """The example is made up, so that none of the user's data shows in the registry."""
    columns = COLUMNS[pipeline["takes"]]
    row = [{"image": _grey_image, "sound": _silence}.get(name, lambda: "An example.")() for name in columns]
    example: list[Any]
    if len(columns) == 1:  # without a name, a plain list fits too
        inputs, example = [{"type": kind, "required": True} for kind in columns.values()], row
        request = {"inputs": row}
    else:
        inputs = [{"type": kind, "name": name, "required": True} for name, kind in columns.items()]
        example = [dict(zip(columns, row, strict=True))]
        request = {"dataframe_records": example}
    if pipeline["gives"] == "vector":
        outputs = [_tensor(None, "float32", [-1, pipeline["width"]])]
    elif pipeline["gives"] == "text":
        outputs = [{"type": "string", "required": True}]
    else:
        outputs = [
            {"type": kind, "name": name, "required": True} for name, kind in (("label", "string"), ("score", "double"))
        ]
    named = GENERATION_PARAMS if pipeline["gives"] == "text" else {}
    params = [{"name": name, "type": kind, "default": NOT_ASKED, "shape": None} for name, kind in named.items()]
    _write(folder, mlflow_loader(has_pipeline=True), inputs, outputs, (example, request, "json_object"), params)


def why_not_for_tensors(manifest: dict[str, Any]) -> str | None:
    if not manifest["saved"]:
        return "its winner needs your model; name only modes that are saved, as in mode=freeze,aoti"
    if not manifest["takes"]:
        return "a generator is served by its pipeline; add model.dataset"
    arguments = manifest["takes"]["arguments"]
    kinds = [kind for path, kind in arguments.items() if path != "**kwargs"]
    if not all(isinstance(kind, dict) and kind["dtype"] != "bfloat16" for kind in kinds):
        return "MLflow passes only NumPy arrays, and the model takes something else"
    return None


def write_for_tensors(
    folder: Path, manifest: dict[str, Any], positional: int, outputs: dict[str, Any]
) -> dict[str, Any]:
    """`outputs` are the sample's, by name. Returns the manifest's entry."""
    import torch

    takes = (manifest["any_rows"] or manifest)["takes"]
    inputs, example = [], {}
    for path in tensor_paths(takes):
        kind, free = takes["arguments"][path], ranges_of(takes, path)
        shape = [-1 if axis in free else size for axis, size in enumerate(kind["shape"])]
        inputs.append(_tensor(path if len(takes["arguments"]) > 1 else None, kind["dtype"], shape))
        least = [free[axis][0] if axis in free else size for axis, size in enumerate(kind["shape"])]
        example[path] = torch.ones(least, dtype=getattr(torch, kind["dtype"]))
    results = []
    for name, tensor in outputs.items():
        dtype = str(tensor.dtype).removeprefix("torch.").replace("bfloat16", "float32")
        shape = [-1 if takes["sizes"] and axis < max(1, tensor.dim() - 1) else n for axis, n in enumerate(tensor.shape)]
        results.append(_tensor(name if len(outputs) > 1 else None, dtype, shape))
    examples = None
    if sum(one.numel() for one in example.values()) <= MOST_EXAMPLE_VALUES:
        lists = {path: one.tolist() for path, one in example.items()}
        given = lists if len(lists) > 1 else next(iter(lists.values()))
        examples = given, {"inputs": given}, "ndarray"
    _write(folder, mlflow_loader(has_pipeline=False), inputs, results, examples)
    return {"positional": positional, "outputs": list(outputs)}


def _write(
    folder: Path, loader: str, inputs: Any, outputs: Any, examples: tuple[Any, Any, str] | None, params: Any = None
) -> None:
    """JSON is YAML too. MLflow imports the loader by its name, so two of one name must be alike."""
    module = f"best_loader_{hashlib.sha256(loader.encode()).hexdigest()[:8]}"
    (folder / CODE).mkdir()
    (folder / CODE / f"{module}.py").write_text(loader, encoding="utf-8")
    python = platform.python_version()
    flavor = {"loader_module": module, "code": CODE, "data": "manifest.json", "python_version": python}
    model: dict[str, Any] = {
        "flavors": {"python_function": flavor | {"env": {"virtualenv": ENVIRONMENT}}},
        "signature": {
            "inputs": json.dumps(inputs),
            "outputs": json.dumps(outputs),
            "params": json.dumps(params) if params else None,
        },
    }
    files = {
        ENVIRONMENT: {"python": python, "build_dependencies": ["pip"], "dependencies": ["-r requirements.txt", MLFLOW]}
    }
    if examples:
        files[EXAMPLE], files[SERVING_EXAMPLE], kind = examples
        model["saved_input_example_info"] = {
            "artifact_path": EXAMPLE,
            "serving_input_path": SERVING_EXAMPLE,
            "type": kind,
        }
    (folder / "MLmodel").write_text(json.dumps(model, indent=2))
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))


def _tensor(name: str | None, dtype: str, shape: list[int]) -> dict[str, Any]:
    return {"type": "tensor", "tensor-spec": {"dtype": dtype, "shape": shape}} | ({"name": name} if name else {})


def _grey_image() -> str:
    from PIL import Image

    file = io.BytesIO()
    Image.new("RGB", (32, 32), "grey").save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


def _silence() -> str:
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(1600))
    return base64.b64encode(file.getvalue()).decode()
