"""A transformers model, by its name on the hub or its folder. Code that comes with a model is never run."""

import contextlib
import inspect
from pathlib import Path
from typing import Any

import torch

from runner.records.errors import UserError
from runner.ways.settings.precision import Cast
from runner.worker.data.source import Batch, Source, default_loss
from runner.worker.error_kinds import one_line
from runner.worker.models import checkpoints, hub

with hub.needing("transformers", "hf"):
    import transformers
    import transformers.modeling_utils  # lazy otherwise: seconds in every replicate

    from runner.worker.models.sentence_modules import SentenceModules, sentence_modules

USUAL_IMAGE_SIZE = 224
AUDIO_SAMPLES = 16_000
POOLED = "pooler_output"
WHERE_FROM = ("revision", "subfolder", "cache_dir")  # both the config and the weights need these


def validate(
    name: str, pretrained: bool, sequence_length: int, kwargs: dict[str, Any] | None = None, **shared: object
) -> None:
    try:
        config, others = read_config(name, kwargs or {})
        class_of(config)  # so that the templates learn what to import
        if shared.get("checkpoint"):
            _generation_settings(name, others)
        elif pretrained:
            _build(name, config, pretrained, others)
    except (OSError, ValueError, TypeError, ImportError) as error:
        remedy = "Check model.name and model.kwargs." if kwargs else "Give its full name on the hub, or a folder."
        raise UserError(f"Cannot get model.name={name}: {one_line(error)} {remedy}") from error
    if not pretrained and (unused := others.keys() - WHERE_FROM):
        raise UserError(f"model.kwargs.{min(unused)} is no setting of its config. Add model.pretrained=true.")
    longest = getattr(config, "max_position_embeddings", None)
    if longest and sequence_length > longest > 0 and not shared.get("dataset"):
        raise UserError(f"{name} takes at most model.sequence_length={longest}.")


def load(
    name: str,
    pretrained: bool,
    sequence_length: int,
    kwargs: dict[str, Any] | None = None,
    checkpoint: str | None = None,
    checkpoint_key: str | None = None,
    will_be_cast: bool = False,
    device: torch.device | None = None,
) -> Source:
    """Saved weights are mapped from their file, and go to the device one by one. None is widened only to be cast."""
    with hub.offline():
        config, others = read_config(name, kwargs or {})
        model = _build(name, config, pretrained and not checkpoint, others)
        modules = sentence_modules(name, where_from(others))
        if checkpoint and model.can_generate():
            beside = Path(checkpoint) if Path(checkpoint).is_dir() else Path(checkpoint).parent
            own = _generation_settings(str(beside), {})
            model.generation_config = own or _generation_settings(name, others) or model.generation_config
    choices = checkpoints.load_into(model, checkpoint, checkpoint_key) if checkpoint else []
    if {"dtype", "torch_dtype"} & set(kwargs or {}):
        Cast(str(config.dtype).removeprefix("torch.")).on_model(model)
    elif not will_be_cast:
        model = model.to(device, torch.float32)  # whatever it was saved in
    pooling = None
    if has_no_head(config):
        pooling = (modules or SentenceModules()).pooling if model.main_input_name == "input_ids" else POOLED
    return Source(
        model, lambda size: Batch.of(_inputs(model, size, sequence_length)), _loss, choices=choices, pooling=pooling
    )


def read_config(name: str, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Return the model's config, and the remaining arguments, which are for loading the weights."""
    if kwargs.get("trust_remote_code"):
        raise UserError("model=hf runs no code that comes with a model. Load it in your own model.factory.")
    config, others = transformers.AutoConfig.from_pretrained(
        name, **kwargs | {"trust_remote_code": False, "return_unused_kwargs": True}
    )
    for part in config, getattr(config, "decoder", config):
        part.use_cache = False  # a step is one whole forward pass
    others.pop("name_or_path", None)
    if "architectures" not in kwargs and sentence_modules(name, where_from(kwargs)):
        config.architectures = None  # it may name the head that the model was pretrained with, and no longer has
    return config, others | where_from(kwargs)


def where_from(kwargs: dict[str, Any]) -> dict[str, Any]:
    return {key: kwargs[key] for key in WHERE_FROM if key in kwargs}


def has_no_head(config: Any) -> bool:
    return class_of(config) in (transformers.AutoModel, transformers.MODEL_MAPPING.get(type(config), None))


def class_of(config: Any) -> Any:
    """The class that the model was published as, with its head; else `AutoModel`."""
    return getattr(transformers, (config.architectures or ["AutoModel"])[0], transformers.AutoModel)


def _build(name: str, config: Any, pretrained: bool, kwargs: dict[str, Any]) -> Any:
    kind = class_of(config)
    if pretrained:
        return kind.from_pretrained(name, config=config, **kwargs)
    return kind.from_config(config) if kind is transformers.AutoModel else kind(config)


def _generation_settings(name: str, kwargs: dict[str, Any]) -> Any:
    """Those of generation_config.json, such as further stop tokens, which a model that is built anew lacks."""
    with contextlib.suppress(OSError):
        return transformers.GenerationConfig.from_pretrained(name, **where_from(kwargs))
    return None


def _inputs(model: Any, size: int, length: int) -> dict[str, torch.Tensor]:
    config, accepted = model.config, inspect.signature(model.forward).parameters

    def tokens(decoder: bool = False) -> torch.Tensor:
        return torch.randint(config.get_text_config(decoder=decoder).vocab_size, (size, length))

    inputs = {}
    if model.main_input_name == "input_ids":
        inputs = {"input_ids": tokens(), "attention_mask": torch.ones(size, length, dtype=torch.int64)}
    if model.main_input_name == "pixel_values" or ("pixel_values" in accepted and hasattr(model, "get_text_features")):
        vision = getattr(config, "vision_config", None) or getattr(config, "encoder", config)
        side = getattr(vision, "image_size", USUAL_IMAGE_SIZE)
        sides = (side, side) if isinstance(side, int) else side
        inputs["pixel_values"] = torch.randn(size, getattr(vision, "num_channels", 3), *sides)
    elif model.main_input_name == "input_features":
        inputs["input_features"] = torch.randn(size, config.num_mel_bins, 2 * config.max_source_positions)
    elif model.main_input_name == "input_values":
        inputs["input_values"] = torch.randn(size, AUDIO_SAMPLES)
    if not inputs:
        raise UserError(f"no inputs are known for {type(model).__name__}; add model.inputs or model.data")
    if config.is_encoder_decoder and "decoder_input_ids" in accepted:
        inputs["decoder_input_ids"] = tokens(decoder=True)
    return inputs


def _loss(output: Any, targets: None) -> torch.Tensor:
    """Cross-entropy on arbitrary labels: the mean square of a language model's logits would diverge."""
    if output.get("logits") is None or output["logits"].shape[-1] < 2:
        return default_loss(output)
    logits = output["logits"].flatten(0, -2)
    return torch.nn.functional.cross_entropy(logits, torch.arange(len(logits), device=logits.device) % logits.shape[1])
