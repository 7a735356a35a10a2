from runner.records.results import Cell, Group

RANK = 0
# What each is called, and the line that turns it off.
SWITCHES = {
    "anomaly_detection": ("autograd's anomaly detection", "torch.autograd.set_detect_anomaly(False)"),
    "deterministic_algorithms": ("deterministic algorithms", "torch.use_deterministic_algorithms(False)"),
    "CUDA_LAUNCH_BLOCKING": ("CUDA_LAUNCH_BLOCKING (it slows a GPU only)", "unset CUDA_LAUNCH_BLOCKING"),
    "PYTORCH_NO_CUDA_MEMORY_CACHING": ("PYTORCH_NO_CUDA_MEMORY_CACHING", "unset PYTORCH_NO_CUDA_MEMORY_CACHING"),
    "cudnn_deterministic": ("cuDNN's deterministic algorithms", "torch.backends.cudnn.deterministic = False"),
    "cudnn_disabled": ("cuDNN turned off", "torch.backends.cudnn.enabled = True"),
    "mkldnn_disabled": ("oneDNN turned off", "torch.backends.mkldnn.enabled = True"),
    "profiler": ("a running profiler", "profiler.stop()"),
}


def find(cell: Cell, group: Group, cells: list[Cell]) -> tuple[str, str] | None:
    if not cell.facts or not cell.facts.debug_switches:
        return None
    names, lines = zip(*(SWITCHES.get(key, (key, "")) for key in cell.facts.debug_switches), strict=True)
    return (
        f"It was timed with {' and with '.join(names)}, which can make a step many times slower.",
        "\n".join(["Unless your program runs that way too, take it out of your code or environment, or add:", *lines]),
    )
