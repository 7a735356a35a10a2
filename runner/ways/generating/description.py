"""What a loop needs to know of a model besides its weights. It is saved as `generation.json`."""

from typing import Any

from ..way import Refusal
from .search import as_ids

DECODER = "decoder"
TRANSLATOR = "encoder-decoder"
TRANSCRIBER = "speech"
SPEECH_START = 4  # tokens: the start, the language, the task, and no timestamps
# Entries of a generation config that change no token, or that `generation.json` has in another place.
NOT_SETTINGS = (
    *("transformers_version", "_from_model_config", "use_cache", "cache_implementation", "renormalize_logits"),
    *("bos_token_id", "eos_token_id", "decoder_start_token_id", "alignment_heads", "max_initial_timestamp_index"),
    *(
        "is_multilingual",
        "lang_to_id",
        "task_to_id",
        "no_timestamps_token_id",
        "prev_sot_token_id",
        "forced_decoder_ids",
    ),
)


def loop_description(model: Any) -> dict[str, Any]:
    config, generation = model.config.get_text_config(decoder=True), model.generation_config
    is_speech = model.config.model_type == "whisper"
    kind_of_text = TRANSLATOR if model.config.is_encoder_decoder else DECODER
    return {
        "kind": TRANSCRIBER if is_speech else kind_of_text,
        "vocabulary": config.vocab_size,
        "positions": decoder_positions(model.config),
        "family": model.config.model_type,
        "window": window_of(config),
        "beginning": generation.bos_token_id,
        "start": generation.decoder_start_token_id,
        "stops": as_ids(generation.eos_token_id),
        "settings": {key: value for key, value in generation.to_diff_dict().items() if key not in NOT_SETTINGS},
        "speech": speech_of(model) if is_speech else None,
    }


def decoder_positions(config: Any) -> int:
    """0 if the config does not say."""
    own = config.get_text_config(decoder=True)
    return getattr(own, "max_target_positions", None) or getattr(own, "max_position_embeddings", None) or 0


def window_of(config: Any) -> int:
    """The length beyond which attention or positions work otherwise, and runtimes go wrong; or 0."""
    rope = getattr(config, "rope_parameters", None) or getattr(config, "rope_scaling", None) or {}
    lengths = [getattr(config, "sliding_window", None)]  # GenAI applies it even if no layer does
    if "long_factor" in rope:
        lengths += [
            rope.get("original_max_position_embeddings"),
            getattr(config, "original_max_position_embeddings", 0),
        ]
    return min(filter(None, lengths), default=0)


def speech_of(model: Any) -> dict[str, Any]:
    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

    config, generation = model.config, model.generation_config.to_dict()
    if not generation.get("no_timestamps_token_id"):
        raise Refusal("its generation_config.json does not name Whisper's special tokens; copy the published model's")
    codes = {token.strip("<|>"): number for token, number in (generation.get("lang_to_id") or {}).items()}
    forced = dict(generation.get("forced_decoder_ids") or getattr(config, "forced_decoder_ids", None) or ())
    tasks = generation.get("task_to_id") or {}
    return {
        "shape": [config.num_mel_bins, 2 * config.max_source_positions],
        "no_timestamps": generation["no_timestamps_token_id"],
        "languages": codes | {name: codes[code] for name, code in TO_LANGUAGE_CODE.items() if code in codes},
        "language": forced.get(1),
        "tasks": tasks,
        "task": forced.get(2) or tasks.get("transcribe"),
    }
