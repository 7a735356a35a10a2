"""`apply_to`: a recipe for some submodules. Each is built when it is first called."""

from typing import Any

import torch

from ..aliases import calling
from ..lazy import built_when_called
from ..recipe import Recipe
from ..structures import converted, floats
from ..submodules import named_parts
from ..way import FACTS, Call, Setting


class Parts(Setting):
    def __init__(self, patterns: list[str], recipe: Recipe) -> None:
        self.patterns, self.recipe = patterns, recipe

    def on_model(self, model: Any) -> None:
        for name in self.names(model):
            self.recipe.place(model.get_submodule(name))

    def transform(self, model: Any) -> None:
        FACTS["uncalled"] = set(self.patterns)
        for name, pattern in self.names(model).items():
            parent, _, attribute = name.rpartition(".")
            found = model.get_submodule(name)
            part = getattr(type(found), "plain_model", found)  # if it was prepared before
            model.get_submodule(parent)._modules[attribute] = calling(
                part, self.recipe.replaces, self._call(part, pattern)
            )

    def _call(self, part: Any, pattern: str) -> Call:
        fast, uncalled = built_when_called(self.recipe, part), FACTS["uncalled"]

        def call(*args: Any, **kwargs: Any) -> Any:
            uncalled.discard(pattern)
            output = fast(*args, **kwargs)
            if not self.recipe.settings:
                return output
            dtype = next((tensor.dtype for tensor in floats((args, kwargs))), torch.float32)  # of the rest of the model
            return converted(lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor, output)

        return call

    def names(self, model: Any) -> dict[str, str]:
        return named_parts(model, self.patterns, "apply_to")
