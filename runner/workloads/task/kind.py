"""A task as the controller sees it."""

from collections.abc import Iterator

from runner.masking import vault
from runner.recipes.serving import PIPELINE_USAGE
from runner.recipes.source import expression, source
from runner.records.results import Cell
from runner.records.samples import RecipeInputs
from runner.records.setup import Setup
from runner.records.workloads import Kind, RecipeText

USAGE = """How to use it:

    import best  # beside the folder best/
    fast = best.load()  # pass your model unless the folder has a saved one
    fast = best.prepare(model, *example_args, **example_kwargs)  # or build it, from any weights
    {}{}

`recipe()` lists the mode and the settings. The code after it implements them, and needs no change.
"""
CALLS = {"generate": "tokens = fast.generate(**prompt, max_new_tokens=32)", "custom": "your_step(fast, batch)"}


class TaskKind(Kind):
    def describe_work(self, setup: Setup) -> tuple[str, bool]:
        return setup.task.name, True

    def recipe(self, setup: Setup, inputs: RecipeInputs) -> RecipeText:
        may_have_pipeline = setup.task.code in ("inference", "generate") and setup.model.options.get("dataset")
        call = CALLS.get(setup.task.code, "output = fast(*args, **kwargs)")
        usage = USAGE.format(call, PIPELINE_USAGE if may_have_pipeline else "")
        shipped = setup.changed(as_shipped=True)
        return RecipeText(usage, source(shipped, inputs), expression(shipped, inputs))

    def duties(self, cell: Cell) -> Iterator[str]:
        setup, facts = cell.setup, cell.facts
        for variable in dict.fromkeys(vault.VARIABLE.findall(str(setup.mode.options))):
            yield f"In best.py, replace {variable} by its secret"
        if setup.instances > 1:
            numbers = "0 and 1" if setup.instances == 2 else f"0 to {setup.instances - 1}"
            yield f"Start {setup.instances} workers. Each calls best.pin(N) with its number, {numbers}, and then load()"
        if setup.ranks:
            unused = " with find_unused_parameters=True" if facts and facts.finds_unused else ""
            yield f"Train it in DistributedDataParallel{unused}, under torchrun --nproc-per-node {setup.ranks}"
        if setup.task.options.get("fused") and facts and facts.has_optimizer is not False:
            yield "Make the optimizer with fused=True"
        if setup.task.code in ("train", "input_grad") and setup.precision != "float32" and not setup.apply_to:
            yield f"Compute the loss under torch.autocast in {setup.precision}"
        count = setup.task.options.get("accumulate", 1)
        if count > 1:
            yield f"Step the optimizer after {count} batches of {setup.batch_size}, and divide each loss by {count}"
        if not setup.is_inference and setup.precision == "float16":
            yield "Train with a torch.amp.GradScaler"
        if setup.is_calibrated:
            yield "For other weights, use calibrate(model, calls): prepare would calibrate on its one example"
        if setup.requires_grad in ("head", "inputs", "always", "toggle", "detach"):
            yield f"requires_grad={setup.requires_grad} is up to your own loop"


KIND = TaskKind()
