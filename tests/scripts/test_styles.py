"""Scripts as people write them, unchanged."""

import pytest

ONE_SET = "measure.max_sets=1"


def found(cell):
    return cell["facts"]["script"]


def test_ways_are_applied_and_checked_and_validation_counts_for_the_epoch_only(scripts):
    ways = "memory_format=contiguous,channels_last precision=float32,bfloat16"

    done = scripts.sweep(
        f"{ways} {ONE_SET} tracking=mlflow measure.budget_s=0.3", "epochs.py --wait-ms 2 --validation-ms 50"
    )

    plain, lossy, other_layout, _ = done.cells.values()
    assert done.status == 0 and "Your files are protected" in done.said, done.said
    assert list(plain["phases_ms"]) == ["data", "forward", "backward", "optimizer", "rest"]
    assert plain["phases_ms"]["rest"] > 2 and plain["step_ms"]["p99"] < 50  # the sleep after validation
    assert (found(plain)["models"], found(plain)["optimizer"], plain["facts"]["rows"]) == (["Net"], "SGD", 8)
    assert plain["epoch"]["steps"] * plain["epoch"]["between_ms"] > 35 and "validation" in plain["epoch"]["held"]
    assert "Its time includes" in done.said and "loss at step" in done.said
    assert other_layout["deviation"]["same"] and other_layout["deviation"]["compared"] == ["losses", "weight updates"]
    assert not lossy["deviation"]["same"] and 0 < lossy["deviation"]["error"] < 0.2
    assert "Loss, from one seed" in (done.folder / "report.html").read_text() and not scripts.project.processes()


def test_its_own_flags_are_swept_and_one_that_trains_otherwise_differs(scripts):
    axes = f"+args.workers=0,1 +args.lr=0.05,0.06 batch_size=4 {ONE_SET} limit.error=0.01"

    done = scripts.sweep(axes, "epochs.py --workers {workers} --lr={lr} --batch-size {batch_size}")

    assert list(done.statuses.values()) == ["ok", "wrong"] * 2, done.said
    cell = done.cells["workers=1 lr=0.05"]
    assert (cell["facts"]["loader"]["workers"], cell["facts"]["rows"], cell["deviation"]["same"]) == (1, 4, True)
    assert "weight updates" in done.cells["workers=0 lr=0.06"]["reason"]


def test_other_dropout_masks_are_never_said_to_match(scripts):
    done = scripts.sweep(f"memory_format=contiguous,channels_last {ONE_SET}", "epochs.py --dropout 0.2")

    assert done.cells["channels_last"]["deviation"] is None and "which is weak evidence" in done.said


def test_accumulation_and_skipped_updates(scripts):
    done = scripts.sweep(f"task.fused=false,true {ONE_SET}", "iterations.py")

    plain, fused = done.cells.values()
    assert found(plain)["backward_calls"] == 3 and found(plain)["left_out"].keys() == {"a skipped update"}, done.said
    assert 3 < plain["losses"][0] < 5 and fused["deviation"]["same"] and plain["samples_per_s"] is None


def test_what_cannot_be_applied_or_is_set_already_is_skipped(scripts):
    own = scripts.sweep(f"precision=float32,bfloat16 task.fused=false,true {ONE_SET}", "iterations.py --amp --fused")
    others = f"mode=eager,trace memory_format=contiguous,channels_last task.workers=null,1 {ONE_SET}"
    meaningless = scripts.sweep(others, "iterations.py")

    assert [*own.statuses.values()].count("ok") == [*meaningless.statuses.values()].count("ok") == 1, own.said
    assert "sets autocast by itself" in own.said and "sets fused by itself" in own.said
    for reason in "mode=trace cannot be applied", "the model has no convolution", "no batch from a DataLoader":
        assert reason in meaningless.said


def test_of_two_optimizers_a_key_chooses_which_ends_a_step(scripts):
    done = scripts.sweep(f"task.which_optimizer=1,2 {ONE_SET}", "adversarial.py")

    first, second = map(found, done.cells.values())
    assert (first["optimizer"], second["optimizer"], second["backward_calls"]) == ("SGD", "Adam", 3), done.said
    assert sorted(first["models"]) == ["Critic", "Forger"] and "task.which_optimizer=2 chooses" in done.said


def test_without_an_optimizer_the_models_calls_are_the_steps(scripts):
    serving = "import torch\nnet = torch.nn.Linear(4, 4)\nwhile True:\n    net(torch.randn(2, 4))"
    scripts.project.write("app/serve.py", serving)

    by_hand = scripts.sweep(f"label=a,b {ONE_SET} measure.budget_s=0.2", "by_hand.py").cells["b"]
    served = scripts.sweep(f"precision=float32,bfloat16 {ONE_SET}", "-m app.serve").cells["bfloat16"]

    assert found(by_hand)["optimizer"] is None and by_hand["epoch"]["held"] == ["validation"]
    assert by_hand["deviation"]["compared"] == ["losses", "weight updates"] and "backward" in by_hand["phases_ms"]
    assert served["deviation"]["where"] == "outputs" and 1e-4 < served["deviation"]["error"] < 0.05


@pytest.mark.extended
@pytest.mark.parametrize(
    ("script", "model", "calls"),
    [("with_lightning", "Sequential", 2), ("with_transformers", "BertForSequenceClassification", 1)],
)
def test_trainers(scripts, script, model, calls):
    before = set(scripts.project.path.iterdir())

    done = scripts.sweep(f"precision=float32,bfloat16 {ONE_SET}", f"{script}.py")

    plain, lossy = done.cells.values()
    assert (found(plain)["models"], found(plain)["backward_calls"], plain["facts"]["rows"]) == (
        [model],
        calls,
        8 * calls,
    )
    assert plain["epoch"]["held"] and 0 < lossy["deviation"]["error"] < 0.05, done.said
    assert set(scripts.project.path.iterdir()) - before == {done.folder}


def test_compile_reaches_the_model_or_its_parts(scripts):
    done = scripts.sweep(f"mode=eager,compile mode.backend=aot_eager apply_to=null,head,nothing {ONE_SET}", "epochs.py")

    _, whole, part, missing = done.cells.values()
    assert whole["facts"]["mode"]["graphs"] and whole["deviation"]["same"] and part["deviation"]["same"], done.said
    assert missing["status"] == "skipped" and "the model has body, head" in missing["reason"]


FLAWED = """
import sys, torch
flaw, model = sys.argv[1], torch.nn.Linear(8, 4)
optimizer = torch.optim.Adam(model.parameters(), 1e-4)
torch.jit.trace(model, torch.ones(1, 8))  # as TensorBoard's add_graph does
for step in range(10**9):
    optimizer.zero_grad()
    for rows in torch.randn(8, 8)[: 4 if flaw == "less" else 8].chunk(2 if flaw == "split" else 1):
        (model(rows).square().sum() / 32).backward()
    if flaw == "nan" and step > 4:
        model.weight.grad.fill_(float("nan"))
    if flaw == "late" and step > 4:
        model.weight.data *= 1.2
    if flaw == "no_bias":
        model.bias.grad = None
    optimizer.step()
"""


def test_what_goes_wrong_later_or_in_biases_or_does_less_does_not_match(scripts):
    scripts.project.write("train.py", FLAWED)

    done = scripts.sweep(f"+args.flaw=none,split,nan,late,no_bias,less {ONE_SET}", "train.py {flaw}")

    _, split, *flawed, less = done.cells.values()
    assert split["deviation"]["same"] and not any(cell["deviation"]["same"] for cell in flawed), done.said
    assert "step 7, which is not finite" in flawed[0]["deviation"]["where"]
    assert less["deviation"] is None and "takes 32 input values, and not 64" in less["not_compared"]


CHAINED = """
import torch
from torch import nn

class Encoder(nn.Conv2d):
    def forward(self, images):
        features = super().forward(images)
        return features.as_strided((4, 64), (64, 1))  # which is no flattening under channels_last

encoder, head = Encoder(2, 4, 3), nn.Linear(64, 3)
optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], 1e-3)
images, labels = torch.randn(4, 2, 6, 6), torch.arange(4) % 3
while True:
    optimizer.zero_grad()
    nn.functional.cross_entropy(head(0.1 * encoder(images)), labels).backward()
    optimizer.step()
"""


def test_what_one_model_gives_the_next_is_not_taken_for_other_batches(scripts):
    scripts.project.write("train.py", CHAINED)

    done = scripts.sweep(f"memory_format=contiguous,channels_last {ONE_SET}", "train.py")

    assert done.cells["channels_last"]["results_verdict"]["code"] == "differs", done.said
    assert "random numbers" not in done.said


PIPELINE = """
import sys, torch
from torch import nn
first, last = nn.Linear(4, 4), nn.Linear(4, 4)
flaw = sys.argv[1]
first.register_forward_hook(lambda module, inputs, output: output * (2000 if flaw == "first" else 1000))
last.register_forward_hook(lambda module, inputs, output: output * (2e-9 if flaw == "last" else 1e-9))
with torch.no_grad():
    while True:
        last(first(torch.ones(2, 4)))
"""


def test_each_model_of_a_script_that_predicts_is_compared_on_its_own_scale(scripts):
    scripts.project.write("serve.py", PIPELINE)

    done = scripts.sweep(f"+args.flaw=none,again,first,last {ONE_SET}", "serve.py {flaw}")

    codes = [cell["results_verdict"]["code"] for cell in done.cells.values()]
    assert codes == ["reference", "same", "differs", "differs"], done.said


LAZY = """
import torch
from torch import nn
model = nn.Sequential(nn.LazyConv2d(4, 3), nn.Flatten(), nn.LazyLinear(2))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
while True:
    optimizer.zero_grad()
    model(torch.randn(2, 2, 4, 4)).square().mean().backward()
    optimizer.step()
"""


def test_lazy_modules_get_their_weights_as_they_do_without_us(scripts):
    scripts.project.write("train.py", LAZY)

    done = scripts.sweep(f"memory_format=contiguous,channels_last {ONE_SET}", "train.py")

    assert done.cells["channels_last"]["deviation"]["same"], done.said
