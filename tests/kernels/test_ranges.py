"""Values near the ends of a dtype's range."""

import math

import pytest
import torch

import daconv
from harness import definition
from harness.cases import Case
from harness.differential import check, expectations
from harness.local_cases import LocalCase, TransposedCase

LAYOUTS = pytest.mark.parametrize("layout", ["nchw", "nhwc"])


@LAYOUTS
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("kernel", [5, 35])
def test_the_mean_of_equal_small_values_is_that_value(device, dtype, kernel, layout):
    options = {"kernel": kernel, "padding": kernel // 2, "count_include_pad": False}
    case = Case(
        "pool", device, dtype, shape=(1, 8, 19, 22), layout=layout, wanted=("input",), **options
    )
    tensors = case.tensors()
    for name in ("input", "grad_output"):
        tensors[name].fill_(1e-4)
    results = case.run(tensors)
    assert torch.equal(results["output"], tensors["input"])
    expected, _ = expectations(case, tensors)["input"]
    definition.assert_matches(results["input"], expected, torch.finfo(dtype).eps * expected)


HALF = Case("weighted", dtype=torch.float16, shape=(2, 16, 9, 11), out_channels=16, bias=False)
DEPTHWISE = HALF.but(groups=16, kernel=7, padding=3)
WEIGHTED = {
    "stem": HALF.but(shape=(2, 3, 9, 11)),
    "dense": HALF,
    "sm80": HALF.but(family="sm80"),
    "gather": HALF.but(family="gather"),
    "depthwise": DEPTHWISE,
    "transposed": TransposedCase(
        dtype=torch.float16, shape=(2, 16, 9, 11), out_channels=16, stride=2, bias=False
    ),
}


def check_scaled(case, exponents):
    """Powers of two leave every rounding as it is, so each result has to scale exactly as well."""
    tensors = case.tensors()
    for name, exponent in exponents.items():
        tensors[name].mul_(2.0**exponent)
    scaled = case.run(tensors)
    plain = {name: tensor.double() * 2.0 ** -exponents[name] for name, tensor in tensors.items()}
    for name, (value, tolerance) in expectations(case, plain).items():
        scale = 2.0 ** (
            sum(exponents.values()) - exponents["grad_output" if name == "output" else name]
        )
        assert (value * scale).abs().max() < torch.finfo(scaled[name].dtype).max
        definition.assert_matches(scaled[name], value * scale, tolerance * scale, name)


@LAYOUTS
@pytest.mark.parametrize("name", WEIGHTED)
@pytest.mark.parametrize(
    ("wanted", "exponents"),
    [
        (("input", "taps"), {"input": 9, "taps": 9, "weight": -8, "grad_output": 9}),
        (("weight",), {"input": 9, "taps": 9, "weight": -8, "grad_output": -10}),
        (("input", "weight"), {"input": -8, "taps": 20, "weight": -6, "grad_output": -8}),
        (("input", "weight"), {"input": 8, "taps": -28, "weight": 12, "grad_output": 10}),
    ],
    ids=["large products", "large products for the weight", "large taps", "small taps"],
)
def test_only_results_have_to_fit_float16(device, layout, name, wanted, exponents):
    check_scaled(WEIGHTED[name].but(device=device, layout=layout, wanted=wanted), exponents)


@LAYOUTS
@pytest.mark.parametrize("exponents", [(-8, 18, -8), (12, -20, 12)], ids=str)
def test_float32_filters_keep_their_range_beside_float16(device, layout, exponents):
    case = LocalCase("filter", device, torch.float16, shape=(1, 16, 9, 12), kernel=5)
    names = ("input", "taps", "grad_output")
    check_scaled(case.but(layout=layout, wide_table=True), dict(zip(names, exponents, strict=True)))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    "case",
    [
        Case(shape=(2, 3, 9, 11)),
        Case(shape=(2, 16, 9, 11)),
        Case(shape=(2, 6, 9, 11), groups=6),
        Case(shape=(2, 16, 9, 11), kernel=(9, 11), padding=0, family="gather"),
        Case("pool"),
    ],
    ids=["stem", "dense", "depthwise", "one window", "pool"],
)
def test_an_infinite_alpha_keeps_only_equal_depths(device, dtype, case):
    case = case.but(device=device, dtype=dtype, holes=0.1, alpha=1e4)
    tensors = case.tensors()
    tensors["depth"] = (5 * tensors["depth"]).round()  # so exp(-1e4 * distance) is 1 or 0
    check(case, tensors, case.run(tensors | {"alpha": tensors["alpha"] * math.inf}))


def test_the_table_of_an_infinite_alpha(device):
    depth = torch.tensor([[1.0, 1.0, 2.0, math.nan]], device=device)
    table = daconv.depth_similarity(depth, (1, 3), padding=(0, 1), alpha=torch.tensor(math.inf))
    assert table[:, 0].tolist() == [[1, 1, 0, 1], [1, 1, 1, 1], [1, 0, 1, 1]]
