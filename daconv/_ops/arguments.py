"""Checks on the public arguments. Each error names the argument and its value."""

import math
from collections.abc import Sequence
from numbers import Real

import torch
from torch import Tensor

from daconv._ops.precision import FLOATS
from daconv._ops.window import Window, output_size


def check_is_tensor(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"daconv: {name} must be a tensor, not {type(value).__name__}")


def check_float(name: str, tensor: Tensor) -> None:
    if tensor.dtype not in FLOATS:
        raise TypeError(
            f"daconv: {name} must be float64, float32, bfloat16 or float16, not {tensor.dtype}"
        )


def check_device(name: str, tensor: Tensor, input: Tensor) -> None:
    if tensor.device != input.device:
        raise ValueError(
            f"daconv: {name} is on {tensor.device}, but input is on {input.device}: "
            "they must be on the same device"
        )


def batched_input(input: Tensor, name: str = "input") -> Tensor:
    if not isinstance(input, Tensor) or input.dtype not in FLOATS:
        check_is_tensor(name, input)
        check_float(name, input)
    shape = input.shape
    if len(shape) not in (3, 4) or shape[-3] == 0:
        raise ValueError(
            f"daconv: {name} must have shape (N, C, H, W) or (C, H, W) with C > 0, "
            f"not {tuple(shape)}"
        )
    return input if len(shape) == 4 else input.unsqueeze(0)


def check_depth_type(depth: Tensor) -> None:
    if not isinstance(depth, Tensor) or depth.dtype not in FLOATS:
        check_is_tensor("depth", depth)
        raise TypeError(
            f"daconv: depth must be floating point, in metres, not {depth.dtype}. For millimetres "
            "pass `depth.float() / 1000`, or load the file with `daconv.read_depth(path, units)`."
        )


def depth_rank(depth: Tensor) -> int:
    """Checks depth that has no input to be compared with."""
    check_depth_type(depth)
    rank = depth.dim()
    if rank not in (2, 3, 4) or (rank == 4 and depth.size(1) != 1):
        raise ValueError(
            "daconv: depth must have shape (N, 1, H, W), (N, H, W) or (H, W), "
            f"not {tuple(depth.shape)}"
        )
    return rank


def batched_depth(depth: Tensor, input: Tensor) -> Tensor:
    """Depth as (N, H, W). `input` is as the user gave it."""
    check_depth_type(depth)
    check_device("depth", depth, input)
    shape, sizes = depth.shape, input.shape
    batch, height, width = (sizes[0],) if len(sizes) == 4 else (), sizes[-2], sizes[-1]
    if len(shape) == len(sizes) and shape == (*batch, 1, height, width):
        return depth.squeeze(1) if batch else depth
    if len(shape) == len(sizes) - 1 and shape == (*batch, height, width):
        return depth if batch else depth.unsqueeze(0)
    raise ValueError(
        f"daconv: depth has shape {tuple(shape)}, but input of shape {tuple(input.shape)} needs "
        f"{(*batch, 1, height, width)} or {(*batch, height, width)}. Nothing is resized for you: "
        "use `F.interpolate(depth, size, mode='nearest-exact')`."
    )


def depth_under(depth: Tensor, input: Tensor, window: Window) -> Tensor:
    """Depth of any real dtype as (N, H, W), where `input` has a pixel for each of its windows."""
    check_is_tensor("depth", depth)
    if depth.dtype is torch.bool or depth.dtype.is_complex:
        raise TypeError(f"daconv: depth must hold real numbers, not {depth.dtype}")
    check_device("depth", depth, input)
    shape, wanted = depth.shape, input.shape
    has_channel = len(shape) == len(wanted) and shape[-3] == 1
    if has_channel or len(shape) == len(wanted) - 1:
        size = output_size(window, shape)
        if size == (wanted[-2], wanted[-1]) and (len(wanted) == 3 or shape[0] == wanted[0]):
            if len(wanted) == 3:
                return depth if has_channel else depth.unsqueeze(0)
            return depth.squeeze(1) if has_channel else depth
    raise ValueError(
        f"daconv: depth of shape {tuple(shape)} does not go with input of shape {tuple(wanted)}. "
        "input is a convolution's output, and depth has one channel, at the size of that "
        f"convolution's input (kernel {tuple(window[:2])}, stride {tuple(window[2:4])}, dilation "
        f"{tuple(window[4:6])}, padding {tuple(window[6:8])}). Nothing is resized for you."
    )


def check_bias_weight(weight: Tensor, input: Tensor) -> Sequence[int]:
    """`input` is batched. Returns the kernel's size."""
    check_is_tensor("weight", weight)
    check_device("weight", weight, input)
    shape = weight.shape
    if len(shape) != 4 or shape[0] != input.size(1) or shape[1] != 4:
        raise ValueError(
            f"daconv: weight must have shape ({input.size(1)}, 4, kh, kw) for input of shape "
            f"{tuple(input.shape)}, not {tuple(shape)}"
        )
    return shape[2], shape[3]


def check_filter(input: Tensor, weight: Tensor, bias: Tensor | None, groups: int) -> Sequence[int]:
    """Returns the kernel's size. `input` is batched. Dtypes are checked apart, after autocast."""
    check_is_tensor("weight", weight)
    shape = weight.shape
    if len(shape) != 4 or shape[0] == 0:
        raise ValueError(
            "daconv: weight must have shape (out_channels, in_channels / groups, kh, kw), "
            f"not {tuple(shape)}, for input of shape {tuple(input.shape)}"
        )
    if not hasattr(groups, "__index__"):
        raise TypeError(f"daconv: groups must be an integer, not {groups!r}")
    if groups < 1 or shape[0] % groups != 0:
        raise ValueError(
            f"daconv: groups={groups} must be positive and divide the {shape[0]} output channels "
            f"of weight, which has shape {tuple(shape)}"
        )
    if shape[1] * groups != input.shape[1]:
        raise ValueError(
            f"daconv: weight of shape {tuple(shape)} with groups={groups} needs "
            f"{shape[1] * groups} channels, but input has shape {tuple(input.shape)}"
        )
    check_device("weight", weight, input)
    if bias is not None:
        check_is_tensor("bias", bias)
        check_device("bias", bias, input)
        if bias.shape != (shape[0],):
            raise ValueError(
                f"daconv: bias must have shape ({shape[0]},) for weight of shape {tuple(shape)}, "
                f"not {tuple(bias.shape)}"
            )
    return shape[2], shape[3]


def split_alpha(alpha: float | Tensor) -> tuple[Tensor | None, float]:
    """alpha as the operators take it: a tensor or None, and the number that None stands for."""
    if not isinstance(alpha, float):
        if isinstance(alpha, Tensor):
            if alpha.numel() != 1 or alpha.is_complex():
                raise ValueError(
                    "daconv: a tensor alpha must have one real element, "
                    f"not shape {tuple(alpha.shape)} of {alpha.dtype}"
                )
            return alpha, 0.0
        if not isinstance(alpha, Real):
            raise TypeError(f"daconv: alpha must be a number or a tensor, not {alpha!r}")
        alpha = float(alpha)
    if not 0 <= alpha < math.inf:
        raise ValueError(f"daconv: alpha must be finite and at least 0, not {alpha}")
    return None, alpha


def checked_missing(missing: float | None) -> float | None:
    if missing is None:
        return None
    if not isinstance(missing, (int, float, Real)):
        raise TypeError(f"daconv: missing must be a number or None, not {missing!r}")
    return float(missing)


def checked_count(name: str, count: int) -> int:
    if not hasattr(count, "__index__"):
        raise TypeError(f"daconv: {name} must be an integer, not {count!r}")
    if count < 1:
        raise ValueError(f"daconv: {name} must be at least 1, not {count!r}")
    return int(count)


def checked_gain(gain: float | Tensor, channels: int) -> list[float]:
    """One number, or one for each channel."""
    if not isinstance(gain, (Real, Tensor)):
        raise TypeError(f"daconv: gain must be a number or a tensor, not {gain!r}")
    values = gain.flatten().tolist() if isinstance(gain, Tensor) else [float(gain)]
    if len(values) not in (1, channels) or not all(map(math.isfinite, values)):
        raise ValueError(f"daconv: gain must be one finite number or {channels}, not {gain!r}")
    return values


def alpha_beside(alpha: Tensor, depth: Tensor) -> Tensor:
    """The operators want a scalar of depth's dtype. As in PyTorch, a CPU scalar goes anywhere."""
    if alpha.device != depth.device and not alpha.is_cpu:
        raise ValueError(f"daconv: alpha is on {alpha.device}, but depth is on {depth.device}")
    return alpha.reshape(()).to(depth.device, depth.dtype)


def check_shape(name: str, tensor: Tensor, shape: tuple[int, ...] | torch.Size) -> None:
    if tensor.shape != shape:
        raise ValueError(
            f"daconv: {name} must have shape {tuple(shape)}, not {tuple(tensor.shape)}"
        )
