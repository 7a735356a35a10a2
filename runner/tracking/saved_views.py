"""Saved views and links. MLflow does not document their format, so a browser test guards it."""

import json
import time
from typing import Any
from urllib.parse import quote

from runner.records.results import Results
from runner.tracking import names

# Without it, the UI opens in its GenAI view, which shows no runs.
WORKFLOW = "workflowType=machine_learning"
ALL_SWEEPS = "sweeps"  # the view's key; keep_view.js names it too
NAME, CREATED, DURATION = "attributes.`Run Name`", "runDateAndNestInfo", "duration"
COLOUR_KEY = "Blue faster, orange slower, green same, pale inconclusive"
NARROWEST_PX, CHARACTER_PX, PADDING_PX = 42, 7, 22


def view_link(server: str, experiment: str, key: str) -> str:
    return f"{server}/#/experiments/{experiment}/runs?{WORKFLOW}&viewStateShareKey={key}"


def charts_link(server: str, experiment: str, sweep_id: str) -> str:
    return f"{view_link(server, experiment, sweep_id)}&compareRunsMode=CHART"


def page_link(server: str, experiment: str, run_id: str, artifact: str) -> str:
    return f"{server}/#/experiments/{experiment}/runs/{run_id}/artifacts/{quote(artifact)}?{WORKFLOW}"


def sweeps_view() -> tuple[str, str]:
    """The key and value of the experiment tag that lists the sweeps without their cells."""
    state = {"searchFilter": "tags.kind = 'sweep'", "orderByKey": "attributes.start_time", "orderByAsc": False}
    columns = {NAME: 300, CREATED: 140, DURATION: 80, "tags.`answer`": 440}
    return _tag(ALL_SWEEPS, "All sweeps", state | _columns(columns))


def cells_view(results: Results, title: str, sweep_run: str) -> tuple[str, str]:
    """The same for this sweep's cells."""
    # A sweep that was stored without a mean has only the median to show.
    step = "step_ms/mean" if any(cell.step_ms and cell.step_ms.mean for cell in results.cells) else "step_ms/median"
    state = {
        "searchFilter": f"tags.sweep_id = '{results.sweep_id}' and tags.kind = 'cell'",
        "orderByKey": "tags.`position`",  # under the default order, cells are folded into their sweep
        "orderByAsc": True,
        "runsHiddenMode": "SHOW_ALL",
        "runListHidden": True,  # beside the charts, it has room for no more than the start of each name
        "sweepRun": sweep_run,  # for keep_view.js
        "isAccordionReordered": True,  # or the sections are sorted by name, and ours is not first
        "compareRunSections": [
            {"uuid": "answer", "name": COLOUR_KEY, "display": True, "isReordered": True, "columns": 1}
            | {"cardHeight": min(1600, 200 + 18 * len(results.cells))}
        ],
        "compareRunCharts": [_by_cell("speedup/value"), _by_cell(step)],
    }
    return _tag(results.sweep_id, f"{title[:100]} ({results.sweep_id})", state | _columns(_cell_columns(results, step)))


def _cell_columns(results: Results, step: str) -> dict[str, int]:
    """Widths by column. The name repeats the axes, and the times are the sweep's, so these three give way."""
    columns = {NAME: 70 if results.swept else 190, CREATED: NARROWEST_PX, DURATION: NARROWEST_PX}
    numeric = names.numeric_axes(results)
    for key in results.swept:
        longest = max(len(key), *(len(str(cell.axes.get(key))) for cell in results.cells))
        kind = "metrics" if key in numeric else "params"
        columns[f"{kind}.`{names.param_name(key)}`"] = min(180, max(PADDING_PX + CHARACTER_PX * longest, 64))
    columns |= {"tags.`outcome`": 100, "metrics.`speedup/value`": 112, "tags.`interval`": 128}
    columns |= {"metrics.`deviation/error`": 114} if any(cell.differs for cell in results.cells) else {}
    columns |= {"metrics.`metric`": 80} if any(cell.metric is not None for cell in results.cells) else {}
    columns |= {f"metrics.`{step}`": 112}
    return columns | ({"tags.`reason`": 900} if any(cell.reason for cell in results.cells) else {})


def _columns(widths: dict[str, int]) -> dict[str, Any]:
    selected = [column for column in widths if column not in (NAME, CREATED, DURATION)]
    return {"selectedColumns": selected, "columnOrder": list(widths), "columnWidths": widths}


def _tag(key: str, name: str, state: dict[str, Any]) -> tuple[str, str]:
    view = {"name": name, "createdAt": int(time.time() * 1000), "state": json.dumps(state)}
    return f"mlflow.sharedViewState.{key}", json.dumps(view)


def _by_cell(metric: str) -> dict[str, Any]:
    """A dot for each cell. MLflow's bar charts have no labels."""
    return {
        "uuid": metric.replace("/", "-"),
        "type": "SCATTER",
        "xaxis": {"key": metric, "type": "METRIC"},
        "yaxis": {"key": "cell", "type": "PARAM"},
        "metricSectionId": "answer",
        "runsCountToCompare": 100,
        "deleted": False,
        "isGenerated": False,
    }
