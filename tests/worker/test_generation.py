"""`task=generate`. The pretrained models are downloaded by the first run."""

import pytest
import torch

from runner.worker.tasks.build import build_reference
from tests.support.records import setup_of

pytestmark = [pytest.mark.extended, pytest.mark.filterwarnings("ignore")]

MODELS = "distilbert/distilgpt2", "google-t5/t5-small"
SHORT = "task=generate", "task.new_tokens=4", "model.sequence_length=6"
MODES = """
def forgetful(model, example):
    def decode(**arguments):
        output = model(**arguments)
        output.logits = output.logits * 1.01
        return output
    return decode
"""


@pytest.fixture
def small(project):
    import transformers

    config = transformers.GPT2Config(vocab_size=64, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
    config.architectures = ["GPT2LMHeadModel"]
    config.save_pretrained(project.path / "small")
    return "model=hf", f"model.name={project.path / 'small'}", *SHORT


@pytest.mark.parametrize("name", MODELS)
def test_a_real_model_generates_with_either_cache(project, name):
    done = project.sweep("model=hf", f"model.name={name}", "model.pretrained=true", *SHORT, "task.cache=dynamic,static")

    static = done.cells["cache=static"]
    assert static["deviation"]["same"] and list(static["phase_speedups"]) == ["prefill", "decode"], done.said
    assert static["generation"]["per_token_ms"] == pytest.approx(static["phases_ms"]["decode"] / 3)
    assert "tokens/s" in done.out


def test_a_step_is_a_plain_greedy_generate_of_a_fixed_length(small):
    task = build_reference(setup_of(*small, "batch_size=2"), torch.device("cpu"))
    batch = task.example()

    plain = task.written.generate(**batch.kwargs, do_sample=False, min_new_tokens=4, max_new_tokens=4, use_cache=True)

    assert plain.shape == (2, 10) and torch.equal(task.forward(batch), plain)


def test_modes_apply_to_the_decode_step_whose_logits_are_checked(in_process, small):
    in_process.add_modes(MODES, "forgetful")

    done = in_process.sweep(*small, "mode=eager,compile,trace,forgetful", "mode.backend=eager", "task.cache=static")

    assert done.statuses == {"eager": "ok", "compile": "ok", "trace": "unsupported", "forgetful": "wrong"}, done
    assert "on unseen inputs it disagrees with eager in outputs" in done.cells["forgetful"].reason


def test_further_arguments_reach_from_pretrained_and_a_model_that_cannot_generate_is_skipped(in_process, small):
    task = build_reference(setup_of(*small, "+model.kwargs.n_layer=2"), torch.device("cpu"))

    assert len(task.written.transformer.h) == 2
    assert in_process.sweep("model=simple_net", "task=generate").statuses == {"eager": "skipped"}


def test_best_searches_generation_and_its_recipe_generates(project, small):
    arguments = project.sweep_arguments(*small, "mode=compile", "mode.backend=eager", "attention=eager")

    done = project.run("best", *arguments, folder="out1")

    assert done.results["best"]["recipe"] == "best.py" and "compile cache=static" in done.cells, done.said
