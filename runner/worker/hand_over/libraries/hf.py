"""A pipeline like transformers' own, or like `SentenceTransformer.encode`."""

import importlib.util
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch

from runner.recipes.processing import Stage
from runner.ways.processing.answers import POOLINGS
from runner.ways.processing.decoding import decoded
from runner.worker.datasets.dataset import Dataset
from runner.worker.datasets.libraries.hf import is_classifier
from runner.worker.datasets.preprocessing import ForTexts
from runner.worker.hand_over.plan import NoPipelineError, Plan, classes, images, vectors
from runner.worker.models import hub
from runner.worker.models.hf import POOLED, has_no_head, transformers, where_from
from runner.worker.models.sentence_modules import SentenceModules, sentence_modules
from runner.worker.tasks.task import Task

PACKAGES = ("transformers",)
OWN = "transformers' pipeline"
WARPED_FROM = 384  # a ConvNeXt's processor does not crop from this size on


def plan(exact: Task, dataset: Dataset) -> Plan:
    config, takes_text = _config(exact), isinstance(dataset.model, ForTexts)
    if not (is_classifier(config) or has_no_head(config)):
        raise NoPipelineError(
            f"there is one for classifiers and embeddings, and not for {type(exact.written).__name__}"
        )
    reader = _texts(dataset) if takes_text else _images(dataset.model.transform)
    if is_classifier(config):
        labels = dataset.class_names or [config.id2label[number] for number in range(config.num_labels)]
        if len(labels) != config.num_labels:
            raise NoPipelineError(f"it scores {config.num_labels} classes, and there are {len(labels)} names")
        return Plan(reader, classes(labels, "logits", _function(config)), OWN, _classifying(exact, dataset))
    if takes_text:
        return _of_sentences(exact, reader)
    pipeline = _pipeline("image-feature-extraction", exact, dataset)

    def run(paths: list[Any]) -> Any:
        return torch.cat(pipeline(list(map(decoded, paths)), pool=True, return_tensors=True)).flatten(1).float().numpy()

    return Plan(reader, vectors(run(dataset.examples(1)).shape[1], POOLED), OWN, run)


def _config(exact: Task) -> Any:
    return exact.written.config


def _texts(dataset: Dataset) -> Stage:
    model, tokenizer = dataset.model, dataset.model.tokenizer
    known = {"input_ids": tokenizer.pad_token_id, "token_type_ids": tokenizer.pad_token_type_id, "attention_mask": 0}
    padding = {name: known[name] for name in tokenizer("a")}
    arguments = {"folder": None, "padding": padding, "pads_left": tokenizer.padding_side == "left"}
    return Stage("Texts", arguments | {"prompt": model.prompt, "pairs": not isinstance(dataset.examples(1)[0], str)})


def _images(processor: Any) -> Stage:
    size = {key: value for key, value in dict(processor.size).items() if value}
    shortest, share = size.get("shortest_edge", 0), getattr(processor, "crop_pct", None)
    resize: int | list[int]
    if size.keys() == {"height", "width"}:
        resize = crop = [size["height"], size["width"]]
    elif shortest and share:
        crop = [shortest, shortest]
        resize = int(shortest / share) if shortest < WARPED_FROM else crop
    elif size.keys() == {"shortest_edge"} and getattr(processor, "do_center_crop", False):
        resize = shortest
    else:
        raise NoPipelineError(f"the resizing of {type(processor).__name__} is not built in")
    if getattr(processor, "do_center_crop", False):
        crop = [processor.crop_size["height"], processor.crop_size["width"]]
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else ([0], [1])
    return images(resize, crop, processor.resample, mean, std, keyword="pixel_values")


def _function(config: Any) -> str:
    if config.problem_type == "regression":
        return "none"
    return "sigmoid" if config.problem_type == "multi_label_classification" or config.num_labels == 1 else "softmax"


def _pipeline(name: str, exact: Task, dataset: Dataset) -> Any:
    model = dataset.model
    reader = {"tokenizer": model.tokenizer} if isinstance(model, ForTexts) else {"image_processor": model.transform}
    with hub.offline():
        return transformers.pipeline(
            name, exact.written, device=exact.device, batch_size=exact.setup.batch_size, **reader
        )


def _classifying(exact: Task, dataset: Dataset) -> Callable[[list[Any]], Any]:
    config, takes_text = _config(exact), isinstance(dataset.model, ForTexts)
    pipeline = _pipeline("text-classification" if takes_text else "image-classification", exact, dataset)

    def run(inputs: list[Any]) -> Any:
        with mock.patch.object(config, "id2label", {n: str(n) for n in range(config.num_labels)}):  # names may repeat
            if takes_text:
                texts = [one if isinstance(one, str) else {"text": one[0], "text_pair": one[1]} for one in inputs]
                found = pipeline(texts, top_k=None, truncation=True, max_length=dataset.model.most_tokens)
            else:
                found = pipeline(list(map(decoded, inputs)), top_k=config.num_labels)
        in_order = (sorted(row, key=lambda one: int(one["label"])) for row in found)
        return torch.tensor([[one["score"] for one in row] for row in in_order]).numpy()

    return run


def _of_sentences(exact: Task, reader: Stage) -> Plan:
    options = exact.setup.model.options
    name, where = options["name"], where_from(options.get("kwargs") or {})
    with hub.offline():
        modules = sentence_modules(name, where) or SentenceModules()
    if modules.others or modules.pooling not in POOLINGS:
        raise NoPipelineError(f"sentence-transformers' {(*modules.others, modules.pooling)[0]} is not built in")
    if not importlib.util.find_spec("sentence_transformers"):
        raise NoPipelineError("it cannot be checked without `pip install sentence-transformers`")
    from sentence_transformers import SentenceTransformer

    place = {"revision": where.get("revision"), "cache_folder": where.get("cache_dir"), "device": str(exact.device)}
    with mock.patch.object(transformers.AutoModel, "from_pretrained", lambda *_, **__: exact.written):  # its weights
        encoder = hub.cached_or_downloaded(lambda: SentenceTransformer(name, **place))
    answers = vectors(_config(exact).hidden_size, "last_hidden_state", modules.pooling, modules.normalizes)
    return Plan(reader, answers, "SentenceTransformer.encode", encoder.encode)
