"""Grouping logged cells into series, and naming those. A cell's id is not enough: it omits its model's folder."""

from collections import Counter
from collections.abc import Callable
from pathlib import PurePath

from runner.records import settings
from runner.records.grouping import grouped
from runner.records.history import LoggedCell

PLACE_KEYS = ("model.factory", "model.function", "model.path")
NO_AXES = ("env.", "runner_version")


def by_model(cells: list[LoggedCell]) -> dict[str, list[LoggedCell]]:
    """Split the cells of one id into those of each model.

    A model is known by its origin. Without one, as outside git, a path that recurs names it. A path that is new in
    each sweep, as in CI, says nothing, so the path as it was typed does.
    """
    origins = {_place(cell.params): cell.origin for cell in cells if cell.origin}
    only_origin = next(iter(origins.values())) if len(set(origins.values())) == 1 else ""
    uses = Counter(_place(cell.params) for cell in cells)

    def model(cell: LoggedCell) -> str:
        place = _place(cell.params)
        if known := cell.origin or origins.get(place) or (place if uses[place] > 1 else ""):
            return known
        typed = _place(settings.typed(cell.arguments))
        typed = "" if PurePath(typed).is_absolute() else typed
        return only_origin if only_origin.endswith(typed) else typed

    return grouped((model(cell), cell) for cell in cells)


def machine(cell: LoggedCell) -> str | None:
    """Describe the cell's kind of machine, or None if it never ran. Host names change nightly in a cluster or CI."""
    if "env.cpu" not in cell.params:
        return None
    gpu, cpu, cores = (cell.params.get(f"env.{key}", "null") for key in ("gpu", "cpu", "usable_cores"))
    if gpu != "null":
        return f"{gpu} with {cpu}"
    return f"{cpu}, 1 core" if cores == "1" else f"{cpu}, {cores} cores"


def works(latest: list[tuple[str, LoggedCell]]) -> list[str]:
    """Return a title for each series, given its model and latest cell. Equal titles get more detail."""
    found = [_work(cell) for _, cell in latest]

    def tell_apart(alike_in: Callable[[int], object], words_for: Callable[[list[int]], list[str]]) -> None:
        for indices in grouped((alike_in(index), index) for index in range(len(latest))).values():
            words = words_for(indices)
            if len(set(words)) > 1:
                for index, own in zip(indices, words, strict=True):
                    if own:
                        found[index] += f" · {own}"

    def whole(index: int) -> object:
        return found[index], latest[index][1].name, machine(latest[index][1])

    tell_apart(found.__getitem__, lambda indices: [latest[index][0] for index in indices])
    tell_apart(whole, lambda indices: _typed_differences([latest[index][1] for index in indices]))
    tell_apart(whole, lambda indices: [f"cell {latest[index][1].cell_id[:6]}" for index in indices])
    return found


def _typed_differences(cells: list[LoggedCell]) -> list[str]:
    """For each cell, the axes and typed options of the model in which it differs from the others."""
    typed = [
        {k: v for k, v in settings.typed(cell.arguments).items() if k.startswith("model.") and k not in PLACE_KEYS}
        | {key: value for key, value in cell.params.items() if key not in PLACE_KEYS and not key.startswith(NO_AXES)}
        for cell in cells
    ]
    differing = {key for one in typed for key in one if any(other.get(key) != one[key] for other in typed)}
    return [" ".join(f"{key}={value}" for key, value in one.items() if key in differing) for one in typed]


def _work(cell: LoggedCell) -> str:
    get = cell.params.get
    model = get("model.name") or PurePath(_place(cell.params)).name or get("model", "")
    batch = f" · batch {get('batch_size')}" if get("batch_size") else ""
    return f"{model} · {get('task')}{batch}"


def _place(values: dict[str, str]) -> str:
    return next((values[key] for key in PLACE_KEYS if key in values), "")
