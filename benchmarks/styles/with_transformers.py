"""The trainer of transformers, which evaluates and saves after an epoch. The flag fuses AdamW."""

import sys

import torch
import transformers


class Printing(transformers.TrainerCallback):
    def on_save(self, args, state, control, **_):
        print(state.global_step, flush=True)


sizes = {"vocab_size": 8000, "hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2}
model = transformers.BertForSequenceClassification(transformers.BertConfig(num_attention_heads=2, **sizes))
rows = [{"input_ids": torch.randint(8000, (16,)), "labels": number % 2} for number in range(320)]
each_epoch = {"eval_strategy": "epoch", "save_strategy": "epoch", "save_total_limit": 1, "logging_strategy": "no"}
optimizer = "adamw_torch_fused" if sys.argv[1] == "1" else "adamw_torch"
arguments = transformers.TrainingArguments(
    "out", num_train_epochs=10_000, optim=optimizer, use_cpu=True, disable_tqdm=True, report_to=[], **each_epoch
)
trainer = transformers.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows, callbacks=[Printing()])
trainer.remove_callback(transformers.PrinterCallback)
trainer.train()
