"""Fixed cases that between them reach every kernel. As a script, for compute-sanitizer:

    PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool memcheck --error-exitcode 1 \\
        --kernel-name kns=daconv python tests/support/tour.py [FAMILY ...]

PYTHONPATH has to hold the checkout. Every tensor is then an allocation of its own, and
the definition runs on the CPU.
"""

import itertools
import math
import sys
import time

import torch

from harness.bias_cases import BiasCase
from harness.cases import Case
from harness.differential import report
from harness.local_cases import LocalCase, TransposedCase
from harness.settings import gpu_runs

DENSE = [
    Case(shape=(2, 64, 13, 17), out_channels=64),
    Case(shape=(1, 128, 17, 16), out_channels=128, padding=2, dilation=2),
    Case(shape=(2, 72, 9, 15), out_channels=256, kernel=(1, 3), padding=(0, 1), bias=False),
    Case(shape=(2, 19, 15, 18), out_channels=37, kernel=(5, 4), stride=(2, 3), offset=1),
    Case(shape=(1, 64, 14, 27), out_channels=48, padding=12, dilation=12, groups=2),
    Case(shape=(2, 5, 9, 11), out_channels=10, groups=5, kernel=(2, 3), dilation=2, offset=1),
    Case(shape=(2, 32, 9, 11), out_channels=32, groups=8, bias=False),
    Case(shape=(1, 328, 7, 9), out_channels=136),  # few tiles, so their channels are split
    Case(shape=(1, 320, 6, 9), out_channels=96),  # the same with the weight read in place
    # Whole tiles of the input gradient that no tap reaches.
    Case(shape=(1, 8, 13, 270), out_channels=32, stride=(2, 1), dilation=(4, 1), padding=0),
    TransposedCase(shape=(2, 40, 14, 19), out_channels=24, kernel=(4, 2), stride=(2, 3)),
]
SHAPES = {
    "stem": [
        Case(shape=(2, 3, 19, 23), out_channels=64),
        Case(shape=(2, 3, 29, 32), out_channels=40, kernel=7, stride=2, padding=3),
        Case(shape=(1, 4, 20, 25), out_channels=130, kernel=4, stride=4, padding=0, bias=False),
        Case(shape=(3, 1, 9, 11), out_channels=7, kernel=5, padding=4, dilation=2, offset=1),
        # With a table and without, in the forward pass and the weight gradient.
        Case("weighted", shape=(2, 3, 12, 40), out_channels=24, wanted=("weight", "bias")),
        Case(shape=(2, 3, 12, 40), out_channels=72, wanted=("weight", "bias")),
        # Tiles of fewer rows, and more sets of taps than a block has warps.
        Case(shape=(1, 2, 60, 70), out_channels=16, kernel=(9, 8), stride=(7, 5), padding=4),
    ],
    "depthwise": [
        Case(shape=(2, 40, 19, 24), out_channels=40, groups=40),
        Case(shape=(1, 24, 19, 37), out_channels=24, groups=24, kernel=7, padding=3),
        Case(shape=(2, 16, 17, 18), out_channels=16, groups=16, kernel=5, stride=2, padding=2),
        Case(shape=(2, 5, 9, 11), out_channels=5, groups=5, kernel=(2, 3), dilation=2, offset=1),
        Case("pool", shape=(2, 24, 11, 16)),
        Case("pool", shape=(2, 7, 12, 14), stride=2, ceil_mode=True, count_include_pad=False),
        Case(shape=(1, 12, 23, 9), out_channels=12, groups=12, kernel=(5, 3), padding=2),
        Case(shape=(1, 40, 14, 9), out_channels=40, groups=40, kernel=5, padding=2),
        Case("weighted", shape=(1, 8, 9, 10), out_channels=8, groups=8, kernel=(5, 2)),
        Case("weighted", shape=(1, 8, 9, 10), out_channels=8, groups=8, kernel=(7, 2)),
        TransposedCase(shape=(2, 8, 9, 10), out_channels=8, groups=8, kernel=2, stride=3),
        # Kernels that nearly fill the image, whose input and depth gradients go pixel by pixel.
        Case(
            shape=(2, 6, 9, 11), out_channels=6, groups=6, kernel=(9, 5), dilation=(1, 2), padding=0
        ),
        Case("pool", shape=(2, 9, 10, 9), kernel=9, padding=0),
        # Without a weight: each height of a strand, for groups of many channels and of one.
        *(LocalCase(shape=(2, 16, 9, 11), groups=2, kernel=(rows, 3)) for rows in (2, 3, 5, 7)),
        *(
            LocalCase("dot", shape=(1, 5, 9, 11), groups=5, kernel=(rows, 2))
            for rows in (2, 3, 5, 7)
        ),
        LocalCase(shape=(1, 8, 14, 9), kernel=(9, 2)),
        LocalCase(shape=(2, 2, 5, 7), upsample=8, wide_table=True),
        LocalCase("dot", shape=(1, 18, 6, 5), groups=3, upsample=3, table_layout="nhwc", offset=1),
    ],
    "band": [
        LocalCase(shape=(2, 80, 13, 40), kernel=7),
        LocalCase(shape=(3, 24, 6, 10), kernel=2),
        LocalCase(shape=(1, 32, 10, 22), groups=2, kernel=5, upsample=2, table_layout="nhwc"),
        LocalCase(shape=(1, 70, 5, 12), wide_table=True),
        LocalCase(shape=(1, 28, 9, 18), kernel=(3, 5), wide_table=True),
        LocalCase(
            shape=(2, 9, 21, 19), kernel=3, stride=2, padding=(0, 2), wide_table=True, offset=1
        ),
        LocalCase("dot", shape=(1, 72, 14, 28), kernel=(11, 6), dilation=(1, 3)),
        Case("pool", shape=(2, 24, 11, 16), kernel=5, padding=2, stride=2, ceil_mode=True),
    ],
    "sm90": DENSE,
    "sm80": DENSE,
    "gather": [
        Case(shape=(2, 24, 13, 17), out_channels=20),
        Case(shape=(2, 6, 15, 18), out_channels=9, groups=3, stride=2, dilation=2, offset=1),
        TransposedCase(shape=(2, 6, 19, 21), out_channels=10, groups=2, stride=9),
        TransposedCase(shape=(1, 6, 9, 11), out_channels=10, stride=2, dilation=2),
    ],
    "bias": [
        BiasCase(shape=(2, 72, 12, 14), wide_weight=True, in_place=True, depth_step=2),
        BiasCase(shape=(2, 19, 29, 31), kernel=7, stride=2, padding=3, offset=1),
        BiasCase(shape=(1, 40, 20, 32), kernel=(9, 8), stride=(1, 4), padding=4, in_place=True),
        BiasCase(shape=(3, 8, 9, 7), kernel=2, dilation=2, padding=0, wide_weight=True),
    ],
}
STOPS = tuple(SHAPES)
# Large tiles, and several tiles for one block, take enough pixels to fill an H100.
ROWS = Case(kernel=(1, 3), padding=(0, 1))
LARGE_SHAPES = {
    "stem": [ROWS.but(shape=(1, 3, 270, 271), out_channels=16)],
    "sm90": [
        ROWS.but(shape=(1, 8, 67, 65), out_channels=104),
        ROWS.but(shape=(1, 8, 67, 131), out_channels=72),
        ROWS.but(shape=(1, 8, 67, 131), out_channels=200),
        ROWS.but(shape=(1, 8, 131, 131), out_channels=72),
        ROWS.but(shape=(1, 8, 131, 131), out_channels=24),
        ROWS.but(shape=(2, 8, 131, 150), out_channels=8),
        # Several tiles for each block, which leave through shared memory.
        ROWS.but(shape=(2, 8, 131, 150), out_channels=128),
        ROWS.but(shape=(2, 8, 131, 150), out_channels=256),
        ROWS.but(shape=(2, 16, 131, 150), out_channels=192, groups=2),  # a tile overhangs its group
    ],
    "sm80": [
        ROWS.but(shape=(1, 8, 131, 131), out_channels=40),
        ROWS.but(shape=(1, 8, 131, 131), out_channels=104),
        ROWS.but(shape=(2, 8, 131, 150), out_channels=8),
    ],
}
LARGE_BIAS = BiasCase(shape=(2, 136, 131, 152), wanted=("weight",))
PRECISIONS = [
    {"dtype": torch.bfloat16},
    {"dtype": torch.float16},
    {"dtype": torch.float32, "tf32": True},
    {"dtype": torch.float64},
]


def tour(device, family):
    """The shapes of a family, in each precision and layout in which it serves them."""
    on_gpu = device != "cpu"
    if not on_gpu and family == "sm80":  # the same shapes as sm90
        return []
    layouts = ("nchw", "nhwc")
    stops = list(itertools.product(SHAPES[family], PRECISIONS, layouts))
    if on_gpu and family == "bias":  # long tiles, and several for each block
        stops += itertools.product([LARGE_BIAS], PRECISIONS[:3], layouts)
    if on_gpu:
        for shape in LARGE_SHAPES.get(family, []):
            stops += zip(itertools.repeat(shape), PRECISIONS, itertools.cycle(layouts[::-1]))
    cases = [
        shape.but(device=device, layout=layout, weight_layout=layout, holes=0.1, **precision)
        for shape, precision, layout in stops
    ]
    if family == "bias":  # it has one set of kernels, and its own for float32 without TF32
        return cases + [case.but(tf32=False) for case in cases if case.tf32]
    if on_gpu:
        forced = (case.but(family=family) for case in cases if gpu_runs(family))
        cases = [case for case in forced if case.served_by() == family]
    return cases


def plant_nan(tensor):
    """Puts NaN and infinities at the ends of rows and samples, where an index would wrap round."""
    tensor[0, 0, -1, -1] = math.nan
    tensor[-1, -1, 0, 0] = math.inf
    tensor[0, -1, tensor.shape[2] // 2, 0] = -math.inf
    tensor[-1, 0, tensor.shape[2] // 3, -1] = math.nan


def on_cpu(tensors):
    return {name: tensor.cpu() for name, tensor in tensors.items()}


def main(families):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    far_taps = Case(device=device, shape=(1, 512, 40, 53), out_channels=16, padding=12, dilation=12)
    stops = {family: tour(device, family) for family in families or STOPS}
    if not families or "gather" in families:
        stops["far taps"] = [far_taps, far_taps.but(dtype=torch.bfloat16, layout="nhwc")]
    # Groups that share a tile take another path when their values are not finite.
    grouped = [case for cases in stops.values() for case in cases if case.groups == 8]
    grouped += stops.get("band", [])[:8]  # as does a band
    stops["NaN"] = [case.but(wanted=("input",)) for case in grouped]
    wrong = 0
    for name, cases in stops.items():
        start = time.perf_counter()
        for case in cases:
            tensors = case.tensors(margin=0)
            if name == "NaN":
                plant_nan(tensors["input"])
                plant_nan(tensors["grad_output"])
            try:
                results = on_cpu(case.run(tensors))
            except RuntimeError as error:
                raise SystemExit(f"{case}: {error}") from None
            if problem := report(case, on_cpu(tensors), results):
                wrong += 1
                print(problem, flush=True)
        seconds = time.perf_counter() - start
        print(f"{name}: {len(cases)} cases on {device} in {seconds:.1f} s", flush=True)
    return f"{wrong} cases are wrong" if wrong else 0


if __name__ == "__main__":
    torch.set_num_threads(min(torch.get_num_threads(), 4))
    sys.exit(main(sys.argv[1:]))
