"""What can be scored in an output without the user's code: classes, or else embeddings."""

import re
from dataclasses import dataclass, replace

import torch

from runner.ways.structures import is_tensor, leaves
from runner.worker.data.counting import token_mask
from runner.worker.data.source import Batch

EMBEDDING = re.compile(r"hidden|embed|pool|feature")  # in the name of an output
BYPRODUCT = re.compile(rf"{EMBEDDING.pattern}|attention|cache|past_key")
NO_CLASS = -1
NOT_ONE_CLASS = "a row does not seem to have one class, so its highest score says little; add model.metric"


@dataclass(frozen=True)
class Answers:
    """A model's answers for the rows of a batch."""

    values: torch.Tensor  # for each row: its classes, or its embedding
    counted: torch.Tensor | None = None  # which of those classes are not of padding
    classes: int | None = None  # the number of classes, if each row has one class
    is_like_a_sigmoid: bool = False  # as the logits of a few rows can be by chance
    doubt: str | None = None  # why these answers may not cover the whole output

    def against(self, other: "Answers") -> torch.Tensor:
        """Return each row's agreement with `other`: the share of equal classes, or the cosine of the embeddings."""
        if self.values.shape != other.values.shape:
            return torch.zeros(len(other.values))
        if self.values.is_floating_point():
            cosines = torch.cosine_similarity(self.values.double(), other.values.double()).nan_to_num(0)
            return cosines.masked_fill((self.values == other.values).all(1), 1)
        counted = torch.ones_like(self.values) if other.counted is None else other.counted
        differs = self.values != other.values
        return 1 - (differs * counted).sum(1).double() / counted.sum(1).clamp_min(1)


def answers(output: object, batch: Batch, rows: int) -> Answers | None:
    """Read classes or embeddings from an output, or return None if it has neither.

    Unnamed scores count as classes, which is the stricter reading.
    """
    found = {path: one.detach().cpu() for path, one in leaves(output) if is_tensor(one) and one.shape[:1] == (rows,)}
    if not found:
        return None
    telling = [path for path in found if not BYPRODUCT.search(path)]
    named = [path for path in found if "logits" in path]
    path = (named or telling or list(found))[0]
    first, mask = found[path], token_mask(batch)
    mask = mask if mask is not None and first.shape[:2] == mask.shape else None
    alike = [one for one in named if found[one].shape == first.shape] or [path]  # as an answer's start and end
    if not first.is_floating_point():
        read: Answers | None = Answers(first.reshape(rows, -1).long())
    elif first.dim() in (2, 3) and first.shape[-1] > 1 and (named or (telling and not _has_unit_rows(first))):
        read = _classes([found[one] for one in alike], mask, batch)
    else:
        read = _embeddings(first.float(), mask)
    if read and (others := [one for one in telling if one not in alike]):
        return replace(read, doubt=f"the metric covers only output{path}, and not output{others[0]}; add model.metric")
    return read


def _classes(scores: list[torch.Tensor], mask: torch.Tensor | None, batch: Batch) -> Answers:
    chosen = [one.argmax(-1).masked_fill(one.isnan().any(-1), NO_CLASS).reshape(len(one), -1) for one in scores]
    first = scores[0].float()
    if len(scores) > 1 or first.dim() == 3:
        return Answers(torch.cat(chosen, 1), mask if len(scores) == 1 else None)
    is_bounded = bool(((first >= 0) & (first <= 1)).all()) and not _are_distributions(first)
    targets = _targets(batch)
    is_other = targets is not None and targets.shape == first.shape and not _are_distributions(targets)
    return Answers(chosen[0], None, first.shape[1], is_bounded, NOT_ONE_CLASS if is_other else None)


def _embeddings(output: torch.Tensor, mask: torch.Tensor | None) -> Answers | None:
    if output.dim() == 3:
        output = (output if mask is None else output.masked_fill(~mask[..., None], 0)).sum(1)
    elif output.dim() > 3:  # a whole map for each row would not fit in memory
        output = output.flatten(1)[:, :: max(1, output[0].numel() // 4099)].clone()
    return Answers(output) if output.dim() == 2 and output.shape[1] > 1 else None


def _targets(batch: Batch) -> torch.Tensor | None:
    given = batch.kwargs.get("labels") if batch.targets is None else batch.targets
    return given.cpu() if isinstance(given, torch.Tensor) else None


def labels(batch: Batch, found: Answers) -> torch.Tensor | None:
    """Return the batch's class labels, if it has one per row. A negative label, such as -100, means unlabelled."""
    if not found.classes or (given := _targets(batch)) is None or given.is_floating_point():
        return None
    return given.reshape(-1, 1) if given.numel() == len(found.values) else None


def _are_distributions(rows: torch.Tensor) -> bool:
    return bool((rows >= 0).all() and ((rows.sum(1) - 1).abs() < 0.02).all())


def _has_unit_rows(tensor: torch.Tensor) -> bool:
    return bool(((tensor.float().norm(dim=-1) - 1).abs() < 0.02).all() and (tensor < 0).any())
