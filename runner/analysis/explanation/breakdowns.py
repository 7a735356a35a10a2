"""Merging several replicates' tables of layers or operators into one."""

import dataclasses
from collections import Counter
from collections.abc import Iterable
from statistics import median

from runner.records.grouping import grouped
from runner.records.samples import Breakdown, Operator, ReplicateSamples

AGREEMENT = 0.8


def typical_breakdown(replicates: list[ReplicateSamples]) -> Breakdown:
    """Merge the replicates' breakdowns by taking the median of each entry, slowest first."""
    found = [replicate.breakdown for replicate in replicates if replicate.breakdown]
    layers = [
        dataclasses.replace(
            same[0],
            forward_ms=median(layer.forward_ms for layer in same),
            backward_ms=median_of_known(layer.backward_ms for layer in same),
        )
        for same in grouped((layer.module, layer) for one in found for layer in one.layers).values()
    ]
    by_name = grouped((operator.name, operator) for one in found for operator in one.operators)
    operators = [Operator(name, same[0].calls, median(x.own_ms for x in same)) for name, same in by_name.items()]
    shares = grouped(item for one in found for item in one.unattributed.items())
    return Breakdown(
        sorted(layers, key=lambda layer: -(layer.forward_ms + (layer.backward_ms or 0))),
        sorted(operators, key=lambda operator: -operator.own_ms),
        {phase: median(values) for phase, values in shares.items()},
    )


def slowest_backward(replicates: list[ReplicateSamples]) -> str | None:
    """The module that has the longest backward time in every replicate, or in all but one of five."""
    tables = [one.breakdown.layers for one in replicates if one.breakdown and one.breakdown.layers]
    slowest = [max(layers, key=lambda layer: layer.backward_ms or 0) for layers in tables]
    votes = Counter(layer.module for layer in slowest if layer.backward_ms).most_common(1)
    return votes[0][0] if votes and votes[0][1] >= max(2, AGREEMENT * len(tables)) else None


def median_of_known(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None
