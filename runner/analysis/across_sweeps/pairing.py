"""Matching the cells of one sweep with those of another."""

from dataclasses import dataclass

from runner.records import settings
from runner.records.grouping import grouped
from runner.records.results import Cell, Results


@dataclass(frozen=True)
class Pairing:
    pairs: list[tuple[Cell, Cell]]
    choice: list[str]  # where a cell has several counterparts: the KEY=VALUE that would pick one in each sweep


def pair(a: Results, b: Results) -> Pairing:
    """Match cells by id, and then the rest by way, ignoring settings in which the two sweeps share no value."""
    in_a, in_b = ({cell.id: cell for cell in results.cells} for results in (a, b))
    runs = [{cell.id: settings.what_runs(cell.setup) for cell in results.cells} for results in (a, b)]
    partners = {id_: id_ for id_ in in_a.keys() & in_b.keys()}
    left = [{id_: own for id_, own in side.items() if id_ not in partners} for side in runs]
    ours, theirs = (settings.values_by_key(side.values()) for side in left)
    swept = dict.fromkeys([*a.swept, *b.swept])
    ways = {"mode", *_compared_keys(a, runs[0]), *_compared_keys(b, runs[1])}
    shared = [key for key in ours | theirs if key in ways or set(ours.get(key, ())) & set(theirs.get(key, ()))]
    alike_a, alike_b = (grouped((tuple(map(own.get, shared)), id_) for id_, own in side.items()) for side in left)
    choice: list[str] = []
    for way, ids in alike_a.items():
        others = alike_b.get(way, [])
        if len(ids) == len(others) == 1:
            partners[ids[0]] = others[0]
        elif others and not choice:
            firsts = left[0][ids[0]], left[1][others[0]]
            values = {
                key: dict.fromkeys(own[key] for own in firsts if key in own) for key in swept if key not in shared
            }
            choice = [f"{key}={','.join(found)}" for key, found in values.items() if found]
    return Pairing([(cell, in_b[partners[cell.id]]) for cell in a.cells if cell.id in partners], choice)


def _compared_keys(results: Results, runs: dict[str, dict[str, str]]) -> set[str]:
    """The settings that vary within a group. Their values say which way a cell is, so they are never ignored."""
    groups = (settings.values_by_key(runs[cell.id] for cell in cells) for _, cells in results.by_group())
    return {key for group in groups for key, values in group.items() if len(values) > 1}
