"""Work that libraries repeat in every test, done once for each input.

Hydra reads and merges the same files for every composition. Each caller changes what it gets, so results are kept as
pickles, which load much faster than OmegaConf copies. They are files, so that all processes of a run share them.
"""

import functools
import hashlib
import os
import pickle
import threading
from pathlib import Path

import cloudpickle
from hydra._internal import config_loader_impl, defaults_list
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.plugins.config_source import ConfigSource
from omegaconf import OmegaConf, base

from tests.support.forks import ROOT, SERVERS

CONF = ROOT / "conf"  # not from runner.shipped: the server for plain programs imports nothing of the runner


def for_hydra():
    from runner.matrix.schema import open_schema

    OmegaConf.load = staticmethod(_remembered(OmegaConf.load, _content))
    ConfigLoaderImpl._compose_config_from_defaults_list = _remembered(
        ConfigLoaderImpl._compose_config_from_defaults_list,
        lambda _, defaults, repo: _with_files([*map(vars, defaults)], repo),
    )
    config_loader_impl.create_defaults_list = _defaults_list
    merge = OmegaConf.merge
    typed = _remembered(merge, lambda _, config: config)
    OmegaConf.merge = staticmethod(lambda first, *others: (typed if first is open_schema() else merge)(first, *others))
    OverridesParser.parse_rule = _remembered(OverridesParser.parse_rule, lambda _, text, rule: (text, rule))
    base.parse = functools.cache(base.parse)  # of interpolations
    ConfigSource.__deepcopy__ = lambda source, _: source  # nothing changes one, and a copy takes the whole store along


def for_onnx():
    """For every export, torch parses the source of all ONNX operators, and looks up all of its own."""
    from torch._export import utils
    from torch.onnx._internal.exporter._registration import ONNXRegistry, onnxscript_apis

    if not hasattr(ONNXRegistry.from_torchlib, "cache_info"):
        ONNXRegistry.from_torchlib = staticmethod(functools.cache(ONNXRegistry.from_torchlib))
        utils._materialize_cpp_cia_ops = functools.cache(utils._materialize_cpp_cia_ops)
        onnxscript_apis.get_torchlib_ops = functools.cache(onnxscript_apis.get_torchlib_ops)
        onnxscript_apis.get_torchlib_ops()


def _remembered(function, key_of):
    def call(*arguments, **keywords):
        if SERVERS not in os.environ:
            return function(*arguments, **keywords)
        key = ascii([function.__name__, key_of(*arguments, **keywords)])
        file = Path(os.environ[SERVERS], hashlib.sha256(key.encode()).hexdigest())
        if not file.exists():
            partial = file.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
            partial.write_bytes(cloudpickle.dumps(function(*arguments, **keywords)))  # the schema's class has no module
            partial.replace(file)
        return pickle.loads(file.read_bytes())

    return call


def _content(file):
    return Path(file.name if hasattr(file, "read") else file).read_bytes()


def _with_files(choices, repo):
    """The choices, and all that the user can make them mean: their config files, and the sweep file that is loaded."""
    folders = [Path(one.path) for one in repo.get_sources() if one.scheme() == "file" and one.path != str(CONF)]
    files = ((n, folder, file) for n, folder in enumerate(folders) for file in sorted(folder.rglob("*.yaml")))
    contents = [(n, str(file.relative_to(folder)), file.is_file() and file.read_bytes()) for n, folder, file in files]
    sweeps = ConfigStore.instance().repo.get("sweep", {}).items()
    return choices, contents, [stored.node for name, stored in sweeps if name.removesuffix(".yaml") in str(choices)]


_chosen_files = _remembered(
    defaults_list.create_defaults_list,
    lambda repo, name, choices, **flags: _with_files([name, *(one.input_line for one in choices), flags], repo),
)


def _defaults_list(repo, config_name, overrides_list, **flags):
    """Which files are merged depends only on the overrides that choose a file."""
    settings = defaults_list.Overrides(repo, overrides_list).config_overrides
    choices = [one for one in overrides_list if one not in settings and not one.is_sweep_override()]
    found = _chosen_files(repo, config_name, choices, **flags)
    found.config_overrides = settings
    return found
