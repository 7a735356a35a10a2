"""The evaluation transforms of a timm model."""

from typing import Any

import torch

from runner.worker.datasets.preprocessing import ForImages, image_size, numbered
from runner.worker.models.timm import plain, shape_of, timm


def preprocessing(
    name: str, input_shape: list[int] | None = None, kwargs: dict[str, Any] | None = None, **_: object
) -> ForImages:
    config = (timm.get_pretrained_cfg(plain(name)) or timm.models.PretrainedCfg()).to_dict()
    size = image_size(input_shape or shape_of(config, kwargs or {}))
    transform = timm.data.create_transform(**timm.data.resolve_data_config({"input_size": (3, *size)}, config))
    class_names = _class_names(config, (kwargs or {}).get("num_classes", config["num_classes"]))
    return ForImages(lambda images: torch.stack([transform(image) for image in images]), class_names, transform)


def _class_names(config: dict[str, Any], classes: int) -> list[str]:
    if classes == config["num_classes"] and (subset := timm.data.infer_imagenet_subset(config)):
        return timm.data.ImageNetInfo(subset).label_descriptions()
    return numbered(classes) if classes > 1 else []
