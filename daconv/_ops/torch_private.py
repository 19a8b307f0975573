"""Every private name of torch that daconv uses. tests/torch/test_torch_private.py watches each."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function, forward_ad

# Reaches a kernel without entering its autograd wrapper again.
below_autograd = torch._C._AutoDispatchBelowAutograd
# Three times as fast as a loop in Python, and it passes over None.
any_requires_grad = torch._C._any_requires_grad
# torch.export has to be told a bound before it can size a slice.
promise: Callable[[Any], None] = torch._check
# Spares eager calls torch.onnx.is_in_onnx_export(), which takes microseconds.
count_dispatch_modes = torch._C._len_torch_dispatch_stack


def is_transforming() -> bool:
    """Under torch.func or forward mode, which have no public test."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_in_backward() -> bool:
    """No public call tells this."""
    return torch._C._current_graph_task_id() >= 0


def has_no_values(tensor: Tensor) -> bool:
    """Whether the tensor is fake, mapped or being traced, so that reading it would fail."""
    tracers = (torch._C._TorchDispatchModeKey.FAKE, torch._C._TorchDispatchModeKey.PROXY)
    return (
        isinstance(tensor, torch._subclasses.FakeTensor)
        or any(torch._C._get_dispatch_mode(key) for key in tracers)
        or torch._C._are_functorch_transforms_active()
    )


def quick_apply(function: type[Function]) -> Callable[..., Any]:
    """Function.apply without the microseconds that it spends on preparing for torch.func."""
    apply: Callable[..., Any] = super(Function, function).apply
    return apply


def argument_names(op: Any) -> list[str]:
    """An operator's schema has no public accessor."""
    return [argument.name for argument in op._schema.arguments]
