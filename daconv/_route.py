"""Whether a call runs on the kernels or on the plain-PyTorch form."""

import torch
from torch import Tensor
from torch.autograd import forward_ad

from daconv._extension import load_extension
from daconv._warnings import warn_once

_extension = load_extension()


def has_kernels(tensor: Tensor) -> bool:
    return bool(tensor.is_cpu or (tensor.is_cuda and _extension.with_cuda))


def _warn_of_no_kernels(device: str) -> None:
    cause, advice = f"there are no kernels for {device}", ""
    if device == "cuda" and torch.version.hip:
        cause = "there are no kernels for ROCm"
    elif device == "cuda":
        cause = "this build has no CUDA kernels"
        advice = (
            " To get them, install the CUDA toolkit and reinstall daconv with `pip install "
            "--no-build-isolation`; `python -m daconv doctor` says what is missing."
        )
    effect = "plain PyTorch does the work: right, but slower and with more memory"
    warn_once(f"no kernels for {device}", f"{cause}, so {effect}.{advice}")


def needs_plain_form(tensor: Tensor) -> bool:
    if not has_kernels(tensor) and not tensor.is_meta:
        _warn_of_no_kernels(tensor.device.type)
        return True
    # Under torch.func and forward mode, an autograd.Function can give silent zeros.
    if torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0:
        return True
    tracing = torch._C._len_torch_dispatch_stack() or torch._C._is_tracing()
    return bool(tracing) and torch.onnx.is_in_onnx_export()
