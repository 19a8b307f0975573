"""Gives modules their roles by changing their class alone, so that all else about them stays.

The new class has the old one's name and module, which libraries write into their files.
"""

import functools
import inspect
from types import FunctionType
from typing import Any

import torch
from torch import nn
from torch.nn.utils import parametrize

from daconv.convert import rehearsal
from daconv.convert.entries import model_forward, part_method
from daconv.convert.layers import Biased, ConvertedAvgPool2d, ConvertedConv2d
from daconv.convert.memory import memory_of

# Pickles hold these names.
MODEL, PART, BIAS, CONV, POOL = "model", "part", "bias", "conv", "pool"
_LAYERS: dict[str, type] = {BIAS: Biased, CONV: ConvertedConv2d, POOL: ConvertedAvgPool2d}


def _members(original: Any) -> dict[str, Any]:
    """What every new class has."""

    def __new__(cls: type, *args: Any, **kwargs: Any) -> Any:
        is_custom = original.__new__ is not object.__new__ and (args or kwargs)
        module = original.__new__(cls, *args, **kwargs) if is_custom else object.__new__(cls)
        if not torch.compiler.is_dynamo_compiling():  # as for a slice of a Sequential
            rehearsal.modules[id(module)] = module
        return module

    def __reduce_ex__(self: Any, protocol: Any) -> Any:
        build, arguments, *rest = original.__reduce_ex__(self, 2)
        if arguments == (type(self),) and "converted_roles" in vars(type(self)):
            build, arguments = blank_module, (original, *self.converted_roles)
        return build, arguments, *rest

    def _replicate_for_data_parallel(self: Any) -> Any:
        if MODEL in self.converted_roles:
            memory_of(self)  # for the replicas to share
        return original._replicate_for_data_parallel(self)

    methods = (__new__, __reduce_ex__, _replicate_for_data_parallel)
    names = {name: getattr(original, name) for name in ("__module__", "__qualname__", "__doc__")}
    return names | {method.__name__: method for method in methods}


def _own_methods(cls: type) -> dict[str, Any]:
    """The public ones, through which an image may enter."""
    names = [name for name in dir(cls) if name[0] != "_" and not hasattr(nn.Module, name)]
    methods = {name: inspect.getattr_static(cls, name, None) for name in names}
    return {name: method for name, method in methods.items() if isinstance(method, FunctionType)}


@functools.cache
def _class_with(original: Any, *roles: str) -> type:
    """`roles` are at most one kind of layer, and then MODEL or PART."""
    role = roles[-1]
    base: Any = _class_with(original, *roles[:-1]) if roles[:-1] else original
    members = _members(original) | {"unconverted_class": original, "converted_roles": roles}
    if final := getattr(original, "cls_to_become", None):  # a lazy layer
        members["cls_to_become"] = _class_with(final, *roles)
    if role in _LAYERS:
        is_inherited = issubclass(_LAYERS[role], original)
        bases = (_LAYERS[role],) if is_inherited else (_LAYERS[role], original)
        return type(original.__name__, bases, members)
    if base is original:
        members |= {name: part_method(name, m) for name, m in _own_methods(original).items()}
    if role == MODEL:
        members["forward"] = model_forward(base.forward, inspect.signature(original.forward))
    else:
        members["forward"] = part_method("forward", base.forward)
    return type(original.__name__, (base,), members)


def blank_module(original: type, *roles: str) -> Any:
    """An empty converted module, for a pickle to fill."""
    cls: Any = _class_with(original, *roles)
    return cls.__new__(cls)


blank_module.__module__ = "daconv.convert"


def give_role(module: nn.Module, role: str) -> None:
    is_parametrized = parametrize.is_parametrized(module)
    outer: Any = type(module)
    cls = outer.__bases__[0] if is_parametrized else outer
    original, roles = vars(cls).get("unconverted_class", cls), vars(cls).get("converted_roles", ())
    if role in roles or (role == PART and roles):
        return
    roles = (role, *roles) if role in _LAYERS else (*roles, role)
    cls = _class_with(original, *(r for r in roles if r != PART or len(roles) == 1))
    if is_parametrized:  # its generated class has to remain the outermost
        cls = type(outer.__name__, (cls,), dict(vars(outer)))
    module.__class__ = cls
    rehearsal.modules[id(module)] = module
    # A forward set on the module itself, as accelerate does, would hide the new class's.
    if role in (MODEL, BIAS) and "forward" in vars(module):
        vars(module)["own_forward"] = vars(module).pop("forward")
