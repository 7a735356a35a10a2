"""A pipeline like the preset of a torchvision classifier."""

from torchvision.transforms.functional import pil_modes_mapping

from runner.worker.datasets.dataset import Dataset
from runner.worker.hand_over.plan import Plan, images, of_an_image_model
from runner.worker.tasks.task import Task

PACKAGES = ("torchvision",)


def plan(exact: Task, dataset: Dataset) -> Plan:
    preset = dataset.model.transform
    resample = pil_modes_mapping[preset.interpolation]
    reader = images(preset.resize_size, preset.crop_size, resample, preset.mean, preset.std)
    return of_an_image_model(exact, dataset, reader, "torchvision")
