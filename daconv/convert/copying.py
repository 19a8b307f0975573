"""Copies of a model whose hooks and closures refer to the copy."""

import copy
import functools
from collections.abc import Callable
from types import CellType, FunctionType, MethodType
from typing import Any

from torch import Tensor, nn

_CONTAINERS = (list, tuple, dict)


def _redirected(value: Any, memo: dict[int, Any], isolate: bool, levels: int = 6) -> Any:
    """`value`, with whatever it refers to in `memo` replaced. Under `isolate`, a function also gets
    its own copies of the variables and containers that it could write to."""
    if id(value) in memo or not levels:
        return memo.get(id(value), value)
    inner = functools.partial(_redirected, memo=memo, isolate=isolate, levels=levels - 1)
    old: list[Any]
    if isinstance(value, FunctionType) and not (value.__module__ or "").startswith("torch."):
        cells = value.__closure__ or ()
        names = [name for name in value.__code__.co_names if name in value.__globals__]
        old = [*map(_contents, cells), *map(value.__globals__.get, names), value.__defaults__]
        new = list(map(inner, old))
        if not isolate and _same(old, new):
            return value
        pairs = zip(cells, old, new, strict=False)
        closure = tuple(cell if a is b and not isolate else CellType(b) for cell, a, b in pairs)
        scope = value.__globals__
        if isolate or not _same(old[len(cells) : -1], new[len(cells) : -1]):
            scope = scope | dict(zip(names, new[len(cells) :], strict=False))
        function = FunctionType(value.__code__, scope, value.__name__, new[-1], closure)
        function.__kwdefaults__ = value.__kwdefaults__
        vars(function).update(vars(value))
        return function
    if isinstance(value, MethodType):
        old = [value.__func__, value.__self__]
        if isolate and id(old[1]) not in memo and not isinstance(old[1], type):
            return MethodType(inner(old[0]), _isolated(old[1], inner))
        new = list(map(inner, old))
        return value if _same(old, new) else MethodType(*new)
    if isinstance(value, functools.partial):
        old = [value.func, value.args, value.keywords]
        new = list(map(inner, old))
        return value if _same(old, new) else functools.partial(new[0], *new[1], **new[2])
    if type(value) in _CONTAINERS or type(value).__name__ in ("OrderedDict", "defaultdict"):
        old = list(value.values() if isinstance(value, dict) else value)
        new = list(map(inner, old))
        if not isolate and _same(old, new):
            return value
        if not isinstance(value, dict):
            return type(value)(new)
        twin = value.copy()
        twin.update(zip(value, new, strict=True))
        return twin
    return value


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None


def _same(old: list[Any], new: list[Any]) -> bool:
    return all(a is b for a, b in zip(old, new, strict=True))


def _isolated(value: Any, redirect: Callable[[Any], Any]) -> Any:
    twin = copy.copy(value)
    if hasattr(twin, "__dict__"):
        vars(twin).update({name: redirect(item) for name, item in vars(twin).items()})
    return twin


def _tensors_of(model: nn.Module) -> list[Tensor]:
    loose = [
        v for module in model.modules() for v in vars(module).values() if isinstance(v, Tensor)
    ]
    return [*model.parameters(), *model.buffers(), *loose]


def copied(model: nn.Module) -> nn.Module:
    # deepcopy refuses computed tensors, such as a pruned weight, which each call computes anew.
    memo: dict[int, Any] = {id(t): t.detach().clone() for t in _tensors_of(model) if not t.is_leaf}
    clone = copy.deepcopy(model, memo)
    owned = {id(item) for item in (*model.modules(), *_tensors_of(model))}
    owned |= {
        id(v) for m in model.modules() for v in vars(m).values() if isinstance(v, (list, dict))
    }
    memo = {key: value for key, value in memo.items() if key in owned}
    modes = {name: module.training for name, module in model.named_modules()}
    for name, module in clone.named_modules():
        for key, value in vars(module).items():
            if (new := _redirected(value, memo, isolate=False)) is not value:
                vars(module)[key] = new
        # Copies of torchvision's feature extractors come back in training mode.
        if modes.get(name, module.training) != module.training:
            module.train(modes[name])
    return clone


def stand_in(model: nn.Module, fake: Callable[[Tensor], Tensor]) -> nn.Module:
    """Runs as the model does, on the tensors that `fake` gives, and leaves no trace on it."""
    memo: dict[int, Any] = {id(tensor): fake(tensor) for tensor in _tensors_of(model)}
    memo |= {id(module): object.__new__(type(module)) for module in model.modules()}
    redirect = functools.partial(_redirected, memo=memo, isolate=True)
    for module in model.modules():
        state = vars(memo[id(module)])
        state |= {name: redirect(value) for name, value in vars(module).items()}
        state["_compiled_call_impl"] = None
        for hooks in (state["_forward_pre_hooks"], state["_forward_hooks"]):
            for key, hook in list(hooks.items()):
                if (getattr(hook, "__module__", None) or "").startswith("torch.distributed"):
                    del hooks[key]  # it would talk to other processes, and moves no pixel
                elif not isinstance(hook, (FunctionType, MethodType, functools.partial)):
                    hooks[key] = _isolated(hook, redirect)
    result: nn.Module = memo[id(model)]
    return result
