"""What to type instead, for the usual mistakes."""

import re

from runner.matrix.schema import KEYS
from runner.records.errors import suggest
from runner.records.shell import quoted

TAB = r"'\t'"  # as PyYAML names it
NUMBERS = {
    "limit.error": "limit.error=0.05 means 5%",
    "limit.kl": "limit.kl=0.02 means a mean KL divergence of 0.02 nats",
    "limit.metric_drop": "limit.metric_drop=0.01 means one point of accuracy",
    "limit.latency_ms": "limit.latency_ms=200 means 200 ms",
    "limit.memory_mb": "limit.memory_mb=2048 means 2 GB",
    "limit.time_s": "limit.time_s=300 means 5 minutes",
    "measure.margin": "measure.margin=0.02 means 2%",
    "measure.budget_s": "measure.budget_s=30 means 30 seconds",
    "measure.timeout_s": "measure.timeout_s=600 means 10 minutes",
    "task.lr": "task.lr=0.01",
    "task.clip": "task.clip=0.5",
}


def no_such_option(group: str, option: str, options: list[str]) -> str:
    hint = _model_by_name(option) if group == "model" else ""
    return " ".join(filter(None, [f"{group}={option} does not exist.", hint, suggest(option, options)]))


def flag_for_key(flag: str, value: str) -> str | None:
    key = flag.lstrip("-").replace("-", "_")
    if key.partition(".")[0] not in KEYS:
        return None
    setting = f"{key}={value if value and not value.startswith('-') else 'true'}"
    return f"There is no flag {flag}. Settings are written key=value: {quoted(setting)}"


def decimal_comma(key: str, typed: str) -> str | None:
    """Return a hint if a value such as `0,05` looks like a decimal comma rather than a sweep over two numbers."""
    value = typed.partition("=")[2]
    pattern = r"\d+,\d+" if key.startswith("limit.") else r"0,\d+"
    if key in NUMBERS and re.fullmatch(pattern, value):
        return f"A comma would sweep over two values. Write one number, with a point for a fraction: {NUMBERS[key]}."
    return None


def bare_number(key: str, problem: str) -> str | None:
    if key in NUMBERS and "could not be converted" in problem:
        return f"{key} takes a number without a unit: {NUMBERS[key]}."
    return None


def invalid_yaml(what: str, error: Exception) -> str:
    problem = " ".join(str(error).replace('in "<byte string>",', "at").split())
    if twice := re.search(r"found duplicate key (\S+) .*?line (\d+)", problem):
        return (
            f"{what} sets {twice[1]} twice, the second time in line {twice[2]}. For several values, list them: [a, b]."
        )
    hint = " (indent with spaces, not tabs)" if TAB in problem else ""
    return f"{what} is not valid YAML{hint}: {problem}"


def _model_by_name(name: str) -> str:
    if ".py" in name:
        factory = name if ":" in name else f"{name}:NAME"
        return f"For your own code, type model=custom {quoted(f'model.factory={factory}')}."
    if name.endswith((".pt", ".pt2", ".pth")):
        return f"For a saved program, type model=saved {quoted(f'model.path={name}')}."
    if re.sub(r"[-_]", "", name.lower()) in ("sentencetransformers", "sbert", "transformers", "huggingface"):
        return "For a model of that library, type model=hf model.name=NAME, with its name on the hub."
    named = quoted(f"model.name={name}")
    if name.startswith("timm/"):
        return f"For a library's model, type model=timm {named}."
    if "/" in name:
        return f"For a library's model, type model=hf {named}."
    return f"For a library's model, type model=torchvision {named}, or the same with model=timm or model=hf."
