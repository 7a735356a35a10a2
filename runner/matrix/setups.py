"""Converting a resolved config to the `Setup` that a replicate gets."""

import dataclasses
from pathlib import Path
from typing import Any

from runner.matrix.hints import NUMBERS
from runner.matrix.schema import KEYS, SWEEP_WIDE_KEYS
from runner.matrix.values import clean
from runner.records.applicability import takes
from runner.records.axes import PARTS
from runner.records.errors import UserError, suggest
from runner.records.parts import GIVEN, SHARED_OPTIONS, Mode, Model, Part, Traits, split_reference
from runner.records.setup import CURRENT, LOCAL, Effort, Limits, Setup
from runner.shipped import mode_traits

MODE_TRAITS = ("torchscript", "compiles", "own_random_numbers", "lossy")
# Keys of a config file that describe the part. All its other keys are options, which the user may set.
DESCRIPTIVE = {
    "model": ("source", "fixed", "default"),
    "mode": ("prepare", *MODE_TRAITS),
    "task": ("step", "strategies"),
}
CUSTOM_MODEL: dict[str, Any] = {
    "source": "custom",
    "factory": "???",
    "kwargs": {},
    **dict.fromkeys(("inputs", "input_shape", "targets", "loss", "checkpoint")),
}
SHARED_KEYS = {f"model.{option}" for option in SHARED_OPTIONS}


def with_implied_keys(config: dict[str, Any]) -> dict[str, Any]:
    """Drop a built-in mode's `traits`, and give a model file that names no source the keys of `model=custom`."""
    if str(config["mode"].get("prepare")).isidentifier():  # a built-in mode's traits are no option
        config = config | {"mode": {key: value for key, value in config["mode"].items() if key != "traits"}}
    return config if "source" in config["model"] else config | {"model": CUSTOM_MODEL | config["model"]}


def declared_keys(config: dict[str, Any]) -> set[str]:
    keys = {f"{part}.{key}" for part in PARTS for key in config[part] if key not in DESCRIPTIVE[part]}
    return keys | {"model.metric"} | ({"model._target_"} if config["model"]["source"] == "custom" else set())


def to_setup(config: dict[str, Any], choices: dict[str, Any], defaults: dict[str, Any]) -> Setup:
    """Validate a resolved config and build its `Setup`. `defaults` is the config as its files have it."""
    scalars = {k: v for k, v in config.items() if k in KEYS and k not in (*PARTS, *SWEEP_WIDE_KEYS, "measure")}
    of_the_host = ["python"] if config["host"] != LOCAL else []  # only that can tell whether it exists
    scalars |= {key: clean(key, value) for key, value in scalars.items() if key not in of_the_host}
    strategy = scalars["requires_grad"].lower()
    scalars["requires_grad"] = config["task"]["strategies"][0] if strategy == "auto" else strategy
    scalars["layers"] |= scalars["explain"]
    model = _model(choices["model"], config["model"], defaults["model"])
    task = Part(choices["task"], config["task"]["step"], _options("task", config["task"]))
    if GIVEN in task.options.values() and not model.is_live:
        raise UserError(f"`{GIVEN}` stands for a function that is passed to runner.sweep. Name yours as file.py:name.")
    limit = Limits(**{key: clean(f"limit.{key}", value) for key, value in config["limit"].items()})
    setup = Setup(
        model=model,
        limit=limit,
        goal=clean("goal", config["goal"]),
        mode=_mode(choices["mode"], config["mode"]),
        task=task,
        measure=Effort(**{key: clean(f"measure.{key}", value) for key, value in config["measure"].items()}),
        **scalars,
    ).changed()
    if setup.host != LOCAL and setup.python != CURRENT and setup.versions:
        raise UserError("On a host, python= runs an environment as it is. Leave out python=, or else the versions.")
    _refuse_without_metric(setup)
    return setup


def with_limits(setup: Setup, overrides: list[str]) -> Setup:
    """The setup of a stored search, with limits that are typed as `limit.KEY=VALUE`."""
    values, known = {}, [f"limit.{name}" for name in vars(setup.limit)]
    for key, _, text in (override.partition("=") for override in overrides):
        if key not in known:
            raise UserError(
                f"Only limits can change, as in limit.memory_mb=500, and {key} is none. {suggest(key, known)}"
            )
        if not takes(setup, key):
            raise UserError(f"{key} does not apply to this search.")
        try:
            number = None if text == "null" else float(text)
        except ValueError:
            raise UserError(f"{key} takes one number without a unit, or null: {NUMBERS[key]}.") from None
        values[key.removeprefix("limit.")] = clean(key, number)
    setup = setup.changed(limit=dataclasses.replace(setup.limit, **values))
    _refuse_without_metric(setup)
    return setup


def _refuse_without_metric(setup: Setup) -> None:
    """Refuse `limit.metric_drop` where no default metric applies: those judge predictions, and need real inputs."""
    model, task = setup.model, setup.task
    has_metric = model.options.get("metric") or model.is_live
    if setup.limit.kl is not None and takes(setup, "limit.kl"):
        if setup.limit.metric_drop is not None or model.options.get("metric"):
            raise UserError(
                "A generator is judged by one measure. Leave out limit.kl, or else the metric and its limit."
            )
        if not (model.is_live or any(map(model.options.get, ("dataset", "data", "inputs")))):
            raise UserError("limit.kl needs your prompts, since random tokens say little. Add model.dataset=FILE.")
    if setup.limit.metric_drop is None or not takes(setup, "limit.metric_drop") or has_metric:
        return
    own = "model.metric=path/to/file.py:name"
    if task.code in ("train", "input_grad"):
        raise UserError(f"limit.metric_drop needs a metric for task={task.name}. Add {own}.")
    if not any(map(model.options.get, ("dataset", "data", "inputs"))):
        raise UserError(f"limit.metric_drop needs a metric or your data. Add {own}, model.dataset or model.data.")


def _options(part: str, section: dict[str, Any]) -> dict[str, Any]:
    return {key: clean(f"{part}.{key}", value) for key, value in section.items() if key not in DESCRIPTIVE[part]}


def _mode(name: str, section: dict[str, Any]) -> Mode:
    if "prepare" not in section:
        raise UserError(f"The file of mode={name} needs a line `prepare: path/to/file.py:name`.")
    traits = {trait: clean(f"mode.{trait}", section[trait]) for trait in MODE_TRAITS if trait in section}
    code = clean("mode.prepare", section["prepare"])
    return Mode(name, code, _options("mode", section), **traits, traits=mode_traits().get(code, Traits()))


def _model(name: str, section: dict[str, Any], in_file: dict[str, Any]) -> Model:
    source = section["source"]
    section = _target_as_factory(section, in_file) if source == "custom" else section
    section = _with_checkpoint_key(section)
    model = Model(name, source, section.get("fixed", {}) | _options("model", section))
    if model.workload != "task":  # it has none of these options, and the table refuses them
        return model
    _check_dataset(model)
    given = [f"model.{key}" for key in ("inputs", "input_shape", "data") if model.options.get(key)]
    if not given and model.definition:
        raise UserError(
            "This model has no inputs. Add 'model.input_shape=[3,224,224]' or model.inputs=path/to/file.py:name."
        )
    if len(given) > 1 and not model.is_program:
        raise UserError(f"{given[0]} and {given[1]} both describe the inputs. Leave one out.")
    for arguments, function in ("input_kwargs", "inputs"), ("data_kwargs", "data"):
        if model.options.get(arguments) and not model.options.get(function) and not model.is_live:
            raise UserError(f"model.{arguments} needs a function to go to. Add model.{function}=path/to/file.py:name.")
    return model


def _with_checkpoint_key(section: dict[str, Any]) -> dict[str, Any]:
    """Split `last.pt:ema` into the file and the key of a state dict in it."""
    typed = str(section.get("checkpoint") or "")
    file, key = split_reference(typed)
    if not (file and key) or Path(typed).expanduser().exists() or "/" in key or "\\" in key:
        return section
    return section | {"checkpoint": file, "checkpoint_key": key}


def _check_dataset(model: Model) -> None:
    options = model.options
    if not options.get("dataset"):
        for key in "text_column", "label_column":
            if options.get(key):
                raise UserError(f"model.{key} names a column of a file. Add model.dataset=path/to/file.csv.")
        if options.get("labels"):
            raise UserError("model.labels says what the labels of a dataset mean. Add model.dataset=path/to/file.csv.")
        return
    if not model.has_preprocessing:
        raise UserError(
            f"model.dataset needs the model's own tokenizer or transforms, and {model.title} brings none. "
            "Use model=hf, timm or torchvision, or make the batches yourself: model.data=path/to/file.py:name."
        )
    for key in "inputs", "data":
        if options.get(key):
            raise UserError(f"model.dataset and model.{key} both describe the inputs. Leave one out.")


def _target_as_factory(section: dict[str, Any], in_file: dict[str, Any]) -> dict[str, Any]:
    """Convert a Hydra `_target_` config to `factory` and `kwargs`. Keys that are not ours become the arguments."""

    def is_ours(key: str, value: Any) -> bool:
        # A target may have an argument with one of our names, such as `metric: cosine` or `method: mean`.
        names_function = key in ("metric", "data") and isinstance(value, str) and ":" in value
        is_targets = "_target_" in section and (key in in_file or key == "metric") and not names_function
        return key in CUSTOM_MODEL or key in DESCRIPTIVE["model"] or (key in SHARED_OPTIONS and not is_targets)

    ours = {key: value for key, value in section.items() if is_ours(key, value)}
    theirs = {key: value for key, value in section.items() if key not in ours}
    if "_target_" not in theirs:
        for key in theirs:
            raise UserError(f"There is no key model.{key}. {suggest(key, CUSTOM_MODEL)} Arguments go in model.kwargs.")
        return ours
    target = str(theirs.pop("_target_"))
    factory = target if ":" in target else ":".join(target.rsplit(".", 1))
    return ours | {"factory": factory, "kwargs": theirs | ours["kwargs"]}
