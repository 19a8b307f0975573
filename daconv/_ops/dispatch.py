"""The way from a checked call to its kernel.

A public function calls a `composite`, which settles dtypes, memory format and TF32, and hands its
tensors and one named tuple of options to a `Kernel`. That chooses the route.
"""

import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.jit import is_tracing  # type: ignore[attr-defined]
from torch.utils.flop_counter import register_flop_formula

from daconv._extension import load_extension
from daconv._ops import precision
from daconv._ops.torch_private import (
    any_requires_grad,
    argument_names,
    below_autograd,
    count_dispatch_modes,
    is_in_backward,
    is_transforming,
    is_watched,
)
from daconv._ops.warn import warn_of_no_kernels

Tensors = tuple[Tensor | None, ...]

_extension = load_extension()
_library = torch.library.Library("daconv", "FRAGMENT")


def fingerprint(folder: Path) -> int:
    return zlib.crc32(b"".join(path.read_bytes() for path in sorted(folder.glob("*.py"))))


# torch.compile's cache on disk would otherwise serve the steps of another daconv.
_REVISION = fingerprint(Path(__file__).parent)


def composite(schema: str) -> Callable[[Callable[..., Any]], Callable[..., Tensor]]:
    """Makes the function one operator in a compiled or exported graph, so that an exported program
    still adapts to autocast, torch.func, ONNX and the device. Eager calls run it directly."""

    def define(function: Callable[..., Any]) -> Callable[..., Tensor]:
        name, count = function.__name__, schema.count(",") + 1
        # The last two arguments are there for the compiler's guards and cache keys to see.
        _library.define(f"{name}({schema}, bool traced_with_tf32, int revision=0) -> Tensor")
        # Autocast and vmap would otherwise act, or be switched off, before it is taken apart.
        autocasts = (f"Autocast{device}" for device in ("CPU", "CUDA", "MPS", "XPU"))
        for key in ("CompositeImplicitAutograd", "FuncTorchBatchedDecomposition", *autocasts):
            _library.impl(name, lambda *args: function(*args[:count]), key)
        op = getattr(torch.ops.daconv, name).default

        def call(*args: Any) -> Any:
            if is_compiling():
                return op(*args, precision.guarded_tf32_allowed, _REVISION)
            return function(*args)

        return call

    return define


class Kernel:
    """One of the extension's operators, with all that PyTorch has to know of it.

    Its schema lists the tensors, then the fields of `options`, then any flags. `shapes`, `plain`,
    `differentiable` and `flops` each take `(*tensors, options, *flags)`; `flops` gets shapes in
    place of the tensors. Without `differentiable`, autograd follows the plain form.
    """

    def __init__(
        self,
        name: str,
        options: Any,
        shapes: Callable[..., Any],
        plain: Callable[..., Any],
        differentiable: Callable[..., Any] | None = None,
        flops: Callable[..., int] | None = None,
    ) -> None:
        packet = getattr(torch.ops.daconv, name)
        self.op, self.plain, self.differentiable = packet.default, plain, differentiable or plain
        first = argument_names(self.op).index(options._fields[0])
        end = first + len(options._fields)

        def named(args: Sequence[Any]) -> tuple[Any, ...]:
            return *args[:first], options(*args[first:end]), *args[end:]

        def fake(*args: Any) -> Any:
            # One meta tensor among real ones must not pass for a call on meta tensors.
            devices = sorted({str(t.device) for t in args[:first] if t is not None})
            if len(devices) > 1:
                raise ValueError(f"daconv: all tensors must be on the same device, not {devices}")
            return shapes(*named(args))

        def autograd(*args: Any) -> Any:
            return self(args[:first], *named(args)[first:], dispatched=True)

        torch.library.register_fake(self.op, fake, lib=_library)
        _library.impl(name, autograd, "Autograd")
        if flops:
            register_flop_formula(packet)(lambda *args, out_shape: flops(*named(args)))

    def __call__(self, tensors: Any, options: Any, *flags: Any, dispatched: bool = False) -> Any:
        """Chooses the route."""
        first, tracing, has_history = tensors[0], is_tracing(), torch.is_grad_enabled()
        if not has_kernels(first) and not first.is_meta:
            warn_of_no_kernels(first.device.type)
            return self.plain(*tensors, options, *flags)
        is_recorded = tracing or count_dispatch_modes()
        # Under a transform, an autograd.Function can give silent zeros.
        if is_transforming() or (is_recorded and torch.onnx.is_in_onnx_export()):
            return self.plain(*tensors, options, *flags)
        # Only the dispatcher feeds torch.jit.trace, and keeps `is_grads_batched`'s history.
        if (tracing or (has_history and is_in_backward())) and not dispatched:
            return self.op(*tensors, *options, *flags)
        if has_history and any_requires_grad(*tensors):
            return self.differentiable(*tensors, options, *flags)
        return self.launch(*tensors, *options, *flags)

    def launch(self, *args: Any) -> Any:
        try:
            with below_autograd():
                return self.op(*args)
        except RuntimeError as error:
            # The stable ABI keeps an error's text, but not always its type.
            message = str(error)
            if "out of memory" in message and not isinstance(error, torch.OutOfMemoryError):
                raise torch.OutOfMemoryError(message) from None
            if message.startswith("daconv: ") and not message.startswith("daconv: CUDA error"):
                raise ValueError(message) from None
            raise


def has_kernels(tensor: Tensor) -> bool:
    return bool(_extension.with_cuda) if tensor.is_cuda else tensor.is_cpu


def is_unobserved(tensor: Tensor) -> bool:
    """Whether no compiler, tracer, transform or mode would notice a change in place."""
    return (
        not is_compiling() and type(tensor) is Tensor and has_kernels(tensor) and not is_watched()
    )


def empty(like: Tensor, shape: Any, wanted: bool = True, channels_last: bool = False) -> Tensor:
    """A result as the kernels allocate it. One that was not asked for has shape (0,)."""
    layout = torch.channels_last if channels_last and wanted else torch.contiguous_format
    shape = shape if wanted else (0,)
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=layout)


def only(wanted: Sequence[bool], grads: Sequence[Tensor]) -> Tensors:
    return tuple([grad if want else None for grad, want in zip(grads, wanted, strict=True)])
