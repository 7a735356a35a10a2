"""Work that libraries repeat in every test, done once for each input.

Hydra reads and merges the same files for every composition. Each caller changes what it gets, so results are kept as
pickles, which load much faster than OmegaConf copies.
"""

import functools
import pickle
from pathlib import Path

from hydra._internal import config_loader_impl, defaults_list
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.plugins.config_source import ConfigSource
from omegaconf import OmegaConf, base

from tests.support.forks import ROOT

CONF = ROOT / "conf"  # not from runner.shipped: the server for plain programs imports nothing of the runner


def for_hydra():
    OmegaConf.load = staticmethod(_remembered(OmegaConf.load, _content))
    merge = ConfigLoaderImpl._compose_config_from_defaults_list
    ConfigLoaderImpl._compose_config_from_defaults_list = _remembered(
        merge, lambda _, defaults, repo: (repr([*map(vars, defaults)]), _files(repo))
    )
    config_loader_impl.create_defaults_list = _defaults_list
    OverridesParser.parse_rule = _remembered(OverridesParser.parse_rule, lambda _, text, rule: (text, rule))
    base.parse = functools.cache(base.parse)  # of interpolations
    ConfigSource.__deepcopy__ = lambda source, _: source  # nothing changes one, and a copy takes the whole store along


def for_onnx():
    """The exporter parses the source of all its operators for every export."""
    from torch.onnx._internal.exporter import _registration

    if not hasattr(operators := _registration.onnxscript_apis.get_torchlib_ops, "cache_info"):
        _registration.onnxscript_apis.get_torchlib_ops = functools.cache(operators)
    _registration.onnxscript_apis.get_torchlib_ops()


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


def _files(repo):
    """The user's config files that a repository can read, wherever their folders are."""
    folders = [Path(one.path) for one in repo.get_sources() if one.scheme() == "file" and one.path != str(CONF)]
    files = ((n, folder, file) for n, folder in enumerate(folders) for file in sorted(folder.rglob("*.yaml")))
    return tuple((n, str(file.relative_to(folder)), file.is_file() and file.read_bytes()) for n, folder, file in files)


_chosen_files = _remembered(
    defaults_list.create_defaults_list,
    lambda repo, name, choices, **flags: (name, *(one.input_line for one in choices), *flags.items(), _files(repo)),
)


def _defaults_list(repo, config_name, overrides_list, **flags):
    """Which files are merged depends only on the overrides that choose a file."""
    settings = defaults_list.Overrides(repo, overrides_list).config_overrides
    choices = [one for one in overrides_list if one not in settings and not one.is_sweep_override()]
    found = _chosen_files(repo, config_name, choices, **flags)
    found.config_overrides = settings
    return found
