"""`genai` and `ctranslate2` against transformers' own `generate`, up to the pipeline and the MLflow model."""

import json
import runpy
import shutil
import subprocess
import sys
import wave

import mlflow
import numpy
import pytest
import torch
import transformers

from runner.records.errors import CellError
from runner.worker.hand_over import generating
from tests.support.tiny_models import generator, sentences

pytestmark = [pytest.mark.extended, pytest.mark.filterwarnings("ignore")]

TEXTS = sentences(7)
CHATS = [[{"role": "user", "content": text}] for text in TEXTS]
ALONE = """
import json, sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "runner"]))
import best
best.check()
print(json.dumps(best.pipeline()(json.loads(sys.argv[1]), max_new_tokens=6)))
"""


@pytest.fixture
def measure(in_process, project, monkeypatch):
    monkeypatch.setattr(generating, "REST_S", 0)
    in_process.as_shipped = True

    def measured(model, dataset, *overrides):
        own = f"model.name={model}", f"model.dataset={dataset}", "task=generate", "task.new_tokens=6"
        return in_process.sweep("model=hf", "model.pretrained=true", *own, *overrides)

    return measured


@pytest.fixture
def hand_over(measure, in_process):
    def handed_over(*arguments):
        cell, handed, folder = in_process.handed_over(measure(*arguments))
        assert handed.pipeline, handed.no_pipeline
        return cell, folder, runpy.run_path(str(folder / "best.py"))

    return handed_over


@pytest.fixture
def chats(project):
    return project.write("chats.jsonl", "\n".join(json.dumps({"messages": chat}) for chat in CHATS))


def plain(folder, kind):
    model, tokenizer = kind.from_pretrained(folder), transformers.AutoTokenizer.from_pretrained(folder)

    def text_for(given, **settings):
        if not isinstance(given, str):
            given = tokenizer.apply_chat_template(given, add_generation_prompt=True, tokenize=False)
        prompt = tokenizer(given, return_tensors="pt", return_token_type_ids=False)
        output = model.generate(**prompt, **{"max_new_tokens": 6} | settings)
        start = 0 if model.config.is_encoder_decoder else prompt["input_ids"].shape[1]
        return tokenizer.decode(output[0, start:], skip_special_tokens=True).split()

    return model, text_for


def split(texts):
    return [text.split() for text in texts]


@pytest.mark.parametrize("mode", ["genai", "ctranslate2"])
def test_a_decoder_gives_the_models_text_and_applies_or_refuses_each_setting(hand_over, chats, tmp_path, mode):
    place = generator(tmp_path / "model", "llama")
    cell, folder, best = hand_over(place, chats, f"mode=eager,{mode}", "batch_size=2")
    model, text_for = plain(place, transformers.AutoModelForCausalLM)
    predict, wanted = best["pipeline"](), list(map(text_for, CHATS))

    assert cell.deviation.same
    assert split(predict(CHATS, 6)) == split(predict(TEXTS, 6)) == split(best["pipeline"](7)(CHATS, 6)) == wanted
    bans = [{"no_repeat_ngram_size": 1}] if mode == "genai" else []
    for setting in {"repetition_penalty": 3.0}, {"suppress_tokens": list(range(4, 40))}, *bans:
        changed = [text_for(chat, **setting) for chat in CHATS]
        assert split(predict(CHATS, 6, **setting)) == changed != wanted
        assert "".join(predict.stream(CHATS[3], 6, **setting)).split() == changed[3]
    assert len(list(predict.stream(CHATS[3], 6))) == len(wanted[3]) > 1

    uneven, mask = torch.tensor([[3, 3, 14], [14, 15, 16]]), torch.tensor([[0, 0, 1], [1, 1, 1]])
    in_a_batch = {"input_ids": uneven, "attention_mask": mask, "max_new_tokens": 4}
    assert torch.equal(best["load"]().generate(**in_a_batch), model.generate(**in_a_batch))

    ids = torch.tensor([[14, 15, 16]])
    chances = (model(ids).logits[0, -1] / 0.7).topk(5)
    fast, settings = best["load"](), {"do_sample": True, "temperature": 0.7, "top_k": 5, "max_new_tokens": 1}
    drawn = torch.cat([fast.generate(ids.repeat(50, 1), **settings)[:, -1] for _ in range(40)])
    assert torch.allclose(drawn.bincount(minlength=64)[chances.indices] / 2000, chances.values.softmax(0), atol=0.05)
    assert split(predict(CHATS, 6, top_p=1e-6)) == wanted != split(predict(CHATS, 6, temperature=9))

    for settings, problem in (
        ({"min_p": 0.1}, "has no min_p=0.1"),
        ({"num_beams": 2}, "has no num_beams=2; leave it out"),
        ({"temprature": 0}, "has no temprature"),
        ({"suppress_tokens": numpy.array([5, 64])}, "an id from 0 to 63"),
        ({"temperature": 0.5, "do_sample": False}, "temperature needs sampling"),
        ({"max_new_tokens": 45}, "max_new_tokens is from 1 to 43"),
    ):
        with pytest.raises(ValueError, match=problem):
            predict(CHATS[0], **settings)
    with pytest.raises(ValueError, match="Input 1 has 64 tokens, and the model takes 47"):
        predict(["w1", "w1 " * 60])
    with pytest.raises(ValueError, match="outside the model's"):
        fast.generate(torch.tensor([[64]]))

    with_model = best["load"](model)
    with pytest.warns(UserWarning, match="goes to the model itself.*num_beams"):
        assert torch.equal(with_model.generate(ids, num_beams=2), model.generate(ids, num_beams=2))
    with torch.no_grad():
        model.lm_head.weight.neg_()
    assert torch.equal(with_model.generate(ids), model.generate(ids))

    served = mlflow.pyfunc.load_model(str(folder))
    assert split(served.predict(TEXTS, {"max_new_tokens": 6})) == wanted
    assert split(served.predict(TEXTS, {"max_new_tokens": 6, "temperature": 1.0})) != wanted
    assert split(served.predict({"chat": CHATS}, {"max_new_tokens": 6})) == wanted
    with pytest.raises(ValueError, match="temperature needs sampling"):
        served.predict(TEXTS, {"temperature": 0.9, "do_sample": 0})
    with pytest.raises(Exception, match=r"lists of messages|schema"):
        served.predict(CHATS)
    alone = subprocess.run([sys.executable, "-c", ALONE, json.dumps(CHATS)], cwd=folder, capture_output=True, text=True)
    assert split(json.loads(alone.stdout or "[]")) == wanted, alone.stderr


@pytest.mark.parametrize(
    ("kind", "settings"), [("t5", {}), ("bart", {"forced_bos_token_id": 2, "min_length": 4, "no_repeat_ngram_size": 2})]
)
def test_an_encoder_decoder_keeps_its_own_settings(measure, in_process, project, tmp_path, kind, settings):
    place = generator(tmp_path / "model", kind, **settings)
    done = measure(place, project.write("prompts.txt", "\n".join(TEXTS)), "mode=eager,genai,ctranslate2")
    predict = runpy.run_path(str(in_process.handed_over(done)[2] / "best.py"))["pipeline"](3)
    _, text_for = plain(place, transformers.AutoModelForSeq2SeqLM)

    assert "GenAI has no converter for" in done.cells["genai"].reason
    assert split(predict(TEXTS, 6)) == list(map(text_for, TEXTS))
    assert "".join(predict.stream(TEXTS[5], 6)) == predict(TEXTS[5], 6)
    with pytest.raises(ValueError, match="has no num_beams=2"):
        predict(TEXTS, num_beams=2, early_stopping="never")
    with pytest.raises(ValueError, match="has no chat template"):
        predict(CHATS)


@pytest.mark.parametrize(("kind", "mode"), [("mistral", "ctranslate2"), ("mistral", "genai"), ("gemma2", "genai")])
def test_a_loop_stops_at_the_window_beyond_which_it_would_differ(hand_over, chats, tmp_path, kind, mode):
    place = generator(tmp_path / "model", kind)
    _, _, best = hand_over(place, chats, f"mode={mode}")
    model, text_for = plain(place, transformers.AutoModelForCausalLM)
    ids = torch.arange(4, 40)[None]

    assert split(best["pipeline"](3)(CHATS, 6)) == list(map(text_for, CHATS))
    with pytest.raises(ValueError, match="has 34 tokens, and the model takes 31 here"):
        best["pipeline"]()("w1 " * 30)
    with pytest.warns(UserWarning, match="follows the model for 32 tokens"):
        assert torch.equal(best["load"](model).generate(ids, max_new_tokens=4), model.generate(ids, max_new_tokens=4))


def test_a_winner_in_torch_has_the_same_pipeline_and_a_checkpoint_keeps_the_settings(hand_over, chats, tmp_path):
    place = generator(tmp_path / "model", "gpt2", max_length=14, repetition_penalty=3.0)
    model, text_for = plain(place, transformers.AutoModelForCausalLM)
    torch.save(model.state_dict(), tmp_path / "tuned.pt")
    _, _, best = hand_over(place, chats, "task.cache=dynamic,static", f"model.checkpoint={tmp_path / 'tuned.pt'}")

    predict = best["pipeline"](3)

    assert split(predict(CHATS, 6)) == list(map(text_for, CHATS))
    assert "".join(predict.stream(CHATS[2], 6)) == predict(CHATS[2], 6)
    assert predict(CHATS[0]).split() == text_for(CHATS[0], max_new_tokens=None)
    prompt = {"input_ids": torch.tensor([[14, 15]]), "max_new_tokens": 3}
    with_a_cache = best["load"](model).generate(**prompt, cache=transformers.DynamicCache())
    assert torch.equal(with_a_cache, model.generate(**prompt))


def test_the_kl_is_that_of_a_plain_program_and_bounds_a_lossy_cell(measure, in_process, chats, tmp_path):
    place = generator(tmp_path / "model", "llama")
    in_process.as_shipped = False
    done = measure(place, chats, "mode=genai", "quantize=int4,int8", "limit.kl=0.02")
    in_process.as_shipped = True
    cell, _, folder = in_process.handed_over(measure(place, chats, "mode=genai", "quantize=int8", "limit.kl=0.02"))
    fast, (model, _) = (
        runpy.run_path(str(folder / "best.py"))["load"](),
        plain(place, transformers.AutoModelForCausalLM),
    )
    tokenizer, by_token = transformers.AutoTokenizer.from_pretrained(place), []
    for chat in CHATS:
        ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")["input_ids"]
        text = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=6)
        exact = model(text).logits[0, ids.shape[1] - 1 : -1].log_softmax(-1)
        ours = fast.generate(ids, forced_tokens=text[:, ids.shape[1] :])[0].log_softmax(-1)
        by_token += (exact.exp() * (exact - ours)).sum(-1).tolist()

    found = cell.evaluation
    assert (found.name, found.rows, found.tokens) == ("kl", 7, len(by_token))
    assert found.low < found.value == pytest.approx(numpy.mean(by_token), rel=0.01) and len(found.examples) == 3
    assert done.statuses == {"quantize=int4": "wrong", "quantize=int8": "ok"}, done


@pytest.mark.parametrize("mode", ["genai", "ctranslate2"])
def test_whisper_transcribes_as_transformers_does(hand_over, project, mode):
    if not shutil.which("espeak-ng"):
        pytest.skip("espeak-ng speaks the clips")
    clips = project.path / "clips"
    clips.mkdir()
    for name, voice, text in ("a", "en-us", "The weather is fine today."), ("b", "de", "Das ist ein kleines Haus."):
        subprocess.run(["espeak-ng", "-v", voice, "-s", "140", "-w", clips / f"{name}.wav", text], check=True)
    files = sorted(clips.iterdir())
    # These download it, which replicates never do.
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained("openai/whisper-tiny")
    processor = transformers.AutoProcessor.from_pretrained("openai/whisper-tiny")
    cell, folder, best = hand_over("openai/whisper-tiny", clips, f"mode={mode}")
    predict = best["pipeline"](2)
    features = torch.tensor(numpy.stack([predict.reader.read(0, file) for file in files]))

    assert cell.check.method in ("close", "rounding") and list(cell.phases_ms) == ["prefill", "decode"]
    for settings in {}, {"language": "german", "task": "translate"}:
        wanted = processor.batch_decode(
            model.generate(features, max_new_tokens=12, **settings), skip_special_tokens=True
        )
        assert predict(files, 12, **settings) == wanted
    assert "fine today" in predict(files[0]) == "".join(predict.stream(files[0].read_bytes()))
    assert mlflow.pyfunc.load_model(str(folder)).predict([files[0].read_bytes()]) == [predict(files[0])]
    with wave.open(str(clips / "long.wav"), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(2 * 8000 * 31))
    with pytest.raises(ValueError, match="wav, is longer than the model's 30 s"):
        predict(clips / "long.wav")


def test_an_exact_winner_whose_pipeline_gives_other_texts_is_not_handed_over(hand_over, chats, tmp_path, monkeypatch):
    monkeypatch.setattr(generating, "texts_of", lambda task, batch, *_: ["another text"] * task.rows_of(batch))

    with pytest.raises(CellError, match="transformers' text for only 0% of the inputs"):
        hand_over(generator(tmp_path / "model", "gpt2"), chats, "mode=ctranslate2")
