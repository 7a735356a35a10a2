"""The installed packages, as a file that pip can install from."""

from runner.records.results import Results

OURS = "torch-matrix-runner"


def render(results: Results) -> str:
    return "".join(f"{_line(name, version)}\n" for name, version in results.packages.items())


def _line(name: str, version: str) -> str:
    public, _, build = version.partition("+")
    if name == OURS or build.endswith("editable"):
        return f"# {name}=={version}: install it from its own folder"
    return f"{name}=={public}  # the build was +{build}" if build else f"{name}=={public}"
