"""Lets an eager call skip its checks when one just like it has passed them.

On a small image the host's work outlasts the GPU's, and the checks are a large part of that work.
"""

from collections.abc import Hashable
from numbers import Real
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from daconv._arguments import alpha_beside
from daconv._composite import conv_options, filter_operands
from daconv._fused import similarity_and_conv
from daconv._precision import rounded, table_dtype, tf32_allowed
from daconv._window import Window

_MOST_SIGNATURES = 4096
_ORDINARY = frozenset((Tensor, Parameter))
_ORDINARY_OR_NONE = _ORDINARY | {type(None)}

# The dtype after autocast, and the operator's options.
_known: dict[Hashable, tuple[torch.dtype, tuple[Any, ...]]] = {}


def signature_of(
    input: Tensor,
    depth: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    alpha: float | Tensor,
    options: tuple[Any, ...],
) -> Hashable:
    """All that the checks and the operator's options depend on, or None for an unusual call."""
    if (
        torch.compiler.is_compiling()
        or type(input) not in _ORDINARY
        or type(depth) not in _ORDINARY
        or type(weight) not in _ORDINARY_OR_NONE
        or type(bias) not in _ORDINARY_OR_NONE
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
    ):
        return None
    device = "cuda" if input.is_cuda else "cpu"
    return (
        (input.shape, input.dtype, input.device, input.stride()),
        (depth.shape, depth.dtype, depth.device),
        None if weight is None else (weight.shape, weight.dtype, weight.device, weight.stride()),
        None if bias is None else (bias.shape, bias.dtype, bias.device),
        (alpha.shape, alpha.dtype, alpha.device) if isinstance(alpha, Tensor) else alpha,
        options,
        tf32_allowed(),
        torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device),
    )


def repeat(
    signature: Hashable,
    input: Tensor,
    depth: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    alpha: float | Tensor,
) -> Tensor | None:
    """The call's result, or None if its signature is new."""
    try:
        dtype, options = _known[signature]
    except (KeyError, TypeError):  # the latter for a list among the options
        return None
    if input.dtype is not dtype:
        input = input.to(dtype)
    if weight is not None and weight.dtype is not dtype:
        weight = weight.to(dtype)
    if bias is not None and bias.dtype is not dtype:
        bias = bias.to(dtype)
    depth = depth if depth.dim() == 3 else depth.squeeze(1)
    alpha_tensor = alpha_beside(alpha, depth) if isinstance(alpha, Tensor) else None
    output: Tensor = similarity_and_conv(input, weight, bias, depth, alpha_tensor, options)
    return output


def remember(
    signature: Hashable,
    input: Tensor,
    depth: Tensor,
    weight: Tensor | None,
    groups: int,
    table_options: tuple[float, float | None, Window, int],
) -> None:
    """For a batched call without a padding mode, after it has succeeded."""
    if depth.dtype is not table_dtype(input.dtype) or not (input.is_cuda or input.is_cpu):
        return
    if not _is_constant(signature):
        return
    if weight is not None:
        input, weight, _ = filter_operands(input.detach(), weight.detach(), None)
    if len(_known) >= _MOST_SIGNATURES:
        _known.clear()
    alpha, missing, *others = table_options
    options = (alpha, rounded(missing, depth.dtype), *others, *conv_options(input, weight, groups))
    _known[signature] = input.dtype, options


def _is_constant(value: Any) -> bool:
    """Unlike a list, or a tensor given as a stride."""
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return value is None or isinstance(value, (Real, str, torch.dtype, torch.device))
