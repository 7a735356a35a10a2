"""Bringing a record that an earlier release stored up to date as it is read. Other code sees only today's records.

Each function changes a record's parsed JSON in place, and leaves a current record as it is. A field that is simply
missing needs none: it gets its default.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

from runner.records import codec
from runner.records.history import LoggedCell
from runner.records.parts import Mode, Traits
from runner.records.results import Best, Cell, Results, Speedup, StepTime
from runner.records.samples import CellSamples, Inspection
from runner.records.setup import Setup
from runner.records.together import Interval
from runner.shipped import mode_traits

T = TypeVar("T")
Json = dict[str, Any]

# Earlier releases stored these sentences, and no codes beside them.
OTHER_RANDOM_NUMBERS = ("its results vary from run to run", "it draws other random numbers")
LOSSES = {
    "its results could not be checked": "unchecked",
    "it cannot take the model's place": "unfit",
    "its results could not be compared": "not_compared",
    "its results differ": "differs",
    "not evaluated": "not_evaluated",
    "the metric cannot judge it": "metric_in_doubt",
    "too few rows to judge it": "too_few_rows",
    "over limit.latency_ms": "over_latency_limit",
    "over limit.memory_mb": "over_memory_limit",
    "slower": "slower",
    "probably slower": "probably_slower",
    "undecided": "undecided",
    "no time to confirm it": "no_time",
}

# What the first release hashed to mark a sweep as the user's own, in its order.
FIRST_FIELDS = """model mode task measure batch_size requires_grad bailout_depth shapes device precision memory_format
threads label python revision seed layers profile import_paths""".split()  # noqa: SIM905
FIRST_EFFORT = """margin timeout_s templates min_sets max_sets budget_s set_ms turn_ms warmup_s min_rounds warmup_calls
start allow_nonfinite""".split()  # noqa: SIM905


def decode_stored(kind: type[T], data: Any) -> T:
    """Build a record from JSON that any release has stored."""
    return codec.decode(kind, data, _upgrade)


def as_first_marked(setup: Setup) -> Json:
    """The setup without what later releases added at its default, so that their marks on a sweep are the same."""
    mode = {name: value for name, value in codec.plain(setup.mode).items() if name not in ("lossy", "traits")}
    effort = {name: value for name, value in codec.plain(setup.measure).items() if name in FIRST_EFFORT}
    fields = {key: getattr(setup, key) for key in (*FIRST_FIELDS, *setup.non_default_axes)}
    added = {"packages": setup.packages, "lock": setup.lock}
    return fields | {"mode": mode, "measure": effort} | {key: value for key, value in added.items() if value}


def _upgrade(kind: type, data: Json) -> None:
    try:
        for upgrade in UPGRADES.get(kind, ()):
            upgrade(data)
    except (AttributeError, LookupError) as error:
        raise TypeError(f"a {kind.__name__} lacks a part, or has one of the wrong kind: {error}") from error


def _add_whether_it_draws_other_numbers(data: Json) -> None:
    why = data.get("not_compared") or ""
    was_refused = data.get("status") == "wrong" or data.get("over_limit")
    data.setdefault("draws_other_numbers", why.startswith(OTHER_RANDOM_NUMBERS) and not was_refused)


def _add_whether_a_slowdown_is_ruled_out(cell: Json) -> None:
    if cell.get("gate") and cell.get("slowdown_ruled_out") is None:
        cell["slowdown_ruled_out"] = cell["gate"]["low"] >= 1 / (1 + cell["setup"]["measure"]["margin"])


def _split_the_memory_of_the_whole_process(cell: Json) -> None:
    """Earlier releases split only what a cell had added to its process."""
    kinds_mb = cell.get("memory_mb")
    if kinds_mb and cell.get("peak_process_mb") and not cell.get("peak_device_memory_mb"):
        kinds_mb["other"] = max(
            0, cell["peak_process_mb"] - sum(size for kind, size in kinds_mb.items() if kind != "other")
        )


def _add_the_recipes_inputs_to_a_cell(cell: Json) -> None:
    if cell.get("facts"):
        _add_the_recipes_inputs(cell["facts"], cell["environment"] | {"device": cell["axes"]["device"]})
        inputs, task = cell["facts"]["recipe_inputs"], cell["setup"]["task"]["code"]
        if inputs["training"] is None and task in ("inference", "generate", "train", "input_grad"):
            inputs["training"] = task in ("train", "input_grad")


def _add_the_recipes_inputs_to_samples(samples: Json) -> None:
    if samples.get("facts"):
        _add_the_recipes_inputs(samples["facts"], samples["environment"])


def _add_the_recipes_inputs(facts: Json, environment: Json) -> None:
    if facts.get("recipe_inputs"):
        return
    facts["recipe_inputs"] = {
        "resolved": {
            "device": environment.get("device", "cpu"),
            "threads": environment.get("threads", 1),
            "allocator": environment.get("allocator", "system"),
        },
        "batch_sizes": facts.get("batch_sizes", []),
        "training": facts.get("in_training_mode"),
        "call_has_gradients": facts.get("call_has_gradients"),
        "sizes": facts.get("sizes", []),
    }


def _take_todays_traits(mode: Json) -> None:
    """A mode's traits are what this release knows of it, whatever was stored."""
    mode["traits"] = dataclasses.asdict(mode_traits().get(mode["code"], Traits()))


def _add_the_codes_of_losses(best: Json) -> None:
    best.setdefault("lost_codes", {id_: LOSSES.get(why, "dropped") for id_, why in best.get("lost", {}).items()})


def _remove_a_missing_intervals_ends(interval: Json) -> None:
    """Earlier releases stored the interval of a single repeat as one that reaches 5e21 times its value."""
    if isinstance(interval["high"], float) and interval["high"] > 1e15:
        interval.update(low=0, high=None)


def _add_what_the_command_was(cell: Json) -> None:
    """Earlier releases tagged no gate, and the first no search either."""
    cell["in_search"] |= cell["arguments"][:1] in (["bisect"], ["best"])
    cell["in_gate"] |= "gate=true" in cell["arguments"]


def _add_where_it_started(results: Json) -> None:
    """Earlier releases knew that of a script. The folder of the code is the best guess for a model."""
    sources = results.get("sources") or {}
    if not sources.get("started_in") and results["cells"]:
        sources["started_in"] = results["cells"][0]["setup"]["model"]["options"].get("folder", sources.get("root", ""))


def _add_the_allocator(cell: Json) -> None:
    cell["params"].setdefault("env.allocator", "system")


UPGRADES: dict[type, list[Callable[[Json], None]]] = {
    Cell: [
        _add_whether_it_draws_other_numbers,
        _add_whether_a_slowdown_is_ruled_out,
        _add_the_recipes_inputs_to_a_cell,
        _split_the_memory_of_the_whole_process,
    ],
    CellSamples: [_add_the_recipes_inputs_to_samples],
    Inspection: [_add_whether_it_draws_other_numbers],
    Results: [_add_where_it_started],
    Mode: [_take_todays_traits],
    Best: [_add_the_codes_of_losses],
    Speedup: [_remove_a_missing_intervals_ends],
    StepTime: [_remove_a_missing_intervals_ends],
    Interval: [_remove_a_missing_intervals_ends],
    LoggedCell: [_add_what_the_command_was, _add_the_allocator],
}
