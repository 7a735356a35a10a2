"""The ways of a script's cell, written as the file that the script imports."""

from typing import Any

from runner.recipes.assembly import assemble
from runner.records.setup import Setup, as_list

LINES = ["import best", "best.apply()"]
INTERFACE = '''
def apply():
    """Apply the settings. Call this once, before the script makes its model, its optimizer and its loaders."""
    ways().apply()


def ways():
    return {}
'''


def source(setup: Setup) -> str:
    return assemble(INTERFACE.format(expression(setup)))


def expression(setup: Setup) -> str:
    which = setup.task.options["which_model"]
    keywords = _ways(setup) | ({"which_model": which} if which else {})
    return f"Outside({', '.join(f'{key}={value!a}' for key, value in keywords.items())})"


def has_ways(setup: Setup) -> bool:
    return bool(_ways(setup))


def _ways(setup: Setup) -> dict[str, Any]:
    mode, task = setup.mode.options, setup.task.options
    options = {"backend": "inductor", "compile_mode": "default", "dynamic": None, "fullgraph": False}
    chosen = {
        key.removeprefix("compile_"): mode[key] for key, usual in options.items() if mode.get(key, usual) != usual
    }
    found = {
        "compile": None if setup.mode.is_eager else chosen,
        "autocast": None if setup.precision == "float32" else setup.precision,
        "apply_to": as_list(setup.apply_to) or None,
        "channels_last": setup.memory_format == "channels_last" or None,
        **{key: getattr(setup, key) for key in ("tf32", "cudnn_benchmark", "threads") if getattr(setup, key) != "auto"},
        "fused": task["fused"] or None,
        "workers": task["workers"],
    }
    return {key: value for key, value in found.items() if value is not None}
