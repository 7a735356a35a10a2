"""From the model's output to labels or vectors."""

from typing import Any

import numpy

POOLINGS = ("mean", "cls", "lasttoken", "max")  # as sentence-transformers names them


class Classes:
    def __init__(self, output: str | None, labels: list[str], function: str) -> None:
        self.output, self.labels, self.function, self.width = output, labels, function, len(labels)

    def values(self, logits: Any, batch: Any) -> Any:
        if self.function == "softmax":
            powers = numpy.exp(logits - logits.max(1, keepdims=True))
            return powers / powers.sum(1, keepdims=True)
        return numpy.exp(-numpy.logaddexp(0, -logits)) if self.function == "sigmoid" else logits

    def worded(self, scores: Any, is_one: bool, top_k: int | None = None) -> list[Any]:
        """The likeliest class of each row, or with `top_k` a list of as many."""
        if top_k is not None and (not isinstance(top_k, int) or top_k < 1):
            raise ValueError(f"top_k is a whole number from 1, and not {top_k!r}.")
        if numpy.isnan(scores).any():
            raise ValueError(f"The model gives NaN for input {numpy.isnan(scores).any(1).argmax()}.")
        found = []
        for row in scores:
            likeliest = numpy.argsort(-row, kind="stable")[: top_k or 1]
            answers = [{"label": self.labels[index], "score": float(row[index])} for index in likeliest]
            found.append(answers if top_k else answers[0])
        return found


class Vectors:
    def __init__(self, output: str | None, width: int, pooling: str | None, normalizes: bool) -> None:
        self.output, self.width, self.pooling, self.normalizes = output, width, pooling, normalizes

    def values(self, states: Any, batch: Any) -> Any:
        if self.pooling:
            states = pooled(states, batch["attention_mask"], self.pooling)
        vectors = states.reshape(len(states), -1)
        if self.normalizes:
            return vectors / numpy.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
        return vectors

    def worded(self, vectors: Any, is_one: bool) -> Any:
        return vectors[0] if is_one else vectors


def pooled(states: Any, mask: Any, pooling: str) -> Any:
    """One vector for each row, from those of its tokens."""
    is_token = mask.astype(bool)[..., None]
    if pooling == "mean":
        return states.sum(1, where=is_token) / is_token.sum(1, dtype=states.dtype).clip(min=1)
    if pooling == "max":
        return states.max(1, where=is_token, initial=-numpy.inf)
    places = mask.argmax(1) if pooling == "cls" else mask.cumsum(1).argmax(1)
    return states[numpy.arange(len(states)), places]
