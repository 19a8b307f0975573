"""Seeded random cases, aimed at each kernel family."""

import dataclasses
import math
import random

import torch

from harness.bias_cases import BiasCase
from harness.cases import DIFFERENTIABLE, DTYPES, LAYOUTS, Case
from harness.local_cases import LocalCase, TransposedCase

TILE_CHANNELS = (8, 16, 24, 32, 48, 64, 64, 64, 72, 96, 100, 128, 128, 192, 200, 256, 320)
ODD_CHANNELS = (1, 2, 3, 5, 7, 9, 13, 19, 33, 65, 130)
# Limits on a case: pixels, the definition's column elements, and multiplications.
LIMITS = {"cpu": (3_000, 1e6, 3e7), "cuda": (50_000, 2e7, 4e9)}


def draw_channels(rng, family):
    """Input channels, output channels and groups."""

    def any_count():
        return rng.choice(TILE_CHANNELS if rng.random() < 0.75 else ODD_CHANNELS)

    if family == "stem":
        return rng.randint(1, 4), any_count(), 1
    if family in ("depthwise", "band"):
        return (any_count(),) * 3
    if rng.random() < 0.65:
        return any_count(), any_count(), 1
    if rng.random() < 0.5:  # narrow groups and channel multipliers
        groups, width = rng.choice([2, 3, 8, 20, 32, 67]), rng.choice([1, 1, 2, 3, 4, 4, 6])
        return groups * width, groups * rng.choice([2, 3, width, width, 2 * width]), groups
    widths = (8, 8, 12, 16, 24, 32, 64, 72)
    groups, width = rng.choice([2, 2, 3, 4, 16]), rng.choice(widths)
    return groups * width, groups * rng.choice([width, rng.choice(widths)]), groups


def draw_pair(rng, choices):
    first = rng.choice(choices)
    return (first, first if rng.random() < 0.7 else rng.choice(choices))


def draw_window(rng, op):
    kernel = draw_pair(rng, [1, 2, 3, 3, 3, 3, 3, 4, 5, 7, 7] + [11] * (rng.random() < 0.3))
    stride = draw_pair(rng, [1, 1, 1, 1, 1, 2, 2, 2, 3, 4])
    if op == "pool":
        return {
            "kernel": kernel,
            "stride": stride,
            "padding": tuple(rng.randint(0, k // 2) for k in kernel),
            "ceil_mode": rng.random() < 0.5,
            "count_include_pad": rng.random() < 0.5,
        }
    dilation = draw_pair(rng, [1] * 8 + [2, 2, 3] + [12] * (max(kernel) <= 3))
    centred = tuple(d * (k - 1) // 2 for k, d in zip(kernel, dilation, strict=True))
    anything = tuple(rng.randint(0, 2 * pad + 2) for pad in centred)
    named = "same" if stride == (1, 1) else "valid"
    padding = rng.choice([centred, centred, centred, anything, anything, 0, named])
    return {"kernel": kernel, "stride": stride, "padding": padding, "dilation": dilation}


def draw_shape(rng, case):
    """Batch and image size, from one output pixel up to the device's limits."""
    window, channels = case.window, case.shape[1]
    most_pixels, most_columns, most_products = LIMITS[case.device]
    most = min(
        most_pixels,
        most_columns / (channels * window.footprint),
        most_products / math.prod(case.weight_shape),
    )
    pixels = max(most, 1) ** (rng.random() ** 0.35)  # mostly near the limit
    batch = min(rng.choice([1, 1, 2, 2, 3, 5, 33]), math.ceil(pixels))
    rows = (pixels / batch) ** rng.choice([0.5, 0.5, rng.random(), rng.random()])
    left, right, top, bottom = window.padding
    size = [
        max((math.ceil(out) - 1) * step + span - pads + rng.randrange(step), 1)
        for out, step, span, pads in zip(
            (rows, pixels / batch / rows),
            window.stride,
            window.spans,
            (top + bottom, left + right),
            strict=True,
        )
    ]
    if rng.random() < 0.25:  # rows that allow vector loads
        size[1] += -size[1] % 8
    return (batch, channels, *size)


def draw_case(seed, device, family):
    """A case of the kind that `family` serves. It does not force the family."""
    rng = random.Random(f"{family} {seed}")
    op = rng.choice(["conv", "conv", "weighted"] + ["pool"] * (family == "depthwise"))
    op = "pool" if family == "band" else op
    in_channels, out_channels, groups = draw_channels(rng, family)
    on_tensor_cores = device == "cuda" and family in ("stem", "sm90", "sm80")
    dtype = rng.choice(DTYPES[1:] if on_tensor_cores else DTYPES)

    def layout(odd_share):
        return rng.choice(list(LAYOUTS) if rng.random() < odd_share else ["nchw", "nhwc"])

    some = tuple(name for name in DIFFERENTIABLE[op] if rng.random() < 0.5)
    case = Case(
        op=op,
        device=device,
        dtype=dtype,
        tf32=dtype == torch.float32 and (on_tensor_cores or rng.random() < 0.3),
        shape=(1, in_channels, 1, 1),
        layout=layout(0.3),
        grad_layout=layout(0.5) if rng.random() < 0.3 else None,
        table_layout=layout(1) if rng.random() < 0.2 else "nchw",
        offset=rng.choice([0] * 12 + [1, 2, 3, 4]),
        wanted=rng.choice([None, None, ("input", "weight", "bias"), some, some]),
        seed=seed,
        **draw_window(rng, op),
    )
    if op != "pool":
        bias = rng.random() < 0.7
        case = case.but(
            out_channels=out_channels, groups=groups, bias=bias, weight_layout=layout(0.15)
        )
    if op == "weighted":
        case = case.but(whole=rng.random() < 0.6)
    else:
        case = case.but(
            alpha=rng.choice([0.0, 0.5, 0.5, 8.3, 8.3, 8.3, 15.0]),
            missing=rng.choice([None, None, 0.0, -1.0]),
            holes=rng.choice([0.0, 0.0, 0.1, 0.5]),
        )
    return case.but(shape=draw_shape(rng, case))


def draw_bias_case(seed, device):
    """A dense case's window, sizes and layouts."""
    rng, dense = random.Random(f"bias {seed}"), draw_case(seed, device, "sm90")
    dtype = rng.choice(DTYPES + DTYPES[1:])
    return BiasCase(**dataclasses.asdict(dense)).but(
        op="bias",
        dtype=dtype,
        tf32=dtype == torch.float32 and rng.random() < 0.6,
        whole=False,
        holes=rng.choice([0.0, 0.1, 0.5]),
        missing=rng.choice([None, None, 0.0, 7.0]),
        wanted=rng.choice([None, None, ("input", "weight"), ("depth",), ()]),
        wide_weight=rng.random() < 0.5,
        in_place=rng.random() < 0.5,
        depth_step=rng.choice([1, 1, 2, 3]),
    )


def draw_local_case(seed, device):
    """On a GPU, each family is forced in a third of the cases."""
    rng, dense = random.Random(f"local {seed}"), draw_case(seed, device, "sm90")
    groups = rng.choice([1, 1, 1, 2, 3, 4, 9])
    channels = groups * rng.choice([1, 1, 2, 3, 4, 8, 8, 16, 16, 20, 24, 32, 40, 64, 72])
    op = rng.choice(["filter", "filter", "dot"])
    case = LocalCase(**dataclasses.asdict(dense)).but(
        op=op,
        dtype=rng.choice(DTYPES + DTYPES[2:]),
        tf32=False,
        family=rng.choice([None, "depthwise", "band"]) if device != "cpu" else None,
        shape=(1, channels, 1, 1),
        groups=groups,
        whole=rng.random() < 0.3,
        table_layout=rng.choice(["nchw", "nchw", "nhwc", rng.choice(list(LAYOUTS))]),
        wide_table=rng.random() < 0.3,
        wanted=rng.choice([None, None, ("input",), ("taps", "query")]),
    )
    if rng.random() < 0.4:
        case = case.but(stride=1, dilation=1, upsample=rng.choice([1, 2, 2, 3, 4, 8]))
        case = case.but(padding=rng.choice(["same", "same", 0, (1, 2)]))
    # The limits count every fine pixel's channels.
    batch, _, *size = draw_shape(rng, case.but(shape=(1, channels * case.upsample**2, 1, 1)))
    case = case.but(shape=(batch, channels, *size))
    if rng.random() < 0.2 and max(case.window.padding) < min(size):
        case = case.but(padding_mode=rng.choice(["reflect", "replicate", "circular"]), whole=False)
    return case


def draw_transposed_case(seed, device, family):
    rng, conv = random.Random(f"transposed {seed}"), draw_case(seed, device, family)
    case = TransposedCase(**dataclasses.asdict(conv)).but(op="transposed", wanted=None)
    if conv.op == "pool":
        case = case.but(out_channels=conv.shape[1], groups=conv.shape[1], ceil_mode=False)
    left, _, top, _ = case.window.padding
    size = (max(size, span) for size, span in zip(case.shape[2:], case.window.spans, strict=True))
    case = case.but(padding=(top, left), shape=(*case.shape[:2], *size))
    window = case.window
    axes = zip(window.out, window.stride, window.dilation, case.output_padding, strict=True)
    dropped = (
        int(out > 1 and extra + step < gap and rng.random() < 0.5) for out, step, gap, extra in axes
    )
    return case.but(dropped=tuple(dropped), family=family if device != "cpu" else None)


def draw_served_case(seed, family, attempts=40):
    """A GPU case that forces `family`, and really runs on it."""
    for attempt in range(attempts):
        case = draw_case(seed * attempts + attempt, "cuda", family).but(family=family)
        if case.served_by() == family:
            return case
    raise AssertionError(f"none of {attempts} cases reaches {family}; the last was {case}")
