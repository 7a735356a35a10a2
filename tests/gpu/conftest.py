import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    """Builds one of stand_ins/, and returns the variables under which a process uses it."""

    def build(name):
        folder = tmp_path_factory.mktemp(name)
        library = folder / ("libnvidia-ml.so.1" if name == "nvml" else f"{name}.so")
        source = Path(__file__).with_name("stand_ins") / f"{name}.c"
        as_driver = ["-Wl,-soname,libcuda.so.1"] * (name == "one_gpu")
        subprocess.run(["cc", "-shared", "-fPIC", *as_driver, "-o", library, source], check=True)
        return {"LD_LIBRARY_PATH": str(folder)} if name == "nvml" else {"LD_PRELOAD": str(library)}

    return build
