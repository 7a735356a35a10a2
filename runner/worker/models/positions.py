"""How many tokens a transformers model takes."""

from typing import Any

# RoBERTa and its kin number their positions from after the padding token's id, so 514 of them hold 512 tokens.
ROBERTA_KIN = ("roberta", "camembert", "mpnet", "longformer", "luke", "data2vec-text", "xmod", "ibert", "esm")
FEWEST_TOKENS = 2


def most_positions(config: Any) -> int:
    """0 if the config does not say."""
    positions = getattr(config, "max_position_embeddings", None) or 0
    if any(kin in config.model_type for kin in ROBERTA_KIN):
        positions -= (config.pad_token_id or 0) + 1
    return max(positions, 0)


def lengths_of(model: Any) -> tuple[int, int] | None:
    """For a text model of transformers, or the user's module around one."""
    inside = (one for one in model.modules() if getattr(one, "main_input_name", None) == "input_ids")
    limits = [most_positions(one.config.get_text_config()) for one in inside if hasattr(one, "config")]
    return (FEWEST_TOKENS, min(limits)) if limits and min(limits) > FEWEST_TOKENS else None
