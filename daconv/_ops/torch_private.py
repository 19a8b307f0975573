"""Every private name of torch that daconv uses. tests/torch/test_torch_private.py watches each."""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function, forward_ad
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

# Reaches a kernel without entering its autograd wrapper again.
below_autograd = torch._C._AutoDispatchBelowAutograd
# Three times as fast as a loop in Python, and it passes over None.
any_requires_grad = torch._C._any_requires_grad
# torch.export has to be told a bound before it can size a slice.
promise: Callable[[Any], None] = torch._check
# Spares eager calls torch.onnx.is_in_onnx_export(), which takes microseconds.
count_dispatch_modes = torch._C._len_torch_dispatch_stack
# To be sure which mode is being suspended.
innermost_function_mode: Callable[[], Any] = torch.overrides._get_current_function_mode
_is_cudnn_enabled = torch._C._get_cudnn_enabled


def is_transforming() -> bool:
    """Under torch.func or forward mode, which have no public test."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def convolutions_use_tf32() -> bool:
    """cudnn.conv.fp32_precision and cudnn.enabled, which would take a tenth of an eager call."""
    return torch._C._get_fp32_precision_getter("cuda", "conv") == "tf32" and _is_cudnn_enabled()


def member(module: torch.nn.Module, name: str) -> Any:
    """A parameter or buffer, in a third of the time of nn.Module's own look-up."""
    if name in module._parameters:
        return module._parameters[name]
    return module._buffers[name] if name in module._buffers else getattr(module, name)


def is_watched() -> bool:
    """Whether a tracer, a dispatch mode or a transform is at work, in one call."""
    return bool(
        torch._C._is_tracing()
        or count_dispatch_modes()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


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
    apply: Callable[..., Any] = super(Function, function).apply  # type: ignore[misc]
    return apply


def argument_names(op: Any) -> list[str]:
    """An operator's schema has no public accessor."""
    return [argument.name for argument in op._schema.arguments]


# convert finds a checkpoint's depth through the autograd node that is recomputing it.
current_node = torch._C._current_autograd_node
next_node_number = torch._C._autograd._get_sequence_nr


def node_number(node: Any) -> int:
    return int(node._sequence_nr())


def has_saving_hooks() -> bool:
    """True inside a checkpoint that is not reentrant."""
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


class DispatchMode(TorchDispatchMode):
    """Sees every operator, those of TorchScript and of C++ functions too."""

    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # that would import it, which takes a second; `uncompiled` does the job


@contextlib.contextmanager
def pushed(mode: DispatchMode) -> Iterator[None]:
    """`with mode` also sets flags for the whole process, which two threads can leave set."""
    torch._C._push_on_torch_dispatch_stack(mode)
    try:
        yield
    finally:
        torch._C._pop_torch_dispatch_stack(None)


def dispatch_modes() -> list[Any]:
    """The users' modes and ours, innermost last."""
    modes = map(torch._C._get_dispatch_stack_at, range(count_dispatch_modes()))
    return [mode for mode in modes if not mode.is_infra_mode()]


def _set_modes(modes: Sequence[Any]) -> None:
    for _ in dispatch_modes():
        torch._C._pop_torch_dispatch_stack(None)
    for mode in modes:
        torch._C._push_on_torch_dispatch_stack(mode)


def insert_mode(mode: DispatchMode, outer: Sequence[Any]) -> None:
    """Just inside the modes `outer`, so that any which were entered later can still leave."""
    _set_modes([*outer, mode, *dispatch_modes()[len(outer) :]])


def remove_mode(mode: DispatchMode) -> None:
    _set_modes([other for other in dispatch_modes() if other is not mode])


@functools.cache
def composite_kernel(op: Any) -> Callable[..., Any] | None:
    """The C++ function that takes an operator apart, if it is made of others."""
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    is_operator = isinstance(op, torch._ops.OpOverload) and torch._C._dispatch_has_kernel(op.name())
    if is_operator and torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key):
        return functools.partial(op._op_dk, key)
    return None


def unwrappings(tensor: Tensor) -> list[tuple[Tensor, int | None]]:
    """The tensors inside torch.func's wrappers, outermost first, each with the dimension that
    vmap hides in it. Dispatch modes see the last."""
    functorch, found = torch._C._functorch, []
    while functorch.is_functorch_wrapped_tensor(tensor):
        mapped = functorch.maybe_get_bdim(tensor) if functorch.is_batchedtensor(tensor) else None
        tensor = functorch.get_unwrapped(tensor)
        found.append((tensor, mapped))
    return found


class NoExampleError(Exception):
    """A size depends on a tensor's values."""


def example_value(size: Any) -> int:
    """A symbolic size's value for the example input. Unlike int(), it leaves the size free."""
    value = size.node.hint if isinstance(size, torch.SymInt) else size
    if value is None:
        raise NoExampleError
    return int(value)


@contextlib.contextmanager
def fake_tensors(sizes: Sequence[Any]) -> Iterator[None]:
    """Inside, tensors have no values, and may have these sizes, which may be symbolic."""
    symbols = (size.node.shape_env for size in sizes if isinstance(size, torch.SymInt))
    mode = torch._subclasses.FakeTensorMode(
        allow_non_fake_inputs=True, shape_env=next(symbols, None)
    )
    with mode, torch._C._EnablePythonDispatcher():
        yield


def untraced(function: Callable[[], Any]) -> Any:
    """Calls the function outside whatever is tracing this thread."""
    # Without a GPU, torch 2.10 crashes once the first thread to use fake tensors has ended.
    with fake_tensors([]):
        pass
    # Nearly all of that state is the thread's own. torch.export's modes are the process's.
    with _disable_current_modes(), ThreadPoolExecutor(1) as thread:
        return thread.submit(function).result()


def retraced(nest: Any) -> Any:
    """Works symbolic sizes out again where a tracer sees it. For those from `untraced`, torch 2.10
    would make up the steps itself, and drop the third term of a sum."""
    from torch.utils._sympy.interp import sympy_interp  # slow to import
    from torch.utils._sympy.reference import PythonReferenceAnalysis

    def again(size: Any) -> Any:
        known, expression = size.node.shape_env, size.node.expr
        symbols = {s: known.create_symintnode(s, hint=None) for s in expression.free_symbols}
        return sympy_interp(PythonReferenceAnalysis, symbols, expression)

    return _pytree.tree_map_only(torch.SymInt, again, nest)


def map_tensors(function: Callable[[Tensor], Tensor], nest: Any) -> Any:
    """It also knows the containers that libraries have registered."""
    return _pytree.tree_map_only(Tensor, function, nest)


def constant_when_compiled(function: Any) -> Any:
    """torch.compiler.assume_constant_result, without importing the compiler."""
    function._dynamo_marked_constant = True
    return function


_stance_lock, _stances = threading.Lock(), list[Any]()


def uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Runs the function eagerly, and with it whatever it calls that the user has compiled."""
    if "torch._dynamo" not in sys.modules:
        return function

    def run(*args: Any, **kwargs: Any) -> Any:
        with _stance_lock:  # the stance is the whole process's, so the last thread restores it
            _stances.append(torch.compiler.set_stance("force_eager"))
        try:
            return function(*args, **kwargs)
        finally:
            with _stance_lock:
                _stances.pop().__exit__(None, None, None)

    eager: Callable[..., Any] = torch.compiler.disable(run)
    return eager
