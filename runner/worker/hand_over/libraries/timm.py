"""A pipeline like timm's evaluation transform."""

from torchvision.transforms.functional import pil_modes_mapping

from runner.worker.datasets.dataset import Dataset
from runner.worker.hand_over.plan import NoPipelineError, Plan, images, of_an_image_model
from runner.worker.tasks.task import Task

PACKAGES = ("timm",)


def plan(exact: Task, dataset: Dataset) -> Plan:
    resize, crop, *_, normalize = dataset.model.transform.transforms
    if type(resize).__name__ != "Resize" or type(crop).__name__ != "CenterCrop":
        raise NoPipelineError(f"timm's {type(resize).__name__} is not built in")
    reader = images(resize.size, crop.size, pil_modes_mapping[resize.interpolation], normalize.mean, normalize.std)
    return of_an_image_model(exact, dataset, reader, "timm")
