"""The steps that depend on how a call is run: autocast, dtypes, memory format and TF32.

Eager calls run these functions directly. A compiled or exported graph holds each as one composite
operator, so that an exported program still adapts to autocast, torch.func, ONNX and the device.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from daconv import _autograd, _precision
from daconv._arguments import alpha_beside, check_filter_dtype
from daconv._fused import similarity_and_conv
from daconv._layout import wants_channels_last
from daconv._ops import library
from daconv._precision import autocast, rounded, table_dtype, tf32_allowed, widen_depth
from daconv._window import NO_DIVISOR, Window

# Autocast and vmap would otherwise act, or be switched off, before the composite is taken apart.
_DISPATCH_KEYS = (
    "CompositeImplicitAutograd",
    "FuncTorchBatchedDecomposition",
    "AutocastCPU",
    "AutocastCUDA",
    "AutocastMPS",
    "AutocastXPU",
)

# Raise this whenever the composites come apart differently. Otherwise torch.compile's cache on disk
# would go on serving the parts of an earlier daconv.
_REVISION = 1


def _composite(schema: str) -> Callable[[Callable[..., Tensor]], Callable[..., Tensor]]:
    def define(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        name = function.__name__
        # The last two arguments are there for the compiler's guards and cache keys to see.
        library.define(f"{name}({schema}, bool traced_with_tf32, int revision=0) -> Tensor")
        count = schema.count(",") + 1
        for key in _DISPATCH_KEYS:
            library.impl(name, lambda *args: function(*args[:count]), key)
        op = getattr(torch.ops.daconv, name).default

        def call(*args: Any) -> Any:
            if torch.compiler.is_compiling():
                return op(*args, _precision.guarded_tf32_allowed, _REVISION)
            return function(*args)

        return call

    return define


def table_operands(
    depth: Tensor, alpha_tensor: Tensor | None, missing: float | None, least: torch.dtype
) -> tuple[Tensor, Tensor | None, float | None]:
    """depth, alpha_tensor and missing as the similarity operator takes them."""
    if missing is not None:
        missing = rounded(missing, depth.dtype)
    if depth.dtype is not least:
        depth = widen_depth(depth, least)
    return depth, None if alpha_tensor is None else alpha_beside(alpha_tensor, depth), missing


def filter_operands(
    input: Tensor, weight: Tensor, bias: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    input, weight, bias = autocast(input, weight, bias)
    check_filter_dtype(input, weight, bias)
    return input, weight, bias


def conv_options(input: Tensor, weight: Tensor | None, groups: int) -> tuple[int, bool, bool]:
    return groups, wants_channels_last(input, weight), tf32_allowed()


@_composite("Tensor depth, Tensor? alpha_tensor, float alpha, float? missing, int[] window")
def depth_similarity(
    depth: Tensor, alpha_tensor: Tensor | None, alpha: float, missing: float | None, window: Window
) -> Any:
    depth, alpha_tensor, missing = table_operands(depth, alpha_tensor, missing, torch.float32)
    return _autograd.similarity(depth, alpha_tensor, alpha, missing, window, NO_DIVISOR)


@_composite("Tensor input, Tensor taps, Tensor weight, Tensor? bias, int[] window, int groups")
def weighted_conv2d(
    input: Tensor, taps: Tensor, weight: Tensor, bias: Tensor | None, window: Window, groups: int
) -> Any:
    input, weight, bias = filter_operands(input, weight, bias)
    taps = taps.to(table_dtype(input.dtype))
    options = conv_options(input, weight, groups)
    return _autograd.conv_forward(input, taps, weight, bias, window, *options)


@_composite(
    "Tensor input, Tensor depth, Tensor? weight, Tensor? bias, Tensor? alpha_tensor, float alpha, "
    "float? missing, int[] window, int groups, int divisor"
)
def depth_aware(
    input: Tensor,
    depth: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    alpha_tensor: Tensor | None,
    alpha: float,
    missing: float | None,
    window: Window,
    groups: int,
    divisor: int,
) -> Any:
    """Convolution, or pooling if there is no weight."""
    if weight is None:
        groups = input.size(1)
    else:
        input, weight, bias = filter_operands(input, weight, bias)
    least = table_dtype(input.dtype)
    depth, alpha_tensor, missing = table_operands(depth, alpha_tensor, missing, least)
    options = (alpha, missing, window, divisor, *conv_options(input, weight, groups))
    return similarity_and_conv(input, weight, bias, depth, alpha_tensor, options)
