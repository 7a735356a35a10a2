"""`best.pipeline()` against each library's own, and the folder as an MLflow model."""

import json
import runpy
import subprocess
import sys

import mlflow
import numpy
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image
from sentence_transformers import SentenceTransformer

from runner.worker.hand_over import pipeline as trial
from tests.support.tiny_models import SENTIMENT, encoder, sentences, text_model, with_weights

pytestmark = pytest.mark.filterwarnings("ignore")

TEXTS = [*sentences(70), "", "good " * 40]


@pytest.fixture
def hand_over(in_process, monkeypatch):
    monkeypatch.setattr(trial, "REST_S", 0)
    monkeypatch.setattr(trial, "MOST_TIMED", 6)
    in_process.as_shipped = True

    def handed_over(*overrides):
        _, handed, folder = in_process.handed_over(in_process.sweep(*overrides))
        return handed, folder, runpy.run_path(str(folder / "best.py"))

    return handed_over


@pytest.fixture
def of_texts(hand_over, project):
    def handed_over(model, *overrides, text=None):
        file = project.write("texts.csv" if text else "texts.txt", text or "\n".join(sentences(12)))
        return hand_over(
            "model=hf", f"model.name={model}", "model.pretrained=true", f"model.dataset={file}", *overrides
        )

    return handed_over


@pytest.fixture
def photos(tmp_path):
    draw = numpy.random.default_rng(0)
    for number, name in enumerate(["dog", "cat", "fox"] * 2):
        (tmp_path / "photos" / name).mkdir(parents=True, exist_ok=True)
        coarse = Image.fromarray(draw.integers(0, 256, (5, 5, 3), dtype="uint8"))
        coarse.resize((41 + 5 * number, 60 - 3 * number)).save(tmp_path / "photos" / name / f"{number}.png")
    return sorted((tmp_path / "photos").glob("*/*"))


def test_an_encoder_is_served_without_torch_as_its_library_encodes(of_texts, tmp_path):
    model = encoder(tmp_path / "model", "mean_tokens")
    handed, folder, best = of_texts(model, "mode=onnx")
    wanted = SentenceTransformer(str(model)).encode(TEXTS)

    predict = best["pipeline"]()
    assert numpy.allclose(predict(iter(TEXTS)), wanted, atol=1e-4)
    assert numpy.allclose(best["pipeline"](batch_size=100)(TEXTS), wanted, atol=1e-4)
    assert (predict("good film").shape, predict([]).shape) == ((8,), (0, 8))
    with pytest.raises(TypeError, match="Input 1 is nan"):
        predict(["good", float("nan")])
    assert handed.pipeline.likeness > 0.9999 and 0 < handed.pipeline.model_ms < handed.pipeline.ms

    served = mlflow.pyfunc.load_model(str(folder))
    assert numpy.allclose(served.predict(TEXTS), wanted, atol=1e-4)
    assert served.predict(served.input_example).shape == (1, 8)
    assert numpy.allclose(served.predict({"text": TEXTS[:2]}), wanted[:2], atol=1e-4)
    with pytest.raises(ValueError, match="first column is `text`, not `id`"):
        served.predict([{"id": "w1", "text": "good"}])

    assert len((folder / "best.py").read_text().splitlines()) <= 400
    pinned = [line.partition("==")[0] for line in (folder / "requirements.txt").read_text().split()]
    assert pinned == ["onnxruntime", "numpy", "tokenizers"]
    program = """import pickle, sys, best
vectors, fast = pickle.loads(pickle.dumps(best.pipeline()))(["good film"]), pickle.loads(pickle.dumps(best.load()))
print(vectors.shape, {"torch", "transformers"} & set(sys.modules))"""
    (folder.parent / "use.py").write_text(program)
    assert subprocess.check_output([sys.executable, "use.py"], cwd=folder.parent, text=True) == "(1, 8) set()\n"


@pytest.mark.parametrize("pooling", ["cls_token", "max_tokens", "lasttoken"])
def test_each_pooling_is_the_librarys_also_as_it_saves_them_today(of_texts, tmp_path, pooling):
    original = SentenceTransformer(str(encoder(tmp_path / "old", pooling, ["Pooling"])))
    original.prompts, original.default_prompt_name = {"query": "café "}, "query"
    original.save(str(tmp_path / "model"), create_model_card=False)

    best = of_texts(tmp_path / "model", "mode=eager")[2]

    assert numpy.allclose(best["pipeline"]()(TEXTS), original.encode(TEXTS), atol=1e-4)


@pytest.mark.parametrize(
    ("pooling", "settings", "reason"),
    [
        ("weightedmean_tokens", {}, "weightedmean_tokens is not built in"),
        ("mean_tokens", {"do_lower_case": True}, "gives other answers"),
    ],
)
def test_what_is_not_built_in_leaves_the_folder_without_a_pipeline(of_texts, tmp_path, pooling, settings, reason):
    model = encoder(tmp_path / "model", pooling, **settings)

    handed, folder, best = of_texts(model, "mode=eager", text="text\nGOOD film\nBAD film\n")

    assert reason in handed.no_pipeline and not (folder / "tokenizer.json").exists()
    with pytest.raises(ValueError, match=f"has no pipeline: .*{reason}"):
        best["pipeline"]()


def test_a_head_that_the_config_names_and_the_encoder_lacks_is_not_built(of_texts, tmp_path):
    model = encoder(tmp_path / "model", "mean_tokens")
    config = json.loads((model / "config.json").read_text()) | {"architectures": ["BertForMaskedLM"]}
    (model / "config.json").write_text(json.dumps(config))

    assert of_texts(model, "mode=eager")[0].pipeline.gives == "vector"


@pytest.mark.parametrize("settings", [SENTIMENT, {**SENTIMENT, "id2label": {0: "RELEVANCE"}}])
def test_pairs_get_the_labels_and_scores_of_transformers_pipeline(of_texts, tmp_path, settings):
    model = with_weights(text_model(tmp_path / "model", **settings), transformers.AutoModelForSequenceClassification)
    pairs = [{"text": a, "text_pair": b} for a, b in zip(TEXTS[:20], reversed(TEXTS), strict=False) if b]
    _, folder, best = of_texts(model, "mode=eager", text="premise,hypothesis\ngood,bad film\nw1 w2,w3\n")

    wanted = transformers.pipeline("text-classification", str(model))(pairs, truncation=True, max_length=16)
    wanted = [one | {"score": pytest.approx(one["score"], abs=1e-4)} for one in wanted]

    assert best["pipeline"]()([tuple(pair.values()) for pair in pairs]) == wanted
    assert best["pipeline"]()(tuple(pairs[0].values())) == wanted[:1]
    with pytest.raises(TypeError, match="Pass a pair of texts"):
        best["pipeline"]()(TEXTS)
    served = mlflow.pyfunc.load_model(str(folder))
    assert served.predict(pairs) == served.predict({key: [pair[key] for pair in pairs] for key in pairs[0]}) == wanted


def test_a_fine_tuned_classifier_takes_its_classes_from_the_folders(hand_over, photos, tmp_path):
    torch.manual_seed(0)
    last, ema = (timm.create_model("test_resnet", num_classes=3).eval() for _ in range(2))
    torch.save({"model": last.state_dict(), "ema": ema.state_dict()}, tmp_path / "last.pt")
    model = "model=timm", "model.name=test_resnet", "model.input_shape=[3,32,32]", "+model.kwargs.num_classes=3"
    _, folder, best = hand_over(
        *model, f"model.checkpoint={tmp_path}/last.pt:ema", f"model.dataset={tmp_path}/photos", "mode=trace"
    )

    transform = timm.data.create_transform(
        **timm.data.resolve_data_config({"input_size": (3, 32, 32)}, ema.pretrained_cfg)
    )
    scores = ema(torch.stack([transform(Image.open(file)) for file in photos])).softmax(1).tolist()
    wanted = [dict(zip(["cat", "dog", "fox"], row, strict=True)) for row in scores]
    given = [photos[0], str(photos[1]), photos[2].read_bytes(), *map(Image.open, photos[3:])]
    predict = best["pipeline"]()

    for answers, row in zip(predict(given, top_k=3), wanted, strict=True):
        assert {one["label"]: one["score"] for one in answers} == pytest.approx(row, abs=1e-5)
    with pytest.raises(ValueError, match="Input 1 cannot be read as an image"):
        predict([photos[0], b"text"])
    served = mlflow.pyfunc.load_model(str(folder))
    assert served.predict([file.read_bytes() for file in photos]) == predict(photos)
    assert served.predict(served.input_example)[0]["label"] in ("cat", "dog", "fox")
    with pytest.raises(ValueError, match="its file's bytes"):  # a client must not name the server's files
        served.predict([str(photos[0])])


@pytest.mark.parametrize(("output", "gives"), [("null", None), ("values", None), ("embedding", "vector")])
def test_a_head_of_the_users_own_gets_no_softmax_on_a_guess(hand_over, photos, tmp_path, output, gives):
    model = "model=timm", "model.name=test_resnet", "model.input_shape=[3,32,32]", "+model.kwargs.num_classes=4"

    trial = hand_over(*model, f"model.dataset={tmp_path}/photos/cat", f"model.output={output}")[0].pipeline

    assert (trial and trial.gives) == gives


def test_torchvisions_preset_is_repeated(hand_over, photos, tmp_path):
    model = torchvision.models.squeezenet1_1(num_classes=3).eval()
    torch.save(model.state_dict(), tmp_path / "last.pt")
    own = "+model.kwargs.num_classes=3", f"model.checkpoint={tmp_path}/last.pt", "model.input_shape=[3,33,33]"

    handed = hand_over("model=torchvision", "model.name=squeezenet1_1", *own, f"model.dataset={tmp_path}/photos")[0]

    assert handed.pipeline.largest_gap < 1e-5 and not handed.random_weights


@pytest.mark.parametrize(
    ("processor", "kind"),
    [
        (lambda: transformers.ViTImageProcessor(size={"height": 16, "width": 16}), "ForImageClassification"),
        (lambda: transformers.ConvNextImageProcessor(size={"shortest_edge": 16}), "ForImageClassification"),
        (lambda: transformers.BitImageProcessor(size={"shortest_edge": 19}, crop_size=16), ""),
    ],
)
def test_the_image_processors_of_transformers_are_repeated(hand_over, photos, tmp_path, processor, kind):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    transformers.ViTConfig(image_size=16, patch_size=8, num_labels=3, **sizes).save_pretrained(tmp_path / "model")
    processor().save_pretrained(with_weights(tmp_path / "model", getattr(transformers, f"AutoModel{kind}")))
    model = "model=hf", f"model.name={tmp_path}/model", "model.pretrained=true"

    handed = hand_over(*model, f"model.dataset={tmp_path}/photos")[0]

    assert handed.pipeline, handed.no_pipeline
    assert handed.pipeline.likeness > 0.999


@pytest.mark.parametrize("head", ["ForSequenceClassification", "Model"])
def test_one_random_head_among_many_weights_is_found_and_an_unused_pooler_is_not(of_texts, tmp_path, head):
    text_model(tmp_path / "model", num_hidden_layers=3, intermediate_size=8)
    config = transformers.AutoConfig.from_pretrained(tmp_path / "model")
    transformers.BertModel(config, add_pooling_layer=head != "Model").save_pretrained(tmp_path / "model")

    handed = of_texts(tmp_path / "model", f"+model.kwargs.architectures=[Bert{head}]")[0]

    assert handed.random_weights == (head != "Model")


def test_the_library_is_timed_on_batches_as_even_as_those_of_all_texts():
    texts = ["x" * (number * 7 % 320) for number in range(320)]

    assert [len(text) for text in trial.as_in_bulk(texts, 50)] == [*range(64, 96), *range(224, 256)]
