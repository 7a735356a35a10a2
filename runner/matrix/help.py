"""The parts of `--help` that conf/hydra/help/matrix.yaml fills in."""

import textwrap

from omegaconf import OmegaConf

from runner.matrix import sweep_files
from runner.records.setup import AXES
from runner.shipped import CONF


def columns(rows: dict[str, str], width: int = 15) -> str:
    return "\n".join(
        textwrap.fill(f"{key:{width}}{text}", 80, subsequent_indent=" " * width, break_on_hyphens=False)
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
    return columns({key: axis.help + (f" ({values[key]})" if values[key] else "") for key, axis in chosen.items()})
