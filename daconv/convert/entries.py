"""The ways in which depth enters a converted model or a part of it."""

import functools
import inspect
import sys
from collections.abc import Callable
from inspect import Parameter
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
    if scope is None and args and _is_image_and_depth(args[0]):
        args, depth = (args[0][0], *args[1:]), args[0][1]
    if depth is None or not _has_image((args, kwargs)):
        return method(module, *args, **kwargs)
    if scope is None or (name == "forward" and module.__dict__.get("has_all_layers")):
        return deliver(module, name, method, (args, kwargs), depth)
    return scope.run_part(module, name, method, (args, kwargs))


def _is_image_and_depth(value: Any) -> bool:
    """A method such as training_step takes a pair of inputs and labels, which has to stay whole."""
    if not is_pair(value) or not _has_image(value[0]):
        return False
    are_labels = getattr(value[1], "dtype", None) in (torch.int64, torch.bool)
    return not are_labels and not (isinstance(value[1], Tensor) and is_pair(value[0]))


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
    positional = [p for p in parameters if p.kind == Parameter.POSITIONAL_OR_KEYWORD]
    kind: Any
    if len(positional) > 1:  # the first is self
        place, kind = parameters.index(positional[1]) + 1, positional[1].kind
    else:
        place = sum(parameter.kind != Parameter.VAR_KEYWORD for parameter in parameters)
        kind = Parameter.KEYWORD_ONLY
    is_required = len(positional) > 2 and positional[2].default is Parameter.empty
    parameters.insert(
        place, Parameter("depth", kind, default=Parameter.empty if is_required else None)
    )
    return signature.replace(parameters=parameters)


def _split_depth(
    args: Any, kwargs: Any, own_place: int | None, is_scoped: bool, is_inner: bool
) -> Any:
    """The depth that the arguments give, or None, and those for the original forward. `own_place`
    is where that takes a depth of its own, if it does."""
    second_is_depth = len(args) > 1 and looks_like_depth(args[1])
    may_be_pair = not (is_scoped or second_is_depth) and kwargs.get("depth") is None
    if may_be_pair and len(args) > 0 and is_pair(args[0]):
        (image, depth), rest = args[0], args[1:]
        args = (image, depth, *rest) if own_place == 1 else (image, *rest)
        kwargs = kwargs if own_place == 1 else kwargs | {"depth": depth}
    if own_place is not None:
        depth = args[own_place] if own_place < len(args) else kwargs.get("depth")
        return None if is_scoped else depth, args, kwargs
    depth = kwargs.pop("depth", None)
    if depth is None and not is_scoped and (second_is_depth if is_inner else len(args) > 1):
        return args[1], (args[0], *args[2:]), kwargs
    return depth, args, kwargs


def model_forward(original: Function, signature: inspect.Signature) -> Any:
    """`signature` is that of the unconverted forward, with `self`."""
    own, own_place = signature.parameters.get("depth"), None
    if own is not None:
        is_keyword = own.kind == Parameter.KEYWORD_ONLY
        own_place = sys.maxsize if is_keyword else list(signature.parameters).index("depth") - 1

    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if "own_forward" in self.__dict__:
            return self.own_forward(*args, **kwargs)
        return original(self, *args, **kwargs)

    def forward(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if args and isinstance(args[0], torch.fx.Proxy):
            raise TypeError(
                "daconv: torch.fx cannot trace a converted model. Trace the original, and convert "
                "`nn.Sequential(traced)`."
            )
        call, scope = (running.call, None) if running.call else surroundings(is_whole_model=True)
        # A model that calls itself passes its original arguments, as under use_depth.
        is_scoped = scope is not None or bool(call and (call.is_scoped or running.owner is self))
        depth, args, kwargs = _split_depth(args, kwargs, own_place, is_scoped, call is not None)
        # Not made by convert, but from its result's class: a slice, or by a library's loader.
        is_derived = "converted_layers" not in self.__dict__
        if depth is not None and is_derived and not converted_layers(self):
            raise RuntimeError(
                "daconv: this model has no converted layer to give depth to. If a library's "
                "loader built it, call daconv.convert on it, and then load the weights."
            )
        if depth is None and scope is not None:
            if is_derived:
                return enter_part(self, "forward", method, args, kwargs)
            depth = scope.depth
        if depth is not None:
            return deliver(self, "forward", method, (args, kwargs), depth)
        if call is not None and call is not running.call:
            return call.run(method, self, *args, **kwargs)
        if call is None and not is_derived:
            raise missing_depth("the converted model")
        return method(self, *args, **kwargs)

    forward = _dressed(forward, original)
    forward.__signature__ = signature if own else _with_depth(signature)
    return forward
