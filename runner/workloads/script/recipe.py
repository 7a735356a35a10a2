"""The ways of a script's cell, written as the file that the script imports. They are the ordinary settings."""

from runner.recipes.assembly import assemble
from runner.recipes.source import call, exact_settings, keep_float, keywords, literal, lossy_settings, runtime
from runner.records.samples import RecipeInputs
from runner.records.setup import Setup, as_list

LINES = ["import best", "best.apply()"]
USAGE = """Put this file beside your script, and add to the top of that:

    import best
    best.apply()

`ways()` lists the mode and the settings. The code after it implements them, and needs no change.
"""
INTERFACE = '''
def apply():
    """Apply the settings. Call this once, before the script makes its model, its optimizer and its loaders."""
    ways().apply()


def ways():
    return {}
'''
WITHOUT_THE_MODEL = '''
def apply():
    """Apply the settings. Call this once, before the script makes its model, its optimizer and its loaders."""
    for setting in ways():
        setting.in_process()


def ways():
    return [{}]
'''
FOR_THE_PROCESS = ("Threads(", "SteadyAllocator(", "FusedOptimizers(", "PersistentWorkers(", "LoaderWorkers(")


def source(setup: Setup, inputs: RecipeInputs) -> str:
    return assemble(INTERFACE.format(expression(setup, inputs)))


def handed_over(setup: Setup, inputs: RecipeInputs) -> str:
    """The same settings, without the code that finds the script's models unless one of them needs that."""
    ways = _ways(setup, inputs)
    if all(way.startswith(FOR_THE_PROCESS) for way in ways):
        return assemble(WITHOUT_THE_MODEL.format(", ".join(ways)))
    return source(setup, inputs)


def only_watching(setup: Setup) -> str:
    return assemble(INTERFACE.format(call("Outside", which_model=setup.task.options["which_model"] or None)))


def expression(setup: Setup, inputs: RecipeInputs) -> str:
    return call("Outside", *_ways(setup, inputs), which_model=setup.task.options["which_model"] or None)


def has_ways(setup: Setup, inputs: RecipeInputs) -> bool:
    return bool(_ways(setup, inputs))


def _ways(setup: Setup, inputs: RecipeInputs) -> list[str]:
    """The arguments of `Outside`. Under `threads=auto`, the script is left to choose its own count."""
    resolved, options = inputs.resolved, setup.task.options
    found = list(exact_settings(setup, resolved, sets_threads=setup.threads != "auto"))
    if setup.keep_float:
        found.append(keep_float(setup, resolved))
    if options["fused"]:
        found.append(call("FusedOptimizers"))
    if options.get("persistent"):  # before the count, so that it sees the loader with that
        found.append(call("PersistentWorkers"))
    if options["workers"] is not None:
        found.append(call("LoaderWorkers", literal(options["workers"])))
    if not setup.mode.is_eager:
        found.append(f"runtime={runtime(setup, resolved)}")
    if setup.precision != "float32":
        lossy = [*lossy_settings(setup, resolved), call("Float32Outputs", literal(setup.precision))]
        found.append(f"lossy=[{', '.join(lossy)}]")
    return found + keywords({"apply_to": as_list(setup.apply_to) or None})
