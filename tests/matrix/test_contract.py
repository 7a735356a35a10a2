"""Every key, under every command and for every workload, does what the tables in docs/axes.md say."""

import functools
import itertools
import re
import sys
import types
from dataclasses import replace
from pathlib import Path

import pytest

from runner.engine.repeating import adaptation
from runner.matrix import app, drafts, help, schema
from runner.matrix.expand import Composer
from runner.records.applicability import BEST, COMMANDS, LARGEST_BATCH, REPRODUCE, ROWS, WORKLOADS, row_of
from runner.records.errors import UserError

ROOT = Path(__file__).parents[2]
NET = ROOT / "examples/net.py"
MODEL = "model=resnet18"
BEFORE_AND_AFTER = {workload: (f"{MODEL} task={workload}", "") for workload in WORKLOADS} | {
    "custom": (f"{MODEL} task=custom task.function={NET}:build", ""),
    "script": ("", f"-- python {ROOT / 'examples/train.py'}"),
}
USUAL = "mode=compile precision=bfloat16"  # so that their options and apply_to have something to apply to
NO_USE_FOR_IT = re.compile(
    "does not apply|applies to no cell|goes with|is for a|not available|would change|cannot change"
)

# For each row of the table, a setting that is not the default. What follows it is there with or without it.
SETTINGS = {
    "model": "model=convnet",
    "model.*": "model.input_shape=[3,8,8]",
    "model.checkpoint": "model.checkpoint=FILE model=custom model.factory=FUNCTION model.input_shape=[4]",
    "model.path": "model.path=OTHER model=saved model.path=FILE model.input_shape=[4]",
    "model.metric": "model.metric=FUNCTION",
    "model.output": "model.output=values model.metric=FUNCTION",
    "model.eval_rows": "model.eval_rows=7 model.metric=FUNCTION",
    "model.loss": "model.loss=FUNCTION",
    "model.data": "model.data=FUNCTION",
    "model.dataset": "model.dataset=FOLDER model.weights=DEFAULT",
    "model.sizes": "+model.sizes.batch=[1,8]",
    "tracking.register": "tracking.register=net",
    "task": "task=train",
    "task.*": "task.lr=0.5",
    "task.protect": "task.protect=false",
    "batch_size": "batch_size=7",
    "mode": "mode=eager",
    "mode.*": "mode.backend=aot_eager",
    "mode.freezing": "mode.freezing=true",
    "requires_grad": "requires_grad=inference_mode",
    "bailout_depth": "bailout_depth=3 mode=trace",
    "precision": "precision=float16",
    "dtype": "dtype=bfloat16 precision=float32",
    "quantize": "quantize=int8 precision=float32",
    "memory_format": "memory_format=channels_last",
    "attention": "attention=math",
    "tf32": "tf32=true",
    "cudnn_benchmark": "cudnn_benchmark=true",
    "apply_to": "apply_to=head",
    "keep_float": "keep_float=head",
    "checkpointing": "checkpointing=blocks",
    "shapes": "shapes=varying",
    "ranks": "ranks=2",
    "instances": "instances=2",
    "device": "device=cpu",
    "threads": "threads=1",
    "allocator": "allocator=steady",
    "python": f"python={sys.executable}",
    "torch": "torch=2.11.0",
    "packages.*": "+packages.numpy=2.0.0",
    "environment": "environment=original",
    "host": "host=other-box",
    "machine": "machine=small",
    "revision": "revision=HEAD",
    "label": "label=other",
    "seed": "seed=7",
    "measure": "measure=careful",
    "measure.*": "measure.margin=0.2",
    "tracking": "tracking=none",
    "tracking.enabled": "tracking.enabled=false",
    "tracking.uri": "tracking.uri=sqlite:///other.db",
    "tracking.experiment": "tracking.experiment=other",
    "explain": "explain=true",
    "layers": "layers=true",
    "profile": "profile=true",
    "details": "details=true",
    "versus": "versus=[batch_size]",
    "gate": "gate=true",
    "dry_run": "dry_run=true",
    "goal": "goal=throughput",
    "limit.error": "limit.error=0.1",
    "limit.metric_drop": "limit.metric_drop=0.1 model.metric=FUNCTION",
    "limit.kl": "limit.kl=0.1 model.inputs=FUNCTION",
    "limit.time_s": "limit.time_s=100",
    "limit.latency_ms": "limit.latency_ms=100",
    "limit.memory_mb": "limit.memory_mb=100",
    "hydra/launcher": "hydra/launcher=submitit_local",
}
SETTINGS_BY_WORKLOAD = {
    "inference": {"task.*": None},  # it has no options
    "train": {"task": "task=inference", "requires_grad": "requires_grad=head"},
    "input_grad": {"requires_grad": "requires_grad=always"},
    "custom": {"task": None, "instances": "instances=2 requires_grad=no_grad"},
    "generate": {"task.*": "task.new_tokens=3"},
    "script": {"task.*": "task.workers=1", "requires_grad": None},  # it has one strategy
}


@functools.cache
def documented():
    """The keys in each column of the manual's tables, by the name of the row."""
    section = (ROOT / "docs/axes.md").read_text().partition("## What applies where")[2].partition("\n## ")[0]
    rows = {}
    for line in section.splitlines():
        if line.startswith("|") and "`" in line:
            name, *columns = line.strip("| ").split(" | ")
            rows[name] = [expanded(re.findall(r"`(.+?)`", column)) for column in columns]
    return rows


def expanded(keys):
    return set(keys) | {key for key in ROWS if key.startswith("model.") and "model.*" in keys}


def promised(workload, key, command):
    tables = documented()
    (listed,), (skipped, refused) = tables[command], tables[workload]
    if key in refused or (key not in listed if command == REPRODUCE else key in listed):
        return "refused"
    return "skipped" if key in skipped else "applies"


def shared_by_all(method):
    """The method, with one result for each argument, whichever object is asked."""
    results = {}

    def remembered(composer, argument):
        if argument not in results:
            results[argument] = method(composer, argument)
        return results[argument]

    return remembered


@pytest.fixture(scope="module", autouse=True)
def composed_once():
    """Hydra's part is the same for every command, so it is done once for each list of settings."""
    compose, composers = app._compose, {}

    @functools.cache
    def application(*of_hydra):
        context, config, _ = compose(list(of_hydra), {})
        return context, config

    def with_overrides(arguments, _):
        of_hydra = [argument for argument in arguments if argument.startswith("hydra")]
        return *application(*of_hydra), [argument for argument in arguments if argument not in of_hydra]

    def composer_once(loader, name, overrides, hydra):
        key = *sorted(overrides), *hydra
        if key not in composers:
            composers[key] = Composer(loader, name, overrides, hydra)
            composers[key].points = functools.cache(composers[key].points)
        return composers[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(app, "_compose", with_overrides)
        patch.setattr(drafts, "Composer", composer_once)
        patch.setattr(Composer, "_compose", shared_by_all(Composer._compose))
        patch.setattr(Composer, "_group_options", shared_by_all(Composer._group_options))
        yield


@functools.cache
def matrix_of(workload, command, *settings):
    before, after = BEFORE_AND_AFTER[workload]
    words = [*USUAL.split(), *before.split(), *settings]
    if any(setting.startswith("batch_size=") for setting in settings) and after:
        after += " --batch-size {batch_size}"
    if command == LARGEST_BATCH:
        command, words = BEST, [*words, "goal=batch"]
    last_of_each_key = {word.partition("=")[0]: word for word in words}
    return app.load_matrix([*last_of_each_key.values(), *after.split()], command)


def observed(workload, command, setting, *beside):
    try:
        if command == REPRODUCE:
            return observed_in_a_reproduction(workload, setting, *beside)
        with_it = matrix_of(workload, command, *beside, setting)
    except UserError as error:
        return "refused" if NO_USE_FOR_IT.search(str(error)) else str(error)
    if with_it.drafts[0].skip_reason:
        return "skipped"
    without = matrix_of(workload, command, *beside)
    return "ignored" if what_is_asked(with_it) == what_is_asked(without) else "applies"


def observed_in_a_reproduction(workload, setting, *beside):
    overrides = adaptation.parse([setting])
    of_the_original = [] if "environment" in overrides else [setting]
    (draft,) = matrix_of(workload, "sweep", *beside, *of_the_original).drafts
    adaptation.refuse_unused(overrides, types.SimpleNamespace(cells=[draft]))
    return "skipped" if draft.skip_reason else "applies"


def what_is_asked(matrix):
    return replace(matrix, typed=None, folder=None, launcher=matrix.launcher.is_local)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("contract")
    for name in "one.pt", "other.pt":
        (folder / name).write_text(name)
    return {"FILE": folder / "one.pt", "OTHER": folder / "other.pt", "FOLDER": folder, "FUNCTION": f"{NET}:build"}


@pytest.mark.parametrize(
    ("workload", "command"), [pair for pair in itertools.product(WORKLOADS, COMMANDS) if pair != ("script", "doctor")]
)
def test_each_key_applies_is_skipped_or_is_refused_as_the_manual_says(workload, command, files):
    found, expected = {}, {}
    for key, words in (SETTINGS | SETTINGS_BY_WORKLOAD[workload]).items():
        if words is None or (command == LARGEST_BATCH and key == "goal"):
            continue
        words = re.sub("|".join(files), lambda name: str(files[name[0]]), words)
        found[key] = observed(workload, command, *words.split())
        is_another_goal = command == LARGEST_BATCH and promised(workload, "goal", command) == "refused"
        expected[key] = "refused" if is_another_goal else promised(workload, key, command)
    assert {key: what for key, what in found.items() if what != expected[key]} == {}


def test_every_key_has_a_row_and_every_row_is_tried():
    sections = {"sweep", "limit", "packages"}  # which are not set themselves
    assert [key for key in schema.KEYS if key not in sections and row_of(key) is None] == []
    assert SETTINGS.keys() == ROWS.keys()


def test_help_lists_the_same_as_the_manual():
    rows = re.split(r"\n(?! )", help.exceptions())
    listed = {}
    for row in rows:
        name, text = row[:17].strip(), " ".join(row[17:].split())
        clauses = (re.sub("^(refuses|takes only|skips a cell with) ", "", clause) for clause in text.split("; "))
        listed[name] = [expanded(clause.split(", ")) for clause in clauses]
    assert listed == documented()
