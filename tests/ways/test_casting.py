"""A cast to half precision keeps in float32 what the model's library does."""

import pytest
import torch
import transformers

from runner.ways.settings.precision import Cast

SIZES = {"vocab_size": 32, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
MODELS = {
    "llama": (transformers.LlamaForCausalLM, transformers.LlamaConfig(**SIZES, intermediate_size=16)),
    "t5": (transformers.T5Model, transformers.T5Config(vocab_size=32, d_model=16, d_kv=8, d_ff=16, num_layers=1)),
}


def tensors_of(model):
    return dict(model.named_parameters()) | dict(model.named_buffers())


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("name", MODELS)
def test_a_cast_gives_the_tensors_that_transformers_loads(tmp_path, name, dtype):
    kind, config = MODELS[name]
    model = kind(config)
    model.save_pretrained(tmp_path)

    Cast(dtype).on_model(model)

    wanted = tensors_of(kind.from_pretrained(tmp_path, dtype=getattr(torch, dtype)))
    torch.testing.assert_close(tensors_of(model), wanted, rtol=0, atol=0)


def test_a_buffer_of_that_name_in_the_users_own_module_is_cast():
    model = torch.nn.Linear(2, 2)
    model.register_buffer("inv_freq", torch.ones(2))

    Cast("bfloat16").on_model(model)

    assert model.inv_freq.dtype == torch.bfloat16


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_complex_buffer_stays_whole(dtype):
    model = torch.nn.Linear(2, 2)
    model.register_buffer("rotation", torch.tensor([1j]))

    Cast(dtype).on_model(model)

    assert (model.rotation.item(), model.weight.dtype) == (1j, getattr(torch, dtype))
