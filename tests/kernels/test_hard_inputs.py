"""Kinds of input on which similar operators have failed their users."""

import math

import pytest
import torch
import torch.nn.functional as F

import daconv
from harness import definition
from harness.cases import DTYPES, FAMILIES, LAYOUTS, Case
from harness.differential import check, check_all, expectations
from support.draws import draw_case


@pytest.fixture(params=["conv", "pool"])
def case(request, device):
    return Case(request.param, device)


@pytest.mark.parametrize("alpha", [0.0, 0.5, 8.3])
def test_alpha_is_used_as_given(case, alpha):
    as_tensor = case.but(alpha=alpha)
    check_all([as_tensor, as_tensor.but(wanted=("input", "depth"))])


def test_a_batch_equals_its_single_calls(case):
    case = case.but(shape=(3, 4, 9, 11), wanted=("input", "depth"))
    tensors = case.tensors()
    batched = ("input", "depth", "grad_output")
    singles = [case.run(tensors | {n: tensors[n][i : i + 1] for n in batched}) for i in range(3)]
    for name, result in case.run(tensors).items():
        torch.testing.assert_close(result, torch.cat([single[name] for single in singles]))


@pytest.mark.parametrize("batch", [0, 33, 504])
def test_any_batch(case, batch):
    check_all(case.but(shape=(batch, 4, 9, 11), dtype=dtype) for dtype in DTYPES[1:3])


@pytest.mark.parametrize(
    "shape", [(70_000, 8, 1, 2), (1, 8, 70_000, 1), (1, 8, 1, 70_000)], ids=str
)
def test_an_axis_longer_than_a_grid_allows(case, shape):
    """Two of a CUDA grid's three axes end at 65,535."""
    case = case.but(shape=shape, out_channels=8)
    check_all([case, case.but(dtype=torch.bfloat16, layout="nhwc")])


def test_more_channels_than_a_grid_allows(case):
    case = case.but(shape=(1, 70_000, 2, 3), out_channels=70_000, groups=70_000)
    check_all([case, case.but(dtype=torch.bfloat16, layout="nhwc")])


@pytest.mark.parametrize(
    ("name", "shape"),
    [("weight", (6, 4, 3)), ("depth", (2, 1, 4, 5)), ("depth", (2, 3, 9, 11))],
    ids=str,
)
def test_a_wrong_shape_is_named(device, name, shape):
    case = Case(device=device)
    with pytest.raises(ValueError, match=", ".join(map(str, shape))):
        case.forward(case.tensors() | {name: torch.ones(shape, device=device)})


def test_integer_depth_is_refused_with_advice(case):
    millimetres = torch.full((2, 1, 9, 11), 2000, dtype=torch.uint16).to(case.device)
    with pytest.raises((TypeError, ValueError), match="metres"):
        case.forward(case.tensors() | {"depth": millimetres})


def test_depth_that_is_not_finite(case):
    tensors = case.tensors()
    tensors["depth"][0, 0, 4, 4:7] = torch.tensor([math.nan, math.inf, -math.inf])
    results = case.run(tensors)
    assert all(result.isfinite().all() for result in results.values())
    assert not results["depth"][0, 0, 4, 4:7].any()
    check(case, tensors, results)


@pytest.mark.parametrize("holes", [0.3, 1.0])
@pytest.mark.parametrize("missing", [0.0, None])
def test_zeros_are_holes_only_when_marked_so(case, holes, missing):
    case = case.but(alpha=2.0, missing=missing)
    check(case, case.but(holes=holes, missing=0.0).tensors())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_depth_keeps_its_precision_under_autocast(device, dtype):
    case = Case("conv", device, dtype, alpha=50.0, wanted=())
    tensors = case.tensors()
    tensors["depth"] = 40 + 0.03 * torch.rand_like(tensors["depth"])  # flat in 16 bits
    with torch.autocast(device, dtype):
        results = case.run(tensors | {name: tensors[name].float() for name in ("weight", "bias")})
    check(case, tensors, results)


@pytest.mark.parametrize(("channels", "groups"), [(4, 2), (4, 4), (1280, 80)])
def test_groups(device, channels, groups):
    case = Case(device=device, shape=(2, channels, 9, 11), out_channels=channels, groups=groups)
    check_all([case, case.but(tf32=True), case.but(dtype=torch.bfloat16, layout="nhwc")])


DEPTHWISE = {"shape": (2, 8, 20, 23), "out_channels": 8, "groups": 8}
EXTREMES = {
    "depthwise_31": Case(kernel=31, padding=15, **DEPTHWISE),
    "depthwise_far": Case(dilation=(70, 2), padding=(70, 2), **DEPTHWISE),
    "depthwise_times_40": Case(**DEPTHWISE | {"out_channels": 320}),
    "pool_15": Case("pool", shape=(1, 3, 30, 41), kernel=15, padding=7),
    "pool_global": Case("pool", shape=(2, 16, 60, 80), kernel=(60, 80), padding=0),
    "pool_sparse": Case("pool", shape=(2, 16, 90, 170), kernel=2, stride=40, ceil_mode=True),
    "patches_32": Case(shape=(2, 3, 64, 100), out_channels=96, kernel=32, stride=32, padding=0),
    "stem_far": Case(shape=(1, 3, 50, 210), out_channels=16, dilation=100, padding=100),
    "stem_to_1100": Case(shape=(1, 4, 9, 11), out_channels=1100),
    "dense_17": Case(shape=(1, 16, 18, 21), out_channels=16, kernel=17, padding=8),
    "dense_row": Case(shape=(1, 16, 2, 400), out_channels=16, kernel=(1, 301), padding=(0, 9)),
    "dense_far": Case(shape=(1, 16, 3, 700), out_channels=16, dilation=(1, 300), padding=(1, 300)),
    "dense_sparse": Case(shape=(2, 16, 60, 75), out_channels=16, stride=17),
    "mostly_padding": Case(shape=(2, 16, 2, 3), out_channels=16, padding=(20, 70)),
    "one_pixel": Case(shape=(1, 2048, 1, 1), out_channels=72),
}


@pytest.mark.parametrize("name", EXTREMES)
def test_windows_that_fit_no_tile(device, name):
    case = EXTREMES[name].but(device=device)
    narrow = case.but(dtype=torch.bfloat16, layout="nhwc")
    check_all([case.but(tf32=True), narrow] + [narrow.but(family="sm80")] * (device != "cpu"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"shape": (1, 512, 40, 53), "padding": 12, "dilation": 12},
        {"shape": (1, 128, 248, 456), "stride": 2},
    ],
    ids=["far_taps", "wide_strided"],
)
def test_large_maps(device, options):
    case = Case(device=device, **options)
    others = [
        case.but(tf32=True),
        case.but(dtype=torch.bfloat16, layout="nhwc", out_channels=64),
        case.but(dtype=torch.float64, groups=2),
    ]
    check_all([case] if device == "cpu" else [case, *others])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_any_strides(case, dtype):
    case = case.but(dtype=dtype, shape=(2, 16, 9, 11), out_channels=16)
    check_all(
        case.but(layout=layout, weight_layout=layout, table_layout=layout, offset=offset)
        for layout in LAYOUTS
        for offset in (0, 1)
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", ["input", "depth", "grad_output"])
def test_expanded_tensors(case, dtype, name):
    """`output.sum().backward()` sends a gradient whose strides are all 0."""
    case = case.but(dtype=dtype, shape=(2, 16, 9, 11), out_channels=16, wanted=("input", "weight"))
    tensors = case.tensors()
    for source in (tensors[name][:1], tensors[name][:1, :1, :1, :1]):
        expanded = tensors | {name: source.expand_as(tensors[name])}
        results = case.run(expanded)
        expected = expectations(case, expanded)
        for key, result in results.items():
            value, tolerance = expected[key]
            # Equal terms make equal rounding errors, which add up instead of cancelling.
            definition.assert_matches(result, value, 4 * tolerance, key)


@pytest.mark.parametrize("family", FAMILIES)
def test_flat_depth_gives_pytorchs_layers(device, family):
    for seed in range(20):
        case = draw_case(seed, "cpu", family)
        if case.op == "weighted":
            continue
        case = case.but(device=device, dtype=torch.float64, offset=0)
        tensors = case.tensors()
        tensors["depth"].fill_(3.0)
        if case.op == "conv":
            options = (case.stride, case.padding, case.dilation, case.groups)
            plain = F.conv2d(tensors["input"], tensors["weight"], tensors.get("bias"), *options)
        else:
            options = (case.stride, case.padding, case.ceil_mode, case.count_include_pad)
            plain = F.avg_pool2d(tensors["input"], case.kernel, *options)
        definition.assert_matches(case.forward(tensors), plain, 1e-11, repr(case))


@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
def test_similarity_table(device, dtype):
    for seed in range(40):
        case = draw_case(seed, "cpu", "stem").but(op="conv", device=device, dtype=dtype, holes=0.2)
        arguments = (case.tensors()["depth"], case.kernel, case.stride, case.padding, case.dilation)
        options = {"alpha": case.alpha, "missing": case.missing}
        expected = definition.similarity(*arguments, **options)
        table = daconv.depth_similarity(*arguments, **options)
        assert table.dtype == dtype
        tolerance = 64 * torch.finfo(dtype).eps * expected
        definition.assert_matches(table, expected, tolerance, repr(case))


@pytest.mark.parametrize("padding_mode", ["reflect", "replicate", "circular"])
@pytest.mark.parametrize("padding", [(1, 2), "same"], ids=str)
def test_padding_modes_pad_depth_too(device, padding_mode, padding):
    options = {"padding": padding, "dilation": (1, 2), "padding_mode": padding_mode}
    layer = daconv.DepthAwareConv2d(4, 6, (4, 3), device=device, **options)
    tensors = Case(device=device, holes=0.1).tensors()
    images = tensors["input"], tensors["depth"]
    expected = definition.conv(*images, layer.weight, layer.bias, **options)
    definition.assert_matches(layer(*images), expected, 1e-5)


@pytest.mark.parametrize("family", [None, "gather"])
@pytest.mark.parametrize("convolution_may", [False, True])
def test_tf32_follows_the_convolutions_setting_alone(cuda, family, convolution_may):
    case = Case(device=cuda, shape=(2, 64, 9, 11), out_channels=64, family=family)
    before = torch.backends.cuda.matmul.allow_tf32
    torch.backends.cuda.matmul.allow_tf32 = not convolution_may
    try:
        check(case.but(tf32=convolution_may))
        assert torch.backends.cuda.matmul.allow_tf32 != convolution_may
    finally:
        torch.backends.cuda.matmul.allow_tf32 = before
