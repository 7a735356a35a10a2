"""Real models of timm and transformers. The first run downloads them."""

import pytest

from runner.records.errors import UserError
from runner.worker.models import hub

pytestmark = pytest.mark.extended


def test_timm(project):
    model = "model=timm", "model.name=timm/resnet18.a1_in1k", "model.pretrained=true", "model.input_shape=3x64x64"
    done = project.sweep(*model, "task=inference,train", "mode=trace")
    assert list(done.statuses.values()) == ["ok", "ok"], done.said


def test_text_encoders_and_decoders(project):
    names = "model.name=distilbert/distilbert-base-uncased,distilbert/distilgpt2"
    done = project.sweep(
        *("model=hf", names, "model.pretrained=true", "model.sequence_length=8"),
        *("task=inference,train", "measure.min_rounds=1", "measure.warmup_s=0.01"),
    )
    assert list(done.statuses.values()) == ["ok"] * 4, done.said


@pytest.mark.filterwarnings("ignore")
def test_encoder_decoders_and_vision_models(project, in_process):
    import transformers

    small = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    transformers.ViTConfig(**small, image_size=32, architectures=["ViTForImageClassification"]).save_pretrained(
        project.path / "vit"
    )
    transformers.T5Config(
        vocab_size=100, d_model=16, d_kv=8, d_ff=16, num_layers=1, architectures=["T5ForConditionalGeneration"]
    ).save_pretrained(project.path / "t5")
    names = f"model.name={project.path / 'vit'},{project.path / 't5'}"
    done = in_process.sweep("model=hf", names, "model.sequence_length=8", "task=inference,train", "mode=export")
    assert list(done.statuses.values()) == ["ok"] * 4, done


def test_a_missing_extra_names_its_install_command():
    with pytest.raises(UserError, match="pip install absent_package"), hub.needing("absent_package", "hf"):
        import absent_package  # noqa: F401
