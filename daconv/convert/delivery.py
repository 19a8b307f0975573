"""Begins a call: from a remembered plan, by following it, or from a rehearsal for the compiler."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling, is_dynamo_compiling
from torch.jit import is_tracing  # type: ignore[attr-defined]

from daconv._ops import torch_private
from daconv.convert import rehearsal
from daconv.convert.calls import Call, running, without_depth
from daconv.convert.follower import Follower
from daconv.convert.memory import Memory, describe, memory_of
from daconv.convert.plans import Plan, Survey
from daconv.convert.views import Depth, as_one_batch, image_in, starting_places, tensors_in

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
Function = Callable[..., Any]


def deliver(
    module: nn.Module,
    name: str,
    method: Function,
    given: Arguments,
    depth: Depth,
    trail: Follower | None = None,
) -> Any:
    """Runs `method`, the original of `module`'s method `name`, with depth for its layers. A `trail`
    may know the places of the arguments, and is told those of the results."""
    args, kwargs = given
    run = _runner(module, name, given, depth, trail)
    outer, running.owner = running.owner, module
    try:
        return run(method, module, *args, **kwargs)
    finally:
        running.owner = outer


def _runner(module: nn.Module, name: str, given: Arguments, depth: Depth, trail: Any) -> Any:
    if not is_dynamo_compiling():
        return _eager_runner(module, name, given, depth, trail)
    call = rehearsal.compiled_call(module, name, given, depth)
    if call is not None:
        return call.run
    # A model that cannot be rehearsed acts on its tensors' values, and breaks the graph anyway.
    return torch.compiler.disable(_eager_runner)(module, name, given, depth, trail)


def _eager_runner(module: nn.Module, name: str, given: Arguments, depth: Depth, trail: Any) -> Any:
    batch = as_one_batch(depth)
    if is_tracing():
        # TorchScript keeps this size's plan, so it has to fail at any other.
        batch = batch.expand(-1, int(batch.size(1)), int(batch.size(2)))
        return Call(*_replan(module, name, given, depth, batch)).run
    seeds = None if trail is None else _seeds_on(trail, given, depth)
    if is_compiling() or not isinstance(batch.numel(), int):
        memory, key, plan = Memory(module), None, None
    else:
        memory = memory_of(module)
        for layer, check in memory.checks:
            if check.pending or not batch.is_floating_point():
                layer.check_depth(check, depth)
        known = tuple(found.key for _, found in seeds) if seeds else None
        key = name, module.training, known, *given[1], describe((depth, given))
        plan = memory.recall(module, key)
    if plan is None:
        try:
            survey = Survey(module, batch, seeds or starting_places(given, depth))
        except ValueError as error:
            if name == "forward":
                raise
            return without_depth(str(error)).run  # a head on tokens, for example
        plan, run = survey.plan, _surveying(survey, memory, key)
    else:
        call = Call(plan.sites, [grid.sample(batch) for grid in plan.grids])
        call.replan = None if trail else partial(_replan, module, name, given, depth, batch)
        run = call.run
    return run if trail is None else partial(_leave_trail, trail, plan, run)


def _surveying(survey: Survey, memory: Memory, key: Any) -> Function:
    call, settings = Call(survey.plan.sites, survey.depths, survey), memory.settings(survey.model)

    def run(method: Function, /, *args: Any, **kwargs: Any) -> Any:
        output = call.run(survey.run, partial(method, *args, **kwargs), memory.layers)
        if key and survey.plan.is_repeatable:
            memory.keep(settings, key, survey.plan)
        return output

    return run if is_compiling() else torch_private.uncompiled(run)


def _replan(module: nn.Module, name: str, given: Arguments, depth: Depth, batch: Tensor) -> Any:
    """For a call that has left its plan halfway, after a change that was not noticed."""
    memory_of(module).plans.clear()
    plan = rehearsal.rehearse(module, name, given, depth)
    with torch.enable_grad():
        return (plan.sites, [grid.sample(batch) for grid in plan.grids]) if plan else ({}, [])


def _seeds_on(trail: Follower, given: Arguments, depth: Depth) -> list[tuple[Tensor, Any]]:
    image = image_in(given, depth)
    if image is not None and not trail.find(image):
        with contextlib.suppress(ValueError):  # it will come up again
            for tensor, place in starting_places(given, depth):
                trail.put(tensor, place)
    return [(tensor, found) for tensor in tensors_in(given) if (found := trail.find(tensor))]


def _leave_trail(trail: Follower, plan: Plan, run: Function, /, *args: Any, **kwargs: Any) -> Any:
    output = run(*args, **kwargs)
    for tensor, found in zip(tensors_in(output), plan.outputs, strict=True):
        trail.put(tensor, found)
    return output
