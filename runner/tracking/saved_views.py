"""Saved views and links. MLflow does not document their format, so a browser test guards it.

MLflow applies a view only while the address has no filter, and then writes the filter into the address. So a reload or
a copied address shows the user's own columns, and Back those of the view opened last. That is why every view has the
same columns, and a run's name carries its result.
"""

import json
import time
from typing import Any
from urllib.parse import quote, urlencode

from runner.records.results import Results

# Without this parameter, the UI opens in its GenAI view, which shows no runs.
WORKFLOW = "workflowType=machine_learning"
PREFIX, EXPIRES = "mlflow.sharedViewState.", "torchMatrixExpires"
MOST_VIEWS = 100  # each is a tag of the experiment, and the UI loads all of them with every page
ALL_SWEEPS = "sweeps"  # the view's key
NAME, CREATED, DURATION = "attributes.`Run Name`", "runDateAndNestInfo", "duration"
WIDTHS = {  # at 1280 px, MLflow's side panels leave 700
    NAME: 305,
    CREATED: 42,  # it cannot be hidden or moved, and the sweep's id has the date
    "metrics.`step_ms/mean`": 116,
    "tags.`answer`": 400,
    "metrics.`speedup/value`": 125,
    "tags.`sweep_id`": 190,
    DURATION: 80,
}
COLOUR_KEY = "A bar has the colour of its name in the list"


def view_link(server: str, experiment: str, key: str) -> str:
    return f"{server}/#/experiments/{experiment}/runs?{WORKFLOW}&viewStateShareKey={key}"


def cells_link(server: str, experiment: str, sweep_id: str, has_view: bool = True) -> str:
    """Link to a sweep's cells. Without a saved view, they are shown under the user's own columns."""
    if has_view:
        return view_link(server, experiment, sweep_id)
    search = urlencode(_cells_search(sweep_id) | {"orderByAsc": "true"}, quote_via=quote)
    return f"{server}/#/experiments/{experiment}/runs?{WORKFLOW}&{search}"


def page_link(server: str, experiment: str, run_id: str, artifact: str) -> str:
    return f"{server}/#/experiments/{experiment}/runs/{run_id}/artifacts/{quote(artifact)}?{WORKFLOW}"


def compare_link(server: str, runs: list[dict[str, str]]) -> str:
    """Link to MLflow's own page for comparing two runs."""
    ids = {"runs": [run["run"] for run in runs], "experiments": sorted({run["experiment"] for run in runs})}
    query = urlencode({key: json.dumps(found, separators=(",", ":")) for key, found in ids.items()})
    return f"{server}/#/compare-runs?{query}&{WORKFLOW}"


def sweeps_view() -> tuple[str, str]:
    """The key and value of the experiment tag that lists the sweeps without their cells."""
    search = {"searchFilter": "tags.kind = 'sweep'", "orderByKey": "attributes.start_time", "orderByAsc": False}
    return _tag(ALL_SWEEPS, "All sweeps", search)


def cells_view(results: Results, title: str) -> tuple[str, str]:
    """The key and value of the experiment tag that lists this sweep's cells."""
    return _tag(results.sweep_id, f"{title[:100]} ({results.sweep_id})", _cells_search(results.sweep_id), expires=True)


def expired(tags: dict[str, str]) -> list[str]:
    """List the sweeps whose views are not among the newest. Earlier releases' views stay, as their links need them."""
    views = {key.removeprefix(PREFIX): text for key, text in tags.items() if key.startswith(PREFIX) and EXPIRES in text}
    return sorted(views, key=lambda key: -json.loads(views[key])["createdAt"])[MOST_VIEWS:]


def _cells_search(sweep_id: str) -> dict[str, Any]:
    return {
        "searchFilter": f"tags.sweep_id = '{sweep_id}' and tags.kind = 'cell'",
        "orderByKey": "tags.`position`",  # under the default order, cells are folded into their sweep
        "orderByAsc": True,
    }


def _tag(key: str, name: str, search: dict[str, Any], expires: bool = False) -> tuple[str, str]:
    layout = {
        "selectedColumns": [column for column in WIDTHS if column not in (NAME, CREATED, DURATION)],
        "columnOrder": list(WIDTHS),
        "columnWidths": WIDTHS,
        "runsHiddenMode": "SHOW_ALL",
        "isAccordionReordered": True,  # or the sections are sorted by name, and ours is not first
        "compareRunSections": [
            {"uuid": "answer", "name": COLOUR_KEY, "display": True, "isReordered": True, "columns": 1}
        ],
        "compareRunCharts": [_bars("speedup/value"), _bars("step_ms/mean")],
    }
    view = {"name": name, "createdAt": int(time.time() * 1000), "state": json.dumps(search | layout)}
    return PREFIX + key, json.dumps(view | {EXPIRES: True} if expires else view)


def _bars(metric: str) -> dict[str, Any]:
    return {
        "uuid": metric.replace("/", "-"),
        "type": "BAR",
        "metricKey": metric,
        "metricSectionId": "answer",
        "runsCountToCompare": 100,
        "deleted": False,
        "isGenerated": False,
    }
