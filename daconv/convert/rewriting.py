"""convert: chooses the layers of an existing network, and gives them depth."""

from collections.abc import Callable, Iterable
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor, nn

from daconv.convert import classes, gains, memory
from daconv.convert.copying import copied
from daconv.convert.layers import AddedDepthBias2d
from daconv.functional import DEFAULT_ALPHA
from daconv.modules import DepthAwareConv2d

Layers = str | Iterable[str] | Callable[[str, nn.Conv2d], bool] | None
_WRAPPERS = (nn.DataParallel, nn.parallel.DistributedDataParallel)


def convert(
    model: nn.Module,
    layers: Layers = None,
    *,
    alpha: float | Tensor | None = None,
    learn_alpha: bool = False,
    missing: float | None = None,
) -> nn.Module:
    """Returns a copy of `model` that also takes depth, as in `net(image, depth)`.

    Each chosen convolution gets a depth bias, which starts at zero, so the copy equals the model
    until it is trained. Depth may have any unit and resolution, but must show the image's view.

    Args:
        layers: Names or glob patterns, as in `model.named_modules()`, or a predicate
            `(name, conv) -> bool`. A block's name stands for the convolutions inside it. The
            default is every `nn.Conv2d`. Those of size 1x1 have no neighbours, and stay as they
            are. An `nn.AvgPool2d` is converted only if its exact name is given, and needs `alpha`.
        alpha, learn_alpha: With either, the layers become the paper's, as `DepthAwareConv2d`,
            and get no bias. Each convolution learns its own alpha, from 8.3 if none is given.
        missing: The value that marks unknown depth, beside NaN and the infinities.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"daconv: model must be an nn.Module, not {type(model).__name__}")
    if _is_wrapper(model):
        raise TypeError(
            f"daconv: convert the model first, and then wrap it in {type(model).__name__}"
        )
    if isinstance(model, torch.fx.GraphModule):
        raise TypeError(
            "daconv: a torch.fx module rewrites its own forward(), so it cannot take depth. "
            "Convert a module that holds it, such as `nn.Sequential(model)`."
        )
    if alpha is None and learn_alpha:
        alpha = DEFAULT_ALPHA
    names = _selected(model, layers, is_paper=alpha is not None)
    model = copied(model)
    for name in names:
        layer: Any = model.get_submodule(name)
        if alpha is None:
            _add_bias(layer, missing)
        else:
            _weigh_taps(layer, alpha, learn_alpha, missing)
        layer.label(name)
    adopt(model)
    return model


def adopt(model: nn.Module) -> None:
    """Makes a model that holds converted layers a converted model."""
    names = {
        layer.converted_id: name
        for name, layer in model.named_modules()
        if "converted_id" in vars(layer)
    }
    for module in model.modules():
        vars(module).pop("depth_memory", None)
        if module is model:
            classes.give_role(module, classes.MODEL)
        elif memory.converted_layers(module) and _can_be_entered(module):
            classes.give_role(module, classes.PART)
        if hasattr(module, "converted_roles"):
            memory.accept(module, names)
    memory.note_norms(model)


def _can_be_entered(module: nn.Module) -> bool:
    is_fixed = _is_wrapper(module) or isinstance(module, torch.fx.GraphModule)
    return not is_fixed and type(module).forward is not nn.Module.forward


def _is_wrapper(module: nn.Module) -> bool:
    return hasattr(module, "_orig_mod") or isinstance(module, _WRAPPERS)


def _add_bias(layer: Any, missing: float | None) -> None:
    layer.is_plain = _computes_as(layer, nn.Conv2d)
    weight, window = gains.applied(layer, layer.is_plain)
    like: Any = next(layer.parameters(), weight)
    bias = AddedDepthBias2d(
        layer.out_channels,
        layer.kernel_size if weight is None else weight.shape[2:],
        *window,
        like.device,
        like.dtype,
        gain=gains.gain_for(weight),
        missing=missing,
    )
    bias.depth_check.pending = False
    classes.give_role(layer, classes.BIAS)
    layer.depth_bias = bias.train(layer.training)


def _weigh_taps(layer: Any, alpha: Any, learn_alpha: bool, missing: float | None) -> None:
    if issubclass(type(layer), nn.Conv2d):
        classes.give_role(layer, classes.CONV)
        layer._init_depth(alpha, learn_alpha, missing)
    else:
        classes.give_role(layer, classes.POOL)
        layer._set_depth_options(alpha, missing)
    layer.depth_check.pending = False


def _computes_as(layer: nn.Module, base: type) -> bool:
    return all(
        name not in vars(layer) and getattr(type(layer), name, None) == getattr(base, name, None)
        for name in ("forward", "_conv_forward")
    )


def _selected(model: nn.Module, layers: Layers, is_paper: bool) -> list[str]:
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
    is_converted = any(
        ("depth_bias" in m._modules) != is_paper for m in memory.converted_layers(model)
    )
    if not unique and not is_converted:
        raise ValueError(
            f"daconv: nothing to convert: layers={layers!r} selects no plain nn.Conv2d larger "
            "than 1x1"
        )
    for name in unique.values():
        if obstacle := _obstacle(modules[name], is_paper):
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
    has_depth = isinstance(layer, DepthAwareConv2d) or "converted_id" in vars(layer)
    return not has_depth and layer.kernel_size not in ((1, 1), [1, 1])


def _obstacle(layer: nn.Module, is_paper: bool) -> str | None:
    """Why the converted layer would not equal this one on flat depth."""
    is_conv = isinstance(layer, nn.Conv2d)
    if not is_paper:
        return None if is_conv else "pooling has no depth bias, and needs `alpha`"
    if not _computes_as(layer, nn.Conv2d if is_conv else nn.AvgPool2d):
        return "the paper's layer would replace its own forward(), which the depth bias keeps"
    if isinstance(layer, nn.modules.lazy.LazyModuleMixin):
        return "it has no weights until the model has run once"
    if getattr(layer, "divisor_override", None) is not None:
        return "depth-aware pooling has no divisor_override"
    return None
