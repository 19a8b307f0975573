"""Which dtype each tensor is computed in."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.amp.autocast_mode import is_autocast_available

from daconv._ops.torch_private import convolutions_use_tf32
from daconv._ops.warn import warn_once

FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


def uses_tf32(input: Tensor) -> bool:
    """The kernels heed NVIDIA_TF32_OVERRIDE themselves."""
    return input.dtype is torch.float32 and convolutions_use_tf32()


def with_present_tf32(options: Any) -> Any:
    """For a backward pass, before which TF32 may have been switched off."""
    if options.allow_tf32 and not convolutions_use_tf32():
        return options._replace(allow_tf32=False)
    return options


def __getattr__(name: str) -> bool:
    # torch.compile cannot trace that call, but it reads and guards a module's attribute.
    if name == "guarded_tf32_allowed":
        return convolutions_use_tf32()
    raise AttributeError(name)


def table_dtype(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype is torch.float64 else torch.float32


def autocast_dtype(tensor: Tensor) -> torch.dtype | None:
    # tensor.device.type takes longer than the rest of this.
    device = "cuda" if tensor.is_cuda else "cpu" if tensor.is_cpu else tensor.device.type
    is_available = device in ("cuda", "cpu") or is_autocast_available(device)
    enabled = is_available and torch.is_autocast_enabled(device)
    return torch.get_autocast_dtype(device) if enabled else None


def _cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    own = tensor.dtype
    is_eligible = own is not dtype and own is not torch.float64 and own.is_floating_point
    return tensor.to(dtype=dtype) if is_eligible else tensor


def filter_operands(
    input: Tensor, weight: Tensor, bias: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Casts as autocast does for F.conv2d, after which the dtypes have to agree."""
    if dtype := autocast_dtype(input):
        input, weight = _cast(input, dtype), _cast(weight, dtype)
        bias = None if bias is None else _cast(bias, dtype)
    dtype = input.dtype
    if weight.dtype is not dtype:
        raise TypeError(f"daconv: weight is {weight.dtype}, but input is {dtype}")
    if bias is not None and bias.dtype is not dtype:
        raise TypeError(f"daconv: bias is {bias.dtype}, but input is {dtype}")
    return input, weight, bias


def rounded(value: float | None, dtype: torch.dtype) -> float | None:
    """`value` as `dtype` would store it, or None where no finite depth can equal it."""
    if value is None or not math.isfinite(value):
        return None
    if value == 0 or dtype is torch.float64:
        return value
    info = torch.finfo(dtype if dtype.is_floating_point else torch.float32)
    step = max(math.ldexp(0.5, math.frexp(value)[1]), info.tiny) * info.eps
    value = round(value / step) * step
    return value if abs(value) <= info.max else None


def widen_depth(depth: Tensor, least: torch.dtype) -> Tensor:
    """Depth in the table dtype `least`, unless it is wider already."""
    if depth.dtype.itemsize < 4 and depth.dtype.is_floating_point:
        warn_once(
            "narrow depth",
            f"depth arrived as {depth.dtype}, which is too coarse: at 5 m, bfloat16 has steps of "
            "3 cm and float16 of 4 mm. Keep depth in float32. Under FSDP the likely cause is "
            "`cast_forward_inputs`: set it to False in the mixed-precision policy.",
        )
    return depth if depth.dtype is torch.float64 else depth.to(least)
