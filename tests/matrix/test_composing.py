"""We put most cells together without Hydra, for speed. They must be what Hydra would have composed."""

import itertools

import hydra
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

from runner.matrix.setups import to_setup, with_implied_keys
from runner.shipped import CONF
from tests.support.records import matrix

VALUES = {
    "model": ["convnet", "regression_mlp", "resnet18", "simple_net"],
    "task": ["train", "inference", "input_grad"],
    "mode": ["eager", "trace", "compile"],
    "measure": ["quick", "careful"],
    "batch_size": [3, 7],
    "measure.margin": [0.01, 0.05],
    "bailout_depth": [0, "default"],
}
axes = st.lists(st.sampled_from(list(VALUES)), min_size=2, max_size=3, unique=True).flatmap(
    lambda keys: st.tuples(*(st.tuples(st.just(key), st.permutations(VALUES[key])) for key in keys))
)


@settings(derandomize=True, database=None, deadline=None, max_examples=4)
@given(axes)
def test_every_cell_is_what_hydra_composes(drawn):
    choices = [[f"{key}={value}" for value in values[:2]] for key, values in drawn]
    ours = matrix(*(f"{key}={values[0]},{values[1]}" for key, values in drawn)).drafts
    with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        for draft, overrides in zip(ours, itertools.product(*choices), strict=True):
            composed = hydra.compose("config", list(overrides), return_hydra_config=True)
            config = {key: composed[key] for key in composed if key != "hydra"}
            plain = {
                k: OmegaConf.to_container(v, resolve=True) if OmegaConf.is_config(v) else v for k, v in config.items()
            }
            plain = with_implied_keys(plain)
            assert draft.setup == to_setup(plain, composed.hydra.runtime.choices, plain)
