"""use_depth, which serves the converted models and parts that are called in a block."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.jit import is_tracing  # type: ignore[attr-defined]

from daconv._ops import torch_private
from daconv.convert.calls import recomputed_call, running, without_depth
from daconv.convert.delivery import Arguments, deliver
from daconv.convert.follower import Follower
from daconv.convert.views import Depth, tensors_in


class use_depth:
    """Gives `depth` to every converted layer that is called inside the block, in this thread.

    The model then takes its original arguments, through any method or wrapper:
    `with use_depth(depth): net.forward_features(image)`.
    """

    def __init__(self, depth: Depth) -> None:
        if not isinstance(depth, (Tensor, list, tuple)):
            raise TypeError(f"daconv: depth must be a tensor, not {type(depth).__name__}")
        self.depth = depth

    def __enter__(self) -> None:
        running.scope = _Scope(self.depth, running.scope, running.call)
        running.call = None

    def __exit__(self, *exception: object) -> None:
        scope = running.scope
        running.scope, running.call = scope.outer, scope.outer_call
        if scope.trail is not None:
            torch_private.remove_mode(scope.trail)
        if scope.outer is not None and not is_dynamo_compiling():
            scope.outer.first_node = torch_private.next_node_number()


class _Scope:
    def __init__(self, depth: Depth, outer: Any, outer_call: Any) -> None:
        self.depth, self.outer, self.outer_call = depth, outer, outer_call
        is_eager = not is_dynamo_compiling()
        self.first_node = torch_private.next_node_number() if is_eager else 0
        self.is_in_backward = is_eager and torch_private.is_in_backward()
        self.modes = torch_private.dispatch_modes() if is_eager else []
        self.trail: Follower | None = None
        self.compiled_size: torch.Size | None = None

    def run_part(self, module: nn.Module, name: str, method: Any, given: Arguments) -> Any:
        """More parts may be called on this one's output, so that is followed to the block's end."""
        size = next(t.shape[-2:] for t in tensors_in(given) if t.dim() >= 3)
        if self.compiled_size is not None and self.compiled_size != size:
            call = without_depth(
                "daconv: while compiling, depth cannot be followed from one part of a model "
                "to the next. Call the whole model, or convert the module that calls the parts."
            )
            return call.run(method, module, *given[0], **given[1])
        if is_dynamo_compiling() or is_tracing():
            self.compiled_size = size
            return deliver(module, name, method, given, self.depth)
        if self.trail is None:
            self.trail = _Trail()
        torch_private.remove_mode(self.trail)
        try:
            return deliver(module, name, method, given, self.depth, self.trail)
        finally:
            torch_private.insert_mode(self.trail, self.modes)


class _Trail(Follower):
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch_private.is_in_backward():
            return op(*args, **(kwargs or {}))
        return super().__torch_dispatch__(op, types, args, kwargs)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return True  # the block may go on to call compiled code


def surroundings(is_whole_model: bool) -> tuple[Any, Any]:
    """Outside a running call: the call that is being recomputed, or the `use_depth` that holds."""
    scope = running.scope
    node = None if is_dynamo_compiling() else torch_private.current_node()
    if node is None or (scope is not None and scope.is_in_backward):
        return None, scope
    # The block round this backward pass need not be the one that was round the forward pass.
    holds = scope and is_whole_model and torch_private.node_number(node) >= scope.first_node
    call = recomputed_call()
    return call, scope if holds and not call else None
