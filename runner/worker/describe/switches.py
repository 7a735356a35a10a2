"""Debug switches and compilers that the user's code or environment turned on, which a cell's name does not show."""

import os
import sys

import torch


def debug_switches(device: torch.device) -> list[str]:
    """Return the debug switches that are on, as keys of the table in the finding `debug_switch`."""
    on_gpu = device.type == "cuda"
    switches = {
        "anomaly_detection": torch.is_anomaly_enabled(),
        "deterministic_algorithms": torch.are_deterministic_algorithms_enabled(),
        "CUDA_LAUNCH_BLOCKING": os.environ.get("CUDA_LAUNCH_BLOCKING", "0") not in ("", "0"),
        "PYTORCH_NO_CUDA_MEMORY_CACHING": on_gpu and os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING", "0") != "0",
        "cudnn_deterministic": on_gpu and torch.backends.cudnn.deterministic,
        "cudnn_disabled": on_gpu and not torch.backends.cudnn.enabled,
        "mkldnn_disabled": device.type == "cpu" and not torch.backends.mkldnn.enabled,
        "profiler": torch.autograd._profiler_enabled(),
    }
    return [name for name, is_on in switches.items() if is_on]


def compiled_parts() -> list[str]:
    """Return the names of the compilers whose code has run in this process so far."""
    dynamo = sys.modules.get("torch._dynamo.utils")
    last_graph = getattr(getattr(torch, "jit", None), "last_executed_optimized_graph", lambda: None)
    compilers = {
        "torch.compile": dynamo is not None and dynamo.counters["stats"]["unique_graphs"] > 0,
        "TorchScript": last_graph() is not None,
    }
    return [name for name, has_run in compilers.items() if has_run]
