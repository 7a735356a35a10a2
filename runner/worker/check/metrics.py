"""What can be scored in an output without the user's code: classes, or else embeddings."""

import re
from dataclasses import dataclass

import torch

from runner.ways.structures import is_tensor, leaves
from runner.worker.data.counting import token_mask
from runner.worker.data.source import Batch

EMBEDDING = re.compile(r"hidden|embed|pool|feature")  # in the name of an output
NO_CLASS = -1


@dataclass(frozen=True)
class Answers:
    """A model's answers for the rows of a batch."""

    values: torch.Tensor  # for each row: its classes, or its embedding
    counted: torch.Tensor | None = None  # which of those classes are not of padding
    classes: int | None = None  # how many there are, if each row has one

    def against(self, other: "Answers") -> torch.Tensor:
        """For each row, the share of the same classes, or the cosine."""
        if self.values.shape != other.values.shape:
            return torch.zeros(len(other.values))
        if self.values.is_floating_point():
            cosines = torch.cosine_similarity(self.values.double(), other.values.double()).nan_to_num(0)
            return cosines.masked_fill((self.values == other.values).all(1), 1)
        counted = torch.ones_like(self.values) if other.counted is None else other.counted
        return ((self.values == other.values) * counted).sum(1).double() / counted.sum(1).clamp_min(1)


def answers(output: object, batch: Batch, rows: int) -> Answers | None:
    """None if the output has neither. Unnamed scores count as classes, which is the stricter reading."""
    found = {path: one.detach().cpu() for path, one in leaves(output) if is_tensor(one) and one.shape[:1] == (rows,)}
    named = [one for path, one in found.items() if "logits" in path]
    if not found:
        return None
    (path, first), mask = next(iter(found.items())), token_mask(batch)
    mask = mask if mask is not None and (named or [first])[0].shape[:2] == mask.shape else None
    if not named and not first.is_floating_point():
        return Answers(first.reshape(rows, -1).long())
    scores = named or [first] * (first.dim() in (2, 3) and not EMBEDDING.search(path) and not _has_unit_rows(first))
    if scores and scores[0].dim() in (2, 3) and scores[0].shape[-1] > 1:
        alike = [one for one in scores if one.shape == scores[0].shape]  # as for the start and the end of an answer
        chosen = torch.cat(
            [one.argmax(-1).masked_fill(one.isnan().any(-1), NO_CLASS).reshape(rows, -1) for one in alike], 1
        )
        is_plain = len(alike) == 1
        counted = mask if is_plain and scores[0].dim() == 3 else None
        return Answers(chosen, counted, scores[0].shape[-1] if is_plain and scores[0].dim() == 2 else None)
    embedding = (named or [first])[0].float()
    if embedding.dim() == 3:
        embedding = (embedding if mask is None else embedding.masked_fill(~mask[..., None], 0)).sum(1)
    elif embedding.dim() > 3:  # a whole map for each row would not fit in memory
        embedding = embedding.flatten(1)[:, :: max(1, embedding[0].numel() // 4099)].clone()
    return Answers(embedding) if embedding.dim() == 2 and embedding.shape[1] > 1 else None


def labels(batch: Batch, found: Answers) -> torch.Tensor | None:
    given = batch.kwargs.get("labels") if batch.targets is None else batch.targets
    if not (found.classes and isinstance(given, torch.Tensor)) or given.is_floating_point():
        return None
    return given.cpu().reshape(-1, 1) if given.numel() == len(found.values) else None


def _has_unit_rows(tensor: torch.Tensor) -> bool:
    return bool(((tensor.float().norm(dim=-1) - 1).abs() < 0.02).all() and (tensor < 0).any())
