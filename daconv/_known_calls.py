"""Lets an eager convolution skip its checks when one just like it has passed them.

On a small image the host's work outlasts the GPU's, and the checks are a third of that work.
"""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from daconv._precision import tf32_allowed

_MOST_CALLS = 4096
_ORDINARY = (Tensor, Parameter)

# The table's and the convolution's options, by signature.
options_by_signature: dict[Hashable, tuple[Any, Any]] = {}


def signature(
    input: Tensor, depth: Tensor, weight: Tensor, bias: Tensor | None, options: tuple[Any, ...]
) -> Hashable:
    """Everything that the checks and the options depend on, or None for an unusual call."""
    if (
        torch.compiler.is_compiling()
        or torch._C._is_tracing()
        or type(input) not in _ORDINARY
        or type(depth) is not Tensor
        or type(weight) not in _ORDINARY
        or (bias is not None and type(bias) not in _ORDINARY)
        or torch._C._are_functorch_transforms_active()
    ):
        return None
    return (
        (input.shape, input.dtype, input.device, input.stride()),
        (depth.shape, depth.dtype, depth.device),
        (weight.shape, weight.dtype, weight.device, weight.stride()),
        None if bias is None else (bias.shape, bias.dtype, bias.device),
        options,
        tf32_allowed(),
    )


def remember(call: Hashable, table_options: Any, conv_options: Any) -> None:
    if len(options_by_signature) >= _MOST_CALLS:
        options_by_signature.clear()
    options_by_signature[call] = table_options, conv_options
