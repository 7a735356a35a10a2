"""Folders of tiny transformers models: a config and a tokenizer, without weights."""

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
