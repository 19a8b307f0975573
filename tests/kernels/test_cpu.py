"""What is particular to the CPU back end: its tiles, threads, instruction sets and scratch."""

import math
import os
import subprocess
import sys
from contextlib import contextmanager

import pytest
import torch

import daconv
from harness import definition
from harness.cases import DTYPES, Case
from harness.differential import check, check_all
from harness.memory import peak_bytes, size_in_bytes


def depthwise(shape, **options):
    return Case(shape=shape, out_channels=shape[1], groups=shape[1], **options)


# Each goes past one of the sizes by which the work is cut up.
CASES = {
    "several tiles and splits": Case(shape=(2, 5, 23, 91), out_channels=7),
    "several chunks and bands": Case(shape=(1, 37, 6, 7), out_channels=277),
    "a filter packed for many tiles": Case(shape=(1, 33, 30, 43), out_channels=19),
    "chunks of taps": Case(shape=(1, 17, 12, 13), kernel=7, padding=3),
    "a kernel row longer than a chunk": Case(shape=(1, 16, 3, 40), kernel=(2, 13)),
    "many channels of one tap": Case(shape=(1, 330, 5, 7), kernel=1, padding=0),
    "samples that share a tile": Case(shape=(45, 3, 3, 5)),
    "kernel rows outside the image": Case(shape=(1, 16, 14, 60), dilation=12, padding=12),
    "taps further apart than a tile": Case(shape=(1, 2, 3, 700), dilation=(1, 300)),
    "a stem": Case(shape=(1, 3, 21, 171), out_channels=20, kernel=7, stride=2, padding=3),
    "phases without taps": Case(shape=(2, 4, 17, 40), stride=(4, 2), dilation=(1, 2)),
    "phases with spaced taps": Case(shape=(1, 4, 30, 31), kernel=5, stride=(4, 3), dilation=2),
    "groups loaded together": Case(shape=(1, 21, 9, 20), out_channels=35, groups=7),
    "depthwise in place": depthwise((2, 144, 9, 37), kernel=5, padding=2),
    "depthwise in place with strides": depthwise((3, 32, 19, 42), stride=2, dilation=(1, 3)),
    "depthwise on patches": depthwise((1, 19, 9, 333)),
    "depthwise transposed": depthwise((1, 48, 11, 170), kernel=5, padding=2),
    "depthwise on small images": depthwise((7, 150, 5, 4), stride=2),
    "pooling past the image": Case(
        op="pool", shape=(1, 16, 6, 1100), stride=2, ceil_mode=True, count_include_pad=False
    ),
}


@contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("name", CASES)
def test_every_way_to_cut_the_work(name):
    check_all(
        CASES[name].but(dtype=dtype, layout=layout, weight_layout=layout, holes=0.1)
        for dtype in DTYPES
        for layout in ("nchw", "nhwc")
    )


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_nan_does_not_spread_through_spare_lanes(layout):
    for case in CASES.values():
        case = case.but(layout=layout, wanted=("weight",))
        tensors = case.tensors()
        tensors["input"][0, 1, 0, -1] = math.nan
        tensors["input"][-1, -1, -1, 0] = math.inf
        check(case, tensors)


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize(
    "case",
    [
        Case(shape=(1, 40, 37, 45), out_channels=150),
        Case(shape=(2, 3, 90, 101), out_channels=24, stride=2),
        depthwise((2, 48, 41, 70)),
        Case(op="pool", shape=(1, 24, 70, 150)),
    ],
    ids=["dense", "stem", "depthwise", "pool"],
)
def test_the_number_of_threads_does_not_change_the_bits(case, layout):
    # A tensor alpha's terms are added up by PyTorch, whose sum does depend on it.
    case = case.but(layout=layout, wanted=("input", "weight", "bias", "depth"))
    tensors = case.tensors()
    with threads(1):
        alone = case.run(tensors)
    check(case, tensors, alone)
    for count in (2, 5, 16):
        with threads(count):
            shared = case.run(tensors)
        assert [name for name in alone if not shared[name].equal(alone[name])] == [], count


def test_the_table_is_accurate_until_it_underflows():
    gaps = torch.linspace(0, 100, 20_001)
    depth = torch.stack([torch.zeros_like(gaps), gaps]).view(1, 1, 2, -1)
    table = daconv.depth_similarity(depth, (2, 1), alpha=1.0)[0, 1, 0]
    expected, limits = gaps.double().neg().exp(), torch.finfo(torch.float32)
    definition.assert_matches(table, expected, limits.eps * expected + limits.tiny)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_results_are_rounded_as_pytorch_rounds(dtype):
    numbers = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype).float()
    numbers = numbers[~(numbers.abs() < 1e-30)]
    ties = numbers[:-1] / 2 + numbers[1:] / 2
    largest_nan = torch.tensor([2**31 - 1], dtype=torch.int32).view(torch.float32)
    values = torch.cat([numbers, ties, ties * (1 + 2**-20), largest_nan]).view(1, 1, 1, -1)
    ones = torch.ones_like(values, dtype=dtype)
    output = daconv.weighted_conv2d(ones, values, ones[..., :1])
    torch.testing.assert_close(output, values.to(dtype), rtol=0, atol=0, equal_nan=True)


def test_subnormals_still_work_after_a_call():
    case = Case()
    case.run(case.tensors())
    assert torch.tensor(1e-30) * 1e-10 > 0


def test_the_matmul_precision_does_not_apply():
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        check(Case(shape=(1, 64, 16, 16), out_channels=64))
    finally:
        torch.set_float32_matmul_precision(before)


@pytest.mark.parametrize("groups", [1, 32])
def test_scratch_does_not_grow_with_the_batch_or_the_image(groups):
    def scratch(batch, height, width):
        case = Case(op="weighted", shape=(batch, 32, height, width), out_channels=32, groups=groups)
        tensors, results = case.tensors(), {}
        with threads(1):  # the profiler sees only the calling thread
            peak = peak_bytes(lambda: results.update(case.run(tensors)), "cpu")
        return peak - size_in_bytes(results.values())

    modest = scratch(1, 128, 320)
    assert 0 < modest < 4 * 2**20
    for larger in ((4, 128, 320), (1, 512, 320), (1, 32, 5120)):
        assert scratch(*larger) < 1.25 * modest, larger


@pytest.mark.slow
@pytest.mark.parametrize("capability", ["avx2", "default"])
def test_narrower_instruction_sets(capability):
    if capability == "avx2" and torch.backends.cpu.get_cpu_capability() != "AVX512":
        pytest.skip("the other tests already run on this processor's widest set")
    chosen = "cut_the_work or spare_lanes or underflows or rounded"
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", chosen],
        env=os.environ | {"ATEN_CPU_CAPABILITY": capability},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout[-3000:] + run.stderr[-1000:]
