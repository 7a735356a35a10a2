"""Writes the config of a small Llama into a folder, for `model=hf`, and prints that folder."""

import json
from pathlib import Path

SIZES = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 4, "num_attention_heads": 4}

if __name__ == "__main__":
    folder = Path("llama").absolute()
    folder.mkdir(exist_ok=True)
    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": 1000, **SIZES}
    (folder / "config.json").write_text(json.dumps(config))
    print(folder)
