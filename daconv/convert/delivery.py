"""Carries depth from a converted model's call to its layers.

Depth belongs to one forward pass, not to the model: activation checkpointing runs layers again
during backward, when later passes may have come and gone. So a running pass is found through its
thread, and a finished one through the autograd node that asks for the recomputation.
"""

import threading
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._pytree import tree_leaves

from daconv._ops.arguments import depth_rank

_NODE_KEY = "daconv.forward_pass"
_next_node_number = torch._C._autograd._get_sequence_nr


class _Running(threading.local):
    def __init__(self) -> None:
        self.forward_pass: ForwardPass | None = None


_running = _Running()


class ForwardPass:
    """The depth of one call, at each size that a layer has asked for."""

    def __init__(self, depth: Tensor) -> None:
        rank = depth_rank(depth)
        self.depth = depth if rank == 4 else depth[:, None] if rank == 3 else depth[None, None]
        self.sizes: dict[torch.Size, Tensor] = {}
        self.has_gradients = torch.is_grad_enabled()
        self.may_be_recomputed = False

    def run(self, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        eager = not torch.compiler.is_compiling()
        first_node = _next_node_number() if eager else 0
        outer = _running.forward_pass
        _running.forward_pass = self
        try:
            output = forward(*args, **kwargs)
        finally:
            _running.forward_pass = outer
        if eager and self.has_gradients and self.may_be_recomputed:
            self._attach_to_graph(output, range(first_node, _next_node_number()))
        return output

    def depth_for(self, input: Tensor) -> Tensor:
        size = input.shape[-2:]
        if torch.compiler.is_compiling():  # the compiler merges repeats, and recomputes by itself
            return self._resized(size)
        # The two kinds of checkpoint show themselves in these two ways.
        if not torch.is_grad_enabled() or torch._C._autograd._top_saved_tensors_default_hooks(True):
            self.may_be_recomputed = True
        depth = self.sizes.get(size)
        if depth is None:
            with torch.set_grad_enabled(self.has_gradients):
                depth = self.depth[:, 0] if size == self.depth.shape[2:] else self._resized(size)
            self.sizes[size] = depth
        return depth

    def _resized(self, size: torch.Size) -> Tensor:
        # Unlike "nearest-exact", this picks the pixels on which strided windows are centred.
        resized: Tensor = F.interpolate(self.depth, size, mode="nearest")
        return resized.squeeze(1)

    def _attach_to_graph(self, output: Any, own_nodes: range) -> None:
        """Lets each autograd node of this pass find it, and keep it alive."""
        # Depth's own nodes are left out: they and the pass would keep each other alive.
        seen = {None, self.depth.grad_fn, *(depth.grad_fn for depth in self.sizes.values())}
        # Copies, since the caller may refill the same tensor for the next pass.
        self.sizes = {size: depth.clone() for size, depth in self.sizes.items()}
        nodes: list[Any] = [tensor.grad_fn for tensor in _tensors_in(output)]
        while nodes:
            node = nodes.pop()
            if node not in seen and node._sequence_nr() in own_nodes:
                seen.add(node)
                node.metadata.setdefault(_NODE_KEY, self)  # an inner converted model comes first
                nodes.extend(earlier for earlier, _ in node.next_functions)


def _tensors_in(output: Any) -> list[Tensor]:
    tensors = []
    for leaf in tree_leaves(output):
        if isinstance(leaf, Tensor):
            tensors.append(leaf)
        elif is_dataclass(leaf):
            tensors += _tensors_in([getattr(leaf, field.name) for field in fields(leaf)])
    return tensors


def current_pass() -> ForwardPass:
    """The pass on whose behalf a layer is being called."""
    found = _running.forward_pass
    if found is None and not torch.compiler.is_compiling():
        node: Any = torch._C._current_autograd_node()
        found = None if node is None else node.metadata.get(_NODE_KEY)
    if found is None:
        raise RuntimeError(
            "daconv: a converted layer ran without depth. Call the model that convert() returned, "
            "as `model(input, depth)`, rather than one of its parts or other methods. If this is "
            "a checkpoint being recomputed: pass use_reentrant=False to nested checkpoints, "
            "compile around a checkpoint rather than inside it, and return from the model every "
            "tensor that the loss uses."
        )
    return found
