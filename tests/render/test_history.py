"""What `history` says of logged cells. tests/tracking has the way through a real store."""

from dataclasses import replace
from datetime import date, timedelta

import pytest

from runner.analysis.across_sweeps.history import history
from runner.records.history import LoggedCell
from runner.render.answers import history as answers
from runner.render.formats import terminal

PARAMS = {"model": "custom", "task": "inference", "batch_size": "1", "env.cpu": "A CPU", "env.usable_cores": "2"}


def night(number, ms=10, factory="/work/net.py:build", typed="net.py:build", **more):
    started = f"{date(2026, 1, 1) + timedelta(number)}T03:00:00+00:00"
    ms = ms and ms * (1 + 0.004 * (number * 7 % 5 - 2))
    params, arguments = PARAMS | {"model.factory": factory}, ["-m", f"model.factory={typed}"]
    cell = LoggedCell(
        f"n{number}", started, "id", "eager", "ok", params, ms, ms, 1, f"{number:03}" * 14, False, arguments
    )
    return replace(cell, **more)


def broken(number):
    cell = night(number, None, status="failed", reason="ValueError: bad shape (net.py:7)")
    return replace(cell, params={key: value for key, value in cell.params.items() if not key.startswith("env.")})


def said(cells):
    return " ".join(terminal.as_text(answers.blocks(history(cells))).split())


def test_a_history_that_ends_broken_opens_with_the_commit_and_the_reason():
    text = said([*map(night, range(10)), broken(10), broken(11)])
    assert text.startswith("1 cell did not work in its latest sweep. Before that, no change of step time in 1 series.")
    assert "failed in 2 sweeps, since 2026-01-11 at commit 0100100100; it last worked at 0090090090: ValueError" in text
    assert "10 10.0 failed" in text


def test_a_night_that_failed_and_was_mended_needs_no_attention():
    assert said([*map(night, range(10)), broken(10), night(11)]).startswith("No change of step time")


def test_a_cell_that_never_worked_is_named_only_while_it_is_tried():
    never = [replace(broken(number), cell_id="other", name="trace") for number in range(8)]
    assert "trace: failed in 8 sweeps" in said([*map(night, range(8)), *never])
    assert "failed" not in said([*map(night, range(9)), *never])


@pytest.mark.parametrize("length", [10, 365])
def test_a_history_that_ends_slow_opens_with_that(length):
    text = said([*map(night, range(length)), night(length, 20), night(length + 1, 20)])
    assert text.startswith("The latest sweeps look slower in 1 series, but are too few to confirm it.")
    assert "the last 2 sweeps took 19.8 and 20.0 ms against a usual 10.0, since 202" in text
    assert "20.0?" in text


def test_a_third_slow_night_makes_it_a_change():
    text = said([*map(night, range(10)), *(night(number, 20) for number in range(10, 13))])
    assert text.startswith("The step time changed in 1 of 1 series.")


def two_models(first, second):
    return [*(night(n, 1, **first(n)) for n in range(6)), *(night(n, 100, **second(n)) for n in range(6, 12))]


@pytest.mark.parametrize(
    "place",
    [
        lambda name: lambda n: {"factory": f"/{name}/net.py:build"},
        lambda name: lambda n: {"factory": f"/ci/{n}/{name}/net.py:build", "typed": f"{name}/net.py:build"},
        lambda name: lambda n: {"factory": f"/ci/{n}/net.py:build", "origin": f"{name}/net.py:build"},
    ],
    ids=["by folder", "as typed", "by origin"],
)
def test_two_models_of_one_name_have_two_series_with_different_names(place):
    found = history(two_models(place("a"), place("b"))).series
    assert [(len(one.points), one.changes) for one in found] == [(6, []), (6, [])]
    assert ["a/net.py" in one.work for one in found] == [True, False]
    assert "b/net.py" in found[1].work


@pytest.mark.parametrize("folder", ["/work", "/ci/{}"])
def test_a_series_goes_on_from_runs_that_logged_no_origin(folder):
    def place(origin):
        return lambda n: {"factory": f"{folder.format(n)}/net.py:build", "origin": origin}

    (series,) = history(two_models(place(""), place("repository/net.py:build"))).series
    assert len(series.changes) == 1


def test_two_input_shapes_and_names_with_a_slash_are_told_apart():
    shapes = [night(n, cell_id=str(n), arguments=["-m", f"model.input_shape=[3,{n}]"]) for n in (8, 9)]
    assert [one.work.rpartition(" · ")[2] for one in history(shapes).series] == [
        "model.input_shape=[3,8]",
        "model.input_shape=[3,9]",
    ]
    assert "google/vit · inference" in said([night(0, params=PARAMS | {"model.name": "google/vit"})])


@pytest.mark.parametrize("width", [1280, 390])
def test_a_long_chart_has_dates_commits_and_every_point(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.set_content(answers.FORMATS["html"](history([*map(night, range(90)), broken(90)])))
    labels = page.locator("figure > svg text").all_text_contents()
    assert {"2026-01-01", "0000000", "2026-03-31", "0890890", "step ms, log scale"} <= set(labels)
    assert page.locator("figure > svg > polyline + path").first.get_attribute("d").count("M") == 90
    assert "UTC" in page.locator("figure").inner_text()
    assert page.get_by_text("bad shape").bounding_box()["y"] < 200
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_short_series_shows_times_that_sweeps_had():
    assert " 2 9.92 50.0 " in said([night(0), night(1, 50)])
