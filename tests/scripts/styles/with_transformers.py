"""transformers' Trainer, on a small model that needs no download."""

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
model = BertForSequenceClassification(BertConfig(vocab_size=50, **sizes))
rows = [{"input_ids": tokens, "labels": tokens[0] % 2} for tokens in torch.randint(50, (256, 12))]
settings = TrainingArguments("trained", max_steps=10_000, save_steps=10, logging_steps=5, use_cpu=True, report_to=[])
Trainer(model, settings, train_dataset=rows).train()
