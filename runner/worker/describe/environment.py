"""The side of the environment that only torch's own process can see."""

import os
import platform
import re
import sys
from pathlib import Path
from typing import Any

import torch

from runner.records.installed import installed
from runner.records.machine import Machine
from runner.records.setup import Setup
from runner.ways.runtimes import torchscript
from runner.worker import cuda
from runner.worker.timing import allocator

# Listed by name: matching a prefix could record a secret token.
SPEED_VARIABLES = """
    ATEN_CPU_CAPABILITY CUBLAS_WORKSPACE_CONFIG CUDA_LAUNCH_BLOCKING CUDA_MODULE_LOADING CUDA_VISIBLE_DEVICES
    DNNL_MAX_CPU_ISA GOMP_CPU_AFFINITY GOMP_SPINCOUNT KMP_AFFINITY KMP_BLOCKTIME LD_PRELOAD MALLOC_ARENA_MAX
    GLIBC_TUNABLES MALLOC_MMAP_MAX_
    MALLOC_MMAP_THRESHOLD_ MALLOC_TRIM_THRESHOLD_ MKL_CBWR MKL_DYNAMIC MKL_ENABLE_INSTRUCTIONS MKL_NUM_THREADS
    NVIDIA_TF32_OVERRIDE OMP_NUM_THREADS OMP_PLACES OMP_PROC_BIND OMP_WAIT_POLICY ONEDNN_MAX_CPU_ISA
    OPENBLAS_NUM_THREADS PYTORCH_ALLOC_CONF PYTORCH_CUDA_ALLOC_CONF PYTORCH_ENABLE_MPS_FALLBACK PYTORCH_JIT
    PYTORCH_NO_CUDA_MEMORY_CACHING PYTORCH_TENSOREXPR THP_MEM_ALLOC_ENABLE TORCHDYNAMO_DISABLE TORCHINDUCTOR_FREEZING
    TORCHINDUCTOR_MAX_AUTOTUNE TORCH_ALLOW_TF32_CUBLAS_OVERRIDE TORCH_COMPILE_DISABLE TORCH_CUDNN_V8_API_DISABLED
""".split()  # noqa: SIM905
BACKEND_FLAGS = {
    "cudnn_enabled": lambda: torch.backends.cudnn.enabled,
    "cudnn_benchmark": lambda: torch.backends.cudnn.benchmark,
    "cudnn_deterministic": lambda: torch.backends.cudnn.deterministic,
    "cudnn_tf32": lambda: torch.backends.cudnn.allow_tf32,
    "matmul_precision": torch.get_float32_matmul_precision,
    "mkldnn_enabled": lambda: torch.backends.mkldnn.enabled,
    "deterministic_algorithms": torch.are_deterministic_algorithms_enabled,
}
CUDA_LIBRARY = re.compile(r"/\S*/lib(?:cuda|cudart|cublas|cublasLt|cudnn|nvrtc|nccl)(?:-\w+)?\.so[\d.]*")


def describe_machine() -> Machine:
    gpus, gpu_problem = cuda.find_gpus()
    devices = {f"cuda:{index}": cuda.uuid(gpu) for index, gpu in enumerate(gpus)}
    devices |= {"mps": "mps"} if torch.backends.mps.is_available() else {}
    found = installed()
    return Machine(
        devices=devices | {"cpu": "cpu"},
        threads=torch.get_num_threads(),
        torchscript=torchscript.availability(),
        allocator=allocator.default(),
        has_glibc_malloc=allocator.glibc() is not None,
        gpu_names={f"cuda:{index}": gpu.name for index, gpu in enumerate(gpus)},
        gpu_problem=gpu_problem,
        environment=describe(torch.device("cpu")),
        packages=found.packages,
        platform=found.platform,
        unlisted=found.unlisted,
        providers=found.providers,
    )


def describe(device: torch.device) -> dict[str, Any]:
    gpu = torch.cuda.get_device_properties(device) if device.type == "cuda" else None
    return {
        "python": platform.python_version(),
        "torch": str(torch.__version__).partition("+")[0],
        "torch_build": str(torch.__version__),
        "cuda": torch.version.cuda,
        "cudnn": _or_none(torch.backends.cudnn.version),
        "device": str(device),
        "gpu": gpu.name if gpu else None,
        "gpu_uuid": cuda.uuid(gpu) if gpu else None,
        "cuda_libraries": _loaded_cuda_libraries(),
        "cpu_capability": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "flags": {name: _or_none(read) for name, read in BACKEND_FLAGS.items()},
        "variables": speed_variables(),
    }


def speed_variables() -> dict[str, str]:
    return {name: os.environ[name] for name in SPEED_VARIABLES if name in os.environ}


def libraries(setup: Setup) -> dict[str, Any]:
    """Return the versions of the libraries that the cell's way runs on, if any."""
    names = setup.mode.traits.packages[:1]
    if setup.quantizes_by_torchao:
        names.append("torchao")
    return {"libraries": {name: sys.modules[name].__version__ for name in names}} if names else {}


def imported_modules() -> list[str]:
    """The top-level ones outside the standard library. The controller knows which packages they belong to."""
    return sorted({name.partition(".")[0] for name in list(sys.modules)} - sys.stdlib_module_names)


def _or_none(read: Any) -> Any:
    try:
        return read()
    except RuntimeError:  # torch refuses to read an old-style TF32 flag after a new-style one was set
        return None


def _loaded_cuda_libraries() -> list[str]:
    maps = Path("/proc/self/maps")
    lines = maps.read_text("utf-8", errors="replace").splitlines() if maps.exists() else []
    return sorted(filter(CUDA_LIBRARY.fullmatch, {line.rpartition(" ")[2] for line in lines}))
