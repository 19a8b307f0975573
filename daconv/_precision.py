"""Which dtype each tensor is computed in."""

import math

import torch
from torch import Tensor
from torch.amp.autocast_mode import is_autocast_available

from daconv._warnings import warn_once

FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


def tf32_allowed() -> bool:
    """PyTorch's setting for convolutions, whichever of its two interfaces made it."""
    return torch._C._get_fp32_precision_getter("cuda", "conv") == "tf32"


def __getattr__(name: str) -> bool:
    # torch.compile cannot trace tf32_allowed(), but it reads and guards a module's attribute.
    if name == "guarded_tf32_allowed":
        return tf32_allowed()
    raise AttributeError(name)


def table_dtype(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype is torch.float64 else torch.float32


def autocast(
    input: Tensor, weight: Tensor, bias: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Casts as autocast does for F.conv2d."""
    device = input.device.type
    if not (is_autocast_available(device) and torch.is_autocast_enabled(device)):
        return input, weight, bias
    dtype = torch.get_autocast_dtype(device)

    def cast(tensor: Tensor) -> Tensor:
        eligible = tensor.is_floating_point() and tensor.dtype not in (dtype, torch.float64)
        return tensor.to(dtype) if eligible else tensor

    return cast(input), cast(weight), None if bias is None else cast(bias)


def rounded(value: float | None, dtype: torch.dtype) -> float | None:
    """`value` as `dtype` would store it, or None where no finite depth can equal it."""
    if value is None or not math.isfinite(value):
        return None
    if value == 0 or dtype is torch.float64:
        return value
    info = torch.finfo(dtype)
    step = max(math.ldexp(0.5, math.frexp(value)[1]), info.tiny) * info.eps
    value = round(value / step) * step
    return value if abs(value) <= info.max else None


def widen_depth(depth: Tensor, least: torch.dtype) -> Tensor:
    """Depth in the table dtype `least`, unless it is wider already."""
    if depth.dtype.itemsize < 4:
        warn_once(
            "narrow depth",
            f"depth arrived as {depth.dtype}, which is too coarse: at 5 m, bfloat16 has steps of "
            "3 cm and float16 of 4 mm. Keep depth in float32. Under FSDP the likely cause is "
            "`cast_forward_inputs`: set it to False in the mixed-precision policy.",
        )
    return depth if depth.dtype is torch.float64 else depth.to(least)
