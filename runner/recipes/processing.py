"""The source of a folder's `processing.py`, and of the module by which MLflow loads the folder."""

from dataclasses import dataclass
from typing import Any

from runner.recipes.assembly import assemble
from runner.recipes.source import literal

MODULE = "module.pt"  # the whole model, for a winner that has no file of its own
PROCESSING = """
def pipeline(folder, load, batch_size):
    return around({loaded}, folder, {device}, {batch_size} if batch_size is None else batch_size)


def around(call, folder, device, batch_size):
    reader = {reader}
    answers = {answers}
    return {kind}(call, reader, answers, device, batch_size)
"""
FROM_MODULE = f'''

def saved_module(folder):
    folder.differences()  # it raises if the file has changed
    return importlib.import_module("torch").load(folder.path / "{MODULE}", weights_only=False)
'''
LOADER = """
def _load_pyfunc(manifest_file):
    return {}(manifest_file)
"""
IN_THE_FOLDER = {"folder": "folder.path", "labels": 'folder.manifest["pipeline"]["labels"]'}


@dataclass(frozen=True)
class Stage:
    """A class in `ways/processing`, with its arguments."""

    kind: str
    arguments: dict[str, Any]

    @property
    def source(self) -> str:
        lines = (
            f"        {key}={IN_THE_FOLDER.get(key) or literal(value)},\n" for key, value in self.arguments.items()
        )
        return f"{self.kind}(\n{''.join(lines)}    )"


def processing(reader: Stage, answers: Stage, device: str | None, batch_size: int, is_saved: bool) -> str:
    code = PROCESSING.format(
        loaded="load()" if is_saved else "load(saved_module(folder))",
        device=literal(device),
        batch_size=int(batch_size),
        reader=reader.source,
        answers=answers.source,
        kind="Generating" if answers.kind == "Completions" else "Pipeline",
    )
    title = '"""What `best.pipeline()` does before and after the model."""'
    return f"{title}\n\n{assemble(code if is_saved else code + FROM_MODULE)}"


def mlflow_loader(has_pipeline: bool) -> str:
    code = LOADER.format("PyfuncOfPipeline" if has_pipeline else "PyfuncOfTensors")
    return f'"""What `mlflow.pyfunc.load_model` runs."""\n\n{assemble(code)}'
