"""MLflow's pages in Chromium, on a first visit at 1280 px, with 20 cells. What matters must be on screen."""

import signal
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from runner.engine import outputs
from runner.storage.folder import SweepFolder
from tests.support.project import wait_until
from tests.support.records import planned
from tests.support.scripted import ScriptedTestbed, measured

MATRIX = "model=simple_net,pointwise_mlp", "batch_size=4,32", "mode=eager,trace,script", "bailout_depth=default,0"
LAST = "pointwise_mlp batch_size=32 script bailout_depth=0"


@pytest.fixture(scope="module")
def address(shared_project):
    """Sweep `a` has a wrong cell. In `b`, at another commit, script is slower."""
    for name, script_ms in ("a", 8), ("b", 12):
        testbed = ScriptedTestbed(lambda cell, call, ms=script_ms: ms if "script" in cell else 10, jitter=0.002)
        results = measured(planned(*MATRIX, "measure=quick"), testbed)
        if name == "a":
            results.cells[1] = replace(
                results.cells[1], status="wrong", reason="it differs", step_ms=None, speedup=None
            )
        results = replace(results, sweep_id=f"sweep-{name}", git={"commit": name * 40, "dirty": False})
        folder = SweepFolder(shared_project.path / name)
        folder.jobs.mkdir(parents=True)
        outputs.write_all(results, folder)
        assert shared_project.run("sync", name).status == 0
    process = shared_project.start("ui", "a", "b", "--port", 0)
    yield process.stdout.readline().split()[1]
    process.send_signal(signal.SIGINT)
    shared_project.finish(process)
    wait_until(lambda: not shared_project.processes(), 10)


@pytest.fixture
def visit(address, page):
    page.set_viewport_size({"width": 1280, "height": 800})
    expect.set_options(timeout=30_000)
    return lambda path: page.goto(f"{address.partition('#')[0]}#{path}")


def assert_on_screen(locator):
    """Whole: neither scrolled away nor cut short by an ellipsis."""
    expect(locator.first).to_be_in_viewport(ratio=0.99)
    assert locator.first.evaluate("one => one.scrollWidth <= one.clientWidth + 1")


def test_the_table_has_the_answer_also_after_back_and_reload(visit, page):
    def assert_answer():
        for text in "simple_net", "script", "default", "WRONG", "faster":
            assert_on_screen(page.get_by_role("gridcell", name=text, exact=True))
        assert_on_screen(page.get_by_role("gridcell").filter(has_text=" to 1.25"))
        expect(page.get_by_text("it differs")).to_be_in_viewport()

    visit("/experiments/1/runs?viewStateShareKey=sweep-a")
    assert_answer()
    page.reload()
    assert_answer()
    page.get_by_role("link", name="simple_net batch_size=4 eager").click()
    expect(page.get_by_role("link", name="Report", exact=True)).to_be_in_viewport()
    page.go_back()
    assert_answer()
    page.get_by_role("columnheader").get_by_text("batch_size", exact=True).click()
    expect(page.locator('[row-index="0"] [col-id="metrics.`batch_size`"]')).to_have_text("32")  # as text, 4 comes first
    page.get_by_role("link", name="Report, with").click()
    expect(page.frame_locator("iframe").get_by_text("wrong: it differs").first).to_be_in_viewport()


def test_the_chart_names_each_cell(visit, page):
    visit("/experiments/1/runs?viewStateShareKey=sweep-b&compareRunsMode=CHART")
    labels = page.locator(".js-plotly-plot").first.locator(".ytick text")
    expect(labels).to_have_count(20)
    expect(labels.filter(has_text=LAST)).to_be_in_viewport(ratio=0.99)
    expect(page.locator(".scatterlayer").first).to_be_in_viewport(ratio=0.99)


def test_the_experiment_opens_on_its_sweeps(visit, page):
    visit("/")
    page.get_by_role("link", name="torch-matrix", exact=True).first.click()
    expect(page.get_by_text("20 cells in 4 groups")).to_have_count(2)


def test_two_sweeps_open_on_which_conclusions_hold(visit, address, page):
    page.goto(address)
    comparison = page.frame_locator("iframe")
    expect(comparison.get_by_text("Of 16 conclusions, 7 hold and 9 do not hold.")).to_be_in_viewport()
    expect(comparison.get_by_role("cell", name="does not hold").first).to_be_in_viewport(ratio=0.99)
    expect(comparison.get_by_role("cell", name="b" * 10)).to_be_attached()
