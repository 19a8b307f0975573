"""The layers of a converted model, which get their depth from the call around them."""

import uuid
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling
from torch.jit import is_tracing  # type: ignore[attr-defined]

from daconv._depth_checks import SignCheck, UnitsCheck
from daconv._ops.arguments import check_depth_type
from daconv._ops.torch_private import has_no_values, is_transforming
from daconv._ops.window import Window, conv_window, pool_window
from daconv.convert import gains
from daconv.convert.calls import running
from daconv.convert.entries import enter_part, missing_depth
from daconv.convert.views import Depth, leaves
from daconv.functional import depth_aware_conv2d, kernel_family
from daconv.modules import DepthAwareAvgPool2d, DepthAwareConv2d, DepthBias2d

STEM_CHANNELS = 4


class _Layer(nn.Module):
    converted_id: str  # copies share it, and it stays when a tool moves the layer
    converted_name: str
    precedes_norm = False

    def label(self, name: str) -> None:
        self.converted_id, self.converted_name = uuid.uuid4().hex, name

    def has_trained_bias(self) -> bool:
        return False

    def _alone(self, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        def method(layer: nn.Module, *args: Any, **kwargs: Any) -> Any:
            if running.call is None:
                raise missing_depth(f"the converted layer {self.converted_name!r}")
            return forward(layer, *args, **kwargs)

        return enter_part(self, "forward", method, args, kwargs)


class _Weighing(_Layer):
    """The paper's layers."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError(
            "daconv: a converted layer cannot be built anew, as a tool such as peft's LoRA just "
            "tried to. Apply the tool first and convert afterwards, or use the depth bias."
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self.depth_check.pending = False  # type: ignore[union-attr]

    def kind_of_check(self: Any) -> object:
        return id(self.alpha) if isinstance(self.alpha, Tensor) else self.alpha, self.missing

    new_check = UnitsCheck

    @torch.no_grad()
    def check_depth(self: Any, check: UnitsCheck, depth: Depth) -> None:
        for one in leaves(depth):
            check_depth_type(one)
            alpha = self.current_alpha()  # a replica's check is made with the original layer
            check(one, alpha.to(one.device) if isinstance(alpha, Tensor) else alpha, self.missing)

    def forward(self: Any, input: Tensor, depth: Tensor | None = None) -> Any:
        if depth is not None:
            return super().forward(input, depth)
        call = running.call
        if call is None:
            return self._alone(_Weighing.forward, input)
        output = super().forward(input, call.depth_for(self, input))
        if call.survey is not None:
            call.survey.note_window(input, output, self.window())
        return output


class ConvertedConv2d(_Weighing, DepthAwareConv2d):
    """A `DepthAwareConv2d` that gets its depth from the converted model around it."""

    def window(self) -> Window:
        return conv_window(self.kernel_size, self.stride, self.padding, self.dilation)


class ConvertedAvgPool2d(_Weighing, DepthAwareAvgPool2d):
    """A `DepthAwareAvgPool2d` that gets its depth from the converted model around it."""

    def current_alpha(self) -> float | Tensor:
        return self.alpha

    def window(self) -> Window:
        return pool_window(self.kernel_size, self.stride, self.padding, self.ceil_mode)


class _AdvisedKey(str):
    """A missing key, with advice for the error of a strict load. A layer is never told whether the
    load is strict, and the module that is may be the user's own."""

    def __format__(self, spec: str) -> str:
        return (
            f'{self!s}" (daconv: this checkpoint has no depth biases. If it is from a model that '
            "daconv 0.2 converted, convert with alpha=8.3. If it is a plain model's, load it "
            'before converting.) "'
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


class AddedDepthBias2d(DepthBias2d):
    """The `depth_bias` of a converted convolution. Initialisers would find "Conv" in its name."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.depth_check.pending = False

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        missing = rest[2]
        count = len(missing)
        super()._load_from_state_dict(state_dict, prefix, *rest)
        if missing[count:] and not any(isinstance(key, _AdvisedKey) for key in missing):
            missing[count] = _AdvisedKey(missing[count])


class Biased(_Layer):
    """Comes before a convolution's own class, and adds a depth bias to what that computes."""

    depth_bias: DepthBias2d
    in_channels: int
    is_plain: bool  # whether that class computes just what nn.Conv2d does

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """Tools such as peft's LoRA build their own layers from the class of the one they adapt."""
        object.__setattr__(self, "__class__", self.unconverted_class)
        self.__init__(*args, **kwargs)  # type: ignore[misc]

    def forward(self, input: Tensor, *args: Any, **kwargs: Any) -> Any:
        call = running.call
        if call is None or args or kwargs or not self.is_plain:
            return self._forward_in_general(input, *args, **kwargs)
        return self._convolve(input, call.depth_for(self, input))

    def _convolve(self, input: Tensor, depth: Tensor) -> Any:
        is_stem = self.training and self.in_channels <= STEM_CHANNELS and self._suits_stem(input)
        output = self._as_stem(input, depth) if is_stem else super().forward(input)
        bias: Any = self._modules["depth_bias"]
        if bias._forward_pre_hooks or bias._forward_hooks or "forward" in bias.__dict__:
            return bias(output, depth)
        return bias.add_to(output, depth)

    def _suits_stem(self: Any, input: Tensor) -> bool:
        """daconv's own stem kernels take a third of cuDNN's time, which pays for most of a training
        step's biases. Inference keeps cuDNN, and so the original's very bits."""
        if not input.is_cuda or is_compiling() or is_tracing() or is_transforming():
            return False
        if has_no_values(input):  # as in a rehearsal for the compiler
            return False
        if self.padding_mode != "zeros" or input.requires_grad or input.dim() != 4:
            return False
        options = self.stride, self.padding, self.dilation, self.groups
        return kernel_family(input, self.weight, *options) == "stem"

    def _as_stem(self: Any, input: Tensor, depth: Tensor) -> Tensor:
        options = self.stride, self.padding, self.dilation, self.groups
        depth = depth.detach().float()  # which has no effect at this alpha
        output = depth_aware_conv2d(input, depth, self.weight, self.bias, *options, alpha=0.0)
        if running.call is not None and running.call.survey is not None:
            running.call.survey.note_window(input, output, self.bias_window())
        return output

    def _forward_in_general(self, input: Tensor, *args: Any, **kwargs: Any) -> Any:
        if self.is_plain and (args or kwargs):
            return self._convolve(input, *args, **kwargs)
        call = running.call
        if call is None:
            return self._alone(Biased.forward, input, *args, **kwargs)
        if "own_forward" in self.__dict__:
            output = self.own_forward(input, *args, **kwargs)  # type: ignore[operator]
        else:
            output = super().forward(input, *args, **kwargs)
        if not isinstance(output, Tensor):
            raise TypeError(
                f"daconv: {self.converted_name!r} returns a {type(output).__name__}, to which "
                "no depth bias can be added. Leave it out with convert's `layers`."
            )
        return self.depth_bias(output, call.depth_for(self, input, output))

    def __setattr__(self, name: str, value: Any) -> None:
        bias = self.__dict__.get("_modules", {}).get("depth_bias")  # a replica starts empty
        if bias is not None:
            if name in ("stride", "dilation") or (name == "padding" and self.is_plain):
                setattr(bias, name, value)
            elif name == "weight" and gains.follow_filter(bias, self._parameters.get(name), value):
                self.precedes_norm = False
        super().__setattr__(name, value)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        if prefix + "log_alpha" in state_dict:  # an error even if the load is not strict
            rest[-1].append(
                f"daconv: {prefix}log_alpha is from the paper's layer, but this model has depth "
                "biases. Convert with alpha=8.3, learn_alpha=True."
            )
        bias, self._modules["depth_bias"] = self.depth_bias, None  # whose gain is no filter's
        try:
            super()._load_from_state_dict(state_dict, prefix, *rest)
        finally:
            self._modules["depth_bias"] = bias

    def bias_window(self) -> Window:
        bias = self.depth_bias
        return conv_window(bias.kernel_size, bias.stride, bias.padding, bias.dilation)

    def has_trained_bias(self) -> bool:
        return gains.is_trained(self.depth_bias)

    def kind_of_check(self) -> object:
        return self.depth_bias.missing

    new_check = SignCheck

    def check_depth(self, check: SignCheck, depth: Depth) -> None:
        for one in leaves(depth):
            check(one, self.depth_bias.missing)
