from runner.records.results import Cell, Group

RANK = 3


def find(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if not cell.facts or not (skips := cell.facts.mode.get("cuda_graph_skips")):
        return None
    return (
        f"{skips} of its compiled graphs ran without CUDA graphs, which this compile mode is meant to use.",
        "The usual causes are a tensor on the CPU, and an input that is changed in place. To have torch say which:\n"
        "TORCH_LOGS=cudagraphs,perf_hints",
    )
