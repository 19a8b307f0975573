"""Plans a call without making it, on fake tensors and a stand-in for the model.

torch.compile cannot trace a `Follower`. Its graph gets one call of `_depths` instead, which the
compiler's later stages replace by the slices that it takes.
"""

import warnings
import weakref
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from daconv._ops import torch_private
from daconv.convert.calls import Call
from daconv.convert.copying import stand_in
from daconv.convert.lines import Tables
from daconv.convert.memory import converted_layers, describe, memory_of
from daconv.convert.plans import Plan, Sites, Survey
from daconv.convert.views import Depth, as_one_batch, starting_places, tensors_in

# A graph can hold a module's id, but not the module.
modules: weakref.WeakValueDictionary[int, nn.Module] = weakref.WeakValueDictionary()


def rehearse(module: nn.Module, name: str, given: Any, depth: Depth) -> Plan | None:
    """None if the model does not run on fake tensors, or may go another way next time."""
    tensors = tensors_in((given, depth))
    mode = torch_private.fake_tensors([size for tensor in tensors for size in tensor.shape])
    device, has_gradients = tensors[0].device.type, torch.is_grad_enabled()
    is_cast = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    cast = torch.get_autocast_dtype(device) if is_cast else None

    def run() -> Plan:
        fakes: dict[int, Tensor] = {}

        def fake(tensor: Tensor) -> Tensor:
            like = torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device)
            return fakes.setdefault(id(tensor), like)

        autocast = torch.autocast(device if cast else "cpu", cast, is_cast, cache_enabled=False)
        with mode, autocast, torch.set_grad_enabled(has_gradients):
            model = stand_in(module, fake)
            (args, kwargs), maps = torch_private.map_tensors(fake, (given, depth))
            survey = Survey(model, as_one_batch(maps), starting_places((args, kwargs), maps))
            call = Call({}, [], survey)
            call.is_scoped, call.is_watching = True, False
            method = partial(getattr(model, name), *args, **kwargs)
            call.run(survey.run, method, converted_layers(model))
            return survey.plan

    try:
        plan: Plan = torch_private.untraced(run)
    except Exception as error:
        if str(error).startswith("daconv:"):
            raise
        reason = f"it does not run on fake tensors ({error!r:.200})"
    else:
        if plan.is_repeatable:
            return plan
        reason = "it acts on random numbers or on tensors' values"
    warnings.warn(f"daconv: the model's depth cannot be laid out ahead: {reason}", stacklevel=2)
    return None


def _depths(module_id: int, name: str, given: Any, depth: Depth) -> tuple[Any, ...]:
    """The depth on each grid, and for each layer its sites, spelt as the shapes of tensors."""
    module = modules[module_id]
    memory, shapes = memory_of(module), describe((depth, given))
    sizes = [size for shape in shapes if isinstance(shape, torch.Size) for size in shape]
    key = ("rehearsed", name, *given[1], shapes) if all(type(s) is int for s in sizes) else None
    plan = (key and memory.recall(module, key)) or rehearse(module, name, given, depth)
    if plan is None:
        return ()
    if key:
        memory.keep(memory.settings(module), key, plan)
    batch = as_one_batch(depth)
    is_traced = torch_private.has_no_values(batch)
    tables = Tables(batch.device, torch_private.retraced) if is_traced else None
    spell = batch.new_empty(()).detach().expand
    sites = tuple(
        tuple(
            (spell(shape), spell(turns)) for shape, turns in plan.sites.get(layer.converted_id, ())
        )
        for layer in memory.layers
    )
    return tuple(grid.sample(batch, tables) for grid in plan.grids), sites


@torch_private.constant_when_compiled
def _prepare(module_id: int) -> tuple[str, ...]:
    torch.compiler.allow_in_graph(_depths)  # not at import, where it would cost a second
    return tuple(layer.converted_id for layer in converted_layers(modules[module_id]))


def compiled_call(module: nn.Module, name: str, given: Any, depth: Depth) -> Call | None:
    layer_ids = _prepare(id(module))
    found = _depths(id(module), name, given, depth)
    if not found:
        return None
    sites: Sites = {
        layer_id: [(shape.shape, list(turns.shape)) for shape, turns in own]
        for layer_id, own in zip(layer_ids, found[1], strict=True)
    }
    return Call(sites, list(found[0]))
