"""The ways in which depth enters a converted model or a part of it."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from daconv.convert.calls import running
from daconv.convert.delivery import deliver
from daconv.convert.memory import converted_layers
from daconv.convert.scopes import surroundings
from daconv.convert.views import is_pair, leaves, looks_like_depth

Function = Callable[..., Any]


def missing_depth(name: str) -> Exception:
    return RuntimeError(
        f"daconv: {name} ran without depth. Call the converted model as `model(input, depth)`, or "
        "call anything inside `with daconv.use_depth(depth):`. DataParallel needs the first. If "
        "this is a checkpoint being recomputed: pass depth to it as an argument, pass "
        "use_reentrant=False to nested checkpoints, compile around a checkpoint rather than inside "
        "it, and return from the model every tensor that the loss uses."
    )


def enter_part(module: nn.Module, name: str, method: Function, args: Any, kwargs: Any) -> Any:
    """Outside a running call. Without depth the method just runs, and may need none."""
    call, scope = surroundings(is_whole_model=False)
    if call is not None:
        return call.run(method, module, *args, **kwargs)
    depth = None if scope is None else scope.depth
    if scope is None and args and is_pair(args[0]) and _has_image(args[0][0]):
        args, depth = (args[0][0], *args[1:]), args[0][1]
    if depth is None or not _has_image((args, kwargs)):
        return method(module, *args, **kwargs)
    if scope is None or (name == "forward" and module.__dict__.get("has_all_layers")):
        return deliver(module, name, method, (args, kwargs), depth)
    return scope.run_part(module, name, method, (args, kwargs))


def _has_image(arguments: Any) -> bool:
    return any(isinstance(leaf, Tensor) and leaf.dim() >= 3 for leaf in leaves(arguments))


def _dressed(wrapper: Any, method: Function) -> Any:
    # torch.compile counts recompilations for each code object.
    wrapper.__code__ = wrapper.__code__.replace(co_name=getattr(method, "__name__", "forward"))
    return functools.update_wrapper(wrapper, method)


def part_method(name: str, method: Function) -> Any:
    def wrapper(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if running.call is not None:
            return method(self, *args, **kwargs)
        return enter_part(self, name, method, args, kwargs)

    return _dressed(wrapper, method)


def _with_depth(signature: inspect.Signature) -> inspect.Signature:
    """Depth comes second, where torch.export looks for its name."""
    parameters = list(signature.parameters.values())
    depth = inspect.Parameter("depth", inspect.Parameter.POSITIONAL_OR_KEYWORD, default=None)
    kinds = [parameter.kind for parameter in parameters]
    if len(kinds) > 1 and kinds[1] == depth.kind:
        place, later = 2, [p for p in parameters[2:] if p.kind == depth.kind]
        depth = (
            depth.replace(default=depth.empty)
            if later and later[0].default is depth.empty
            else depth
        )
    else:
        place = len(kinds) - (depth.VAR_KEYWORD in kinds)
        depth = depth.replace(kind=depth.KEYWORD_ONLY)
    return signature.replace(parameters=[*parameters[:place], depth, *parameters[place:]])


def model_forward(original: Function, signature: inspect.Signature) -> Any:
    """`signature` is that of the unconverted forward, with `self`."""
    own = signature.parameters.get("depth")
    has_own, is_positional = own is not None, own and own.kind <= own.POSITIONAL_OR_KEYWORD
    own_place = list(signature.parameters).index("depth") - 1 if is_positional else 1 << 30

    def method(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if "own_forward" in self.__dict__:
            return self.own_forward(*args, **kwargs)  # type: ignore[operator]
        return original(self, *args, **kwargs)

    def forward(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if args and isinstance(args[0], torch.fx.Proxy):
            raise TypeError(
                "daconv: torch.fx cannot trace a converted model. Trace the original, and convert "
                "`nn.Sequential(traced)`."
            )
        scope: Any
        call, scope = (running.call, None) if running.call else surroundings(is_whole_model=True)
        is_scoped = scope is not None or (call is not None and call.is_scoped)
        may_be_pair = not is_scoped and len(args) > 0 and kwargs.get("depth") is None
        if may_be_pair and is_pair(args[0]) and not (len(args) > 1 and looks_like_depth(args[1])):
            (image, depth), rest = args[0], args[1:]
            args = (image, depth, *rest) if own_place == 1 else (image, *rest)
            kwargs = kwargs if own_place == 1 else kwargs | {"depth": depth}
        if has_own:
            depth = args[own_place] if own_place < len(args) else kwargs.get("depth")
            depth = None if is_scoped else depth
        elif (depth := kwargs.pop("depth", None)) is None and not is_scoped:
            has_second = len(args) > 1 and (call is None or looks_like_depth(args[1]))
            if has_second:
                args, depth = (args[0], *args[2:]), args[1]
        if depth is None and call is not None:
            if call is running.call:
                return method(self, *args, **kwargs)
            return call.run(method, self, *args, **kwargs)
        if depth is None and scope is None:
            if "converted_layers" not in self.__dict__:  # a slice, which may need none
                return method(self, *args, **kwargs)
            raise missing_depth("the converted model")
        is_new = "converted_layers" not in self.__dict__
        if is_new and depth is not None and not converted_layers(self):
            raise RuntimeError(
                "daconv: this model has no converted layer to give depth to. If a library's "
                "loader built it, call daconv.convert on it, and then load the weights."
            )
        return deliver(
            self, "forward", method, (args, kwargs), scope.depth if depth is None else depth
        )

    forward = _dressed(forward, original)
    forward.__signature__ = signature if has_own else _with_depth(signature)
    return forward
