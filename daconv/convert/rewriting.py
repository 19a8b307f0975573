"""convert: makes the layers of an existing network depth-aware."""

import copy
import functools
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from daconv._depth_checks import UnitsCheck
from daconv.convert.delivery import ForwardPass, current_pass
from daconv.functional import DEFAULT_ALPHA
from daconv.modules import DepthAwareAvgPool2d, DepthAwareConv2d

Layers = str | Iterable[str] | Callable[[str, nn.Conv2d], bool] | None
_WRAPPERS = (nn.DataParallel, nn.parallel.DistributedDataParallel)


def convert(
    model: nn.Module,
    layers: Layers = None,
    *,
    alpha: float | Tensor = DEFAULT_ALPHA,
    learn_alpha: bool = False,
    missing: float | None = None,
) -> nn.Module:
    """Returns a depth-aware copy of `model`, to be called as `net(input, depth)`.

    The copy keeps the model's weights, attributes and `state_dict` keys. Depth may have any
    resolution: each layer gets it at its own, by nearest sampling.

    Args:
        layers: Names or glob patterns, as in `model.named_modules()`, or a predicate
            `(name, conv) -> bool`. A block's name stands for the convolutions inside it. The
            default is every `nn.Conv2d`. Those of size 1x1 have no neighbours, and stay as they
            are. An `nn.AvgPool2d` is converted only if its exact name is given.
        alpha, learn_alpha, missing: As for `DepthAwareConv2d`. Each convolution learns its own
            alpha.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"daconv: model must be an nn.Module, not {type(model).__name__}")
    if hasattr(model, "_orig_mod") or isinstance(model, _WRAPPERS):
        raise TypeError(
            f"daconv: convert the model first, and then wrap it in {type(model).__name__}"
        )
    if isinstance(model, torch.fx.GraphModule):
        raise TypeError(
            "daconv: a torch.fx module rewrites its own forward(), so it cannot take depth. "
            "Convert a module that holds it, such as `nn.Sequential(model)`."
        )
    names = _selected(model, layers)
    model = _copied(model)
    depth_check = UnitsCheck()
    for name in names:
        layer: Any = model.get_submodule(name)
        _add_base(layer, ConvertedConv2d if isinstance(layer, nn.Conv2d) else ConvertedAvgPool2d)
        if isinstance(layer, ConvertedConv2d):
            layer._init_depth(alpha, learn_alpha, missing)
        else:
            layer._set_depth_options(alpha, missing)
        layer.depth_check = depth_check
    if not isinstance(model, _ConvertedModel):
        _add_base(model, _ConvertedModel)
    return model


def _copied(model: nn.Module) -> nn.Module:
    clone = copy.deepcopy(model)
    # Copies of torchvision's feature extractors come back in training mode.
    modes = {name: module.training for name, module in model.named_modules()}
    for name, module in clone.named_modules():
        if modes.get(name, module.training) != module.training:
            module.train(modes[name])
    return clone


def _selected(model: nn.Module, layers: Layers) -> list[str]:
    """The names of the layers to convert, one for each layer."""
    modules = dict(model.named_modules(remove_duplicate=False))
    convs = {name: module for name, module in modules.items() if isinstance(module, nn.Conv2d)}
    if layers is None:
        names = list(convs)
    elif callable(layers):
        names = [name for name, conv in convs.items() if layers(name, conv)]
    else:
        names = []
        for pattern in [layers] if isinstance(layers, str) else layers:
            names += _matches(pattern, modules, list(convs))

    unique = {id(modules[name]): name for name in names if _would_change(modules[name])}
    if not unique:
        raise ValueError(
            f"daconv: nothing to convert: layers={layers!r} selects no plain nn.Conv2d larger "
            "than 1x1"
        )
    for name in unique.values():
        if obstacle := _obstacle(modules[name]):
            raise TypeError(
                f"daconv: cannot convert {name!r}, a {type(modules[name]).__name__}: {obstacle}. "
                "To leave such layers out, choose the others with `layers`, for example "
                "`lambda name, conv: type(conv) is nn.Conv2d`."
            )
    return list(unique.values())


def _matches(pattern: str, modules: dict[str, nn.Module], convs: list[str]) -> list[str]:
    if not isinstance(pattern, str):
        raise TypeError(f"daconv: layers must hold names or glob patterns, not {pattern!r}")
    if isinstance(modules.get(pattern), nn.AvgPool2d):
        return [pattern]
    found = [n for n in convs if fnmatchcase(n, pattern) or fnmatchcase(n, f"{pattern}.*")]
    if not found:
        similar = get_close_matches(pattern, convs, cutoff=0)
        raise ValueError(f"daconv: {pattern!r} matches no nn.Conv2d. The nearest are {similar}")
    return found


def _would_change(layer: nn.Module) -> bool:
    return not isinstance(layer, DepthAwareConv2d) and layer.kernel_size != (1, 1)


def _obstacle(layer: nn.Module) -> str | None:
    """Why the depth-aware layer would not equal this one on flat depth."""
    base = nn.Conv2d if isinstance(layer, nn.Conv2d) else nn.AvgPool2d
    for method in ("forward", "_conv_forward"):
        if method in vars(layer) or getattr(type(layer), method, 0) != getattr(base, method, 0):
            return f"its own {method}() would be lost"
    if isinstance(layer, nn.modules.lazy.LazyModuleMixin):
        return "it has no weights until the model has run once"
    if getattr(layer, "divisor_override", None) is not None:
        return "depth-aware pooling has no divisor_override"
    return None


class _Converted(nn.Module):
    """Pickles by the classes that `_add_base` combined, since the result has no importable name."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        parts = vars(type(self)).get("_parts")
        if parts is None:
            return super().__reduce_ex__(protocol)
        return _blank, parts, self.__getstate__()  # type: ignore[no-untyped-call]


class _ConvertedModel(_Converted):
    def forward(self, input: Any, depth: Tensor, *args: Any, **kwargs: Any) -> Any:
        return ForwardPass(depth).run(super().forward, input, *args, **kwargs)


class _ConvertedLayer(_Converted):
    def forward(self: Any, input: Tensor, depth: Tensor | None = None) -> Any:
        if depth is None:
            forward_pass = current_pass()
            if not torch.compiler.is_compiling() and self.depth_check.pending:
                with torch.no_grad():
                    alpha = self.current_alpha()
                    self.depth_check(forward_pass.depth, alpha, self.missing)
            depth = forward_pass.depth_for(input)
        return super().forward(input, depth)


class ConvertedConv2d(_ConvertedLayer, DepthAwareConv2d):
    """A `DepthAwareConv2d` that gets its depth from the converted model around it."""


class ConvertedAvgPool2d(_ConvertedLayer, DepthAwareAvgPool2d):
    """A `DepthAwareAvgPool2d` that gets its depth from the converted model around it."""

    def current_alpha(self) -> float | Tensor:
        return self.alpha


def _add_base(module: nn.Module, base: type) -> None:
    """Changes the class alone, so that hooks, tied weights and other attributes stay."""
    original: type = type(module)
    if parametrize.is_parametrized(module):  # its generated class has to remain the outermost
        inner = _combined(base, original.__bases__[0])
        module.__class__ = type(f"Parametrized{inner.__name__}", (inner,), dict(vars(original)))
    else:
        module.__class__ = _combined(base, original)


@functools.cache
def _combined(base: type, original: type) -> type:
    if base is not _ConvertedModel and original in (nn.Conv2d, nn.AvgPool2d):
        return base
    parts = (base, *vars(original).get("_parts", [original]))
    return type(f"DepthAware{parts[-1].__name__}", (base, original), {"_parts": parts})


def _blank(*parts: type) -> Any:
    *bases, combined = parts
    for base in reversed(bases):
        combined = _combined(base, combined)
    return object.__new__(combined)
