"""What a pipeline is made of, and what it must agree with."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from runner.recipes.processing import Stage
from runner.ways.processing.decoding import decoded
from runner.worker.datasets.dataset import Dataset
from runner.worker.datasets.preprocessing import numbered
from runner.worker.tasks.task import Task


class NoPipelineError(Exception):
    """Its message is the reason."""


@dataclass(frozen=True)
class Plan:
    reader: Stage
    answers: Stage
    library: str  # the name of the library's own way
    run: Callable[[list[Any]], Any]  # that way: from inputs to an array of their scores or vectors


def images(resize: Any, crop: Any, resample: int, mean: Any, std: Any, keyword: str | None = None) -> Stage:
    """`resize` is the shorter side, or the height and the width. transformers, which has a keyword, rounds down."""
    sizes = [resize] if isinstance(resize, int) else list(resize)
    arguments = {
        "resize": sizes[0] if len(sizes) == 1 else sizes,
        "resample": int(resample),
        "crop": [crop[0], crop[-1]],
        "rounds_down": keyword is not None,
        "mean": [round(float(one), 7) for one in mean],
        "std": [round(float(one), 7) for one in std],
        "keyword": keyword,
        "threads": torch.get_num_threads(),
    }
    return Stage("Images", arguments)


def classes(labels: list[str], output: str | None = None, function: str = "softmax") -> Stage:
    return Stage("Classes", {"output": output, "labels": list(map(str, labels)), "function": function})


def vectors(width: int, output: str | None = None, pooling: str | None = None, normalizes: bool = False) -> Stage:
    return Stage("Vectors", {"output": output, "width": width, "pooling": pooling, "normalizes": normalizes})


def of_an_image_model(exact: Task, dataset: Dataset, reader: Stage, library: str) -> Plan:
    """For a library without a pipeline, where people write the transform, the model and a softmax."""
    size = exact.setup.batch_size

    def outputs(paths: list[Any]) -> torch.Tensor:
        batches = (dataset.model.collate(list(map(decoded, paths[n : n + size]))) for n in range(0, len(paths), size))
        return torch.cat([exact.written(batch.to(exact.device)) for batch in batches]).float().cpu()

    output, name = outputs(dataset.examples(1)), f"{library}'s transform and model"
    declared = exact.setup.model.options.get("output")
    if output.dim() != 2 or output.shape[1] == 1:
        raise NoPipelineError("its output is neither the scores of several classes nor a vector")
    if declared == "embedding" or not dataset.classes:
        return Plan(reader, vectors(output.shape[1]), name, lambda paths: outputs(paths).numpy())
    has_labels = next(dataset.batches(1)).targets is not None
    if not (declared or has_labels or dataset.class_names != numbered(dataset.classes)):
        raise NoPipelineError(
            "nothing shows what your model's output is; name its classes, as in 'model.labels=[cat,dog]', "
            "or add model.output=classes or embedding"
        )
    if output.shape[1] != len(dataset.class_names):
        raise NoPipelineError(f"it scores {output.shape[1]} classes, and there are {len(dataset.class_names)} names")
    return Plan(reader, classes(dataset.class_names), name, lambda paths: outputs(paths).softmax(1).numpy())
