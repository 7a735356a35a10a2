"""`apply_to`: a recipe for some submodules. Each is built when it is first called."""

import fnmatch
from typing import Any

import torch

from ..aliases import calling
from ..lazy import built_when_called
from ..recipe import Recipe
from ..structures import converted, floats
from ..way import FACTS, Call, Mistake, Setting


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
            part = getattr(type(found := model.get_submodule(name)), "plain_model", found)  # if it was prepared before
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
            dtype = next((tensor.dtype for tensor in floats((args, kwargs))), torch.float32)  # that the rest is in
            return converted(lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor, output)

        return call

    def names(self, model: Any) -> dict[str, str]:
        """The outermost submodules that match, each with its pattern. A `*` stays within one word of a name."""
        names = [name for name, _ in model.named_modules() if name]
        found: dict[str, str] = {}
        for pattern in self.patterns:
            for words in pattern.split("."), pattern.removeprefix("model.").split("."):
                matching = [name for name in names if name.count(".") + 1 == len(words)]
                if matching := [name for name in matching if all(map(fnmatch.fnmatchcase, name.split("."), words))]:
                    break
            else:
                near = ", ".join([name for name in names if name.count(".") <= pattern.count(".")][:12]) or "none"
                raise Mistake(f"apply_to={pattern} names no submodule; the model has {near}")
            found |= dict.fromkeys(matching, pattern)
        return {name: found[name] for name in found if not any(name.startswith(f"{other}.") for other in found)}
