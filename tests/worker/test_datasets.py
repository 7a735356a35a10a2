"""Files of texts and folders of images, through the real tokenizers and transforms."""

import json
import shutil

import pyarrow.parquet
import pytest
import torch
import transformers
from huggingface_hub import constants
from PIL import Image

from runner.records.errors import UserError
from runner.records.parts import Model
from runner.worker.datasets import image_folder
from runner.worker.datasets.image_folder import read_image
from runner.worker.datasets.labels import class_numbers
from runner.worker.datasets.reading import read_dataset
from runner.worker.models import hf, hub, timm
from tests.support.tiny_models import SENTIMENT, WORDS, text_model

RESNET = {"name": "resnet18", "input_shape": [3, 8, 8]}


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    return text_model(tmp_path_factory.mktemp("classifier"), **SENTIMENT)


@pytest.fixture
def texts(tmp_path, classifier):
    def write_and_read(content, file="data.csv", name=classifier, **options):
        (tmp_path / file).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read(tmp_path / file, name=str(name), **options)

    return write_and_read


def read(place, source="hf", seed=0, most_rows=100, **options):
    return read_dataset(Model(source, source, {"dataset": str(place), **options}), seed, most_rows)


def rows(dataset, batch_size=3):
    """Each row's words, without padding and the first and last token, with its class."""
    found = []
    for batch in dataset.batches(batch_size):
        for row, ids in enumerate(batch.kwargs["input_ids"]):
            words = " ".join(WORDS[token] for token in ids[batch.kwargs["attention_mask"][row] == 1][1:-1])
            found.append((words, None if batch.targets is None else int(batch.targets[row])))
    return found


def photos(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.linear_gradient("L").resize((20, 12)).save(folder / name)
    return folder


def targets(dataset):
    return sorted(number for batch in dataset.batches(2) for number in batch.targets.tolist())


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("a.csv", 'text,label\n"good, film",1\nbad,0\n'),
        ("a.CSV", '\ufeff\r\n Review ;Sentiment\r\n"good,\r\nfilm"; Positive \r\n;\r\n\r\nbad;negative'),
        ("a.csv", ',label,sentence\n0,1.0, "good, film"\n1,0e+00,bad,\n'),
        ("a.csv", "sep=;\ntext;label\ngood, film;1\nbad;0\n"),
        ("a.tsv", 'text\ttarget\n"good,\nfilm"\tTRUE\nbad\tFalse\n'),
        ("a.jsonl", '{"text": "good, film", "label": true}\n\n{"label": 0, "text": "bad", "id": 3}\n'),
    ],
)
def test_files_as_people_save_them(texts, file, content):
    dataset = texts(content, file)
    assert sorted(rows(dataset)) == [("bad", 0), ("good , film", 1)]
    assert (dataset.total, dataset.classes, dataset.lengths, dataset.notes) == (2, 2, (2, 16), [])


def test_parquet_with_a_missing_label(tmp_path, classifier):
    table = pyarrow.table({"text": ["good", "bad", None], "label": [1.0, float("nan"), 0.0]})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    dataset = read(tmp_path / "a.parquet", name=str(classifier), labels="from_0")
    assert rows(dataset) == [("good", 1)]
    assert dataset.notes == ["1 row has no text and was left out", "1 row has no label and was left out"]


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("a.csv", "text\nNA\nnull\n007\n"),
        ("a.txt", "NA\r\n\r\nnull\r\n007"),
        ("a.jsonl", "".join(json.dumps({"text": text}) + "\n" for text in ("NA", "null", "007"))),
    ],
)
def test_text_stays_text(texts, file, content):
    assert sorted(rows(texts(content, file))) == [("007", None), ("NA", None), ("null", None)]


@pytest.mark.parametrize("second", ['bad "', '" bad " film'])
def test_a_quote_in_a_glue_file_is_text(texts, second):
    dataset = texts(f'sentence\tlabel\n" good\t1\n{second}\t0\n', "dev.tsv")
    assert set(rows(dataset)) == {('" good', 1), (second, 0)}


def test_quotes_do_not_join_the_columns_of_a_glue_file(texts):
    assert rows(texts('sentence1\tsentence2\tlabel\n" good\tbad "\t0\n', "dev.tsv")) == [('" good [SEP] bad "', 0)]


def test_a_batch_is_what_the_tokenizer_gives(texts, classifier):
    dataset = texts("premise,hypothesis,label\ngood film,bad,0\n")
    (batch,) = dataset.batches(4)
    expected = transformers.AutoTokenizer.from_pretrained(classifier)(["good film"], ["bad"], return_tensors="pt")
    torch.testing.assert_close(batch.kwargs, dict(expected))
    assert (type(batch.kwargs), batch.args, batch.targets.dtype, dataset.lengths) == (dict, (), torch.int64, (3, 16))


def test_columns_can_be_named(texts):
    content = "Body,Title,Verdict,label\ngood,film,positive,junk\n"
    assert rows(texts(content, text_column=["title", "Body"], label_column="verdict")) == [("film [SEP] good", 1)]
    assert rows(texts(content, text_column="body", label_column="none")) == [("good", None)]


def test_the_sample_depends_only_on_the_seed(texts):
    content = "text,label\n" + "".join(f"w{number},{number % 2}\n" for number in range(50))
    dataset = texts(content, most_rows=10)
    sample = rows(dataset)
    assert (dataset.total, [len(batch.targets) for batch in dataset.batches(4)]) == (50, [4, 4, 2])
    assert sample == rows(dataset, 7) == rows(texts(content))[:10] != rows(texts(content, most_rows=10, seed=1))
    assert all(int(word[1:]) % 2 == label for word, label in sample)
    assert max(int(word[1:]) for word, _ in sample) > 25


def test_treatments_are_counted(texts):
    dataset = texts(
        f"text,label\n{'good ' * 15},1\n{'bad ' * 14},0\n ,1\n,0\nfilm,-1\nfilm,\nfilm\nfilm,NA\n", labels="from_0"
    )
    assert [batch.kwargs["input_ids"].shape for batch in dataset.batches(2)] == [(2, 16)]
    assert dataset.notes == [
        "2 rows have no text and were left out",
        "4 rows have no label and were left out",
        "1 of 2 texts is longer than the model's 16 tokens, and was cut",
    ]


@pytest.mark.parametrize(
    ("labels", "why", "meaning", "classes"),
    [
        (["-1", "+1"], "-1 may be a class", ["-1", "1"], [0, 1]),
        (["-1.0", "0", "1"], "-1 may be a class", "from_0", [0, 1]),
        (["1"], "they may count from 1", "from_1", [0]),
        (["1", "2"], "`2` is not a class .* model.labels", "from_1", [0, 1]),
    ],
)
def test_labels_that_may_count_otherwise_are_refused_until_the_user_says_how(texts, labels, why, meaning, classes):
    content = "text,label\n" + "".join(f"good,{label}\n" for label in labels)

    with pytest.raises(UserError, match=why):
        texts(content)
    assert sorted(label for _, label in rows(texts(content, labels=meaning))) == classes


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("excel.txt", "text\tlabel\r\ngood\t1\r\nbad\t0\r\n"),
        ("title.csv", "Reviews,\ntext,label\ngood,1\nbad,0\n"),
        ("titles.csv", "Reviews;\nof May;\n;\ntext;label\ngood;1\nbad;0\n"),
    ],
)
def test_a_table_as_a_spreadsheet_saves_it(texts, file, content):
    assert sorted(rows(texts(content, file))) == [("bad", 0), ("good", 1)]


def test_floats_from_zero_to_one_are_read_as_such_and_others_refused(tmp_path):
    Image.new("F", (2, 2), 0.5).save(tmp_path / "half.tif")
    Image.new("F", (2, 2), 900).save(tmp_path / "raw.tif")

    assert read_image(tmp_path / "half.tif").getpixel((0, 0)) == (128, 128, 128)
    with pytest.raises(UserError, match="floats from 900 to 900"):
        read_image(tmp_path / "raw.tif")


def test_a_test_split_has_no_labels(texts):
    assert sorted(rows(texts("text,label\ngood,-1\nbad,-1\n"))) == [("bad", None), ("good", None)]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"architectures": ["BertForTokenClassification"]},
        {"architectures": ["BertForSequenceClassification"], "num_labels": 1},
        SENTIMENT | {"problem_type": "multi_label_classification"},
    ],
)
def test_a_model_without_class_scores_ignores_labels(texts, tmp_path, settings):
    dataset = texts("text,label\ngood,4.5\n", name=text_model(tmp_path / "model", **settings))
    assert (rows(dataset), dataset.classes) == ([("good", None)], None)
    assert "labels were ignored" in dataset.notes[0]


def test_names_that_are_numbers_count_only_if_all_labels_are_such_names():
    assert class_numbers(["1", "3"], ["1", "2", "3"]) == {"1": 0, "3": 2}
    assert class_numbers(["0.0", "1.0", "2.0"], ["0", "2", "1"]) == {"0.0": 0, "1.0": 2, "2.0": 1}
    assert class_numbers(["0", "1"], ["1", "2", "3"]) == {"0": 0, "1": 1}


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("a.csv", 'text,label\n"a\nb",1\nc,neutral\n', r"line 4: the label `neutral`.* 0 \(NEGATIVE\), 1 \(POSITIVE\)"),
        ("a.csv", "text,label\na,2\n", "line 2: the label `2`.*model.label_column=none"),
        ("a.csv", "text,label\na,0.5\n", "the label `0.5`"),
        ("a.csv", "id,body\n1,a\n", "Its columns: id, body. Add model.text_column="),
        ("a.csv", "text,review\na,b\n", "several columns that may hold the text"),
        ("a.csv", "text,label,class\na,1,1\n", "several columns that may hold the labels"),
        ("a.csv", "text,label\ngood, film,1\n", "line 2, has 3 fields"),
        ("a.csv", 'text,label\n"good,1\nbad,0\n', "line 2, has a quote"),
        ("a.csv", "text\na\ncafé\n".encode("cp1252"), "line 3, is not UTF-8"),
        ("a.csv", "", "is empty"),
        ("a.csv", "text,label\n", "no row with a text"),
        ("a.jsonl", '{"text": "a"}\n{"text": \n', "line 2, is not JSON"),
        ("a.jsonl", '[{"text": "a"}]', "line 1, is not a JSON object"),
        ("a.jsonl", '{"text": ["a"]}', "line 1: text holds .* which is not text"),
        ("a.jsonl", r'{"text": "a \ud83d"}', "line 1: text holds .* which is not text"),
        ("a.parquet", "text\na\n", "not a whole Parquet file"),
        ("a.xlsx", "", "Save it as one of .csv"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(texts, file, content, message):
    with pytest.raises(UserError, match=message):
        texts(content, file)


def test_a_missing_column_lists_those_that_there_are(texts):
    with pytest.raises(UserError, match=r"no column named stars\. Its columns: text, label"):
        texts("text,label\na,1\n", label_column="stars")


def test_roberta_takes_two_tokens_fewer_than_it_has_positions(texts, tmp_path):
    folder = text_model(tmp_path / "model", transformers.RobertaConfig, max_position_embeddings=18)
    dataset = texts("good " * 30, "a.txt", name=folder)
    output = hf.load(str(folder), False, 8).module(**next(dataset.batches(1)).kwargs)
    assert (dataset.lengths, output.last_hidden_state.shape[1]) == ((2, 16), 16)


def test_a_tokenizer_without_a_pad_token(texts, tmp_path):
    ids = {"special_tokens": False, "bos_token_id": 3, "eos_token_id": 3}
    head = {"architectures": ["GPT2ForSequenceClassification"]}
    decoder = texts("good film\nbad", "a.txt", name=text_model(tmp_path / "lm", transformers.GPT2Config, **ids))
    assert (decoder.lengths, int(next(decoder.batches(2)).kwargs["attention_mask"].sum())) == ((1, 16), 3)
    folder = text_model(tmp_path / "head", transformers.GPT2Config, **ids, **head)
    with pytest.raises(UserError, match=r"\+model.kwargs.pad_token_id=3"):
        next(texts("good film\nbad", "a.txt", name=folder).batches(2))
    padded = next(texts("good film\nbad", "a.txt", name=folder, kwargs={"pad_token_id": 0}).batches(2)).kwargs
    assert padded["input_ids"][padded["attention_mask"] == 0].tolist() == [0]


@pytest.mark.parametrize("kind", ["BertConfig", "RobertaConfig", "GPT2Config", "T5Config"])
def test_a_folder_without_a_tokenizer_is_refused(texts, tmp_path, kind):
    getattr(transformers, kind)().save_pretrained(tmp_path / "model")
    with pytest.raises(UserError, match="Cannot get the tokenizer"):
        texts("good", "a.txt", name=tmp_path / "model")


def test_the_tokenizer_comes_from_the_models_subfolder(texts, tmp_path, classifier):
    shutil.copytree(classifier, tmp_path / "repository/inner")
    assert rows(texts("good", "a.txt", name=tmp_path / "repository", kwargs={"subfolder": "inner"})) == [("good", None)]


@pytest.mark.parametrize("source", ["timm", "torchvision"])
def test_folders_name_their_classes_by_synset_lemma_or_number(tmp_path, source):
    photos(tmp_path, "n01443537/a.JPG", "Golden_Retriever/more/b.png", "7/c.png", "loose.png")
    photos(tmp_path, ".thumbnails/a.png", "7/._c.png", "__MACOSX/7/c.png")
    dataset = read(tmp_path, source, **RESNET)
    assert (targets(dataset), dataset.total, dataset.classes, dataset.lengths) == ([1, 7, 207], 3, 1000, None)
    assert [batch.args[0].shape for batch in dataset.batches(2)] == [(2, 3, 8, 8), (1, 3, 8, 8)]
    assert dataset.notes == ["1 image has no class folder and was left out"]


def test_images_get_the_librarys_own_transforms(tmp_path):
    from torchvision.models import ResNet50_Weights

    image = Image.open(photos(tmp_path, "a.png") / "a.png").convert("RGB")
    model = timm.load("test_resnet", False, None).module
    of_timm = timm.timm.data.create_transform(**timm.timm.data.resolve_model_data_config(model))
    for transform, dataset in [
        (of_timm, read(tmp_path, "timm", name="test_resnet")),
        (ResNet50_Weights.IMAGENET1K_V1.transforms(), read(tmp_path, "torchvision", name="resnet50")),
        (ResNet50_Weights.DEFAULT.transforms(), read(tmp_path, "torchvision", name="resnet50", weights="DEFAULT")),
    ]:
        assert torch.equal(next(dataset.batches(1)).args[0][0], transform(image))


def test_an_image_model_of_transformers(tmp_path):
    names = {0: "cat", 1: "hot dog"}
    transformers.ViTConfig(architectures=["ViTForImageClassification"], id2label=names).save_pretrained(tmp_path / "m")
    transformers.ViTImageProcessor(size={"height": 8, "width": 8}).save_pretrained(tmp_path / "m")
    dataset = read(photos(tmp_path / "photos", "Cat/a.png", "hot-dog/b.png"), name=str(tmp_path / "m"))
    assert targets(dataset) == [0, 1]
    assert {key: value.shape for key, value in next(dataset.batches(2)).kwargs.items()} == {
        "pixel_values": (2, 3, 8, 8)
    }


def test_folders_that_are_no_classes(tmp_path):
    dataset = read(photos(tmp_path, "holiday/a.png", "2024/b.png"), "torchvision", **RESNET)
    assert (next(dataset.batches(2)).targets, "have no labels" in dataset.notes[0]) == (None, True)
    with pytest.raises(UserError, match="`2024` is not a class of the model, though `banana` is"):
        read(photos(tmp_path, "banana/c.png"), "torchvision", **RESNET)
    assert read(tmp_path, "torchvision", label_column="none", **RESNET).total == 3


def test_a_name_that_two_classes_share_is_refused(tmp_path):
    with pytest.raises(UserError, match="`crane` names the classes 134 and 517"):
        read(photos(tmp_path, "crane/a.png"), "timm", **RESNET)


def test_unreadable_images_are_counted_once(tmp_path):
    photos(tmp_path, "0/a.png", "1/b.png", "2/c.png", "3/cut.jpg")
    (tmp_path / "3/cut.jpg").write_bytes((tmp_path / "3/cut.jpg").read_bytes()[:-20])
    (tmp_path / "3/empty.jpg").touch()
    dataset = read(tmp_path, "torchvision", **RESNET)
    assert targets(dataset) == targets(dataset) == [0, 1, 2]
    (note,) = dataset.notes
    assert (dataset.total, note.startswith("2 images could not be read and were left out, such as 3/")) == (3, True)


def test_images_are_decoded_as_they_are_needed(tmp_path, monkeypatch):
    dataset = read(photos(tmp_path, *(f"{n}.png" for n in range(9))), "torchvision", most_rows=5, **RESNET)
    decoded = []
    monkeypatch.setattr(image_folder, "read_image", lambda file: decoded.append(file) or read_image(file))
    assert [len(decoded) for _ in dataset.batches(2)] == [2, 4, 5]


@pytest.mark.parametrize(
    ("mode", "stored", "file", "shown"),
    [
        ("L", 100, "a.png", (100, 100, 100)),
        ("I;16", 100 * 256, "a.png", (100, 100, 100)),
        ("P", (255, 0, 0), "a.gif", (255, 0, 0)),
        ("RGBA", (0, 0, 0, 0), "a.png", (255, 255, 255)),
        ("LA", (0, 0), "a.png", (255, 255, 255)),
        ("CMYK", (0, 255, 255, 0), "a.tif", (255, 0, 0)),
    ],
)
def test_an_image_has_the_colours_that_a_viewer_shows(tmp_path, mode, stored, file, shown):
    Image.new(mode, (2, 2), stored).save(tmp_path / file)
    assert read_image(tmp_path / file).getpixel((0, 0)) == shown


def test_a_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # the camera was held on its side
    Image.new("RGB", (4, 2)).save(tmp_path / "a.jpg", exif=exif)
    assert read_image(tmp_path / "a.jpg").size == (2, 4)


@pytest.mark.parametrize(
    ("place", "options", "message"),
    [
        ("good/a.png", {}, "is no folder"),
        ("empty", {}, "has no images"),
        ("broken", {}, "No image .* can be read, such as a.jpg"),
        ("good", {"input_shape": [1, 8, 8]}, "colour images"),
        ("good", {"label_column": "label"}, "Leave out model.label_column"),
        ("good", {"name": "fcn_resnet50"}, "image classifiers, and fcn_resnet50 is none"),
    ],
)
def test_a_bad_folder_is_refused_with_its_cause(tmp_path, place, options, message):
    photos(tmp_path, "good/a.png", "broken/a.jpg")
    (tmp_path / "broken/a.jpg").write_text("<html>")
    (tmp_path / "empty").mkdir()
    with pytest.raises(UserError, match=message):
        read(tmp_path / place, "torchvision", **RESNET | options)


@pytest.mark.parametrize("users_choice", [False, True])
def test_only_our_own_loading_is_offline(monkeypatch, classifier, users_choice):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", users_choice)
    seen = []
    with torch.nn.modules.module.register_module_module_registration_hook(
        lambda *_: seen.append(constants.HF_HUB_OFFLINE)
    ):
        hf.load(str(classifier), False, 8)
        timm.load("test_resnet", False, None)
    assert (set(seen), constants.HF_HUB_OFFLINE) == ({True}, users_choice)


def test_the_hub_is_asked_only_for_what_the_cache_lacks(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    assert hub.cached_or_downloaded(lambda: "cache" if constants.HF_HUB_OFFLINE else "hub") == "cache"
    assert hub.cached_or_downloaded(lambda: {False: "hub"}[constants.HF_HUB_OFFLINE]) == "hub"


@pytest.mark.extended
def test_a_real_classifier_is_right_on_its_batches_from_an_empty_cache(tmp_path):
    name, kwargs = "distilbert/distilbert-base-uncased-finetuned-sst-2-english", {"cache_dir": str(tmp_path / "cache")}
    (tmp_path / "a.csv").write_text("review,sentiment\nA joy from start to end.,positive\nDull.,negative\n")
    (batch,) = read(tmp_path / "a.csv", name=name, kwargs=kwargs).batches(2)
    hf.validate(name, True, 8)
    assert torch.equal(hf.load(name, True, 8).module(**batch.kwargs).logits.argmax(1), batch.targets)
    assert list((tmp_path / "cache").rglob("tokenizer_config.json"))


@pytest.mark.extended
def test_the_users_own_code_can_download_a_tokenizer(project):
    project.write(
        "words.py",
        """
        import transformers

        def batches(batch_size):
            tokenizer = transformers.AutoTokenizer.from_pretrained("google-bert/bert-base-uncased", cache_dir="empty")
            assert tokenizer.tokenize("good film") == ["good", "film"]
            return [dict(tokenizer(["good film"] * batch_size, return_tensors="pt"))] * 4
        """,
    )
    done = project.sweep("model=hf", "model.name=sentence-transformers/all-MiniLM-L6-v2", "model.data=words.py:batches")
    assert list(done.statuses.values()) == ["ok"], done.said


@pytest.mark.parametrize(
    ("folders", "classes", "refusal"),
    [
        (["cat", "Dog"], 2, "different orders"),
        (["c2", "c10"], 2, "different orders"),
        (["train", "val"], 2, "`val` is a split"),
        (["cat", "dog"], 3, "2 folders for the model's 3 classes"),
    ],
)
def test_the_folders_of_a_fine_tuned_model_are_not_numbered_on_a_guess(tmp_path, folders, classes, refusal):
    photos(tmp_path, *(f"{folder}/a.png" for folder in folders))
    model = RESNET | {"kwargs": {"num_classes": classes}}

    with pytest.raises(UserError, match=refusal):
        read(tmp_path, "timm", **model)
    listed = [*folders, "other"][:classes][::-1]
    dataset = read(tmp_path, "timm", labels=listed, **model)
    assert (dataset.class_names, targets(dataset)) == (listed, sorted(map(listed.index, folders)))


def test_a_checkpoint_for_other_classes_names_the_key_to_add(tmp_path):
    torch.save(timm.timm.create_model("test_resnet", num_classes=3).state_dict(), tmp_path / "last.pt")

    with pytest.raises(UserError, match=r"add \+model.kwargs.num_classes=3"):
        timm.load("test_resnet", False, None, checkpoint=str(tmp_path / "last.pt"))


def test_a_checkpoint_gives_a_transformers_model_its_weights(tmp_path, classifier):
    tuned = hf.load(str(classifier), False, 8, {"num_labels": 3}).module
    torch.save({"state_dict": {f"model.{name}": one for name, one in tuned.state_dict().items()}}, tmp_path / "a.ckpt")

    loaded = hf.load(str(classifier), True, 8, {"num_labels": 3}, checkpoint=str(tmp_path / "a.ckpt")).module

    assert loaded.classifier.weight.equal(tuned.classifier.weight)


def test_folders_that_hold_the_same_folders_are_not_taken_for_the_classes(tmp_path):
    photos(tmp_path, *(f"{site}/{kind}/a.png" for site in ("east", "west") for kind in ("cat", "dog")))

    with pytest.raises(UserError, match="the classes are not known"):
        read(tmp_path, "timm", **RESNET, kwargs={"num_classes": 2})


def test_labels_that_look_alike_stay_apart():
    assert class_numbers(["A", "A-", "b"], ["0", "1", "2"], ["A", "A-", "B"]) == {"A": 0, "A-": 1, "b": 2}
    assert class_numbers(["her2", "HER2-"], ["HER2-", "HER2"]) == {"her2": 1, "HER2-": 0}
    assert class_numbers(["a", "A"], ["0", "1"], ["A", "a"]) == {"A": 0, "a": 1}
    with pytest.raises(UserError, match="fits the classes 0 and 1"):
        class_numbers(["Ab"], ["0", "1"], ["AB", "ab"])
