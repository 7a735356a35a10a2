from runner.records.results import Cell, Group

RANK = 1
OFF_SWITCHES = {"torch.compile": "TORCHDYNAMO_DISABLE=1", "TorchScript": "PYTORCH_JIT=0"}


def find(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if not cell.facts or not (compilers := cell.facts.compiled_inside):
        return None
    switches = " ".join(OFF_SWITCHES.get(compiler, "") for compiler in compilers)
    return (
        f"This is not wholly eager: the model's own code runs parts of it through {' and '.join(compilers)}.",
        f"Take that out of the model to compare with plain eager, or time mode=eager alone after:\nexport {switches}",
    )
