"""What every way promises once it is handed over: the model's answer, from the model itself if need be, or an error."""

import json
import random
import runpy
import shutil
import subprocess
import sys
import warnings

import pytest
import torch

from runner.shipped import mode_traits
from tests.support import forks

pytestmark = pytest.mark.filterwarnings("ignore")

NET = """
import typing

class Found(typing.NamedTuple):
    scores: torch.Tensor
    parts: dict[str, list[torch.Tensor]]

class build(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.drop, self.head = nn.Conv2d(2, 32, 1), nn.Dropout(0.5), nn.Linear(32, 4)

    def forward(self, image, extra: dict[str, torch.Tensor], double: bool = False, mask: torch.Tensor | None = None):
        hidden = self.drop(self.conv(image))
        hidden = (hidden[..., ::2] if image.shape[-1] > 4 else hidden).mean((2, 3))
        scores = self.head(hidden) + extra["up"] - extra["down"]
        if mask is not None:
            scores = scores * mask
        return Found(scores * 2 if double else scores, {"hidden": [hidden]})

def inputs(batch_size, width=4):
    return torch.randn(batch_size, 2, 4, width), {"up": torch.randn(batch_size, 4), "down": torch.randn(batch_size, 4)}
"""
OWN = """
def copied(model, example):
    import copy
    fixed = copy.deepcopy(model)
    return lambda image, extra, **ignored: fixed(image, extra)
"""
MODES = sorted(name for name, traits in mode_traits().items() if not traits.own_loop)
COMPILERS = ("compile", "aoti")
WAYS = [
    *(pytest.param(f"mode={mode}", marks=[pytest.mark.extended] * (mode in COMPILERS)) for mode in MODES),
    pytest.param("mode=compile mode.freezing=true", marks=pytest.mark.extended),
    "mode=compile mode.backend=eager requires_grad=inference_mode",
    "mode=copied",
    "mode=freeze memory_format=channels_last shapes=varying bailout_depth=2",
    "mode=trace precision=bfloat16",
    "mode=script dtype=bfloat16 requires_grad=frozen",
    "mode=eager quantize=int8_weights",
    "mode=onnx quantize=int8 shapes=varying",
    "mode=trace apply_to=[conv,head] dtype=bfloat16",
]
WITHOUT_THE_RUNNER = """
import json, runpy, sys
sys.modules["runner"] = None
sys.path.insert(0, sys.argv[1])
manifest = json.load(open(sys.argv[1] + "/manifest.json"))
if "torch" not in manifest["requires"]:
    sys.modules["torch"] = None
import best
print(best.check(None if manifest["saved"] else runpy.run_path(sys.argv[2])["build"]()))
"""


def run_alone(folder, model_file):
    arguments = "-c", WITHOUT_THE_RUNNER, folder, model_file
    if "torch" in json.loads((folder / "manifest.json").read_text())["requires"]:
        return forks.run_with_torch(*arguments)
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True)


def other_call(inputs, draw):
    """The example's kind of call, with one thing changed or none."""
    image, extra = inputs(8)
    change = draw.choice(["none", "keywords", "default", "flag", "mask", "rows", "width", "order", "strides", "dtype"])
    if change in ("rows", "width"):
        image, extra = inputs(draw.choice([1, 5, 40])) if change == "rows" else inputs(8, draw.choice([2, 6]))
    image = image.mT.contiguous().mT if change == "strides" else image
    extra = dict(reversed(extra.items())) if change == "order" else extra
    extra = {key: value.round().long() for key, value in extra.items()} if change == "dtype" else extra
    kwargs = {"default": {"double": False}, "flag": {"double": True}, "mask": {"mask": torch.rand(8, 4)}}.get(
        change, {}
    )
    return (change, (), {"extra": extra, "image": image}) if change == "keywords" else (change, (image, extra), kwargs)


def assert_same(found, wanted, tolerance, why):
    assert type(found).__name__ == "Found" and type(found.parts["hidden"]) is list, why
    for got, expected in (found.scores, wanted.scores), (found.parts["hidden"][0], wanted.parts["hidden"][0]):
        torch.testing.assert_close(got.float(), expected, atol=tolerance, rtol=tolerance, msg=why)


@pytest.mark.parametrize("way", WAYS)
def test_every_call_gives_the_models_answer_or_raises(in_process, tmp_path, way):
    in_process.add_modes(OWN, "copied")
    cell, handed, folder = in_process.hand_over(NET, *way.split())
    folder = shutil.move(folder, tmp_path / "moved")
    tolerance, code = 0.06 if cell.setup.is_lossy else 1e-4, runpy.run_path(str(in_process.last_file))
    alone = run_alone(folder, in_process.last_file)
    assert "It agrees with the model" in alone.stdout, alone.stderr
    assert bool(handed.saved) == (
        cell.setup.mode.code not in ("eager", "compile") and not cell.setup.apply_to and cell.setup.mode.built_in
    )

    best, exact = runpy.run_path(str(folder / "best.py")), code["build"]().eval()
    makers = {"load(model)": best["load"], "load()": lambda _: best["load"]()} if handed.saved else {}
    for name, make in (makers | {"prepare": lambda model: best["prepare"](model, *code["inputs"](8))}).items():
        model, draw, answered, earlier = code["build"](), random.Random(0), set(), None
        fast = make(model)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for change, args, kwargs in [("none", code["inputs"](8), {})] + [
                other_call(code["inputs"], draw) for _ in range(40)
            ]:
                try:
                    found = fast(*args, **kwargs)
                except ValueError as error:
                    assert name == "load()" and any(
                        f"`{word}" in str(error) for word in ("image", "extra", "double", "mask")
                    )
                    continue
                wanted = exact(*args, **kwargs)
                for pair in filter(None, [(found, wanted), earlier]):  # the earlier output must still hold
                    assert_same(*pair, tolerance, f"{name}: {change}")
                answered, earlier = answered | {change}, (found, wanted)
        assert answered >= {"none", "keywords", "default", "strides"} and (len(answered) == 10 or name == "load()")
        if name == "load()":
            continue
        passed_on = [one for one in caught if "goes to the model" in str(one.message)]
        assert len(passed_on) == 1 if handed.accepts else len(passed_on) <= 2  # one for each part
        args = code["inputs"](8)
        model.train()
        assert not torch.equal(fast(*args).scores, fast(*args).scores), name
        fast.eval()
        with torch.no_grad():
            model.head.bias += 3
        torch.testing.assert_close(fast(*args).scores.float(), exact(*args).scores + 3, atol=tolerance, rtol=tolerance)
    assert json.loads((folder / "manifest.json").read_text())["random_weights"]
