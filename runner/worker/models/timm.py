"""Any model of timm, by name."""

from typing import Any

from runner.records.errors import UserError, suggest
from runner.worker.data.source import Source, random_inputs
from runner.worker.error_kinds import one_line
from runner.worker.models import checkpoints, hub

with hub.needing("timm", "timm"):
    import timm


def validate(name: str, pretrained: bool, checkpoint: str | None = None, **_: object) -> None:
    name = plain(name)
    if not timm.is_model(name):
        raise UserError(f"model.name={name} is not a timm model. {suggest(name, timm.list_models())}")
    if "." in name and name not in (tagged := timm.list_pretrained(f"{name.partition('.')[0]}.*")):
        raise UserError(f"model.name={name} names weights that do not exist. {suggest(name, tagged)}")
    if pretrained and not checkpoint:
        try:
            timm.create_model(name, pretrained=True)
        except Exception as error:
            raise UserError(
                f"Cannot get the weights of {name}: {one_line(error)} Try model.pretrained=false."
            ) from error


def load(
    name: str,
    pretrained: bool,
    input_shape: list[int] | None,
    kwargs: dict[str, Any] | None = None,
    checkpoint: str | None = None,
    checkpoint_key: str | None = None,
) -> Source:
    with hub.offline():
        model = timm.create_model(plain(name), pretrained=pretrained and not checkpoint, **kwargs or {})
    choices = checkpoints.load_into(model, checkpoint, checkpoint_key) if checkpoint else []
    return Source(model, random_inputs(input_shape or shape_of(model.pretrained_cfg, kwargs or {})), choices=choices)


def shape_of(config: dict[str, Any], kwargs: dict[str, Any]) -> list[int]:
    channels, *sides = config["input_size"]
    size = kwargs.get("img_size") or sides
    return [kwargs.get("in_chans", channels), *([size, size] if isinstance(size, int) else size)]


def plain(name: str) -> str:
    """Strip the hub's prefixes, so that the model's name on the hub is accepted too."""
    return name.removeprefix("hf-hub:").removeprefix("hf_hub:").removeprefix("timm/")
