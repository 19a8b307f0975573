"""Begins a call: from a remembered plan, by following it, or from a rehearsal for the compiler."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling, is_dynamo_compiling
from torch.jit import is_tracing  # type: ignore[attr-defined]

from daconv._ops import torch_private
from daconv.convert import rehearsal
from daconv.convert.calls import Call
from daconv.convert.memory import Memory, describe, memory_of
from daconv.convert.plans import Survey
from daconv.convert.views import Depth, as_one_batch, starting_places

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
Function = Callable[..., Any]


def deliver(module: nn.Module, name: str, method: Function, given: Arguments, depth: Depth) -> Any:
    """Runs `method`, the original of `module`'s method `name`, with depth for its layers."""
    args, kwargs = given
    run = _runner(module, name, given, depth)
    return run(method, module, *args, **kwargs)


def _runner(module: nn.Module, name: str, given: Arguments, depth: Depth) -> Function:
    if not is_dynamo_compiling():
        return _eager_runner(module, name, given, depth)
    call = rehearsal.compiled_call(module, name, given, depth)
    # A model that cannot be rehearsed acts on its tensors' values, and breaks the graph anyway.
    return call.run if call else torch.compiler.disable(_eager_runner)(module, name, given, depth)


def _eager_runner(module: nn.Module, name: str, given: Arguments, depth: Depth) -> Function:
    batch = as_one_batch(depth)
    if is_compiling() or is_tracing() or not isinstance(batch.numel(), int):
        return _surveyor(module, Memory(module), None, batch, given, depth)
    memory = memory_of(module)
    for layer, check in memory.checks:
        if check.pending or not batch.is_floating_point():
            layer.check_depth(check, depth)
    key = name, module.training, *given[1], describe((depth, given))
    plan = memory.recall(module, key)
    if plan is None:
        return _surveyor(module, memory, key, batch, given, depth)
    call = Call(plan.sites, [grid.sample(batch) for grid in plan.grids])
    call.replan = partial(_replan, module, name, given, depth, batch)
    return call.run


def _replan(module: nn.Module, name: str, given: Arguments, depth: Depth, batch: Tensor) -> Any:
    """For a call that has left its plan halfway, after a change that was not noticed."""
    memory_of(module).plans.clear()
    plan = rehearsal.rehearse(module, name, given, depth)
    with torch.enable_grad():
        return (plan.sites, [grid.sample(batch) for grid in plan.grids]) if plan else ({}, [])


def _surveyor(
    module: nn.Module, memory: Memory, key: Any, batch: Tensor, given: Arguments, depth: Depth
) -> Function:
    survey = Survey(module, batch, starting_places(given, depth))
    call, settings = Call(survey.plan.sites, survey.depths, survey), memory.settings(module)

    def run(*args: Any, **kwargs: Any) -> Any:
        function = partial(*args, **kwargs)
        output = call.run(survey.run, function, memory.layers)
        if key and survey.plan.is_repeatable:
            memory.keep(settings, key, survey.plan)
        return output

    return run if is_compiling() else torch_private.uncompiled(run)
