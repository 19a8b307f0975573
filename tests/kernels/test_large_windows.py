"""Kernels as large as the image and strides in the hundreds, which have algorithms of their own."""

import pytest
import torch

from harness.cases import Case
from harness.differential import check_all
from harness.local_cases import LocalCase, TransposedCase
from harness.memory import peak_bytes, size_in_bytes

FEW_WINDOWS = {
    "whole image": {"shape": (2, 8, 19, 23), "kernel": (19, 23), "padding": 0},
    "nearly": {"shape": (2, 8, 37, 35), "kernel": (36, 35), "padding": (0, 1)},
    "dilated": {
        "shape": (1, 8, 67, 83),
        "kernel": (17, 14),
        "dilation": (4, 6),
        "stride": (2, 4),
        "padding": 0,
    },
    "long stride": {"shape": (2, 8, 150, 230), "kernel": 3, "stride": (100, 110), "padding": 1},
    "overlapping": {"shape": (1, 8, 150, 160), "kernel": (80, 75), "stride": 70, "padding": 9},
}


@pytest.mark.parametrize("name", FEW_WINDOWS)
def test_few_windows(device, name):
    options = FEW_WINDOWS[name] | {"device": device}
    cases = [
        Case(out_channels=6, groups=2, holes=0.1, **options),
        Case(out_channels=8, groups=8, **options),
        Case("weighted", out_channels=5, **options),
        TransposedCase(out_channels=4, groups=2, **options),
        LocalCase(groups=2, table_layout="nhwc", **options),
    ]
    if "dilation" not in options:
        cases.append(Case("pool", **options))
    if name == "whole image":
        cases.append(LocalCase("dot", upsample=2, **options))
    check_all(cases + [case.but(dtype=torch.bfloat16, layout="nhwc") for case in cases])


LARGE = Case(
    shape=(2, 2, 70, 75),
    out_channels=2,
    kernel=(15, 17),
    padding=(7, 8),
    holes=0.1,
    wanted=("input", "weight", "bias"),
)


@pytest.mark.parametrize(
    "case",
    [
        LARGE,
        LARGE.but(groups=2, dtype=torch.float64),
        LARGE.but(shape=(1, 16, 100, 90), out_channels=16, groups=16, layout="nhwc"),
        LARGE.but(shape=(2, 2, 140, 225), groups=2, stride=(2, 3), dilation=(2, 1)),
        LARGE.but(op="pool", dtype=torch.bfloat16),
        LARGE.but(
            op="pool", shape=(2, 1, 141, 150), stride=2, ceil_mode=True, count_include_pad=False
        ),
    ],
    ids=["dense", "depthwise", "channels last", "strided", "pool", "strided pool"],
)
def test_the_cpu_never_holds_a_large_kernels_table(case):
    check_all([case])
    tensors = case.tensors()
    table = 4 * 15 * 17 * case.shape[0] * torch.Size(case.window.out).numel()
    results = size_in_bytes(case.run(tensors).values())
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # each has its own scratch memory
    try:
        assert peak_bytes(lambda: case.run(tensors), "cpu") - results < table / 5
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize("op", ["conv", "pool"])
def test_a_backward_pass_builds_one_table(op):
    case = Case(op)
    tensors = case.tensors()
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        case.run(tensors)
    names = [event.name for event in profile.function_events]
    builders = {"daconv::similarity", "daconv::depth_conv_backward"}
    assert sum(name in builders for name in names) == 1
