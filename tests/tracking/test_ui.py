"""MLflow's own pages in Chromium, in a new profile at 1280 px. `ui` runs the stock server. What matters must show."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
from dataclasses import replace

import pytest
import requests
from playwright.sync_api import expect

from runner.engine import outputs
from runner.records.sources import Sources
from runner.storage.folder import SweepFolder
from runner.tracking.saved_views import cells_link
from runner.tracking.tracker import QUIET_MLFLOW, Tracker
from runner.tracking.ui_server import LIGHT_SERVER
from tests.support.project import wait_until
from tests.support.records import planned
from tests.support.scripted import ScriptedTestbed, measured

MODES = "mode=eager,trace,script"
MATRIX = "model=simple_net,pointwise_mlp", "batch_size=4,32", MODES, "bailout_depth=default,0"
# The settings, script's step in ms against 10, the commit and torch's version.
SWEEPS = {
    "first": ((MODES,), 6.25, "a", "2.13.0"),
    "batch": ((MODES, "batch_size=64"), 9, "a", "2.13.0"),
    "later": ((MODES,), 12, "b", "2.14.1"),
    "large": (MATRIX, 8, "b", "2.14.1"),
}
IDS = {name: f"20260101-00000{number}-abcdef" for number, name in enumerate(SWEEPS)}
LONG_REASON = "on unseen inputs it disagrees with eager in outputs at call 3; tracing froze a value at net.py:20"


def scripted(name):
    arguments, script_ms, commit, torch = SWEEPS[name]
    testbed = ScriptedTestbed(lambda cell, call: script_ms if "script" in cell else 10, jitter=0.002)
    results = measured(planned(*arguments, "measure=quick"), testbed)
    cells = [replace(cell, environment=cell.environment | {"torch": torch}) for cell in results.cells]
    if name == "large":
        cells[1] = replace(cells[1], status="wrong", reason=LONG_REASON, step_ms=None, speedup=None)
    code = {"git": {"commit": commit * 40, "dirty": False}, "sources": Sources(files={"net.py": commit})}
    return replace(results, sweep_id=IDS[name], cells=cells, **code)


@pytest.fixture(scope="module")
def links(shared_project):
    """What `ui` prints for two sweeps, named by their ids."""
    with Tracker(f"sqlite:///{shared_project.path / 'mlflow.db'}") as tracker:
        for name in SWEEPS:
            results, folder = scripted(name), SweepFolder(shared_project.path / "elsewhere" / name)
            folder.jobs.mkdir(parents=True)
            outputs.write_all(results, folder)
            outputs.log(tracker, results, folder, "torch-matrix")
    process = shared_project.start("ui", IDS["first"], "elsewhere/later", "--port", 0)
    yield dict(process.stdout.readline().split() for _ in range(2))
    process.send_signal(signal.SIGINT)
    shared_project.finish(process)
    wait_until(lambda: not shared_project.processes(), 10)


@pytest.fixture
def view(links, page):
    page.set_viewport_size({"width": 1280, "height": 800})
    expect.set_options(timeout=30_000)
    runs = f"{links['Both'].partition('#')[0]}#/experiments/1/runs?workflowType=machine_learning"
    return lambda key, more="": page.goto(f"{runs}&viewStateShareKey={IDS.get(key, key)}{more}")


def assert_starts_on_screen(page, start):
    """The text's start is neither scrolled away, nor covered, nor cut short by an ellipsis."""
    found = page.get_by_text(re.compile(f"^{re.escape(start)}")).first
    expect(found).to_be_in_viewport()
    is_on_top = """(one, length) => {
        const range = document.createRange(), text = document.createTreeWalker(one, NodeFilter.SHOW_TEXT).nextNode();
        range.setStart(text, length - 1), range.setEnd(text, length);
        const box = range.getBoundingClientRect();
        return one.contains(document.elementFromPoint(box.right - 1, box.top + box.height / 2));
    }"""
    wait_until(lambda: found.evaluate(is_on_top, len(start)), 10)


def headers(page):
    return set(page.get_by_role("columnheader").all_inner_texts())


def test_the_cells_show_their_results_also_after_a_reload(view, page):
    view("large")
    assert_starts_on_screen(page, "1.25× ★ batch 4 simple_net · script")
    expect(page.get_by_role("columnheader", name="step_ms/mean").first).to_be_in_viewport(ratio=1)
    assert_starts_on_screen(page, "wrong at net.py:20")
    assert_starts_on_screen(page, "1.25 [")
    page.reload()
    for name in "1.25× ★ batch 4", "WRONG batch 4", "baseline batch 4":  # MLflow has narrowed the names again
        assert_starts_on_screen(page, name)
    page.get_by_role("link", name="baseline batch 4").first.click()
    page.goto(page.get_by_role("link", name="Report", exact=True).evaluate("link => link.href"))  # it opens a new tab
    expect(page.frame_locator("iframe").get_by_text(LONG_REASON).first).to_be_attached()


def test_a_link_without_a_view_shows_that_sweeps_cells(view, page):
    view("sweeps")
    server, experiment = re.fullmatch(r"(.*)/#/experiments/(\d+)/.*", page.url).groups()
    page.goto("about:blank")
    page.goto(cells_link(server, experiment, IDS["first"], has_view=False))
    expect(page.get_by_text("3 matching runs")).to_be_visible()


def test_a_second_link_and_back_show_each_views_rows_under_the_same_columns(view, page):
    view("first")
    assert_starts_on_screen(page, "1.60× script ★")
    own = headers(page)
    view("sweeps")
    for name in "1.60× script · squeezenet1_0", "1.11× script · batch 64 squeezenet1_0", "no gain shown":
        assert_starts_on_screen(page, name)
    page.go_back()
    assert_starts_on_screen(page, "1.60× script ★")
    expect(page.get_by_text("faster, the best here")).to_be_in_viewport()
    assert headers(page) == own
    expect(page.get_by_text("batch 64")).to_have_count(0)


def test_the_charts_stand_beside_the_names(view, page):
    view("first", "&compareRunsMode=CHART")
    assert_starts_on_screen(page, "1.60× script ★")
    expect(page.locator(".js-plotly-plot").first.locator(".bartext")).to_have_text(["1.60", "1.00", "1.00"])


def test_two_ticked_sweeps_line_up_and_name_what_changed(view, page):
    view("sweeps")
    for name in "1.60× script · squeezenet1_0", "batch 64":
        index = page.get_by_role("row").filter(has_text=name).first.get_attribute("row-index")
        page.locator(f'[row-index="{index}"] input[type=checkbox]').first.check()
    page.get_by_role("button", name="Compare", exact=True).click()
    keys, values = (page.get_by_role("grid").nth(index) for index in (0, 1))
    expect(keys).to_have_text(re.compile(r"^by_way/script/highby_way/script/lowby_way/script/value"))
    expect(values).to_have_text(
        re.compile(r"^(1\.[4-7]\d*1\.[01]\d*){2}1\.(6|59)\d*1\.1")
    )  # A and B in each of those rows
    page.get_by_text("Show diff only").first.click()
    expect(page.get_by_role("row").filter(has_text="config.")).to_have_text(
        re.compile(r"^config\.batch_size(164|641)$")
    )
    expect(page.get_by_text(f"torch-matrix ui {IDS['first']}").first).to_be_visible()


def test_two_sweeps_open_on_what_differs_and_what_changed(view, links, page):
    page.goto(links["Both"])
    comparison = page.frame_locator("iframe")
    expect(comparison.get_by_text("What differs: torch (2.13.0 in A, 2.14.1 in B) and the code.")).to_be_in_viewport()
    expect(comparison.get_by_text("script gains 1.60× in A and loses 1.20× in B.")).to_be_in_viewport()
    page.goto(links["MLflow"])
    expect(page.get_by_role("row").filter(has_text="env.torch")).to_have_text("env.torch2.13.02.14.1")


def test_a_copied_address_shows_a_colleague_the_results_on_a_plain_server(view, page, shared_project):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "mlflow", "server", "--workers", "1"]
    command += ["--port", str(port), "--backend-store-uri", f"sqlite:///{shared_project.path / 'mlflow.db'}"]
    environment = os.environ | QUIET_MLFLOW | LIGHT_SERVER
    server = subprocess.Popen(command, cwd=shared_project.path / "elsewhere", env=environment, start_new_session=True)

    def answers():
        with contextlib.suppress(requests.ConnectionError):
            return requests.get(f"http://127.0.0.1:{port}/health", timeout=60).ok

    try:
        view("batch")
        page.wait_for_url(re.compile("searchFilter"))
        wait_until(answers, 180)
        page.goto(f"http://127.0.0.1:{port}/#{page.url.partition('#')[2]}")  # another origin shares no stored state
        assert_starts_on_screen(page, "1.11× script ★")
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()
