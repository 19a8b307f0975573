"""What the operators compute, in float64 and plain PyTorch. It shares no code with daconv.

Arguments are those of the public functions, batched, of any floating dtype and on any device.
Results are float64, and autograd gives their gradients.
"""

import math

import torch
import torch.nn.functional as F


def pair(value):
    return (value, value) if isinstance(value, int) else tuple(value)


class Window:
    """A kernel's walk over an image of `size`."""

    def __init__(self, size, kernel_size, stride=1, padding=0, dilation=1, ceil_mode=False):
        self.kernel, self.stride, self.dilation = pair(kernel_size), pair(stride), pair(dilation)
        self.spans = [d * (k - 1) + 1 for k, d in zip(self.kernel, self.dilation, strict=True)]
        if padding == "same":
            before, after = [(s - 1) // 2 for s in self.spans], [s // 2 for s in self.spans]
        else:
            before = after = pair(0 if padding == "valid" else padding)
        self.padding = (before[1], after[1], before[0], after[0])  # in F.pad's order
        self.out, overhang = [], []
        for axis, step in enumerate(self.stride):
            room = size[axis] + before[axis] + after[axis] - self.spans[axis]
            last = math.ceil(room / step) if ceil_mode else room // step
            if ceil_mode and last * step >= size[axis] + before[axis]:
                last -= 1
            self.out.append(last + 1)
            overhang.append(max(last * step - room, 0))
        self.overhang = (0, overhang[1], 0, overhang[0])

    def pick(self, image, padding, beyond, rows, columns):
        """These rows and columns of every window, as (N, C, places, H_out, W_out)."""
        image = F.pad(image, self.padding, value=padding)
        if any(self.overhang):
            image = F.pad(image, self.overhang, value=beyond)
        image = image.unfold(2, self.spans[0], self.stride[0])[:, :, : self.out[0], :, rows]
        image = image.unfold(3, self.spans[1], self.stride[1])[:, :, :, : self.out[1], :, columns]
        return image.permute(0, 1, 4, 5, 2, 3).flatten(2, 3)

    def taps(self, image, padding=0.0, beyond=None):
        """(N, C, H, W) to (N, C, taps, H_out, W_out), given the values outside the image."""
        places = (slice(None, None, step) for step in self.dilation)
        return self.pick(image, padding, padding if beyond is None else beyond, *places)

    def centres(self, image, padding=0.0):
        """(N, C, H, W) to (N, C, 1, H_out, W_out)."""
        places = (slice((span - 1) // 2, (span + 1) // 2) for span in self.spans)
        return self.pick(image, padding, padding, *places)

    @property
    def footprint(self):
        """Elements that `taps` and its gradient hold, for each channel and output pixel."""
        return max(self.kernel[0] * self.spans[1], math.prod(self.stride))


def distances(depth, window, missing=None):
    """|centre - tap| as (N, taps, H_out, W_out), and 0 where either is unknown."""
    depth = depth.unsqueeze(1) if depth.dim() == 3 else depth
    known = depth.isfinite() if missing is None else depth.isfinite() & (depth != missing)
    depth, known = torch.where(known, depth.double(), 0.0), known.double()
    gaps = (window.centres(depth) - window.taps(depth)).abs()
    return (gaps * window.centres(known) * window.taps(known))[:, 0]


def decay(gaps, alpha):
    return torch.exp(-(alpha.double().reshape(()) if torch.is_tensor(alpha) else alpha) * gaps)


def similarity(depth, kernel_size, stride=1, padding=0, dilation=1, *, alpha=8.3, missing=None):
    window = Window(depth.shape[-2:], kernel_size, stride, padding, dilation)
    return decay(distances(depth, window, missing), alpha)


def weighted_sum(input, tap_weights, weight, bias, window, groups):
    """Without a weight, each channel is summed over its taps."""
    columns = window.taps(input.double()) * tap_weights.double().unsqueeze(1)
    if weight is None:
        return columns.sum(2)
    filters = weight.double().flatten(1).unflatten(0, (groups, -1))
    columns = columns.flatten(3).flatten(1, 2).unflatten(1, (groups, filters.shape[2]))
    output = torch.einsum("gok,ngkp->ngop", filters, columns).flatten(1, 2)
    if bias is not None:
        output = output + bias.double().unsqueeze(1)
    return output.unflatten(2, window.out)


def weighted_conv(input, tap_weights, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    window = Window(input.shape[2:], weight.shape[2:], stride, padding, dilation)
    return weighted_sum(input, tap_weights, weight, bias, window, groups)


def conv(
    input,
    depth,
    weight,
    bias=None,
    stride=1,
    padding=0,
    dilation=1,
    groups=1,
    *,
    alpha=8.3,
    missing=None,
    padding_mode="zeros",
):
    if padding_mode != "zeros":
        pads = Window(input.shape[2:], weight.shape[2:], stride, padding, dilation).padding
        input, depth = (F.pad(image, pads, padding_mode) for image in (input, depth))
        padding = 0
    taps = similarity(
        depth, weight.shape[2:], stride, padding, dilation, alpha=alpha, missing=missing
    )
    return weighted_conv(input, taps, weight, bias, stride, padding, dilation, groups)


def pooling_shares(taps, size, window, count_include_pad):
    """The tap weights, divided by their sum over the taps that count."""
    counted = window.taps(taps.new_ones(1, 1, *size), float(count_include_pad), beyond=0.0)
    taps = taps * counted[:, 0]
    return taps / taps.sum(1, keepdim=True)


def pool(
    input,
    depth,
    kernel_size,
    stride=None,
    padding=0,
    ceil_mode=False,
    count_include_pad=True,
    *,
    alpha=8.3,
    missing=None,
):
    size = input.shape[2:]
    window = Window(size, kernel_size, stride or kernel_size, padding, 1, ceil_mode)
    taps = decay(distances(depth, window, missing), alpha)
    shares = pooling_shares(taps, size, window, count_include_pad)
    return weighted_sum(input, shares, None, None, window, input.shape[1])


def log_steps(depth, window, missing=None):
    """log(tap) - log(centre) as (N, taps, H_out, W_out), and 0 where either is unknown."""
    depth = depth.unsqueeze(1) if depth.dim() == 3 else depth
    known = depth.isfinite() & (depth > 0) & (depth != (math.nan if missing is None else missing))
    depth, known = torch.where(known, depth.double(), 1.0), known.double()
    taps, centres = window.taps(depth, 1.0), window.centres(depth, 1.0)
    steps = ((taps - centres) / centres).log1p()  # exact for small steps too
    return torch.where(window.centres(known) * window.taps(known) > 0, steps, 0.0)[:, 0]


def bias_features(steps):
    """(N, 4, taps, H_out, W_out)."""
    kinds = [(5, -1), (5, 1), (40, -1), (40, 1)]
    powers = torch.stack([-rate * (side * steps).relu() for rate, side in kinds], 1)
    # expm1 is exact for small steps, but its derivative is not for large ones.
    return torch.where(powers > -1, -powers.expm1(), 1 - powers.exp())


def feature_sum(features, weight):
    return torch.einsum("obt,nbthw->nohw", weight.double().flatten(2), features)


def depth_bias(input, depth, weight, stride=1, padding=0, dilation=1, *, missing=None):
    window = Window(depth.shape[-2:], weight.shape[2:], stride, padding, dilation)
    return input.double() + feature_sum(bias_features(log_steps(depth, window, missing)), weight)


def local_windows(image, window, groups, upsample, padding_mode):
    """(N, groups, channels of one, taps, rows, columns), with a window for each fine pixel."""
    image = image.double()
    if padding_mode != "zeros":
        image = F.pad(image, window.padding, padding_mode)
        window = Window(image.shape[2:], window.kernel, window.stride, 0, window.dilation)
    rows, columns = (
        torch.arange(n * upsample, device=image.device) // upsample for n in window.out
    )
    return window.taps(image)[..., rows, :][..., columns].unflatten(1, (groups, -1))


def local_filter(
    input,
    filters,
    kernel_size,
    stride=1,
    padding="same",
    dilation=1,
    *,
    upsample=1,
    padding_mode="zeros",
):
    window = Window(input.shape[2:], kernel_size, stride, padding, dilation)
    windows = local_windows(input, window, filters.shape[1], upsample, padding_mode)
    return (windows * filters.double().unsqueeze(2)).sum(3).flatten(1, 2)


def local_dot(
    query,
    key,
    kernel_size,
    stride=1,
    padding="same",
    dilation=1,
    *,
    groups=1,
    upsample=1,
    padding_mode="zeros",
):
    window = Window(key.shape[2:], kernel_size, stride, padding, dilation)
    windows = local_windows(key, window, groups, upsample, padding_mode)
    return (windows * query.double().unflatten(1, (groups, -1)).unsqueeze(3)).sum(2)


def weighted_conv_transpose(
    input,
    tap_weights,
    weight,
    bias=None,
    stride=1,
    padding=0,
    output_padding=0,
    dilation=1,
    groups=1,
):
    """Tap by tap, each pixel's share is moved to its place on a canvas, which is then cropped."""
    (sy, sx), (py, px), (ey, ex), (dy, dx) = map(pair, (stride, padding, output_padding, dilation))
    (batch, _, height, width), (kh, kw) = input.shape, weight.shape[2:]
    filters = weight.double().flatten(2).unflatten(0, (groups, -1))
    sent = torch.einsum("ngiyx,giot->ngotyx", input.double().unflatten(1, (groups, -1)), filters)
    sent = sent.flatten(1, 2) * tap_weights.double().unsqueeze(1)
    rows = torch.arange(kh)[:, None, None, None] * dy + torch.arange(height)[:, None] * sy
    columns = torch.arange(kw)[:, None, None] * dx + torch.arange(width) * sx
    size = int(rows.max()) + 1 + ey, int(columns.max()) + 1 + ex
    places = (rows * size[1] + columns).flatten().to(input.device)
    canvas = sent.new_zeros(batch, sent.shape[1], math.prod(size))
    canvas = canvas.index_add(2, places, sent.flatten(2)).unflatten(2, size)
    output = canvas[..., py : size[0] - py, px : size[1] - px]
    return output if bias is None else output + bias.double()[:, None, None]


def mismatch(name, actual, expected, tolerance):
    """Says which elements are further off than `tolerance`, or returns None if none is.

    Where `expected` is NaN or infinite, `actual` has to be one of those too.
    """
    if actual.shape != expected.shape:
        return f"{name} has shape {tuple(actual.shape)}, not {tuple(expected.shape)}"
    actual, expected = torch.atleast_1d(actual.detach(), expected.detach())
    error = (actual - expected.double()).abs_()
    wrong = ~torch.where(expected.isfinite(), error <= tolerance, ~actual.isfinite())
    if not wrong.any():
        return None

    tolerance = torch.as_tensor(tolerance, dtype=torch.float64, device=error.device)
    excess = torch.where(wrong, (error / tolerance).nan_to_num(math.inf), 0.0)

    def element(flat):
        index = tuple(int(i) for i in torch.unravel_index(flat.cpu(), wrong.shape))
        return (
            f"{index}: {actual[index].item():.6g} for {expected[index].item():.6g}"
            f" +- {tolerance.expand_as(error)[index].item():.2g}"
        )

    axes = [
        runs(wrong.movedim(axis, 0).reshape(size, -1).any(1).nonzero()[:, 0].tolist())
        for axis, size in enumerate(wrong.shape)
    ]
    return (
        f"{name} {tuple(wrong.shape)}: {int(wrong.sum())} of {wrong.numel()} wrong"
        f" ({int((wrong & ~actual.isfinite()).sum())} not finite), within [{' | '.join(axes)}];"
        f" first {element(wrong.flatten().byte().argmax())}; worst {element(excess.argmax())}"
    )


def runs(indices, limit=5):
    """[0, 1, 2, 7] reads "0-2,7"."""
    present = set(indices)
    starts = [i for i in indices if i - 1 not in present]
    ends = [i for i in indices if i + 1 not in present]
    parts = [str(a) if a == b else f"{a}-{b}" for a, b in zip(starts, ends, strict=True)]
    return ",".join(parts if len(parts) <= limit else [*parts[: limit - 1], "...", parts[-1]])


def assert_matches(actual, expected, tolerance, name="result"):
    """`tolerance` is absolute: one number, or one for each element."""
    problem = mismatch(name, actual, expected, tolerance)
    assert problem is None, problem
