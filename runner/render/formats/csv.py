"""One row for each cell."""

import csv
import io
import math
from typing import Any

from runner.records.codec import plain
from runner.records.results import Cell, Results

STEP_FIELDS = ("median", "low", "high", "p90", "p99")
SPEEDUP_FIELDS = ("baseline", "value", "low", "high", "verdict")
DEVIATION_FIELDS = ("error", "same", "cosine", "top1", "metric", "baseline")
PLAIN_FIELDS = (
    *("replicates", "samples_per_s", "prepare_ms", "startup_ms", "break_even_steps"),
    *("peak_memory_mb", "peak_device_memory_mb"),
)
METRIC_FIELDS = ("name", "rows", "value", "baseline", "drop", "low", "high", "doubt", "agreement", "neighbours")
WORK_FIELDS = ("flops", "flops_per_s", "ceiling_flops_per_s", "share_of_ceiling", "bottleneck")
ENVIRONMENT_FIELDS = ("torch", "cuda", "driver", "gpu", "cpu")


def render(results: Results) -> str:
    return as_text([row(cell) | {"machine": cell.machine} for cell in results.cells])


def as_text(rows: list[dict[str, Any]]) -> str:
    text = io.StringIO()
    columns = list(dict.fromkeys(column for each in rows for column in each))
    writer = csv.writer(text)
    writer.writerow(map(_escape_formula, columns))
    writer.writerows([_escape_formula(each.get(column)) for column in columns] for each in rows)
    return text.getvalue()


def row(cell: Cell) -> dict[str, Any]:
    found = {
        **{name: plain(cell)[name] for name in ("id", "group", "name", "status", "reason")},
        **cell.axes,
        **{f"step_ms.{name}": getattr(cell.step_ms, name, None) for name in STEP_FIELDS},
        **{f"speedup.{name}": getattr(cell.speedup, name, None) for name in SPEEDUP_FIELDS},
        **{name: getattr(cell, name) for name in PLAIN_FIELDS},
        **{f"call_{n + 1}_ms": next(iter(cell.first_calls_ms[n:]), None) for n in range(3)},
        "findings": " ".join(finding.code for finding in cell.findings),
        **{f"env.{name}": cell.environment.get(name) for name in ENVIRONMENT_FIELDS},
        **{f"deviation.{name}": getattr(cell.deviation, name, None) for name in DEVIATION_FIELDS},
        "metric": cell.metric,
        "step_ms.mean": cell.step_ms and cell.step_ms.mean,
        **({"step_ms.steps": cell.step_ms.steps} if cell.step_ms and cell.step_ms.steps else {}),
        **({"tokens_per_s": cell.tokens_per_s} if cell.tokens_per_s else {}),
        **({f"evaluation.{name}": getattr(cell.evaluation, name) for name in METRIC_FIELDS} if cell.evaluation else {}),
        **{f"generation.{name}": value for name, value in (plain(cell.generation) if cell.generation else {}).items()},
        **{f"phases_ms.{name}": value for name, value in cell.phases_ms.items()},
        **({f"work.{name}": getattr(cell.work, name) for name in WORK_FIELDS} if cell.work else {}),
        **({"epoch.seconds": cell.epoch.seconds} if cell.epoch else {}),
        **({"peak_process_mb": cell.peak_process_mb} if cell.peak_process_mb else {}),
        **{f"memory_mb.{kind}": size for kind, size in cell.memory_mb.items()},
    }
    return {name: None if value == math.inf else value for name, value in found.items()}  # one repeat has no interval


def _escape_formula(value: Any) -> Any:
    """Quote text that starts like a formula, which a spreadsheet would otherwise run."""
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r\n")) else value
