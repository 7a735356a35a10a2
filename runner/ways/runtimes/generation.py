"""A Hugging Face model's own `generate`, with a recipe for the decode step."""

from typing import Any

from ..aliases import alias
from ..lazy import built_when_called
from ..recipe import Recipe
from ..way import Example, Runtime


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
            has_own_cache = {"cache_implementation": None} if "past_key_values" in kwargs else {}
            return stepping.generate(*args, **settings | has_own_cache | kwargs)

        return generate
