"""The parts of `--help` that conf/hydra/help/matrix.yaml fills in."""

import textwrap

from omegaconf import OmegaConf

from runner.matrix import sweep_files
from runner.records import applicability
from runner.records.applicability import ROWS
from runner.records.setup import AXES
from runner.shipped import CONF


def columns(rows: dict[str, str], width: int = 15) -> str:
    return "\n".join(
        textwrap.fill(f"{key:{width - 1}} {text}", 80, subsequent_indent=" " * width, break_on_hyphens=False)
        for key, text in rows.items()
    )


def ready_sweeps() -> str:
    return columns({name: sweep_files.question(path) for name, path in sweep_files.ready_sweeps().items()}, 21)


def axes(kind: str) -> str:
    """List the axes of one `kind`, `work` or `way`, with their help text and values."""
    strategies = "; ".join(
        f"{path.stem}: {', '.join(OmegaConf.select(OmegaConf.load(path), 'strategies'))}"
        for path in sorted((CONF / "task").glob("*.yaml"))
    )
    values = {key: ", ".join(axis.choices) for key, axis in AXES.items()} | {"requires_grad": strategies}
    chosen = {key: axis for key, axis in AXES.items() if axis.is_way == (kind == "way")}
    return columns(
        {key: f"{axis.help} ({values[key]})" if values[key] else axis.help for key, axis in chosen.items()}, 18
    )


def exceptions() -> str:
    """List what does not apply to each command and workload."""
    rows = {}
    for command in applicability.NEW:
        rows[command] = "refuses " + ", ".join(key for key in ROWS if command not in ROWS[key].commands)
    rows[applicability.REPRODUCE] = "takes only " + ", ".join(applicability.keys_of(applicability.REPRODUCE))
    for workload in applicability.WORKLOADS:
        outcomes = {key: applicability.outcome(workload, key, row.commands[0]) for key, row in ROWS.items()}
        skipped = ", ".join(key for key in ROWS if outcomes[key] == "skipped")
        refused = ", ".join(key for key in ROWS if outcomes[key] == "refused")
        rows[workload] = f"skips a cell with {skipped}; refuses {refused}"
    return columns(rows, 17)
