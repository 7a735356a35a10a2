"""Hydra parses and merges the same files for every composition. With this, it does so once for each content.

Each caller changes what it gets, so results are kept as pickles, which load much faster than OmegaConf copies.
"""

import functools
import pickle
from pathlib import Path

from hydra._internal import defaults_list
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.config_store import ConfigStore
from hydra.plugins.config_source import ConfigSource
from omegaconf import OmegaConf, base


def install():
    OmegaConf.load = staticmethod(_remembered(OmegaConf.load, _content))
    ConfigStore.load = _remembered(ConfigStore.load, lambda store, config_path: repr(store._load(config_path)))
    merge = ConfigLoaderImpl._compose_config_from_defaults_list
    ConfigLoaderImpl._compose_config_from_defaults_list = _remembered(merge, _merged_contents)
    defaults_list._create_interpolation_map = _remembered(defaults_list._create_interpolation_map, _choices)
    base.parse = functools.cache(base.parse)  # of interpolations
    ConfigSource.__deepcopy__ = lambda source, _: source  # nothing changes one, and a copy takes the whole store along


def _remembered(function, key_of):
    results = {}

    def call(*arguments, **keywords):
        key = key_of(*arguments, **keywords)
        if key not in results:
            results[key] = pickle.dumps(function(*arguments, **keywords))
        return pickle.loads(results[key])

    return call


def _content(file):
    return Path(file.name if hasattr(file, "read") else file).read_bytes()


def _merged_contents(_, defaults, repo):
    loaded = (repo.load_config(default.config_path) for default in defaults)
    return repr([(vars(default), one.header, one.config) for default, one in zip(defaults, loaded, strict=True)])


def _choices(overrides, defaults, self_added):
    return repr((overrides.known_choices, [vars(default) for default in defaults], self_added))
