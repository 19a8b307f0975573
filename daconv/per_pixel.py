"""The operators whose filters differ from pixel to pixel. docs/custom-layers.md has recipes."""

from torch import Tensor

from daconv._ops import local, transposed
from daconv._ops.arguments import (
    batched_input,
    check_device,
    check_float,
    check_is_tensor,
    check_shape,
    checked_count,
)
from daconv._ops.window import IntOrPair, Window, conv_window, pair

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


def local_filter2d(
    input: Tensor,
    filters: Tensor,
    kernel_size: IntOrPair,
    stride: IntOrPair = 1,
    padding: IntOrPair | str = "same",
    dilation: IntOrPair = 1,
    *,
    upsample: int = 1,
    padding_mode: str = "zeros",
) -> Tensor:
    """Applies each output pixel's own filter to the window under it, in every channel of a group.

    `filters` is (N, G, kh * kw, H_out * upsample, W_out * upsample), taps row by row, with any
    strides. G divides the channels. Each window serves `upsample` by `upsample` output pixels.
    """
    batch = batched_input(input)
    window = _local_window(batch, kernel_size, stride, padding, dilation, upsample, padding_mode)
    table = _batched_like("filters", filters, input, 5)
    size = local.Local(window, upsample).size(batch)
    groups = table.size(1) if table.dim() == 5 else 0
    wanted = (batch.size(0), groups, window[0] * window[1], *size)
    if table.shape != wanted or groups < 1 or batch.size(1) % groups != 0:
        raise ValueError(
            f"daconv: filters must have shape ({wanted[0]}, G, {wanted[2]}, {size[0]}, {size[1]}), "
            f"where G divides the channels of input {tuple(input.shape)}, "
            f"not {tuple(filters.shape)}"
        )
    output = local.local_filter2d(batch, table, window, upsample, padding_mode)
    return output if batch is input else output.squeeze(0)


def local_dot2d(
    query: Tensor,
    key: Tensor,
    kernel_size: IntOrPair,
    stride: IntOrPair = 1,
    padding: IntOrPair | str = "same",
    dilation: IntOrPair = 1,
    *,
    groups: int = 1,
    upsample: int = 1,
    padding_mode: str = "zeros",
) -> Tensor:
    """Each pixel of `query` times each tap of its window in `key`, summed over a group's channels.

    `query` is (N, C, H_out * upsample, W_out * upsample). The result has the shape of
    `local_filter2d`'s filters, with G = `groups`.
    """
    batch = batched_input(key, "key")
    window = _local_window(batch, kernel_size, stride, padding, dilation, upsample, padding_mode)
    checked_count("groups", groups)
    if batch.size(1) % groups != 0:
        raise ValueError(f"daconv: groups={groups} must divide the {batch.size(1)} channels of key")
    queries = _batched_like("query", query, key, 4)
    shape = (*batch.shape[:2], *local.Local(window, upsample).size(batch))
    check_shape("query", query, shape if queries is query else shape[1:])
    dots = local.local_dot2d(queries, batch, window, groups, upsample, padding_mode)
    return dots if batch is key else dots.squeeze(0)


def weighted_conv_transpose2d(
    input: Tensor,
    tap_weights: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: IntOrPair = 1,
    padding: IntOrPair = 0,
    output_padding: IntOrPair = 0,
    dilation: IntOrPair = 1,
    groups: int = 1,
) -> Tensor:
    """F.conv_transpose2d with what each input pixel sends through each tap multiplied by its entry
    in `tap_weights`, which is (N, kh * kw, H_in, W_in). It is the adjoint of `weighted_conv2d`."""
    batch = batched_input(input)
    _check_transposed_filter(batch, weight, bias, groups)
    window = conv_window(weight.shape[2:], stride, pair("padding", padding, 0), dilation)
    extra = pair("output_padding", output_padding, 0)
    if extra[0] >= max(window[2], window[4]) or extra[1] >= max(window[3], window[5]):
        raise ValueError(
            f"daconv: output_padding={output_padding!r} must be less than stride={stride!r} or "
            f"dilation={dilation!r}"
        )
    height, width = transposed.transposed_size(window, batch.shape, extra)
    if height < 1 or width < 1:
        raise ValueError(
            f"daconv: padding={padding!r} leaves no output for input of shape {tuple(input.shape)}"
        )
    taps = _batched_like("tap_weights", tap_weights, input, 4)
    shape = (batch.size(0), window[0] * window[1], *batch.shape[2:])
    check_shape("tap_weights", tap_weights, shape if taps is tap_weights else shape[1:])
    output = transposed.weighted_conv_transpose2d(batch, taps, weight, bias, window, extra, groups)
    return output if batch is input else output.squeeze(0)


def _batched_like(name: str, tensor: Tensor, image: Tensor, rank: int) -> Tensor:
    """Beside an unbatched image, the tensor may lack its batch axis too."""
    check_is_tensor(name, tensor)
    check_float(name, tensor)
    check_device(name, tensor, image)
    return tensor.unsqueeze(0) if image.dim() == 3 and tensor.dim() != rank else tensor


def _local_window(
    image: Tensor,
    kernel_size: IntOrPair,
    stride: IntOrPair,
    padding: IntOrPair | str,
    dilation: IntOrPair,
    upsample: int,
    padding_mode: str,
) -> Window:
    window = conv_window(kernel_size, stride, padding, dilation)
    checked_count("upsample", upsample)
    if upsample > 1 and max(window[2:6]) > 1:
        raise ValueError(
            f"daconv: upsample={upsample} cannot be combined with stride={stride!r} and "
            f"dilation={dilation!r}: both must be 1"
        )
    if padding_mode not in _PADDING_MODES:
        raise ValueError(
            f"daconv: padding_mode must be one of {_PADDING_MODES}, not {padding_mode!r}"
        )
    if padding_mode in ("reflect", "circular"):
        spare = int(padding_mode == "reflect")
        if window[8] + spare > image.size(2) or window[9] + spare > image.size(3):
            raise ValueError(
                f"daconv: an image of shape {tuple(image.shape)} is too small for {padding_mode} "
                f"padding of {tuple(window[8:10])}"
            )
    return window


def _check_transposed_filter(
    input: Tensor, weight: Tensor, bias: Tensor | None, groups: int
) -> None:
    check_is_tensor("weight", weight)
    check_device("weight", weight, input)
    checked_count("groups", groups)
    channels = input.size(1)
    if weight.dim() != 4 or weight.size(0) != channels or weight.size(1) == 0:
        raise ValueError(
            f"daconv: weight must have shape ({channels}, out_channels / groups, kh, kw) for input "
            f"of shape {tuple(input.shape)}, not {tuple(weight.shape)}"
        )
    if channels % groups != 0:
        raise ValueError(f"daconv: groups={groups} must divide the {channels} channels of input")
    if bias is not None:
        check_is_tensor("bias", bias)
        check_device("bias", bias, input)
        check_shape("bias", bias, (weight.size(1) * groups,))
