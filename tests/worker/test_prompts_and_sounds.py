"""What a generator is given: files of prompts and chats, folders of sounds; and how its words are counted."""

import json
from types import SimpleNamespace

import av
import numpy
import pytest
import tokenizers
import transformers

from runner.records.errors import UserError
from runner.records.parts import Model
from runner.ways.generating.loop import Loop
from runner.ways.processing.completions import Completions
from runner.ways.processing.files import MEL_FILTERS
from runner.ways.processing.samples import UnreadableSoundError, samples_of
from runner.ways.processing.sounds import Sounds
from runner.worker.check.generated.tally import Tally, side_by_side
from runner.worker.check.generated.words import without_the_baselines_loop, words
from runner.worker.data.user_data import evaluated_rows
from runner.worker.datasets.preprocessing import ForSounds
from runner.worker.datasets.reading import read_dataset
from runner.worker.datasets.sound_folder import SoundFolder
from tests.support.records import setup_of
from tests.support.tiny_models import WORDS, generator

CODECS = {".wav": "pcm_s16le", ".flac": "flac", ".mp3": "mp3", ".m4a": "aac"}


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    return generator(tmp_path_factory.mktemp("decoder"), "llama")


@pytest.fixture
def prompts(tmp_path, decoder):
    def write_and_read(name, lines):
        (tmp_path / name).write_text("\n".join(one if isinstance(one, str) else json.dumps(one) for one in lines))
        return read_dataset(Model("hf", "hf", {"dataset": str(tmp_path / name), "name": str(decoder)}), 0, 100, 8)

    return write_and_read


def tone(file, seconds=0.5, rate=44_100, channels=2):
    """At 440 Hz, with half the full amplitude in every channel."""
    wave = 0.5 * numpy.sin(2 * numpy.pi * 440 * numpy.arange(int(seconds * rate)) / rate)
    layout = "stereo" if channels == 2 else "mono"
    frame = av.AudioFrame.from_ndarray(numpy.tile(wave.astype("float32"), (channels, 1)), "fltp", layout)
    frame.rate = rate
    file.parent.mkdir(parents=True, exist_ok=True)
    with av.open(file, "w") as sound:
        stream = sound.add_stream(CODECS[file.suffix], rate, layout=layout)
        sound.mux([*stream.encode(frame), *stream.encode(None)])
    return file


def clips(folder):
    dataset = SoundFolder(folder, ForSounds(transformers.WhisperFeatureExtractor(), None), None, 0, 100)
    return dataset, sorted(text for batch in dataset.batches(2) for text in batch.targets or [])


def test_a_decoders_prompts_are_padded_on_the_left_and_none_is_cut(prompts):
    dataset = prompts("prompts.txt", ["good film", "bad", "w1 " * 41])

    (batch,) = dataset.batches(2)

    assert sorted(batch.kwargs["attention_mask"].tolist()) == [[0, 1], [1, 1]]
    assert "over 40 tokens were left out: 1 of 3" in dataset.notes[0] and dataset.notes[0].endswith("line 3")


def test_chats_as_people_save_them_give_the_same_prompt_without_its_answer(prompts):
    asked = {"role": "user", "content": "film"}
    forms = [
        [asked],
        [asked, {"role": "assistant", "content": "bad"}],
        [{"from": "human", "value": "film"}, {"from": "gpt", "value": "bad"}],
        [{"role": "user", "content": [{"type": "text", "text": "film"}]}, {"role": "model", "content": None}],
        [{"role": "system", "content": "w1"}],
    ]

    dataset = prompts("chats.jsonl", [{"id": 1, "messages": one} for one in forms])

    found = [" ".join(WORDS[token] for token in batch.kwargs["input_ids"][0]) for batch in dataset.batches(1)]
    assert found == ["[SEP] [UNK] film [SEP] good"] * 4
    assert dataset.notes == [
        "the answer at the end of 3 of the chats was left out",
        "1 row has no prompt and was left out",
    ]
    with_system = prompts("chats.jsonl", [{"system": "w1", "conversations": forms[2]}])
    assert with_system.examples(1) == [[{"role": "system", "content": "w1"}, asked]]


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ({"messages": ["film"]}, "line 1: a chat is a list of messages"),
        (
            {"messages": [{"role": "user", "content": [{"type": "image"}]}]},
            "line 1: a message has a role and only text",
        ),
        ({"messages": '[{"role": "user"}]'}, "has its chats as text"),
        ({"prompt": "w1 " * 41}, "Every prompt in .* has over 40 tokens"),
    ],
)
def test_a_bad_prompt_is_named(prompts, line, problem):
    with pytest.raises(UserError, match=problem):
        prompts("chats.jsonl", [line])


@pytest.mark.parametrize(
    ("name", "rate", "channels"),
    [("a.wav", 8000, 1), ("a.flac", 48_000, 2), ("a.mp3", 44_100, 2), ("a.m4a", 44_100, 2)],
)
def test_any_format_rate_and_channels_give_the_same_sound(tmp_path, name, rate, channels):
    samples = samples_of(tone(tmp_path / name, 1, rate, channels).read_bytes(), 16_000, 30)

    middle = samples[4000:12_000]
    assert len(samples) == pytest.approx(16_000, rel=0.05) and abs(numpy.fft.rfft(middle)).argmax() == 220
    assert middle.std() == pytest.approx(0.5 / 2**0.5, rel=0.08)


def test_a_playlist_is_not_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tone(tmp_path / "private.wav")

    with pytest.raises(UnreadableSoundError):
        samples_of(b"ffconcat version 1.0\nfile private.wav\n", 16_000, 30)


@pytest.mark.parametrize("seconds", [0.3, 30])
def test_the_pipelines_features_are_those_of_transformers(tmp_path, seconds):
    extractor, file = transformers.WhisperFeatureExtractor(), tone(tmp_path / "a.wav", seconds, 8000, 1)
    numpy.save(tmp_path / MEL_FILTERS, extractor.mel_filters.T.astype("float32"))

    wanted = extractor(samples_of(file, 16_000, 30), sampling_rate=16_000)["input_features"][0]

    assert abs(Sounds(tmp_path, 16_000, 30, 400, 160).read(0, file) - wanted).max() < 1e-3


def test_transcripts_are_found_and_clips_that_cannot_be_used_are_named(tmp_path):
    for name, seconds in ("a/1.wav", 0.2), ("2.flac", 0.2), ("long.wav", 31), ("silent.wav", 0.2):
        tone(tmp_path / name, seconds, 8000, 1)
    (tmp_path / "broken.mp3").write_text("no sound")
    assert clips(tmp_path)[1] == []
    for name in "a/1", "2", "long", "broken":
        (tmp_path / f"{name}.txt").write_text(f"\ufeffsaid {name}\r\n")

    dataset, texts = clips(tmp_path)

    assert texts == ["said 2", "said a/1"]
    assert sorted(dataset.notes) == [
        "1 clip has no transcript and was left out",
        "clips that are over 30 s were left out: long.wav",
        "clips that cannot be read were left out: broken.mp3",
    ]
    (tmp_path / "metadata.csv").write_text('file_name;Transcription\na\\1.wav;"one; two"\n./2;three\n')
    assert clips(tmp_path)[1] == ["one; two", "three"]
    (tmp_path / "metadata.csv").write_text("file_name,text\n9.wav,nine\n")
    with pytest.raises(UserError, match="names none of the clips"):
        clips(tmp_path)


def test_words_have_no_case_or_punctuation_and_keep_their_marks():
    assert words(" It\u2019s FINE,isn't it?") == ["its", "fine", "isnt", "it"]
    assert words("東京 किताब।") == ["東", "京", "किताब"]


@pytest.mark.parametrize(
    ("errors", "baseline_errors", "counted"),
    [(3, 2, (3, 2)), (3, 400, (3, 10)), (400, 400, (10, 10)), (200, 400, (10, 10)), (400, 2, (400, 2))],
)
def test_a_loop_counts_against_a_cell_and_never_for_it(errors, baseline_errors, counted):
    assert without_the_baselines_loop(errors, baseline_errors, size=10) == counted


def test_an_answer_is_whole_after_a_prompt_that_is_spelled_in_bytes(tmp_path):
    vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], byte_fallback=True))
    tokenizer.decoder = tokenizers.decoders.ByteFallback()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    answers, prompt = Completions(tmp_path, [], True, 99, 9, 0), list("请翻译这句".encode())

    assert answers.text(prompt, list(b"\nok")) == "\nok"
    assert answers.text(prompt, list("句".encode())[:1]) == "\ufffd"


@pytest.mark.parametrize(
    ("asked", "start"),
    [({}, [1, 20, 31, 9]), ({"language": "en"}, [1, 21, 30, 9]), ({"task": "translate"}, [1, 7, 31, 9])],
)
def test_a_language_or_a_task_ends_both_of_whispers_own(tmp_path, asked, start):
    speech = {"languages": {"de": 20, "en": 21}, "tasks": {"transcribe": 30, "translate": 31}, "no_timestamps": 9}
    model = {"kind": "speech", "start": 1, "speech": speech | {"language": 20, "task": 31}}
    (tmp_path / "model.json").write_text(json.dumps(model))

    assert Loop(tmp_path / "model.json").speech_starts(SimpleNamespace(others=asked), 1, lambda: [7]) == [start]


def test_an_example_is_short_and_has_no_secret():
    example = side_by_side("word " * 90 + "use hf_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF3h", "a\nb", "c" * 300)

    assert "aB3dE6" not in example.prompt and (len(example.prompt), example.baseline, len(example.answer)) == (
        200,
        "a b",
        200,
    )


@pytest.mark.parametrize(("asked", "rows"), [((), 195), (("model.eval_rows=300",), 300)])
def test_words_are_counted_until_they_resolve_the_limit(decoder, tmp_path, asked, rows):
    (tmp_path / "a.txt").write_text("film")
    named = f"model.name={decoder}", f"model.dataset={tmp_path / 'a.txt'}", "task=generate", "limit.metric_drop=0.01"
    task, tally = SimpleNamespace(setup=setup_of("model=hf", *named, *asked)), Tally(is_count=True, is_baseline=False)

    while len(tally.losses) < evaluated_rows(task.setup) and not tally.is_enough(task):
        tally.add((-1) ** len(tally.losses), 15)

    assert len(tally.losses) == pytest.approx(rows, abs=6)
