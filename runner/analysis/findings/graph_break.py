from runner.records.results import Cell, Group

RANK = 3
MOST_NAMED = 3


def find(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if not cell.facts or not (breaks := cell.facts.mode.get("graph_breaks")):
        return None
    places = "; ".join(f"{found['place']} `{found['line']}` ({found['reason']})" for found in breaks[:MOST_NAMED])
    more = f"; and {len(breaks) - MOST_NAMED} more" if len(breaks) > MOST_NAMED else ""
    return (
        f"torch.compile made {cell.facts.mode['graphs']} graphs, with Python in between. It broke at {places}{more}.",
        "Keep such lines in tensor operations, or move them out of forward. To have torch stop at the first:\n"
        "torch.compile(model, fullgraph=True)",
    )
