"""The params and metrics that a sweep and its cells are logged under."""

import json
import math
import re
from typing import Any

from runner.analysis.across_sweeps.machines import tabulate
from runner.records import settings
from runner.records.axes import name_prefix, spelled
from runner.records.codec import plain
from runner.records.environments import without_packages
from runner.records.grouping import grouped
from runner.records.results import Cell, Results
from runner.records.workloads import kind_of

LONGEST_PARAM = 6000
PLAIN_METRICS = (
    *("samples_per_s", "tokens_per_s", "prepare_ms", "startup_ms", "warm_start_ms", "break_even_steps"),
    *("peak_memory_mb", "peak_device_memory_mb", "peak_device_reserved_mb", "peak_process_mb", "replicates"),
)
DEVIATION_METRICS = ("error", "cosine", "top1", "metric")
EVALUATION_METRICS = ("rows", "value", "baseline", "drop", "low", "high", "agreement", "neighbours", "same_top_token")
WORK_METRICS = ("flops", "flops_per_s", "ceiling_flops_per_s", "share_of_ceiling")
MACHINE_METRICS = ("step_ms", "samples_per_s", "p99_ms", "metric")
WARMUP = "warmup/call_ms"


def cell_params(cell: Cell) -> dict[str, str]:
    _, has_batch_size = kind_of(cell.setup).describe_work(cell.setup)
    axes = {key: value for key, value in cell.axes.items() if key != "batch_size" or has_batch_size}
    return _params(axes | {"cell": cell.name, "seed": cell.setup.seed, "env": without_packages(cell.environment)})


def sweep_params(results: Results, command: str) -> dict[str, str]:
    git = {"git": results.git} if results.git else {}
    environments = [_params({"env": without_packages(cell.environment)}) for cell in results.cells if cell.environment]
    values = grouped(item for environment in environments for item in environment.items())
    shared = {key: " | ".join(dict.fromkeys(found))[:LONGEST_PARAM] for key, found in values.items()}
    asked = settings.values_by_key(settings.of_cell(cell.setup) for cell in results.cells)
    config = {f"config.{key}": ",".join(found) for key, found in asked.items()}
    # MLflow's page for two runs cannot tell noise from change, and shows this param near its top.
    compare = f"torch-matrix ui {results.sweep_id} OTHER_ID"
    own = {"command": command, "compare": compare, "runner_version": results.runner_version}
    return _params(own | config | git) | shared


def numeric_axes(results: Results) -> list[str]:
    """The swept axes whose values are all numbers. MLflow sorts params as text, so these are metrics too."""

    def is_numeric(key: str) -> bool:
        return {type(cell.axes.get(key)) for cell in results.cells} <= {int, float, type(None)}

    return [key for key in results.swept if is_numeric(key)]


def axis_metrics(cell: Cell, keys: list[str]) -> dict[str, float]:
    return {param_name(key): cell.axes[key] for key in keys if cell.axes.get(key) is not None}


def param_name(text: str) -> str:
    return re.sub(r"[^\w .-]|\.(?=\.)", "_", text)


def cell_metrics(cell: Cell) -> dict[str, float]:
    metrics = {f"deviation/{name}": getattr(cell.deviation, name, None) for name in DEVIATION_METRICS}
    metrics["metric"] = cell.metric
    metrics |= {f"evaluation/{name}": getattr(cell.evaluation, name, None) for name in EVALUATION_METRICS}
    if cell.step_ms:
        metrics |= {name: getattr(cell, name) for name in PLAIN_METRICS}
        metrics |= {f"step_ms/{name}": value for name, value in plain(cell.step_ms).items()}
        metrics |= {f"speedup/{name}": getattr(cell.speedup, name, 1.0) for name in ("value", "low", "high")}
        metrics |= {f"phase_ms/{param_name(name)}": value for name, value in cell.phases_ms.items()}
        metrics |= {f"phase_speedup/{param_name(name)}": speedup.value for name, speedup in cell.phase_speedups.items()}
        metrics["epoch_s"] = cell.epoch and cell.epoch.seconds
        if cell.generation:
            metrics |= {f"generation/{name}": value for name, value in plain(cell.generation).items()}
        metrics |= {f"work/{name}": getattr(cell.work, name, None) for name in WORK_METRICS}
        metrics |= {f"memory_mb/{kind}": size for kind, size in cell.memory_mb.items()}
        for name in "efficiency", "synchronizing_ms":
            metrics[f"scaling/{name}"] = getattr(getattr(cell.scaling, name, None), "value", None)
        metrics["largest_error"] = cell.check and cell.check.largest_error
    return {name: rounded(value) for name, value in metrics.items() if value not in (None, math.inf)}


def sweep_metrics(results: Results) -> dict[str, float]:
    metrics = _by_machine(results) if "host" in results.swept else {}
    for cell in results.cells:
        if cell.step_ms:
            metrics[f"step_ms/{cell_key(cell)}"] = rounded(cell.step_ms.deciding)
            metrics[f"speedup/{cell_key(cell)}"] = rounded(cell.relative_speed)
        if cell.speedup:  # a cell's name has only what was swept, so the rows line up when the work differs
            key = f"by_way/{param_name(cell.name)[:200]}"
            names = ("value", "low", "high") if cell.speedup.low else ("value",)
            metrics |= {f"{key}/{name}": rounded(getattr(cell.speedup, name)) for name in names}
        if cell.deviation and cell.differs:
            metrics[f"deviation/{cell_key(cell)}"] = rounded(cell.deviation.error)
    return metrics


def _by_machine(results: Results) -> dict[str, float]:
    """The figures of each machine's best way."""
    works, metrics = tabulate([("", results)], {}).works, dict[str, float]()
    for work in works:
        for row in work.rows:
            name = param_name(f"{row.machine} {work.work}" if len(works) > 1 else row.machine)[:200]
            figures = {key: getattr(row, key) for key in MACHINE_METRICS}
            metrics |= {f"machine_{key}/{name}": rounded(value) for key, value in figures.items() if value is not None}
    return metrics


def cell_key(cell: Cell) -> str:
    """Return a metric key that is the same for a cell in every sweep. Its name depends on what else was swept."""
    setup = cell.setup
    model = setup.model.options.get("name") or setup.model.name
    words = [model, setup.task.name, f"b{setup.batch_size}", setup.mode.name]
    words += [f"depth {setup.bailout_depth}"] if isinstance(setup.bailout_depth, int) else []
    words.append(setup.requires_grad)
    keys = (key for key, axis in setup.non_default_axes.items() if axis.in_mlflow_key)
    words += [f"{name_prefix(key)}{spelled(getattr(setup, key))}" for key in keys]
    return f"{param_name(' '.join(words).replace('/', ' '))[:200]} {cell.id[:6]}{cell.id[12:]}"


def rounded(value: float) -> float:
    """Round a float to six significant digits, since MLflow's tables show every digit."""
    return float(value) if isinstance(value, int) else float(f"{value:.6g}")


def _params(values: dict[str, Any]) -> dict[str, str]:
    flat = settings.flattened(values).items()
    return {param_name(key): (one if isinstance(one, str) else json.dumps(one))[:LONGEST_PARAM] for key, one in flat}
