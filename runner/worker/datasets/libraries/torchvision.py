"""The preset that comes with a torchvision classifier's weights."""

from typing import Any

import torch
from torchvision import models

from runner.records.errors import UserError
from runner.worker.datasets.preprocessing import ForImages, image_size, numbered
from runner.worker.models.torchvision import own_input_shape


def preprocessing(
    name: str,
    weights: str | None = None,
    input_shape: list[int] | None = None,
    kwargs: dict[str, Any] | None = None,
    **_: object,
) -> ForImages:
    if name.lower() not in (*models.list_models(models), *models.list_models(models.quantization)):
        raise UserError(
            f"model.dataset takes torchvision's image classifiers, and {name} is none. "
            "Make the batches yourself: model.data=path/to/file.py:name."
        )
    known = models.get_model_weights(name)
    chosen = known[str(weights).upper()] if weights else next(iter(known))
    preset = chosen.transforms()
    if shape := input_shape or (None if weights else own_input_shape(name, family="")):
        size = image_size(shape)
        # The crop keeps its share of the image.
        preset.resize_size = [round(max(size) * preset.resize_size[0] / preset.crop_size[0])]
        preset.crop_size = size
    class_names = chosen.meta["categories"]
    if (classes := (kwargs or {}).get("num_classes", len(class_names))) != len(class_names):
        class_names = numbered(classes) if classes > 1 else []
    return ForImages(lambda images: torch.stack([preset(image) for image in images]), class_names, preset)
