"""One call's generation settings, under transformers' names. A setting is applied or refused, and never ignored."""

from collections.abc import Collection
from typing import Any

from ..way import Refusal

DEFAULT_NEW_TOKENS = 20  # transformers' own, as is the next
DEFAULT_TOP_K = 50
SAMPLING = ("temperature", "top_k", "top_p")
LENGTHS = ("max_new_tokens", "min_new_tokens", "max_length", "min_length")
FOR_BEAMS = ("length_penalty", "early_stopping")
SUPPRESSIONS = ("suppress_tokens", "begin_suppress_tokens")
SWITCHES = (  # that are off if they are false, 0 or empty
    *(*SUPPRESSIONS, "bad_words_ids", "no_repeat_ngram_size", "min_p", "return_timestamps"),
    *("return_dict_in_generate", "output_scores", "output_logits", "output_attentions", "output_hidden_states"),
)
NEUTRAL = {"num_beams": 1, "num_return_sequences": 1, "repetition_penalty": 1, "typical_p": 1, "use_cache": True}


class CannotGenerate(Refusal, ValueError):
    """The model itself may be able to."""


class Search:
    def __init__(self, model: dict[str, Any], asked: dict[str, Any], prompt_length: int) -> None:
        """`model` is what `generation.json` holds."""
        plain = {key: value.tolist() if hasattr(value, "tolist") else value for key, value in asked.items()}
        given = self._given = {key: value for key, value in plain.items() if value is not None}
        settings = model["settings"] | given
        if as_ids(settings.pop("eos_token_id", model["stops"])) != model["stops"]:
            raise CannotGenerate("eos_token_id is the model's own, and cannot be changed")
        self.stops: list[int] = model["stops"]
        self.pad: int = settings.pop("pad_token_id", self.stops[0])
        self.last = next(iter(as_ids(settings.pop("forced_eos_token_id", None))), None)
        self._set_lengths(settings, given, prompt_length)
        self._set_sampling(settings, given)
        if settings.get("num_beams", 1) == 1 and not given.keys() & FOR_BEAMS:
            settings = {key: value for key, value in settings.items() if key not in FOR_BEAMS}
        may_be_off = {*SWITCHES, *model["settings"]} - {*FOR_BEAMS, *NEUTRAL, "forced_bos_token_id"}
        self.others = {
            key: value
            for key, value in settings.items()
            if value != NEUTRAL.get(key) and (value or key not in may_be_off)
        }
        named = [token for key in SUPPRESSIONS for token in self.others.get(key, ())]
        if not all(isinstance(token, int) and 0 <= token < model["vocabulary"] for token in named):
            raise ValueError(f"A token to suppress is an id from 0 to {model['vocabulary'] - 1}.")
        if self.others.get("num_beams", 1) < 1:
            raise ValueError("num_beams is a whole number from 1.")
        if self.others.keys() & FOR_BEAMS and "num_beams" not in self.others:
            raise ValueError(f"{' and '.join(FOR_BEAMS)} need num_beams.")

    def refuse_all_but(self, known: Collection[str], runtime: str) -> None:
        if unknown := sorted(self.others.keys() - known, key=lambda name: (name in FOR_BEAMS, name)):
            name, value = unknown[0], self.others[unknown[0]]
            fix = "leave it out" if name in self._given else f"pass {name}={NEUTRAL.get(name, False)}"
            raise CannotGenerate(f"{runtime} has no {name}={value!r:.40}; {fix}")

    def _set_lengths(self, settings: dict[str, Any], given: dict[str, Any], prompt_length: int) -> None:
        most_new, least_new, most, least = (settings.pop(key, None) for key in LENGTHS)
        if most_new is None or ("max_length" in given and "max_new_tokens" not in given):
            most_new = DEFAULT_NEW_TOKENS if most is None else most - prompt_length
        if not isinstance(most_new, int) or most_new < 1:
            raise ValueError(f"That leaves {most_new!r} new tokens. Pass max_new_tokens, as a whole number from 1.")
        if not all(isinstance(length or 0, int) for length in (least_new, least)):
            raise ValueError("min_new_tokens and min_length are whole numbers.")
        self.most: int = most_new
        self.least: int = min(most_new, max(0, (least or 0) - prompt_length) if least_new is None else least_new)

    def _set_sampling(self, settings: dict[str, Any], given: dict[str, Any]) -> None:
        self.samples = bool(settings.pop("do_sample", False))
        self.temperature = float(settings.pop("temperature", 1))
        self.top_k, self.top_p = settings.pop("top_k", DEFAULT_TOP_K), float(settings.pop("top_p", 1))
        if not self.samples and (unused := given.keys() & SAMPLING):
            raise ValueError(f"{min(unused)} needs do_sample=True.")
        if not self.samples:
            self.temperature, self.top_k, self.top_p = 1.0, 1, 1.0
        if not (self.temperature > 0 and 0 < self.top_p <= 1 and isinstance(self.top_k, int) and self.top_k >= 0):
            raise ValueError("temperature is above 0, top_p above 0 and at most 1, and top_k a whole number from 0.")
        if not settings.get("repetition_penalty", 1) > 0:
            raise ValueError("repetition_penalty is above 0.")


def as_ids(tokens: Any) -> list[int]:
    return [tokens] if isinstance(tokens, int) else list(tokens or [])
