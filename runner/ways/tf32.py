"""torch's TF32 flags. Since 2.9 there are old and new ones, and reading an old one raises unless both agree."""

from typing import Any


def has_tf32(operator: str) -> bool:
    """Whether TF32 is on for `matmul`, `conv` or `rnn`."""
    import torch

    cudnn = torch.backends.cudnn
    flags = torch.backends.cuda.matmul if operator == "matmul" else getattr(cudnn, operator, cudnn)
    return flags.fp32_precision == "tf32" if hasattr(cudnn, "conv") else flags.allow_tf32


def set_matmul_tf32(is_on: bool) -> None:
    import torch

    torch.set_float32_matmul_precision("highest")  # only this resets oneDNN's flag too
    torch.backends.cuda.matmul.allow_tf32 = is_on


def set_cudnn_tf32(is_on: bool) -> None:
    import torch

    cudnn: Any = torch.backends.cudnn
    cudnn.allow_tf32 = is_on
    if hasattr(cudnn, "conv"):
        cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "tf32" if is_on else "ieee"
