"""The tokenizer or image processor of a transformers model."""

import contextlib
from collections.abc import Callable
from typing import Any

from runner.records.errors import UserError
from runner.worker.datasets.preprocessing import ForImages, ForSounds, ForTexts
from runner.worker.error_kinds import one_line
from runner.worker.models import hub
from runner.worker.models.hf import class_of, read_config, transformers, where_from
from runner.worker.models.positions import most_positions
from runner.worker.models.sentence_modules import SentenceModules, sentence_modules

OWN_BATCHES = "make the batches yourself: model.data=path/to/file.py:name."
CLASSIFIERS = ("ForSequenceClassification", "ForImageClassification")
# For a model that states no limit. Its tokenizer then has a sentinel such as 1e30.
MOST_TOKENS_UNSTATED = 2**15
SENTINEL_FROM = 10**9


def preprocessing(name: str, kwargs: dict[str, Any] | None = None, **_: object) -> ForTexts | ForImages | ForSounds:
    config, others = _fetched("config", name, lambda: read_config(name, kwargs or {}))
    where = where_from(others) | {"trust_remote_code": False}
    kind = class_of(config)
    if kind is transformers.AutoModel:
        kind = transformers.MODEL_MAPPING.get(type(config), kind)
    takes = None if hasattr(kind, "get_text_features") else getattr(kind, "main_input_name", "input_ids")
    class_names = _class_names(config)
    if takes == "pixel_values":
        load = transformers.AutoImageProcessor.from_pretrained
        processor = _fetched("image processor", name, lambda: load(name, **where))
        return ForImages(lambda images: processor(images, return_tensors="pt"), class_names, processor)
    if takes != "input_ids" and config.model_type != "whisper":
        raise UserError(
            f"model.dataset gives texts, images or Whisper's sounds, and {name} takes none. So {OWN_BATCHES}"
        )
    tokenizer = _fetched("tokenizer", name, lambda: _tokenizer(name, where))
    if config.model_type == "whisper":
        load = transformers.AutoFeatureExtractor.from_pretrained
        return ForSounds(_fetched("feature extractor", name, lambda: load(name, **where)), tokenizer)
    padding_problem = _give_pad_token(tokenizer, config)
    with hub.offline():
        modules = sentence_modules(name, where_from(others)) or SentenceModules()
    limits = most_positions(config.get_text_config()), modules.most_tokens or tokenizer.model_max_length
    most_tokens = min((int(most) for most in limits if 0 < most < SENTINEL_FROM), default=MOST_TOKENS_UNSTATED)
    return ForTexts(tokenizer, most_tokens, class_names, padding_problem, modules.prompt, not config.is_encoder_decoder)


def tokenizer_of(name: str, kwargs: dict[str, Any] | None = None, **_: object) -> Any:
    """None if it is not on this machine."""
    with contextlib.suppress(OSError, ValueError, TypeError, ImportError, AttributeError), hub.offline():
        return _tokenizer(name, where_from(kwargs or {}) | {"trust_remote_code": False})
    return None


def _fetched(what: str, name: str, load: Callable[[], Any]) -> Any:
    try:
        return hub.cached_or_downloaded(load)
    except (OSError, ValueError, TypeError, ImportError, AttributeError) as error:
        raise UserError(
            f"Cannot get the {what} of {name}, which model.dataset needs: {one_line(error)} "
            f"Save it in the model's folder with save_pretrained, or {OWN_BATCHES}"
        ) from error


def _tokenizer(name: str, where: dict[str, Any]) -> Any:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, **where)
    # Without the tokenizer's files, transformers builds one that turns every word into the unknown token.
    if len(tokenizer) <= len({*tokenizer.all_special_tokens, *tokenizer.get_added_vocab()}) + 1:
        raise FileNotFoundError("it has no vocabulary.")
    return tokenizer


def _give_pad_token(tokenizer: Any, config: Any) -> str | None:
    """Let the tokenizer pad. Returns why the model cannot take padded rows, if so."""
    pad_id = getattr(config, "pad_token_id", None)
    if tokenizer.pad_token is None:  # any token will do, since the attention mask hides it
        is_known = pad_id is not None and 0 <= pad_id < len(tokenizer)
        tokenizer.pad_token = tokenizer.convert_ids_to_tokens(pad_id if is_known else tokenizer.eos_token_id or 0)
    if pad_id is None and is_classifier(config) and type(config) not in transformers.MODEL_FOR_MASKED_LM_MAPPING:
        return (
            "This model finds the end of a text by its padding token, and its config names none. "
            f"Add +model.kwargs.pad_token_id={tokenizer.pad_token_id}."
        )
    return None


def is_classifier(config: Any) -> bool:
    return any(head in class_of(config).__name__ for head in CLASSIFIERS)


def _class_names(config: Any) -> list[str]:
    has_one_class_a_row = getattr(config, "problem_type", None) in (None, "single_label_classification")
    if not (is_classifier(config) and has_one_class_a_row and config.num_labels > 1):
        return []
    return [str(config.id2label.get(number, number)) for number in range(config.num_labels)]
