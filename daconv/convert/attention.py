"""Under any function mode PyTorch's attention leaves its fused path, and its last bits change."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from torch import nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode

from daconv._ops.torch_private import innermost_function_mode

_FUSED = (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder)


@contextlib.contextmanager
def outside_fused_attention(mode: TorchFunctionMode, model: nn.Module) -> Iterator[None]:
    """Suspends the mode, which has been entered, while one of those modules runs."""
    fused = {
        module
        for module in model.modules()
        if isinstance(module, _FUSED)
        and not any("converted_id" in vars(part) for part in module.modules())
    }
    thread, suspended_for = threading.get_ident(), []

    def suspend(module: nn.Module, *_: Any) -> None:
        if module in fused and innermost_function_mode() is mode:
            mode.__exit__(None, None, None)
            suspended_for.append(module)

    def resume(module: nn.Module, *_: Any) -> None:
        if suspended_for == [module] and threading.get_ident() == thread:
            suspended_for.clear()
            mode.__enter__()

    with contextlib.ExitStack() as hooks:
        if fused:  # a hook on the module itself would end the fused path too
            hooks.enter_context(register_module_forward_pre_hook(suspend))
            hooks.enter_context(register_module_forward_hook(resume, always_call=True))
        yield
