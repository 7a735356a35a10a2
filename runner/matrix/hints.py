"""What to type instead, for the usual mistakes."""

from runner.matrix.schema import KEYS
from runner.records.errors import suggest
from runner.records.shell import quoted


def no_such_option(group: str, option: str, options: list[str]) -> str:
    hint = _model_by_name(option) if group == "model" else ""
    return " ".join(filter(None, [f"{group}={option} does not exist.", hint, suggest(option, options)]))


def flag_for_key(flag: str, value: str) -> str | None:
    key = flag.lstrip("-").replace("-", "_")
    if key.partition(".")[0] not in KEYS:
        return None
    setting = f"{key}={value if value and not value.startswith('-') else 'true'}"
    return f"There is no flag {flag}. Settings are written key=value: {quoted(setting)}"


def _model_by_name(name: str) -> str:
    if ".py" in name:
        factory = name if ":" in name else f"{name}:NAME"
        return f"For your own code, type model=custom {quoted(f'model.factory={factory}')}."
    if name.endswith((".pt", ".pt2", ".pth")):
        return f"For a saved program, type model=saved {quoted(f'model.path={name}')}."
    source = "timm" if name.startswith("timm/") else "hf" if "/" in name else "torchvision"
    others = ", or the same with model=timm or model=hf" * (source == "torchvision")
    return f"For a library's model, type model={source} {quoted(f'model.name={name}')}{others}."
