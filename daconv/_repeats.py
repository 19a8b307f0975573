"""Lets an eager convolution skip its checks when one just like it has passed them.

On a small image the host's work outlasts the GPU's, and the checks are a large part of that work.
"""

from collections.abc import Hashable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from daconv._composite import conv_options, filter_operands
from daconv._fused import similarity_and_conv
from daconv._precision import rounded, table_dtype, tf32_allowed
from daconv._window import NO_DIVISOR, Window

_MOST_SIGNATURES = 4096
_ORDINARY = (Tensor, Parameter)

_options_by_signature: dict[Hashable, tuple[Any, Any]] = {}


def signature_of(
    input: Tensor,
    depth: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    alpha: float | Tensor,
    options: tuple[Any, ...],
) -> Hashable:
    """All that the checks and the operators' options depend on, or None for an unusual call."""
    if (
        torch.compiler.is_compiling()
        or type(input) not in _ORDINARY
        or type(depth) not in _ORDINARY
        or type(weight) not in _ORDINARY
        or (bias is not None and type(bias) not in _ORDINARY)
        or isinstance(alpha, Tensor)
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
    ):
        return None
    return (
        (input.shape, input.dtype, input.device, input.stride()),
        (depth.shape, depth.dtype, depth.device),
        (weight.shape, weight.dtype, weight.device, weight.stride()),
        None if bias is None else (bias.shape, bias.dtype, bias.device),
        alpha,
        options,
        tf32_allowed(),
        torch._C._is_any_autocast_enabled(),
    )


def repeat(
    signature: Any, input: Tensor, depth: Tensor, weight: Tensor, bias: Tensor | None
) -> Any:
    """The convolution, or None if this signature is new."""
    try:
        options = _options_by_signature.get(signature)
    except TypeError:  # a list among the options
        return None
    if options is None:
        return None
    if signature[-1]:
        input, weight, bias = filter_operands(input, weight, bias)
    depth = depth if depth.dim() == 3 else depth.squeeze(1)
    return similarity_and_conv(input, weight, bias, depth, None, *options)


def remember(
    signature: Hashable,
    input: Tensor,
    depth: Tensor,
    weight: Tensor,
    alpha: float,
    missing: float | None,
    window: Window,
    groups: int,
) -> None:
    """For a batched call without a padding mode, after it has succeeded."""
    # _is_any_autocast_enabled overlooks some other devices.
    if depth.dtype is not table_dtype(input.dtype) or not (input.is_cuda or input.is_cpu):
        return
    input, weight, _ = filter_operands(input.detach(), weight.detach(), None)
    if len(_options_by_signature) >= _MOST_SIGNATURES:
        _options_by_signature.clear()
    table_options = (alpha, rounded(missing, depth.dtype), window, NO_DIVISOR)
    with suppress(TypeError):
        _options_by_signature[signature] = (
            table_options,
            conv_options(input, weight, window, groups),
        )
