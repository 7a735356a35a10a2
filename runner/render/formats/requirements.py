"""An environment's lock, as a file that pip and uv can install from."""

from runner.records.locks import BUILT_WITH_TORCH, OURS, Lock, canonical


def render(lock: Lock) -> str:
    header = f"# Python {lock.python}" + (f" on {lock.platform}" if lock.platform else "")
    return "".join(f"{line}\n" for line in [header, *(_line(name, lock) for name in lock.packages)])


def _line(name: str, lock: Lock) -> str:
    version = lock.packages[name]
    public, _, build = version.partition("+")
    if canonical(name) in BUILT_WITH_TORCH and not build.endswith("editable"):
        return f"{name}==={version}"  # `==` would take any build of that version
    if name == OURS or name in lock.unlisted or build.endswith("editable"):
        return f"# {name}=={version}: install it from its own folder or address"
    return f"{name}=={public}  # the build was +{build}" if build else f"{name}=={public}"
