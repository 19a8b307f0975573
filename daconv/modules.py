"""The operators as layers. Arguments before the `*` mean what they mean in PyTorch."""

import math
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor, nn

from daconv._depth_checks import SignCheck, UnitsCheck
from daconv._ops.arguments import checked_count, checked_gain, checked_missing, split_alpha
from daconv._ops.depth_bias import FEATURES, add_depth_bias, suits_in_place
from daconv._ops.precision import table_dtype
from daconv._ops.torch_private import member
from daconv._ops.window import IntOrPair, Window, conv_window, pair, pool_window
from daconv.functional import DEFAULT_ALPHA, _bias2d, _conv2d, depth_aware_avg_pool2d

DEFAULT_GAIN = 3.0
_WINDOW_FIELDS = ("kernel_size", "stride", "padding", "dilation")


class _Checked(nn.Module):
    """A layer that looks at its first depth maps, and again after unpickling."""

    _new_check: Callable[[], Any]

    def __setstate__(self, state: dict[str, Any]) -> None:
        state.pop("units_check", None)  # of format 1
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._non_persistent_buffers_set.discard("alpha")  # as it was in format 1
        self.depth_check = state.get("depth_check") or self._new_check()


class _DepthAware(_Checked):
    """The options of the paper's two layers."""

    alpha: float | Tensor
    kernel_size: Any

    def _set_depth_options(self, alpha: float | Tensor, missing: float | None) -> None:
        alpha_tensor, number = split_alpha(alpha)
        if alpha_tensor is None or isinstance(alpha_tensor, nn.Parameter):
            self.alpha = number if alpha_tensor is None else alpha_tensor
        else:
            self.register_buffer("alpha", alpha_tensor)
        self.missing = checked_missing(missing)
        self.depth_check = self._new_check()

    def _new_check(self) -> UnitsCheck:
        return UnitsCheck(pending=pair("kernel_size", self.kernel_size, 1) != (1, 1))

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        # A checkpoint of nn.Conv2d, or of format 1, has no alpha. The layer then keeps its own.
        alpha, key = self._buffers.get("alpha"), prefix + "alpha"
        if alpha is not None and key not in state_dict and not (alpha.is_meta or alpha.isnan()):
            state_dict = state_dict | {key: alpha}
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        # In 16 bits, an optimiser's steps on alpha would be rounded away.
        alphas = [t for t in (self.alpha, getattr(self, "log_alpha", None)) if torch.is_tensor(t)]
        kept_wide = alphas + [t.grad for t in alphas if t.is_leaf]

        def convert(tensor: Tensor) -> Tensor:
            result = fn(tensor)
            if result.dtype.itemsize < 4 and any(tensor is kept for kept in kept_wide):
                return tensor.to(result.device, torch.float32)
            if tensor is self._buffers.get("alpha") and result is not tensor:  # as for to_empty
                return result.fill_(math.nan) if tensor.is_meta else tensor.to(result)
            return result

        return nn.Module._apply(self, convert, recurse)

    def _depth_repr(self) -> str:
        alpha = "<tensor>" if isinstance(self.alpha, Tensor) else self.alpha
        return f"alpha={alpha}" + ("" if self.missing is None else f", missing={self.missing}")


class DepthAwareConv2d(_DepthAware, nn.Conv2d):
    """nn.Conv2d with each tap weighed by exp(-alpha * |depth at the centre - depth at the tap|).

    Call it as `layer(input, depth)`. `alpha` is per unit of depth, and the default suits indoor
    scenes in metres. With `learn_alpha` it is the starting value of the parameter `log_alpha`'s
    exponential. NaN, infinities and the value `missing` mark unknown depth, which gives weight 1.
    """

    log_alpha: nn.Parameter | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | tuple[int, int],
        stride: int | tuple[int, int] = 1,
        padding: int | tuple[int, int] | str = 0,
        dilation: int | tuple[int, int] = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: Literal["zeros", "reflect", "replicate", "circular"] = "zeros",
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
        *,
        alpha: float | Tensor = DEFAULT_ALPHA,
        learn_alpha: bool = False,
        missing: float | None = None,
    ) -> None:
        window = conv_window(kernel_size, stride, padding, dilation)
        super().__init__(
            in_channels,
            out_channels,
            (window[0], window[1]),
            stride,
            padding,
            dilation,
            groups,
            bias,
            padding_mode,
            device,
            dtype,
        )
        self._init_depth(alpha, learn_alpha, missing)

    def _init_depth(self, alpha: float | Tensor, learn_alpha: bool, missing: float | None) -> None:
        if learn_alpha and isinstance(alpha, Tensor):
            alpha = alpha.detach().clone()
        self._set_depth_options(alpha, missing)
        self.learn_alpha = learn_alpha
        self.log_alpha = None
        if learn_alpha:
            if (not isinstance(alpha, Tensor) or alpha.is_cpu) and not alpha > 0:
                raise ValueError(f"daconv: learn_alpha needs alpha > 0, not {alpha}")
            # Of shape (1,), since FSDP cannot shard a scalar.
            wide = table_dtype(self.weight.dtype)
            self.log_alpha = nn.Parameter(self.weight.new_empty(1, dtype=wide))
            self._reset_log_alpha()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if getattr(self, "learn_alpha", False):  # nn.Conv2d calls this before it is set
            self._reset_log_alpha()

    @torch.no_grad()
    def _reset_log_alpha(self) -> None:
        assert self.log_alpha is not None
        if isinstance(self.alpha, Tensor):
            self.log_alpha.copy_(self.alpha.reshape(1)).log_()
        else:
            self.log_alpha.fill_(math.log(self.alpha))

    def current_alpha(self) -> float | Tensor:
        """The alpha that the next call will use."""
        log_alpha = self.log_alpha
        if log_alpha is None:
            return self.alpha
        return log_alpha.to(table_dtype(log_alpha.dtype)).exp()

    def forward(self, input: Tensor, depth: Tensor) -> Tensor:  # type: ignore[override]
        alpha = self.current_alpha()
        output = _conv2d(
            input,
            depth,
            member(self, "weight"),
            member(self, "bias"),
            self.stride,
            self.padding,
            self.dilation,
            self.groups,
            self.padding_mode,
            alpha,
            self.missing,
        )
        self.depth_check(depth, alpha, self.missing)
        return output

    def extra_repr(self) -> str:
        learned = ", learn_alpha=True" if self.learn_alpha else ""
        return f"{nn.Conv2d.extra_repr(self)}, {self._depth_repr()}{learned}"


class DepthAwareAvgPool2d(_DepthAware):
    """nn.AvgPool2d as a weighted mean, with the tap weights of `DepthAwareConv2d`."""

    def __init__(
        self,
        kernel_size: IntOrPair,
        stride: IntOrPair | None = None,
        padding: IntOrPair = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        *,
        alpha: float | Tensor = DEFAULT_ALPHA,
        missing: float | None = None,
    ) -> None:
        super().__init__()
        pool_window(kernel_size, stride, padding, ceil_mode)
        self.kernel_size = kernel_size
        self.stride = kernel_size if stride is None else stride
        self.padding = padding
        self.ceil_mode = ceil_mode
        self.count_include_pad = count_include_pad
        self._set_depth_options(alpha, missing)

    def forward(self, input: Tensor, depth: Tensor) -> Tensor:
        output = depth_aware_avg_pool2d(
            input,
            depth,
            self.kernel_size,
            self.stride,
            self.padding,
            self.ceil_mode,
            self.count_include_pad,
            alpha=self.alpha,
            missing=self.missing,
        )
        self.depth_check(depth, self.alpha, self.missing)
        return output

    def extra_repr(self) -> str:
        text = f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}"
        if self.ceil_mode:
            text += ", ceil_mode=True"
        if not self.count_include_pad:
            text += ", count_include_pad=False"
        return f"{text}, {self._depth_repr()}"


class DepthBias2d(_Checked):
    """Adds to a convolution's output a learned term for the shape of the surface under each window.

    Call it as `layer(conv(image), depth)`, and give it that convolution's output channels, kernel
    size, stride, padding and dilation. It starts as the identity. The parameter `weight` is
    multiplied by the buffer `gain`, one for each channel, which sets how fast the term learns.
    Depth may have any unit; zero, negative values, NaN, infinities and `missing` are unknown.
    """

    gain: Tensor
    _window: Window | None
    _new_check = SignCheck

    def __init__(
        self,
        channels: int,
        kernel_size: IntOrPair,
        stride: IntOrPair = 1,
        padding: IntOrPair | str = 0,
        dilation: IntOrPair = 1,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
        *,
        gain: float | Tensor = DEFAULT_GAIN,
        missing: float | None = None,
    ) -> None:
        super().__init__()
        window = conv_window(kernel_size, stride, padding, dilation)
        self.channels, self.kernel_size = checked_count("channels", channels), tuple(window[:2])
        self.stride, self.dilation = tuple(window[2:4]), tuple(window[4:6])
        self.padding = padding if isinstance(padding, str) else tuple(window[6:8])
        self.missing = checked_missing(missing)
        self.depth_check = self._new_check()
        shape = (channels, FEATURES, *self.kernel_size)
        self.weight = nn.Parameter(torch.empty(shape, device=device, dtype=dtype))
        self.register_buffer("gain", self.weight.new_empty(channels))
        self.first_gain = checked_gain(gain, channels)
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        self.weight.zero_()
        self.gain.copy_(torch.as_tensor(self.first_gain, dtype=torch.float64, device="cpu"))

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in _WINDOW_FIELDS:
            self._window = None

    def forward(self, input: Tensor, depth: Tensor) -> Tensor:
        options = self.stride, self.padding, self.dilation, self.missing
        output = _bias2d(input, depth, self.weight, self.gain, *options)
        self.depth_check(depth, self.missing)
        return output

    def add_to(self, output: Tensor, depth: Tensor) -> Tensor:
        """As a call, but quicker: it may overwrite `output`, which nothing else must need."""
        weight, gain = member(self, "weight"), member(self, "gain")
        if not suits_in_place(output, depth, weight, gain):
            return self.forward(output, depth)
        depth = depth.squeeze(1) if depth.dim() == 4 else depth
        if self._window is None:
            self._window = conv_window(*(getattr(self, name) for name in _WINDOW_FIELDS))
        output = add_depth_bias(output, depth, weight, gain, self.missing, self._window)
        if self.depth_check.pending:
            self.depth_check(depth, self.missing)
        return output

    def extra_repr(self) -> str:
        names = (*_WINDOW_FIELDS, "missing")
        options = (f"{n}={getattr(self, n)!r}" for n in names if getattr(self, n) is not None)
        return ", ".join([str(self.channels), *options])
