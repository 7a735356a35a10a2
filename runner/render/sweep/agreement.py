"""What is said about cells' results. A sentence names the cells and the reference that it covers."""

from collections.abc import Iterable, Iterator

from runner.records.grouping import grouped
from runner.records.results import Cell
from runner.records.workloads import kind_of
from runner.render.numbers import LARGEST_SHARE, counted, listed, share

MODE_AXES = ("mode", "bailout_depth", "label")
DOUBTS = {  # by the code of a verdict
    "unchecked": "The results of {} were not checked.",
    "unfit": "{} cannot take the model's place.",
    "other_work": "{} does other work than the baseline.",
    "weak_evidence": "The results of {} are too random to show that they keep to limit.error.",
    "metric_in_doubt": "The metric cannot judge {}.",
    "too_few_rows": "The rows are too few to judge {}.",
}


def warnings(cells: list[Cell], uncompared: Iterable[Cell] = ()) -> list[str]:
    """Warnings about differing or wrong results, to show beside any claim about speed."""
    differing = _by_baseline(cell for cell in cells if cell.ok and cell.differs)
    found = [_how_they_differ(alike, baseline) for baseline, alike in differing.items()]
    found += doubts(cells, uncompared)
    if wrong := [cell for cell in cells if cell.status == "wrong"]:
        found.append(f"{_ways(wrong)} {'is' if len(wrong) == 1 else 'are'} wrong.")
    return found


def doubts(cells: list[Cell], uncompared: Iterable[Cell]) -> list[str]:
    """Warnings about working cells that are not shown to do the baseline's work.

    A cell that could not be compared is named only if it is among `uncompared`, those that a claim is made about.
    """
    found = []
    if named := [cell for cell in uncompared if cell.results_code in ("not_compared", "only_random")]:
        found.append(f"The results of {_ways(named)} could not be compared.")
    for code, sentence in DOUBTS.items():
        if named := [cell for cell in cells if cell.results_code == code]:
            found.append(sentence.format(_ways(named)))
    return found


def _how_they_differ(cells: list[Cell], baseline: str) -> str:
    error = max(cell.deviation.error for cell in cells if cell.deviation)
    if len(cells) == 1:
        return f"The results differ: {_ways(cells)} deviates from {baseline} by {share(error)}."
    size = share(error) if error >= LARGEST_SHARE else f"up to {share(error)}"
    return f"The results differ: {_ways(cells)} deviate from {baseline} by {size}."


def paragraphs(cells: list[Cell]) -> list[str]:
    """Say which results match. Mismatches go in the same paragraph, so that a match is never read alone."""
    working = [cell for cell in cells if cell.ok and not cell.unfit]
    matches = [*_match_eager(working, cells), *_match_baseline(working)]
    found = [" ".join([*matches, *warnings(cells)])] if matches else []
    if random := [kind for kind in ("weights", "inputs") if any(kind in cell.random_data for cell in cells)]:
        figures = "deviations and metrics" if any(cell.metric is not None for cell in cells) else "deviations"
        found.append(f"The {figures} come from random {' and '.join(random)}; real ones can give other figures.")
    return found


def caveats(cell: Cell) -> Iterator[str]:
    """The limits of a cell's checks, each worded to follow "CELL: "."""
    check = cell.check
    if check and not check.compared:
        yield "not checked against eager, since the output holds no tensor that can be reached"
    elif check and check.method == "distribution":
        unrepeatable = "eager does not repeat its own results (state out of reach, or randomness that no seed fixes)"
        why = "results are random" if check.random else unrepeatable
        yield f"{why}, so they were only checked to lie within eager's own spread, which is weak evidence"
    yield from check.caveats if check else ()
    yield from cell.deviation.caveats if cell.deviation and cell.deviation.same else ()
    if cell.unfit:
        yield cell.unfit
    if cell.unchecked:
        yield f"results not checked, since {cell.unchecked}"
    if cell.not_compared:
        yield f"results not compared with the baseline's, since {cell.not_compared}"


def _match_eager(working: list[Cell], cells: list[Cell]) -> Iterator[str]:
    passed = [cell for cell in working if _passed_strictly(cell)]
    if not (checks := [cell.check for cell in passed if cell.check]):
        return
    what = _kinds(check.compared for check in checks)
    reference = "eager with toggle" if "input gradients" in what.lower() else "eager"
    settings = " in the same settings" if _vary_beyond_mode(cells) else ""
    fewest, most = min(check.inputs for check in checks), max(check.inputs for check in checks)
    inputs = ("at least " if fewest < most else "") + counted(fewest, "unseen input")
    inputs = inputs if all(check.unseen for check in checks) else "the one input that there is"
    error = max(check.largest_error or 0 for check in checks)
    size = _size(error, any(check.method == "rounding" for check in checks), [check.tf32_tolerance for check in checks])
    yield f"{what} of {_ways(passed)} match {reference}{settings} on {inputs} ({size})."


def _match_baseline(working: list[Cell]) -> Iterator[str]:
    same = (cell for cell in working if cell.deviation and cell.deviation.same)
    firsts = {cell.group: cell for cell in reversed(working)}
    news = (cell for cell in same if not _passed_strictly(cell) or _vary_beyond_mode([firsts[cell.group], cell]))
    for baseline, matching in _by_baseline(news).items():
        found = [cell.deviation for cell in matching if cell.deviation]
        error = max(deviation.error for deviation in found)
        what = _kinds(deviation.compared for deviation in found)
        size = _size(error, error > 1e-4, [deviation.tf32_tolerance for deviation in found])
        has_one_rank_alone = any(_was_checked_in_one_rank(cell) for cell in matching)
        by_itself = ", in one rank by itself" if has_one_rank_alone else ""
        yield f"{what} of {_ways(matching)} match those of {baseline}{by_itself} ({size})."


def _was_checked_in_one_rank(cell: Cell) -> bool:
    return (cell.setup.ranks or 1) > 1 and not kind_of(cell.setup).is_whole_program


def _passed_strictly(cell: Cell) -> bool:
    return bool(cell.check and cell.check.compared and cell.check.method != "distribution")


def _vary_beyond_mode(cells: list[Cell]) -> bool:
    settings = [{k: v for k, v in cell.axes.items() if k.partition(".")[0] not in MODE_AXES} for cell in cells]
    return any(other != settings[0] for other in settings)


def _by_baseline(cells: Iterable[Cell]) -> dict[str, list[Cell]]:
    return grouped((cell.deviation.baseline if cell.deviation else "", cell) for cell in cells)


def _kinds(compared: Iterable[list[str]]) -> str:
    """The kinds of result, such as outputs, that were compared for every cell."""
    first, *others = compared
    return listed([kind for kind in first if all(kind in other for other in others)] or ["results"], 5).capitalize()


def _size(error: float, is_explained: bool, tf32_tolerances: list[float | None]) -> str:
    explanation = ", which rounding explains" if is_explained else ""
    if tolerance := max(filter(None, tf32_tolerances), default=None):
        explanation += f"; the GPU computes in TF32, so errors up to {tolerance:.0%} pass"
    return f"largest error {error:.0e}{explanation}".replace("e-0", "e-") if error else "exactly"


def _ways(cells: list[Cell]) -> str:
    return listed([cell.way for cell in cells], most=4)
