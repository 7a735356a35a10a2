"""Running our Hydra application inside the caller's without changing the caller's Hydra state."""

import contextlib
import copy
import os
from collections.abc import Iterator
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from omegaconf.basecontainer import BaseContainer

from runner.masking import vault
from runner.records.text import URI_VARIABLE


@contextlib.contextmanager
def own_hydra() -> Iterator[None]:
    """Set Hydra's global state aside, and restore the same objects afterwards. `get_state` would restore copies."""
    Plugins.instance()  # plugins register their configs only once, so let that happen in the caller's store
    instances, resolvers = Singleton._instances, BaseContainer._resolvers
    variables = {name: os.environ.get(name) for name in ("HYDRA_FULL_ERROR", URI_VARIABLE, *vault.variables())}
    ours: dict[Any, Any] = {ConfigStore: copy.deepcopy(ConfigStore.instance())}
    shared = {kind: one for kind, one in instances.items() if kind.__name__ in ("Plugins", "SourcesRegistry")}
    Singleton._instances = shared | ours
    BaseContainer._resolvers = dict(resolvers)
    try:
        yield
    finally:
        Singleton._instances, BaseContainer._resolvers = instances, resolvers
        for name, value in (dict.fromkeys(vault.variables()) | variables).items():
            os.environ.pop(name, None)
            os.environ.update({name: value} if value is not None else {})
