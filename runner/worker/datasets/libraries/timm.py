"""The evaluation transforms of a timm model."""

from typing import Any

import torch

from runner.worker.datasets.preprocessing import ForImages, image_size
from runner.worker.models.timm import plain, timm


def preprocessing(name: str, input_shape: list[int] | None = None, **_: object) -> ForImages:
    config = (timm.get_pretrained_cfg(plain(name)) or timm.models.PretrainedCfg()).to_dict()
    size = image_size(input_shape or list(config["input_size"]))
    transform = timm.data.create_transform(**timm.data.resolve_data_config({"input_size": (3, *size)}, config))
    return ForImages(lambda images: torch.stack([transform(image) for image in images]), _class_names(config))


def _class_names(config: dict[str, Any]) -> list[str]:
    if subset := timm.data.infer_imagenet_subset(config):
        return timm.data.ImageNetInfo(subset).label_descriptions()
    return [str(number) for number in range(config["num_classes"])]
