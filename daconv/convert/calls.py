"""Carries depth from a converted model's call to its layers.

Depth belongs to one call, not to the model: activation checkpointing runs layers again during
backward, when later calls may have come and gone. So a running call is found through its thread,
and a finished one through the autograd node that asks for the recomputation.
"""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling, is_dynamo_compiling

from daconv._ops import torch_private
from daconv.convert.plans import ANY_LAYER, Sites, Survey
from daconv.convert.views import tensors_in

_NODE_KEY = "daconv.call"


class _Running(threading.local):
    def __init__(self) -> None:
        self.call: Call | None = None
        self.scope: Any = None  # the innermost use_depth
        self.owner: Any = None  # the module that the running call was made on


running = _Running()


class Call:
    """The depth of one call, on each grid that its layers have."""

    def __init__(self, sites: Sites, depths: list[Tensor], survey: Survey | None = None) -> None:
        self.sites, self.depths, self.survey = sites, depths, survey
        self.turns: dict[str, int] = {}
        self.replan: Callable[[], tuple[Sites, list[Tensor]]] | None = None
        self.objection = ""  # why there is no depth, for a call that may need none
        self.is_scoped = running.scope is not None
        self.is_watching = torch.is_grad_enabled()  # for signs of a checkpoint
        self.may_be_recomputed = self.is_over = False

    def run(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        is_watching = self.is_watching and not is_compiling()
        first_node = torch_private.next_node_number() if is_watching else 0
        outer = running.call
        running.call = self
        try:
            output = function(*args, **kwargs)
        finally:
            running.call = outer
        if is_watching and self.may_be_recomputed:
            self._attach_to_graph(output, range(first_node, torch_private.next_node_number()))
        return output

    def depth_for(self, layer: Any, input: Tensor, output: Tensor | None = None) -> Tensor:
        # The two kinds of checkpoint show themselves in these two ways.
        if self.is_watching and not is_dynamo_compiling():
            self.may_be_recomputed |= (
                not torch.is_grad_enabled() or torch_private.has_saving_hooks()
            )
        if self.survey is not None:
            return self.survey.depth_for(layer, input, output)
        # Blocks that are compiled one by one share their code, unless it reads their ids.
        is_common = is_dynamo_compiling() and ANY_LAYER in self.sites
        for shape, turns in self.sites.get(ANY_LAYER if is_common else layer.converted_id, ()):
            if shape == input.shape:
                return self.depths[turns[0] if len(turns) == 1 else self._in_turn(layer, turns)]
        if self.objection:
            raise ValueError(self.objection)
        if self.replan is None or is_dynamo_compiling():
            raise RuntimeError(
                f"daconv: {layer.converted_name!r} got an input of shape {tuple(input.shape)}, "
                "for which this call has no depth. If this is a checkpoint being "
                "recomputed, pass depth to the converted model inside it as an argument."
            )
        replan, self.replan = self.replan, None
        self.sites, self.depths = replan()
        return self.depth_for(layer, input, output)

    def _in_turn(self, layer: Any, turns: list[int]) -> int:
        if self.is_over:
            raise RuntimeError(
                f"daconv: {layer.converted_name!r} ran on different views of the same size in one "
                "call, so a checkpoint cannot recompute it. Put the views in one batch, or call "
                "the model once for each."
            )
        key = f"{layer.converted_id}{turns}"
        turn = self.turns.get(key, 0)
        self.turns[key] = turn + 1
        return turns[turn]

    def _attach_to_graph(self, output: Any, own_nodes: range) -> None:
        """Lets each autograd node of this call find it, and keep it alive."""
        # Depth's own nodes are left out: they and the call would keep each other alive.
        seen = {None, *(depth.grad_fn for depth in self.depths)}
        self.depths = [_kept(depth) for depth in self.depths]
        self.is_over, self.is_watching, self.survey, self.replan = True, False, None, None
        nodes: list[Any] = [tensor.grad_fn for tensor in tensors_in(output)]
        while nodes:
            node = nodes.pop()
            if node not in seen and torch_private.node_number(node) in own_nodes:
                seen.add(node)
                node.metadata.setdefault(_NODE_KEY, self)  # an inner converted model comes first
                nodes.extend(earlier for earlier, _ in node.next_functions)


def without_depth(objection: str) -> Call:
    call = Call({}, [])
    call.objection = objection
    return call


def _kept(depth: Tensor) -> Tensor:
    """A copy, since the caller may refill the same tensor for the next call."""
    kept = depth.detach().clone()
    if depth.requires_grad:
        # Each reentrant checkpoint has a backward pass of its own, which must not use up the
        # graph that made depth.
        source = depth.clone()
        kept.requires_grad_().register_hook(lambda grad: source.backward(grad, retain_graph=True))
    return kept


def recomputed_call() -> Call | None:
    """The call on whose behalf the backward pass is running layers again."""
    node: Any = None if is_dynamo_compiling() else torch_private.current_node()
    call: Call | None = None if node is None else node.metadata.get(_NODE_KEY)
    return call
