"""Does the interval of a metric's drop hold the true drop? Rows are drawn, and go through the real pairing."""

import itertools
from collections.abc import Iterator
from typing import Any

import torch

from benchmarks.rows import Figure, Row
from runner.analysis.accuracy.evaluation import evaluation
from runner.worker.check.metrics import Answers
from runner.worker.check.scores import Run, Scored, paired

ROWS_DRAWN = (100, 500, 2000)
LOST_AND_GAINED = ((0.001, 0), (0.006, 0), (0.015, 0.005), (0.03, 0.03), (0.1, 0.02))
KINDS = ("accuracy", "agreement", "metric", "cosine")
BATCH, DRAWS, TARGET = 20, 1000, 0.93


def coverage(kind: str, rows: int, lost: float, gained: float, draws: int = DRAWS) -> float:
    generator, held = torch.Generator().manual_seed(0), 0
    for _ in range(draws):
        cell, baseline, truth = _drawn(kind, torch.rand(rows, generator=generator), lost, gained)
        found = evaluation(paired(cell, baseline, set()))
        assert found.name == kind and found.low is not None and found.high is not None
        held += found.low <= truth <= found.high
    return held / draws


def _drawn(kind: str, chance: torch.Tensor, lost: float, gained: float) -> tuple[Run, Run, float]:
    rows = len(chance)
    if kind == "cosine":  # each row's loss is exponential, as skewed as those of quantized embeddings
        cosines = 1 + lost * torch.log1p(-chance).double()
        ours = torch.stack([cosines, (1 - cosines.square()).clamp_min(0).sqrt()], 1)
        theirs = torch.tensor([[1.0, 0]]).double().expand(rows, 2)
        return {0: Scored(rows, None, Answers(ours), None)}, {0: Scored(rows, None, Answers(theirs), None)}, lost
    # The right class is 0, and a tenth of the rows are wrong on both sides.
    sides = [
        (is_wrong | (chance > 0.9)).long()[:, None]
        for is_wrong in (chance < lost, (chance >= lost) & (chance < lost + gained))
    ]
    if kind == "metric":
        cell, baseline = (
            {n: Scored(BATCH, 1 - float(part.double().mean()), None, None) for n, part in enumerate(side.split(BATCH))}
            for side in sides
        )
        return cell, baseline, lost - gained
    labels = torch.zeros(rows, 1).long() if kind == "accuracy" else None
    cell, baseline = ({0: Scored(rows, None, Answers(side), labels)} for side in sides)
    return cell, baseline, lost - gained if kind == "accuracy" else lost + gained


def _trial(number: int) -> list[dict[str, Any]]:
    cases = itertools.product(ROWS_DRAWN, LOST_AND_GAINED)
    kind = KINDS[number]
    return [{"kind": kind, "rows": rows, "held": coverage(kind, rows, *rates)} for rows, rates in cases]


def _summary(found: list[dict[str, Any]]) -> Iterator[Figure]:
    for kind in dict.fromkeys(one["kind"] for one in found):
        held = [one["held"] for one in found if one["kind"] == kind]
        measured = f"{min(held):.1%} at worst, {sum(held) / len(held):.1%} over {len(held)} cases of {DRAWS:,} draws"
        yield Figure(f"{kind}: the interval holds the truth", measured, f"{TARGET:.0%}", min(held) >= TARGET)


ROWS = {"metric_interval": Row(_trial, _summary, trials=len(KINDS), short_trials=1)}
