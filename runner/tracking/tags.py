"""The tags of a sweep's run and of its cells' runs."""

from runner.records.results import Cell, Results

LONGEST_TAG = 8000
FENCE = "`" * 4
# MLflow's bars have no names, only the colours that the names have beside them. Paul Tol's muted scheme.
COLOURS = ("#332288", "#88CCEE", "#44AA99", "#117733", "#999933", "#DDCC77", "#CC6677", "#882255", "#AA4499")
COLOUR_STRIDE = 4  # so that neighbours differ most


def shared(results: Results) -> dict[str, str]:
    commit = {"mlflow.source.git.commit": results.git["commit"]} if results.git else {}
    who = {"user": results.user, "mlflow.user": results.user}
    return {"sweep_id": results.sweep_id, "mlflow.source.name": "torch-matrix"} | who | commit


def of_sweep(results: Results) -> dict[str, str]:
    found = {"kind": "sweep"}
    if results.best:
        found["search"] = "best"
    elif results.bisection:
        found["search"] = "bisect"
    if results.gate:
        found["gate"] = "true"
    return found


def of_cell(cell: Cell, position: int, results: Results) -> dict[str, str]:
    verdict, speedup = cell.verdict or ("baseline" if cell.ok else "none"), cell.speedup
    places = results.best.places if results.best else {}
    found = {
        "kind": "cell",
        "cell_id": cell.id,
        "status": cell.status,
        "verdict": verdict,
        "outcome": (cell.outcome or verdict) if cell.ok else cell.status.upper(),
        "best": places.get(cell.id),
        "lost": results.best and results.best.lost_codes.get(cell.id),
        "interval": f"{speedup.low:.3f} to {speedup.high:.3f}" if speedup and speedup.low else None,
        "baseline": speedup and speedup.baseline,
        "position": f"{position:06}",
        "mlflow.runColor": COLOURS[COLOUR_STRIDE * position % len(COLOURS)],
        "results": cell.deviation and ("differ" if cell.differs else "same"),
        "results_verdict": cell.results_code,
        "reason": cell.reason,
        "findings": ", ".join(finding.code for finding in cell.findings),
        "machine": cell.machine,
        "model_origin": cell.setup.origin,
        "revision_commit": results.sources.revisions.get(cell.setup.revision),
    }
    return {key: value for key, value in found.items() if value}


def description(links: str, answer: str) -> str:
    """Build a run's description from the links and the terminal's text, dropping middle paragraphs if too long."""
    paragraphs = answer.replace(FENCE, "").split("\n\n")
    room, gap = LONGEST_TAG - len(links) - 100, "[More in the report.]"
    kept: set[int] = set()
    size = 0
    # The opening has the table across groups, and the end the findings.
    for index in sorted(range(len(paragraphs)), key=lambda index: min(index - 2, len(paragraphs) - 1 - index)):
        length = len(paragraphs[index]) + len(gap) + 4
        if size + length <= room:
            kept, size = kept | {index}, size + length
    shown = (text if i in kept else gap for i, text in enumerate(paragraphs) if i in kept or i - 1 in kept or not i)
    body = "\n\n".join(shown)
    return f"{links}\n\n{FENCE}text\n{body}\n{FENCE}"
