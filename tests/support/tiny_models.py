"""Folders of tiny transformers models: a config and a tokenizer, and weights where they are asked for."""

import json

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "good", "bad", "film", "NA", "null", "007", ",", ";", '"', "café"]
WORDS += [f"w{number}" for number in range(50)]
SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "vocab_size": len(WORDS)}
SENTIMENT = {"architectures": ["BertForSequenceClassification"], "id2label": {0: "NEGATIVE", 1: "POSITIVE"}}


def text_model(folder, kind=transformers.BertConfig, *, special_tokens=True, **settings):
    kind(**SMALL | {"max_position_embeddings": 16} | settings).save_pretrained(folder)
    words = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "[UNK]"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    named = {"unk_token": "[UNK]", "eos_token": "[SEP]"}
    if special_tokens:
        words.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
        named |= {"pad_token": "[PAD]", "cls_token": "[CLS]"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, **named).save_pretrained(folder)
    return folder


def with_weights(folder, kind):
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(folder, initializer_range=1.0)  # so that the answers differ
    kind.from_config(config).save_pretrained(folder)
    return folder


def encoder(folder, pooling, modules=("Pooling", "Normalize"), **settings):
    """As sentence-transformers saved them before its version 5."""
    with_weights(text_model(folder), transformers.AutoModel)
    listed = [("Transformer", ""), *((kind, f"{number}_{kind}") for number, kind in enumerate(modules, 1))]
    files = {
        "modules.json": [
            {"idx": n, "name": str(n), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for n, (kind, path) in enumerate(listed)
        ],
        "1_Pooling/config.json": {"word_embedding_dimension": 8, f"pooling_mode_{pooling}": True},
        "sentence_bert_config.json": {"max_seq_length": 10, "do_lower_case": False} | settings,
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return folder


def sentences(count):
    return [" ".join(WORDS[14 + (n * 7 + 3 * word * n) % 50] for word in range(1 + n % 13)) for n in range(count)]


TEMPLATE = (
    "{{ eos_token }} {% for one in messages %}{{ one.role }} "
    "{% generation %}{{ one.content }}{% endgeneration %} {{ eos_token }} "
    "{% endfor %}{% if add_generation_prompt %}good{% endif %}"
)
GENERATORS = {
    "llama": {"hidden_size": 32, "intermediate_size": 96, "num_attention_heads": 2, "initializer_range": 0.3},
    "mistral": {"hidden_size": 32, "num_attention_heads": 2, "num_key_value_heads": 2, "sliding_window": 32},
    "gemma2": {"hidden_size": 256, "head_dim": 16, "num_key_value_heads": 1, "sliding_window": 32},
    "gpt2": {"hidden_size": 16, "initializer_range": 0.3},
    "t5": {"d_kv": 8, "num_decoder_layers": 1, "d_ff": 16, "decoder_start_token_id": 0, "initializer_factor": 3.0},
    "bart": {
        "decoder_layers": 1,
        "decoder_attention_heads": 1,
        "decoder_start_token_id": 3,
        "init_std": 0.5,
        "normalize_before": False,
        "forced_eos_token_id": None,
    },
}


def generator(folder, kind, **generation):
    """The decoders have a chat template, and pad with the token that ends a text, as many real ones do."""
    continues = kind not in ("t5", "bart")
    tokens = {
        "bos_token_id": 2,
        "eos_token_id": 3,
        "pad_token_id": 3 if continues else 0,
        "max_position_embeddings": 48,
    }
    text_model(folder, transformers.CONFIG_MAPPING[kind], special_tokens=not continues, **tokens | GENERATORS[kind])
    torch.manual_seed(0)
    auto = transformers.AutoModelForCausalLM if continues else transformers.AutoModelForSeq2SeqLM
    model = auto.from_config(transformers.AutoConfig.from_pretrained(folder))
    model.generation_config.update(**generation)
    model.save_pretrained(folder)
    if continues:
        (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder
