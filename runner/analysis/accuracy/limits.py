"""The reason that is stored for a cell whose results break one of the user's limits."""

from runner.records.results import Cell


def why_wrong(cell: Cell, baseline: str) -> str:
    """Word the cell's verdict. `baseline` is the name of the cell that it was to be compared with."""
    limit, deviation, evaluation = cell.setup.limit, cell.deviation, cell.evaluation
    if deviation:
        baseline = deviation.baseline
    match cell.results_code:
        case "no_check":
            return f"a limit is set, and its results cannot be compared: {cell.unchecked}"
        case "no_deviation":
            return f"limit.error is set, and it cannot be compared with {baseline}: {cell.not_compared}"
        case "no_metric":
            return f"{limit.metric_key} is set, and {cell.not_evaluated}"
        case "over_error_limit" if deviation:
            reason = f"its results differ from those of {baseline} by {deviation.error:.2g} in {deviation.where}"
            reason += f", beyond limit.error={limit.error:g}"
            if deviation.same:
                reason += " (rounding explains it, so that limit may be too tight)"
            return reason
        case "over_metric_limit" if evaluation:
            first = "the first " if evaluation.is_cut_short else ""
            return (
                f"its {evaluation.name} is {evaluation.value:.4g}, against {evaluation.baseline:.4g} for {baseline}, "
                f"beyond {limit.metric_key}={limit.on_metric:g} (on {first}{evaluation.rows:,} rows)"
            )
    raise ValueError(f"{cell.results_code} is no broken limit")
