"""A depth bias's gain, which follows the size of the filter beside it."""

import contextlib
import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from daconv._ops.depth_bias import FEATURES
from daconv._ops.torch_private import has_no_values
from daconv.convert.copying import copied
from daconv.modules import DEFAULT_GAIN

GAIN_PER_NORM = 12.0
PROBE_SIZES = (2, 8, 32)  # in units of the window


class _Watcher(TorchFunctionMode):
    """Notes the filter and the window of a convolution with a given filter shape."""

    def __init__(self, shape: torch.Size) -> None:
        self.shape = shape
        self.seen: dict[str, Any] = {}

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.conv2d:
            names = ("input", "weight", "bias", "stride", "padding", "dilation")
            given: dict[str, Any] = {"stride": 1, "padding": 0, "dilation": 1}
            given |= dict(zip(names, args, strict=False)) | (kwargs or {})
            if not self.seen and given["weight"].shape == self.shape:
                self.seen = given
        return function(*args, **(kwargs or {}))


@torch.no_grad()
def applied(layer: nn.Conv2d, is_plain: bool) -> tuple[Tensor | None, tuple[Any, Any, Any]]:
    """The filter that a layer really applies, if that is known, and its stride, padding and
    dilation. A subclass or a parametrization has to run, so a copy is run."""
    window = layer.stride, layer.padding, layer.dilation
    weight = dict(layer.named_parameters(recurse=False)).get("weight")
    if isinstance(weight, nn.UninitializedParameter):
        return None, window
    if is_plain and weight is not None:
        return weight, window
    probe: Any = copied(layer).eval()
    for hook in probe._forward_pre_hooks.values():
        if type(hook).__module__.startswith("torch.nn.utils"):  # pruning and the older norms
            hook(probe, ())
    weight = probe.weight
    watcher = _Watcher(weight.shape)
    for scale in () if is_plain else PROBE_SIZES:
        spans = (d * (k - 1) + s for k, s, d in zip(layer.kernel_size, *window[::2], strict=True))
        input = weight.new_zeros(1, layer.in_channels, *(scale * span for span in spans))
        devices = [weight.device] if weight.is_cuda else []
        with torch.random.fork_rng(devices), watcher, contextlib.suppress(Exception):
            probe.forward(input)  # it may want other arguments, or another size
        if seen := watcher.seen:
            return seen["weight"], (seen["stride"], seen["padding"], seen["dilation"])
    return weight, window


def gain_for(weight: Tensor | None) -> float | Tensor:
    if weight is None or weight.is_meta or has_no_values(weight):
        return DEFAULT_GAIN
    norms = weight.detach().flatten(1).cpu().double().norm(dim=1)
    gain = GAIN_PER_NORM * norms / math.sqrt(FEATURES * math.prod(weight.shape[2:]))
    return torch.where((norms > 0) & norms.isfinite(), gain, DEFAULT_GAIN)


def is_trained(bias: Any) -> bool:
    return not (bias.weight.is_meta or has_no_values(bias.weight)) and bool(bias.weight.any())


@torch.no_grad()
def follow_filter(bias: Any, old: Any, new: Any) -> bool:
    """If the new filters are the old ones, each times a number, multiplies the gains alike and
    returns True. So folding a batch norm into the layer keeps its output."""
    if type(old) is not nn.Parameter or type(new) is not nn.Parameter or old is new:
        return False
    if (old.shape, old.device) != (new.shape, new.device) or old.is_meta or has_no_values(new):
        return False
    tolerance = 4 * max(torch.finfo(weight.dtype).eps for weight in (old, new))
    floor = torch.finfo(new.dtype).tiny * tolerance  # the step between the smallest numbers
    before, after = (weight.flatten(1).cpu().double() for weight in (old, new))
    scale = (before * after).sum(1) / before.square().sum(1)
    errors = (after - before * scale.nan_to_num(0)[:, None]).abs()
    if torch.equal(before, after) or (errors > tolerance * after.abs() + floor).any():
        return False
    if bias.weight[scale.isnan()].any():
        raise ValueError(
            "daconv: this layer has filters of zeros, so the scale for their depth bias cannot be "
            "told from the new weight. Scale `layer.weight` and `layer.depth_bias.gain` in place, "
            "and then call daconv.convert on the model again."
        )
    bias.weight[scale == 0] = 0  # a gain of 0 could never learn again
    bias.gain = bias.gain * scale.nan_to_num(1).masked_fill(scale == 0, 1).to(bias.gain)
    return True
