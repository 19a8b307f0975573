"""What a converted module remembers between calls, and when it has to forget."""

import numbers
import pickle
import random
import weakref
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from enum import Enum
from itertools import chain, pairwise
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor, nn

from daconv.convert.plans import Plan
from daconv.convert.views import leaves

MOST_PLANS = 256
_SIMPLE = (bool, int, float, str)
_OF_EVERY_MODULE = set(vars(nn.Module()))
_PLAIN = (numbers.Number, str, bytes, Enum, range, torch.dtype, torch.device, type(None))
_children_of = itemgetter("_modules")


def converted_layers(model: nn.Module) -> list[Any]:
    return [module for module in model.modules() if "converted_id" in vars(module)]


def _is_norm(module: nn.Module) -> bool:
    return hasattr(module, "running_var")


def _before_norms(model: nn.Module) -> Iterator[nn.Module]:
    """The layers whose next sibling is a batch norm."""
    for parent in model.modules():
        children = list(parent.children())
        yield from (layer for layer, after in pairwise(children) if _is_norm(after))


def note_norms(model: nn.Module) -> None:
    before_norms = set(_before_norms(model))
    for layer in converted_layers(model):
        layer.precedes_norm = layer in before_norms


def accept(module: nn.Module, names: dict[str, str]) -> None:
    """Takes the module as it is now for the one that later calls must find. `names` are those of
    all the model's converted layers, by their ids."""
    own = {layer.converted_id: names[layer.converted_id] for layer in converted_layers(module)}
    norms = sum(map(_is_norm, module.modules()))
    vars(module).update(converted_layers=own, converted_norms=norms, has_all_layers=own == names)


def check_intact(model: nn.Module) -> None:
    layers = converted_layers(model)
    present = {layer.converted_id for layer in layers}
    names = vars(model).get("converted_layers", {})
    if gone := [name for layer_id, name in names.items() if layer_id not in present]:
        raise RuntimeError(
            f"daconv: the converted layer {gone[0]!r} has been removed or replaced"
            f"{f', with {len(gone) - 1} more' if gone[1:] else ''}, so depth would be lost. Fuse, "
            "quantise or reparameterise before converting. If the change is meant, call "
            "daconv.convert on the model again."
        )
    if sum(map(_is_norm, model.modules())) < vars(model).get("converted_norms", 0):
        before_norms = set(_before_norms(model))
        for layer in layers:
            if layer.precedes_norm and layer not in before_norms and layer.has_trained_bias():
                raise RuntimeError(
                    f"daconv: the batch norm after {layer.converted_name!r} is gone, but its "
                    "depth bias has not been scaled with its filter. Fold with "
                    "torch.nn.utils.fuse_conv_bn_eval, which does that. Or multiply "
                    "`layer.depth_bias.gain` by the norm's scale, and call daconv.convert again."
                )


def _is_simple(value: Any) -> bool:
    return all(map(_is_simple, value)) if isinstance(value, tuple) else isinstance(value, _SIMPLE)


def _settings(module: nn.Module) -> list[str]:
    """The attributes that may change which way a call goes."""
    base = next(cls for cls in type(module).__mro__ if "forward" in vars(cls) and not _is_ours(cls))
    if base.__module__.startswith("torch.nn."):
        return [name for name in ("padding", "mode", "align_corners") if name in vars(module)]
    return [
        name
        for name, value in vars(module).items()
        if _is_simple(value) or (name not in _OF_EVERY_MODULE and _is_changeable(value))
    ]


def _is_changeable(value: Any) -> bool:
    """Whether it could become a setting, or is one that changes in place."""
    if isinstance(value, list):
        return len(value) > 0 and all(map(_is_simple, value))
    return value is None or _is_generator(value)


def _is_generator(value: Any) -> bool:
    return isinstance(value, random.Random) or type(value).__module__.startswith("numpy.random")


def _snapshot(value: Any) -> Any:
    if value is None or _is_simple(value):
        return value
    if isinstance(value, list):
        return list(map(_snapshot, value))
    return pickle.dumps(value) if _is_generator(value) else type(value)


def _is_ours(cls: type) -> bool:
    return "converted_roles" in vars(cls) or cls.__module__.startswith("daconv.")


class Memory:
    """It holds no reference to its module, which is then freed as promptly as any other."""

    def __init__(self, module: nn.Module) -> None:
        check_intact(module)
        layers = converted_layers(module)
        self.layers = [weakref.proxy(layer) for layer in layers]
        kinds = {layer.kind_of_check(): layer for layer in reversed(self.layers)}
        self.checks = [(layer, layer.new_check()) for layer in kinds.values()]
        self.plans: dict[Any, tuple[list[Any], Plan]] = {}

        skipped = {inner for layer in layers for inner in layer.modules()} - set(layers)
        parts = [part for part in module.modules() if part is not module and part not in skipped]
        parts = [part for part in parts if type(part._modules) in (dict, OrderedDict)]  # unscripted
        self.parents = [vars(part) for part in parts if part._modules]
        self.children = self._children(vars(module))
        self.own_names = _settings(module)
        settings = [(vars(part), name) for part in parts for name in _settings(part)]
        simple = [(holder, name) for holder, name in settings if _is_simple(holder[name])]
        self.holders, self.names = [s[0] for s in simple], [s[1] for s in simple]
        self.changeable = [(held, name) for held, name in settings if not _is_simple(held[name])]
        hooks = ("_forward_pre_hooks", "_forward_hooks")
        self.hooks = [vars(part)[name] for part in parts for name in hooks]

    def __reduce__(self) -> tuple[Any, ...]:
        return bool, ()  # copies and pickles start afresh

    # These two run in every call, so their loops are left to C.
    def _children(self, own: dict[str, Any]) -> list[Any]:
        children = map(dict.values, map(_children_of, self.parents))
        return [*own["_modules"].values(), *chain.from_iterable(children)]

    def settings(self, module: nn.Module) -> list[Any]:
        others = map(dict.get, self.holders, self.names)
        return [
            *map(_snapshot, map(vars(module).get, self.own_names)),
            *[_snapshot(held.get(name)) for held, name in self.changeable],
            *others,
            *chain.from_iterable(filter(None, self.hooks)),
        ]

    def recall(self, module: nn.Module, key: Any) -> Plan | None:
        settings, plan = self.plans.get(key, (None, None))
        try:
            return plan if settings == self.settings(module) else None
        except RuntimeError:  # a setting has become a tensor
            return None

    def keep(self, settings: list[Any], key: Any, plan: Plan) -> None:
        if len(self.plans) >= MOST_PLANS:
            self.plans.clear()
        self.plans[key] = settings, plan


def memory_of(module: nn.Module) -> Memory:
    own = vars(module)
    memory: Memory | None = own.get("depth_memory")
    # A replica of DataParallel's lives for one call, and has its original's memory.
    if not memory or (memory.children != memory._children(own) and "_is_replica" not in own):
        memory = own["depth_memory"] = Memory(module)
    return memory


def describe(value: Any) -> tuple[Any, ...]:
    """All about a call's arguments that may change which way it goes."""
    if isinstance(value, Tensor):
        return (value.shape,)
    if isinstance(value, (list, tuple)):
        return len(value), *chain.from_iterable(map(describe, value))
    if isinstance(value, Mapping):
        return describe(list(value.items()))
    if isinstance(value, _PLAIN):
        return (value,)
    if isinstance(value, slice):
        return describe((value.start, value.stop, value.step))
    inner = leaves(value)
    # Of any other object nothing can be assumed, so it gets a key that no later call has.
    return (object(),) if len(inner) == 1 and inner[0] is value else describe(inner)
