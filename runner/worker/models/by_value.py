"""Pickling the caller's own code as it is in memory. Its files may say something else by now, and may not travel."""

import dis
import functools
import importlib.util
import io
import marshal
import pickle
import sys
import types
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import cloudpickle

LIBRARIES = ("runner", "torch", "torchvision", "timm", "transformers")  # even if installed from a checkout
IMPORT = dis.opmap["IMPORT_NAME"]


def own_modules() -> dict[str, types.ModuleType]:
    """The imported modules that have a Python file, and are neither installed nor Python's own."""
    others = {*sys.stdlib_module_names, *LIBRARIES, "__main__", "__mp_main__"}
    plain = {name: one for name, one in list(sys.modules.items()) if type(one) is types.ModuleType}
    files = {name: str(vars(one).get("__file__")) for name, one in plain.items() if one.__name__ == name}
    return {
        name: plain[name]
        for name, file in files.items()
        if file.endswith(".py") and "-packages" not in file and name.partition(".")[0] not in others
    }


class Pickler(cloudpickle.Pickler):
    def __init__(self, *args: Any, keeps: Callable[[str, Any], bool] = lambda name, value: True, **kwargs: Any) -> None:
        """`keeps` chooses which variables of the caller's modules are sent."""
        super().__init__(*args, **kwargs)
        self._keeps = keeps
        self._modules = own_modules()
        self._blanks = {name: _Blank(name) for name in self._modules}
        self._globals = {
            id(value): (module.__file__, name, key)
            for name, module in self._modules.items()
            for key, value in vars(module).items()
        }
        # Left to cloudpickle, a module and its functions would each get their own copy of its variables.
        self.globals_ref |= {id(vars(one)): _Variables(of=self._blanks[name]) for name, one in self._modules.items()}

    def dump(self, value: Any) -> None:
        unregistered = set(self._modules) - cloudpickle.list_registry_pickle_by_value()
        for name in unregistered:
            cloudpickle.register_pickle_by_value(self._modules[name])
        try:
            super().dump(value)
        finally:
            for name in unregistered:
                cloudpickle.unregister_pickle_by_value(self._modules[name])

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, _Blank):
            return types.ModuleType, (str(value),)
        if isinstance(value, _Variables):
            return vars, (value["of"],)
        if isinstance(value, types.CodeType):  # cloudpickle would drop the file name, which leads to the source
            return _code, (marshal.dumps(value.replace(co_consts=())), self._imported_by(value), value.co_consts)
        if isinstance(value, types.ModuleType) and self._modules.get(value.__name__) is value:
            variables = {
                key: one for key, one in vars(value).items() if key != "__builtins__" and self._keeps(key, one)
            }
            left_out = [key for key in vars(value) if key not in variables and not key.startswith("__")]
            return _without, (self._blanks[value.__name__], " ".join(["", *left_out])), variables, None, None, _install
        if id(value) in self._globals and _is_bound_to_its_process(value):
            return _made_anew, self._globals[id(value)]
        return super().reducer_override(value)

    def _imported_by(self, code: types.CodeType) -> list[types.ModuleType]:
        """The modules that a function imports only when it is called."""
        codes = [code]
        for one in codes:
            codes += [inner for inner in one.co_consts if isinstance(inner, types.CodeType)]
        words = {
            word for one in codes if IMPORT in one.co_code[::2] for name in one.co_names for word in name.split(".")
        }
        return [module for name, module in self._modules.items() if name.rpartition(".")[2] in words]


def patches(model: Any) -> list[tuple[Any, str, Any]]:
    """List the caller's monkey patches of torch and the model libraries, or of the model's classes from any library."""
    own = {*own_modules(), "__main__"}
    modules = [one for name, one in list(sys.modules.items()) if name.partition(".")[0] in LIBRARIES[1:]]
    parts = model.modules() if hasattr(model, "modules") else ()
    classes = {kind for part in parts for kind in type(part).__mro__ if kind.__module__ not in own}
    return [
        (owner, name, value)
        for owner in (*(one for one in modules if type(one) is types.ModuleType), *classes)
        for name, value in list(vars(owner).items())
        if type(value) is types.FunctionType and value.__globals__.get("__name__") in own
    ]


def send_to_spawned_workers() -> None:
    """Pickle the caller's code by value for a loader's spawned workers, as its file may be missing or outdated."""
    own = functools.cache(lambda: {*own_modules(), "__main__"})  # few replicates need it, and it reads every module

    def reducer_override(_: object, value: Any) -> Any:
        name = getattr(value, "__module__", None) if isinstance(value, type | types.FunctionType) else None
        if name is None or (name in sys.modules and name not in own()):
            return NotImplemented
        file = io.BytesIO()
        Pickler(file).dump(value)
        return pickle.loads, (file.getvalue(),)

    ForkingPickler.reducer_override = reducer_override  # type: ignore[method-assign]


class _Blank(str):
    """Stands for an empty module of this name."""


class _Variables(dict[str, Any]):
    """Stands for the variables of a `_Blank`."""


def _is_bound_to_its_process(value: Any) -> bool:
    """Whether the value cannot be pickled, like a lock, an open file or a connection."""
    if isinstance(value, type | types.FunctionType | types.ModuleType) or type(value).__module__.startswith("torch"):
        return False
    try:
        value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
    except (TypeError, RuntimeError, NotImplementedError, pickle.PicklingError):
        return type(value) not in cloudpickle.Pickler.dispatch_table
    return False


def _code(marshalled: bytes, _: list[types.ModuleType], constants: tuple[Any, ...] | None = None) -> types.CodeType:
    """The constants are pickled apart, where their secrets can be seen. Earlier releases stored them in the code."""
    code = marshal.loads(marshalled)
    return code if constants is None else code.replace(co_consts=constants)


def _itself(module: types.ModuleType) -> types.ModuleType:
    """Models that earlier releases stored name this."""
    return module


def _without(module: types.ModuleType, left_out: str) -> types.ModuleType:
    """Make the module refuse the variables that were not sent. Their names are one text, which names no variable."""

    def missing(name: str) -> None:
        if name in left_out.split():  # no AttributeError, or `getattr` would go on with its default
            raise RuntimeError(f"{module.__name__}.{name} was not sent along: name it in full, or keep it on the model")
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")

    vars(module)["__getattr__"] = missing
    return module


def _install(module: types.ModuleType, variables: dict[str, Any]) -> None:
    vars(module).update(variables)
    sys.modules[module.__name__] = module


@functools.cache
def _as_on_disk(file: str, name: str) -> types.ModuleType:
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _made_anew(file: str, module: str, name: str) -> Any:
    return getattr(_as_on_disk(file, module), name)
