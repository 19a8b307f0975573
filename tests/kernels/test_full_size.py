"""Real layers and enormous tensors, where sums are long and offsets are wide."""

import pytest
import torch

from harness.cases import Case
from harness.definition import assert_matches
from harness.differential import check, check_all, expectations
from harness.layers import LAYERS
from harness.settings import gpu_runs, poisoned_memory

BF16 = {"dtype": torch.bfloat16, "layout": "nhwc", "weight_layout": "nhwc"}
GPU_VARIANTS = [
    BF16,
    {"dtype": torch.float16},
    {"dtype": torch.float32, "tf32": True},
    BF16 | {"family": "sm80"},
    BF16 | {"family": "gather"},
]


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYERS)
def test_layers_on_cuda(cuda, name):
    layer = Case(device=cuda, **LAYERS[name].options())
    check_all(layer.but(**variant) for variant in GPU_VARIANTS if gpu_runs(variant.get("family")))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "dtype"), [("res_64", torch.bfloat16), ("res_256", torch.float16)], ids=str
)
def test_16_bit_layers_on_cpu(name, dtype):
    check(Case(dtype=dtype, **LAYERS[name].options()))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize(("channels", "groups"), [(3, 1), (16, 1), (16, 16)])
def test_long_sums_of_one_sign_do_not_stall(device, dtype, channels, groups):
    """A 16-bit running sum stops growing once its terms fall below half a unit."""
    shape = (2, channels, 120, 160)
    case = Case("conv", device, dtype, shape=shape, out_channels=16, groups=groups)
    case = case.but(wanted=("weight", "bias"))
    tensors = case.tensors()
    tensors["input"].abs_()
    tensors["grad_output"].abs_()
    expected = expectations(case, tensors)
    for family in [None, "gather"] if device != "cpu" else [None]:
        results = case.but(family=family).run(tensors)
        for name in case.gradients:
            value, _ = expected[name]
            assert_matches(results[name], value, torch.finfo(dtype).eps * value, f"grad_{name}")


@pytest.mark.parametrize("op", ["conv", "pool"])
@pytest.mark.parametrize("axis", [0, 1, 2, 3])
def test_strides_beyond_32_bits(device, op, axis):
    case = Case(op, device, torch.float16, shape=(2, 8, 3, 3), out_channels=8)
    tensors = case.tensors()
    strides = list(tensors["input"].stride())
    strides[axis] = 2**31 // (case.shape[axis] - 1) + 8
    with poisoned_memory(False):  # pages that are never touched cost nothing
        spread = torch.empty_strided(case.shape, strides, dtype=case.dtype, device=device)
    check(case, tensors, case.run(tensors | {"input": spread.copy_(tensors["input"])}))


def check_last_pixels(case, corner=12):
    """Only the last corner has a gradient, so the definition needs nothing but that corner."""
    small = case.but(shape=(*case.shape[:2], corner, corner))
    expected_from = small.tensors()
    expected_from["grad_output"][:, :, 0] = 0
    expected_from["grad_output"][:, :, :, 0] = 0
    last = (..., slice(-corner, None), slice(-corner, None))

    tensors = dict(expected_from)
    memory_format = torch.channels_last if case.layout == "nhwc" else torch.contiguous_format
    for name, filler in {"input": 1, "depth": 2, "grad_output": 0}.items():
        part = expected_from[name]
        whole = torch.empty(
            (*part.shape[:2], *case.shape[2:]),
            dtype=part.dtype,
            device=part.device,
            memory_format=memory_format,
        )
        tensors[name] = whole.fill_(filler)
        whole[last] = part

    results = case.run(tensors)
    for name, (value, tolerance) in expectations(small, expected_from).items():
        result = results[name]
        if name == "output":  # the corner's first row and column see beyond it
            inner = (..., slice(1 - corner, None), slice(1 - corner, None))
            result, value, tolerance = result[inner], value[inner], tolerance[inner]
        elif name in ("input", "depth"):
            assert not result[:, :, :-corner:97].any(), f"{case}: grad_{name} far from the corner"
            result = result[last]
        assert_matches(result, value, tolerance, f"{case}: {name}")


@pytest.mark.parametrize("op", ["conv", "pool"])
@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_last_pixels_of_a_large_image(device, op, layout):
    check_last_pixels(Case(op, device, shape=(1, 8, 300, 310), layout=layout))


@pytest.mark.slow
def test_more_than_2_to_the_31_elements(cuda):
    if torch.cuda.mem_get_info()[1] < 60 * 2**30:
        pytest.skip("needs 60 GiB of GPU memory")
    dense = Case("conv", cuda, torch.float16, shape=(1, 64, 5800, 5800), out_channels=64)
    for case in [
        dense.but(layout="nhwc"),
        dense,
        dense.but(layout="nhwc", family="sm80"),
        dense.but(layout="nhwc", family="gather"),
        dense.but(shape=(1, 3, 5800, 5800)),
        dense.but(layout="nhwc", groups=64),
        dense.but(op="pool"),
    ]:
        check_last_pixels(case)
        torch.cuda.empty_cache()
