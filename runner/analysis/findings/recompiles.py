from runner.records.results import Cell, Group

RANK = 1


def find(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if not cell.facts or not (recompiles := cell.facts.mode.get("recompiles")):
        return None
    last = recompiles[-1]
    message = f"torch.compile compiled again {len(recompiles)}×, last at {last['place']}, because {last['reason']}."
    if cell.facts.mode["hit_recompile_limit"]:
        message += " Then it reached its recompile limit, so some of the timed steps ran eager."
    if "size" in last["reason"] and cell.setup.mode.options.get("dynamic") is not True:
        return message, "Compile once for all sizes (here, mode.dynamic=true):\ntorch.compile(model, dynamic=True)"
    return message, "Keep that value the same from call to call, or hold it in a tensor."
