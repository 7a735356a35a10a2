from runner.analysis.siblings import sibling
from runner.records.results import Cell, Group

RANK = 5


def find(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if "backward" in cell.phases_ms or cell.setup.requires_grad not in ("params", "inputs"):
        return None
    if not cell.facts or not cell.facts.output_requires_grad or not cell.step_ms:
        return None
    message = "Every call builds an autograd graph that nothing uses"
    other = sibling(cell, cells, "requires_grad", "no_grad", "inference_mode")
    if other is None or not other.step_ms:
        return f"{message}.", f"To see what it costs, sweep requires_grad={cell.setup.requires_grad},inference_mode"
    advice = f"Call the model under `with torch.{other.setup.requires_grad}():`"
    if other.differs != cell.differs:
        advice += ", if you can accept that it changes the results: see the deviation"
    times = f"{cell.step_ms.deciding:.3g} ms a step, against {other.step_ms.deciding:.3g} ms without"
    return f"{message}: {times}.", advice
