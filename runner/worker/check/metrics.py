"""What can be scored in an output without the user's code: classes, embeddings, or else plain values."""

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
UNKNOWN_KIND = "nothing shows what the output is; add model.output=classes, embedding or values, or model.metric"
MOST_VALUES = 4099  # of a row, since a whole map for each would not fit in memory
LIKELIEST = 32  # classes of a row that are kept; any other counts as surely wrong
TOKENS = {
    "mean": "the tokens' mean",
    "cls": "the first token",
    "lasttoken": "the last token",
    "max": "the tokens' maximum",
}


@dataclass(frozen=True)
class Answers:
    """A model's answers for the rows of a batch."""

    values: torch.Tensor  # for each row: its classes, its embedding, or plain values by place and column
    counted: torch.Tensor | None = None  # which of those classes are not of padding
    classes: int | None = None  # the number of classes, if each row has one class
    is_like_a_sigmoid: bool = False  # as the logits of a few rows can be by chance
    may_be_binary: bool = False  # one number a row, which labels of 0 and 1 would show to be a classifier's score
    doubt: str | None = None  # why these answers may not cover the whole output
    likeliest: torch.Tensor | None = None  # if each row has one class: its likeliest ones, in order
    probabilities: torch.Tensor | None = None  # of those
    vector: str | None = None  # what an embedding is, in words
    further: tuple[torch.Tensor, ...] = ()  # the output's other embeddings

    @property
    def are_plain_values(self) -> bool:
        return self.values.dim() == 3

    def against(self, other: "Answers") -> torch.Tensor:
        """Return each row's agreement with `other`: the share of equal classes, or the cosine of the embeddings."""
        if self.values.shape != other.values.shape:
            return torch.zeros(len(other.values))
        if self.values.is_floating_point():
            pairs = zip((self.values, *self.further), (other.values, *other.further), strict=False)
            return torch.stack([cosines(*pair) for pair in pairs]).amin(0)
        counted = torch.ones_like(self.values) if other.counted is None else other.counted
        differs = self.values != other.values
        return 1 - (differs * counted).sum(1).double() / counted.sum(1).clamp_min(1)


def answers(
    output: object, batch: Batch, rows: int, kind: str | None = None, pooling: str | None = None
) -> Answers | None:
    """Read an output as the `kind` that the user or the model's library says, or else as it shows itself to be.

    `pooling` is how the library makes an embedding: one of TOKENS, or the name of the output that is one.
    """
    given = {path: one for path, one in leaves(output) if is_tensor(one) and one.dim()}
    found = {path: one.detach().cpu() for path, one in given.items() if len(one) == rows}
    if not found:
        return None
    telling = [path for path in found if not BYPRODUCT.search(path)]
    named = [path for path in found if "logits" in path]
    ready = [path for path in found if pooling and path == f"[{pooling!r}]"]
    path = (ready or named or telling or list(found))[0]
    first, mask = found[path], token_mask(batch)
    mask = mask if mask is not None and first.shape[:2] == mask.shape else None
    alike = [one for one in named if found[one].shape == first.shape] or [path]  # as an answer's start and end
    may_be_binary = kind != "values" and first[0].numel() == 1
    kind = kind or evident_kind(path, first, _targets(batch))
    if not first.is_floating_point():
        read: Answers | None = Answers(first.reshape(rows, -1).long())
    elif kind == "classes" and first.dim() > 3 and first.shape[1] > 1:  # one for each pixel
        read = Answers(_sampled(first.argmax(1).flatten(1)))
    elif kind == "classes" and first.dim() in (2, 3) and first.shape[-1] > 1:
        read = _classes([found[one] for one in alike], mask, batch)
    elif kind == "embedding":
        read = _embeddings(first.float(), mask, pooling, _name(path))
    else:
        read = Answers(_by_column(first, mask), may_be_binary=may_be_binary, doubt=None if kind else UNKNOWN_KIND)
        alike = [path]
    vectors = [one for one in found if one != path and EMBEDDING.search(one) and _is_a_vector(found[one])]
    if read and vectors and not pooling:  # nothing says which of the outputs will be used
        vector = read.vector and f"the worst of {' and '.join([read.vector, *map(_name, vectors)])}"
        read = replace(read, further=tuple(found[one].float() for one in vectors), vector=vector)
    if read and (others := [one for one in given if not BYPRODUCT.search(one) and one not in alike]):
        return replace(read, doubt=f"the metric covers only output{path}, and not output{others[0]}; add model.metric")
    return read


def _name(path: str) -> str:
    return path.strip(".[']") or "the output"


def _is_a_vector(output: torch.Tensor) -> bool:
    return output.dim() == 2 and output.is_floating_point()


def cosines(ours: torch.Tensor, theirs: torch.Tensor) -> torch.Tensor:
    cosines = torch.cosine_similarity(ours.double(), theirs.double()).nan_to_num(0)
    return cosines.masked_fill((ours == theirs).all(1), 1)


def evident_kind(path: str, output: torch.Tensor, targets: torch.Tensor | None = None) -> str | None:
    if output[0].numel() == 1:
        return "values"
    if "logits" in path:
        return "classes"
    if EMBEDDING.search(path):
        return "embedding"
    if output.dim() == 2 and any(map(_are_distributions, (output.float(), output.float().exp()))):
        return "classes"
    if targets is not None and not targets.is_floating_point() and _has_a_label_for_each(output, targets):
        return "classes"
    if targets is not None and targets.shape == output.shape:
        is_one_hot_or_several = bool(((targets == 0) | (targets == 1)).all())
        return "classes" if output.dim() == 2 and is_one_hot_or_several else "values"
    return "embedding" if _has_unit_rows(output) else None


def _has_a_label_for_each(output: torch.Tensor, targets: torch.Tensor) -> bool:
    """Whether the targets can be classes of the rows, the tokens or the pixels."""
    scores_along = 1 if output.dim() > 3 else -1
    classes = output.shape[scores_along]
    return targets.numel() * classes == output.numel() and not _has_unit_rows(output)


def _by_column(output: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
    """Arrange values by row, place and column. Columns are the channels of a map, or else the shorter dimension."""
    output = output.float()
    if output.dim() < 3:
        return output.reshape(len(output), 1, -1)
    if mask is not None:  # padding takes the values of a row's first token
        output = output.flatten(2)
        output = output.where(mask[..., None].bool(), output[torch.arange(len(output)), mask.int().argmax(1), None])
    elif output.dim() > 3 or output.shape[1] < output.shape[2]:
        output = output.flatten(2).transpose(1, 2)
    places = torch.linspace(0, output.shape[1] - 1, max(1, MOST_VALUES // output.shape[2])).long()
    return output[:, places]


def _sampled(rows: torch.Tensor) -> torch.Tensor:
    return rows[:, :: max(1, rows.shape[1] // MOST_VALUES)].clone()


def _classes(scores: list[torch.Tensor], mask: torch.Tensor | None, batch: Batch) -> Answers:
    if _has_classes_before_places(scores[0], batch):
        scores = [one.transpose(1, 2) for one in scores]
    chosen = [one.argmax(-1).masked_fill(one.isnan().any(-1), NO_CLASS).reshape(len(one), -1) for one in scores]
    first = scores[0].float()
    if len(scores) > 1 or first.dim() == 3:
        return Answers(torch.cat(chosen, 1), mask if len(scores) == 1 else None)
    is_bounded = bool(((first >= 0) & (first <= 1)).all()) and not _are_distributions(first)
    targets = _targets(batch)
    is_other = targets is not None and targets.shape == first.shape and not _are_distributions(targets)
    found = Answers(chosen[0], None, first.shape[1], is_bounded, doubt=NOT_ONE_CLASS if is_other else None)
    top = (first if _are_distributions(first) else first.softmax(1)).nan_to_num(0).topk(min(LIKELIEST, first.shape[1]))
    return replace(found, likeliest=top.indices, probabilities=top.values)


def _has_classes_before_places(scores: torch.Tensor, batch: Batch) -> bool:
    """Whether they are laid out as a convolution gives them. The targets' shape shows that, or else the inputs'."""
    targets = _targets(batch)
    shapes = [one.shape for one in (batch.tensors if targets is None else [targets]) if one.dim() > 1]
    if scores.dim() != 3 or any(shape[1] == scores.shape[1] for shape in shapes):
        return False
    return any(shape[-1] == scores.shape[2] for shape in shapes)


def _embeddings(output: torch.Tensor, mask: torch.Tensor | None, pooling: str | None, name: str) -> Answers | None:
    if output.dim() == 3 and mask is not None and pooling in TOKENS:
        from runner.ways.processing.answers import pooled  # it needs NumPy, as the model's library does

        output = torch.from_numpy(pooled(output.numpy(), mask.cpu().numpy(), pooling))
        name = f"{TOKENS[pooling]} of {name}"
    elif output.dim() == 3:
        output = (output if mask is None else output.masked_fill(~mask[..., None], 0)).sum(1)
        name = f"{TOKENS['mean']} of {name}"
    elif output.dim() > 3:
        output = _sampled(output.flatten(1))
    return Answers(output, vector=name) if output.dim() == 2 and output.shape[1] > 1 else None


def _targets(batch: Batch) -> torch.Tensor | None:
    given = batch.kwargs.get("labels") if batch.targets is None else batch.targets
    return given.cpu() if isinstance(given, torch.Tensor) else None


def labels(batch: Batch, found: Answers) -> torch.Tensor | None:
    """Return the batch's class labels, if it has one per row; for plain values, its targets if it has such."""
    if found.are_plain_values:
        given = _targets(batch)
        is_alike = given is not None and found.values.shape[1] == 1 and given.numel() == found.values.numel()
        return given.float().view_as(found.values) if given is not None and is_alike else None
    if not found.classes or (given := _targets(batch)) is None or given.is_floating_point():
        return None
    return given.reshape(-1, 1) if given.numel() == len(found.values) else None


def _are_distributions(rows: torch.Tensor) -> bool:
    return bool((rows >= 0).all() and ((rows.sum(1) - 1).abs() < 0.02).all())


def _has_unit_rows(tensor: torch.Tensor) -> bool:
    return bool(((tensor.float().norm(dim=-1) - 1).abs() < 0.02).all() and (tensor < 0).any())
