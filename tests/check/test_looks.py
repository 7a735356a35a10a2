"""Ending an evaluation once the limit is ruled out."""

import pytest

NET = """
def build():
    return nn.Sequential(nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 10))

def data(batch_size):
    rows = torch.randn(1000, 16, generator=torch.Generator().manual_seed(0))
    return list(rows[rows[:, 0].argsort(descending=True)].split(batch_size))
"""
# It gives another class to the rows whose first value is beyond a bound.
RUINED = """
def ruined(model, example):
    return lambda x: torch.where(x[:, :1] > BOUND, -model(x), model(x))
"""


def evaluation(in_process, bound, limit, *overrides, as_shipped=True):
    in_process.add_modes(RUINED.replace("BOUND", str(bound)), "ruined", settings="lossy: true")
    in_process.as_shipped = as_shipped
    options = "mode=eager,ruined", "model.output=classes", "model.eval_rows=1000", f"limit.metric_drop={limit}"
    if overrides:
        file = in_process.file(NET)
        model = "model=custom", f"model.factory={file}:build", f"model.data={file}:data"
        found = in_process.sweep(*model, *overrides, *options)
    else:
        found = in_process.net(NET, *options)
    return found.cells["ruined"], found.said


def test_a_large_loss_is_refused_on_the_first_rows_and_the_output_says_so(in_process):
    cell, said = evaluation(in_process, bound=0, limit=0.01)

    assert (cell.results_code, cell.evaluation.rows) == ("over_metric_limit", 64) and "the first 64 rows" in said


@pytest.mark.parametrize(("limit", "as_shipped"), [(0.6, True), (0.01, False)], ids=["within the limit", "in a sweep"])
def test_otherwise_all_rows_count(in_process, limit, as_shipped):
    cell, _ = evaluation(in_process, bound=0, limit=limit, as_shipped=as_shipped)

    assert (cell.evaluation.rows, cell.evaluation.is_cut_short) == (1000, False)


def test_a_sorted_loader_whose_first_rows_are_all_lost_is_read_to_its_end(in_process):
    cell, _ = evaluation(in_process, 1.3, 0.15, "batch_size=8")

    assert (cell.status, cell.evaluation.rows) == ("ok", 1000) and 0.064 < cell.evaluation.drop < 0.15
