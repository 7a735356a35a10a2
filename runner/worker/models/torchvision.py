"""Any classification, segmentation, video or detection model of torchvision, by name."""

import inspect
from typing import Any

import torch
from torch import nn

from runner.records.errors import UserError, suggest
from runner.worker.data.source import Batch, Source, random_inputs
from runner.worker.models import checkpoints
from runner.worker.models.light_imports import without_dynamo

with without_dynamo():
    from torchvision import models

DETECTION_IMAGE = [3, 320, 320]
RESCALING = ("googlenet", "inception_v3")


def validate(
    name: str, weights: str | None, kwargs: dict[str, Any] | None = None, checkpoint: str | None = None, **_: object
) -> None:
    if name.lower() not in models.list_models():
        raise UserError(f"model.name={name} is not a torchvision model. {suggest(name, models.list_models())}")
    if checkpoint and name.lower() in RESCALING and "transform_input" not in (kwargs or {}):
        raise UserError(
            f"{name} rescales its input only if it began from pretrained weights, and a checkpoint does not tell. "
            "Add +model.kwargs.transform_input=true if yours did, or else false."
        )
    if weights is not None:
        known = models.get_model_weights(name).__members__
        if str(weights).upper() not in known:
            raise UserError(f"model.weights={weights} does not exist for {name}. {suggest(weights, known)}")
        if checkpoint:
            return
        try:
            known[str(weights).upper()].get_state_dict(progress=False)
        except OSError as error:
            raise UserError(f"Cannot download the weights of {name}: {error}. Leave out model.weights.") from error


def load(
    name: str,
    weights: str | None,
    input_shape: list[int] | None,
    kwargs: dict[str, Any] | None = None,
    checkpoint: str | None = None,
    checkpoint_key: str | None = None,
) -> Source:
    builder = models.get_model_builder(name)
    options: dict[str, Any] = {"weights": str(weights).upper() if weights and not checkpoint else None}
    if "weights_backbone" in inspect.signature(builder).parameters:
        options["weights_backbone"] = None  # its default is a download
    model = builder(**options | (kwargs or {}))
    if weights is None:
        for module in model.modules():
            if isinstance(module, nn.Linear) and not module.weight.any():
                module.reset_parameters()  # a new ViT's head is all zeros, so any two outputs would agree
    choices = checkpoints.load_into(model, checkpoint, checkpoint_key) if checkpoint else []
    if ".detection." in builder.__module__:
        shape = input_shape or DETECTION_IMAGE
        return Source(model, lambda size: _detection_batch(model, size, shape), choices=choices)
    return Source(model, random_inputs(input_shape or own_input_shape(name, builder.__module__)), choices=choices)


def own_input_shape(name: str, family: str) -> list[int]:
    # The first weights are those for which the builder's own default size was chosen.
    preset = next(iter(models.get_model_weights(name))).transforms()
    size = list(getattr(preset, "crop_size", None) or getattr(preset, "resize_size", None) or [224])
    if name.lower().startswith("vit_"):
        size = [224]  # its position embedding has this size unless weights say otherwise
    return [3, *([16] if ".video." in family else []), size[0], size[-1]]


def _detection_batch(model: nn.Module, size: int, shape: list[int]) -> Batch:
    images = [torch.rand(shape) for _ in range(size)]
    if not model.training:
        return Batch.of(images)
    height, width = shape[-2:]
    target = {
        "boxes": torch.tensor([[width / 4, height / 4, width / 2, height / 2]]),
        "labels": torch.ones(1, dtype=torch.int64),
        "masks": torch.ones(1, height, width, dtype=torch.uint8),
        "keypoints": torch.tensor([width / 3, height / 3, 1.0]).repeat(1, 17, 1),
    }
    return Batch.of((images, [target] * size))
