"""What sentence-transformers does around a model, as its folder says. Importing that library would take seconds."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import errors, hf_hub_download

OLD_POOLING_KEYS = {"cls_token": "cls", "max_tokens": "max", "mean_tokens": "mean"}


@dataclass(frozen=True)
class SentenceModules:
    """The defaults are the library's, for a model that says nothing."""

    pooling: str = "mean"
    normalizes: bool = False
    most_tokens: int | None = None
    prompt: str = ""
    others: tuple[str, ...] = ()  # modules besides the transformer, its pooling and the normalization


def sentence_modules(name: str, where: dict[str, Any]) -> SentenceModules | None:
    """None unless the model was published with a pooling."""
    folders = {one["type"].rpartition(".")[2]: one["path"] for one in _read(name, "modules.json", where) or ()}
    if "Pooling" not in folders:
        return None
    of_the_model = _read(name, "config_sentence_transformers.json", where) or {}
    return SentenceModules(
        pooling=_pooling(_read(name, f"{folders['Pooling']}/config.json", where) or {}),
        normalizes="Normalize" in folders,
        most_tokens=(_read(name, "sentence_bert_config.json", where) or {}).get("max_seq_length"),
        prompt=(of_the_model.get("prompts") or {}).get(of_the_model.get("default_prompt_name")) or "",
        others=tuple(kind for kind in folders if kind not in ("Transformer", "Pooling", "Normalize")),
    )


def _pooling(config: dict[str, Any]) -> str:
    chosen = [
        key.removeprefix("pooling_mode_") for key, is_on in config.items() if key.startswith("pooling_mode_") and is_on
    ]
    modes = config.get("pooling_mode") or [OLD_POOLING_KEYS.get(key, key) for key in chosen] or "mean"
    return modes if isinstance(modes, str) else " and ".join(modes)


def _read(name: str, file: str, where: dict[str, Any]) -> Any:
    try:
        if Path(name).is_dir():
            return json.loads(Path(name, where.get("subfolder") or "", file).read_bytes())
        return json.loads(Path(hf_hub_download(name, file, **where)).read_bytes())
    except (FileNotFoundError, errors.EntryNotFoundError):
        return None
