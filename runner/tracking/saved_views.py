"""Saved views and links. MLflow does not document their format, so a browser test guards it."""

import json
import time
from typing import Any
from urllib.parse import quote

from runner.records.results import Results
from runner.tracking.names import WARMUP

# Without it, the UI opens in its GenAI view, which shows no runs.
WORKFLOW = "workflowType=machine_learning"


def sweep_link(server: str, experiment: str, sweep_id: str) -> str:
    return f"{server}/#/experiments/{experiment}/runs?{WORKFLOW}&viewStateShareKey={sweep_id}"


def charts_link(server: str, experiment: str, sweep_id: str) -> str:
    return f"{sweep_link(server, experiment, sweep_id)}&compareRunsMode=CHART"


def comparison_link(server: str, runs: list[str], experiments: list[str]) -> str:
    runs_text, experiments_text = (
        quote(json.dumps(list(dict.fromkeys(ids)), separators=(",", ":"))) for ids in (runs, experiments)
    )
    return f"{server}/#/compare-runs?runs={runs_text}&experiments={experiments_text}&{WORKFLOW}"


def saved_view(results: Results, title: str) -> tuple[str, str]:
    """The key and value of the experiment tag that shows this sweep's cells."""
    # A sweep that was stored without a mean has only the median to show.
    step = "step_ms/mean" if any(cell.step_ms and cell.step_ms.mean for cell in results.cells) else "step_ms/median"
    metrics = [step, "speedup/value"]
    metrics += ["deviation/error"] if any(cell.differs for cell in results.cells) else []
    metrics += ["metric"] if any(cell.metric is not None for cell in results.cells) else []
    state = {
        "searchFilter": f"tags.sweep_id = '{results.sweep_id}' and tags.kind = 'cell'",
        "orderByKey": "tags.`position`",  # under the default order, cells are folded into their sweep
        "orderByAsc": True,
        "selectedColumns": [*(f"metrics.`{name}`" for name in metrics), "tags.`verdict`", "tags.`status`"],
        "runsHiddenMode": "SHOW_ALL",
        "isAccordionReordered": True,  # or the sections are sorted by name, and ours is not first
        "compareRunSections": [
            {"uuid": "answer", "name": "This sweep", "display": True, "isReordered": True, "columns": 1}
        ],
        "compareRunCharts": [
            _chart("BAR", "speedup/value"),
            _chart("BAR", step),
            _chart("LINE", WARMUP)
            | {"selectedMetricKeys": [WARMUP], "scaleType": "log", "xAxisKey": "step", "xAxisScaleType": "linear"}
            | {"lineSmoothness": 0, "selectedXAxisMetricKey": "", "range": {}},
        ],
    }
    name = f"{title[:100]} ({results.sweep_id})"
    view = {"name": name, "createdAt": int(time.time() * 1000), "state": json.dumps(state)}
    return f"mlflow.sharedViewState.{results.sweep_id}", json.dumps(view)


def _chart(kind: str, metric: str) -> dict[str, Any]:
    return {
        "uuid": metric.replace("/", "-"),
        "type": kind,
        "metricKey": metric,
        "metricSectionId": "answer",
        "runsCountToCompare": 50,
        "deleted": False,
        "isGenerated": False,
    }
