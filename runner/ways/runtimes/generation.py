"""A Hugging Face model's own `generate`, with a recipe for the decode step."""

from typing import Any

from ..aliases import alias
from ..lazy import built_when_called
from ..recipe import Recipe
from ..way import Call, Example, Runtime


class Generation(Runtime):
    """Applies `decoding` to every step but the first. The prompt's length varies, so the model itself takes it."""

    def __init__(self, cache: str, decoding: Recipe) -> None:
        self.cache, self.decoding = cache, decoding
        self.after_prompt = lambda: None

    def prepare(self, model: Any, example: Example) -> Any:
        decode = built_when_called(self.decoding, model, has_cache=True)
        # Without disable_compile, transformers would compile by itself on a GPU.
        settings = {"use_cache": True, "cache_implementation": self.cache, "disable_compile": True}
        calls = 0

        def step(*args: Any, **kwargs: Any) -> Any:
            nonlocal calls
            calls += 1
            if calls == 2:
                self.after_prompt()
            return (model if calls == 1 else decode)(*args, **kwargs)

        stepping = alias(model, __call__=staticmethod(step))

        def generate(*args: Any, **kwargs: Any) -> Any:
            nonlocal calls
            calls = 0
            has_own_cache = {"cache_implementation": None} if kwargs.keys() & {"cache", "past_key_values"} else {}
            return stepping.generate(*args, **settings | has_own_cache | kwargs)

        return forcing(generate)


def forcing(generate: Call) -> Call:
    """Let transformers' `generate` take `forced_tokens`, and then return the logits before each of them."""

    def with_forced_tokens(*args: Any, forced_tokens: Any = None, **kwargs: Any) -> Any:
        import torch

        if forced_tokens is None:
            return generate(*args, **kwargs)
        columns, count = iter(forced_tokens.T), forced_tokens.shape[1]

        def force(tokens: Any, scores: Any) -> Any:
            return torch.zeros_like(scores).scatter(1, next(columns)[:, None].to(scores.device), 1)

        settings = {"do_sample": False, "num_beams": 1, "min_new_tokens": count, "max_new_tokens": count}
        wanted = {"logits_processor": [force], "output_logits": True, "return_dict_in_generate": True}
        return torch.stack(generate(*args, **kwargs | settings | wanted).logits, 1)

    return with_forced_tokens
