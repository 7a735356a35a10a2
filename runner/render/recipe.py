"""A cell's `best.py`: the source that its replicates ran, under a few lines on how to use it."""

from collections.abc import Iterator

from runner.masking import vault
from runner.recipes import script
from runner.recipes.source import expression, source
from runner.records.results import Cell, Results
from runner.records.samples import RecipeInputs
from runner.records.text import printable
from runner.render.numbers import ratio, share
from runner.render.sweep import evaluation

USAGE = '''"""How to use it:

    fast = load()  # from the folder best/; pass your model unless the folder has a saved one
    fast = prepare(model, *example_args, **example_kwargs)  # or build it, from any weights
    {}

`recipe()` lists the mode and the settings. The code after it implements them, and needs no change.
"""

'''
SCRIPT_USAGE = '''"""Put this file beside your script, and add to the top of that:

    import best
    best.apply()

`ways()` lists the mode and the settings. The code after it implements them, and needs no change.
"""

'''
CALLS = {"generate": "tokens = fast.generate(**prompt, max_new_tokens=32)", "custom": "your_step(fast, batch)"}


def render(cell: Cell, results: Results) -> str:
    if cell.setup.model.is_script:
        return f"{SCRIPT_USAGE}{_comments(cell, results)}\n{script.source(cell.setup)}"
    usage = USAGE.format(CALLS.get(cell.setup.task.code, "output = fast(*args, **kwargs)"))
    return f"{usage}{_comments(cell, results)}\n{source(cell.setup.changed(as_shipped=True), _found(cell))}"


def outline(cell: Cell, results: Results) -> str:
    """Return the recipe's comments and its list of ways, without the code that implements them."""
    if cell.setup.model.is_script:
        return _comments(cell, results) + script.expression(cell.setup)
    return _comments(cell, results) + expression(cell.setup.changed(as_shipped=True), _found(cell))


def summary(cell: Cell, results: Results) -> str:
    setup = cell.setup
    speedup = results.best.speedup if results.best and results.best.cell == cell.id and cell.speedup else cell.speedup
    work = "" if setup.model.is_script else f", {setup.task.name}, batch {setup.batch_size}"
    text = f"{setup.model.title}{work}: {cell.way}"
    text += f", {ratio(speedup.value)}× {speedup.baseline}" if speedup else ""
    text += f", with a deviation of {share(cell.deviation.error)}" if cell.deviation and cell.differs else ""
    text += f"; {evaluation.phrase(cell)}" if cell.evaluation and (cell.differs or setup.is_lossy) else ""
    return f"{text}. Measured with torch {cell.environment.get('torch')}"


def duties(cell: Cell) -> Iterator[str]:
    """Yield what the user's own code must do to match the measurement, since the recipe cannot do it."""
    setup = cell.setup
    if setup.model.is_script:
        return
    for variable in dict.fromkeys(vault.VARIABLE.findall(str(setup.mode.options))):
        yield f"In best.py, replace {variable} by its secret"
    if setup.instances > 1:
        numbers = "0 and 1" if setup.instances == 2 else f"0 to {setup.instances - 1}"
        yield f"Start {setup.instances} workers. Each calls best.pin(N) with its number, {numbers}, and then load()"
    if setup.ranks:
        unused = " with find_unused_parameters=True" * bool(cell.facts and cell.facts.finds_unused)
        yield f"Train it in DistributedDataParallel{unused}, under torchrun --nproc-per-node {setup.ranks}"
    if setup.task.options.get("fused") and cell.facts and cell.facts.has_optimizer is not False:
        yield "Make the optimizer with fused=True"
    if setup.task.code in ("train", "input_grad") and setup.precision != "float32" and not setup.apply_to:
        yield f"Compute the loss under torch.autocast in {setup.precision}"
    if (count := setup.task.options.get("accumulate", 1)) > 1:
        yield f"Step the optimizer after {count} batches of {setup.batch_size}, and divide each loss by {count}"
    if not setup.is_inference and setup.precision == "float16":
        yield "Train with a torch.amp.GradScaler"
    if setup.is_calibrated:
        yield "For other weights, use calibrate(model, calls): prepare would calibrate on its one example"
    if setup.requires_grad in ("head", "inputs", "always", "toggle", "detach"):
        yield f"requires_grad={setup.requires_grad} is up to your own loop"


def _comments(cell: Cell, results: Results) -> str:
    return "".join(f"# {printable(line)}.\n" for line in (summary(cell, results), *duties(cell)))


def _found(cell: Cell) -> RecipeInputs:
    assert cell.facts and cell.facts.recipe_inputs
    return cell.facts.recipe_inputs
