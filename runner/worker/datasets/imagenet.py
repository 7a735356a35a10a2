"""ImageNet's synset ids, such as n01440764, after which its folders are named."""

import re
from importlib.util import find_spec

from runner.records.errors import UserError


def synset_numbers(folders: set[str], class_names: list[str]) -> dict[str, int]:
    """Return the class of each folder that is named after a synset, if the model's classes are ImageNet's."""
    synsets = {folder for folder in folders if re.fullmatch(r"n\d{8}", folder)}
    if not synsets:
        return {}
    if not find_spec("timm"):
        raise UserError(
            f"Folders named like {min(synsets)} need timm's list of ImageNet's classes: `pip install timm`."
        )
    from timm.data import ImageNetInfo, infer_imagenet_subset

    if not (subset := infer_imagenet_subset({"num_classes": len(class_names)})):
        return {}
    info = ImageNetInfo(subset)
    if not info.index_to_description(0).startswith(class_names[0]):  # as many classes, but other ones
        return {}
    return {synset: number for number, synset in enumerate(info.label_names()) if synset in synsets}
