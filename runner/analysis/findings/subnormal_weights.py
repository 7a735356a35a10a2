from runner.records.results import Cell, Group

RANK = 4
SMALLEST_SHARE = 0.001


def find(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    shares = cell.facts.subnormal_shares if cell.facts and cell.axes["device"] == "cpu" else {}
    modules = sorted((name for name in shares if shares[name] >= SMALLEST_SHARE), key=lambda name: -shares[name])
    if not modules:
        return None
    others = f" (and some in {len(modules) - 1} more)" if len(modules) > 1 else ""
    return (
        f"{shares[modules[0]]:.1%} of the weights of module {modules[0]} are subnormal{others}, "
        "which many CPUs compute with far more slowly.",
        "Treat them as zero:\ntorch.set_flush_denormal(True)",
    )
