"""The time that a depth bias adds to a layer, beside the same bias under torch.compile.

  python -m benchmarks.depth_bias
  python -m benchmarks.depth_bias --precompile 8 && python -m benchmarks.depth_bias --nchw

Training is the forward pass and the weight's gradient. Times are in microseconds: medians over
replays of a CUDA graph, with L2 flushed before each. The copy moves as many bytes as the forward
pass must. Every timed result is checked against the definition.
"""

import argparse
import math
import multiprocessing
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean

import torch
import torch.nn.functional as F
from torch import Tensor

import daconv
from harness.bias_cases import BiasCase
from harness.differential import expectations, mismatches
from harness.settings import tf32

from .timing import time_graph

# Channels, the size of depth, kernel and stride, as in networks at 480x640.
LAYERS = {
    "res_stem": (64, (480, 640), 7, 2),
    "res_64": (64, (120, 160), 3, 1),
    "res_down": (128, (120, 160), 3, 2),
    "res_256": (256, (30, 40), 3, 1),
    "res_512": (512, (15, 20), 3, 1),
    "mobile_16": (16, (240, 320), 3, 1),
    "mobile_5x5": (120, (60, 80), 5, 1),
    "convnext_96": (96, (120, 160), 7, 1),
    "convnext_384": (384, (30, 40), 7, 1),
}


def case_of(name: str, options: argparse.Namespace) -> BiasCase:
    channels, size, kernel, stride = LAYERS[name]
    return BiasCase(
        device="cuda",
        dtype=torch.float32 if options.tf32 else torch.bfloat16,
        tf32=options.tf32,
        shape=(options.batch, channels, *size),
        kernel=kernel,
        stride=stride,
        padding=kernel // 2,
        layout="nchw" if options.nchw else "nhwc",
        wanted=("weight",),
        wide_weight=True,
    )


def in_pytorch(input: Tensor, depth: Tensor, weight: Tensor, stride: int) -> Tensor:
    kernel = weight.size(-1)
    logs = torch.where((depth > 0) & depth.isfinite(), depth.log(), math.nan)[:, 0]
    padded = F.pad(logs, [kernel // 2] * 4, value=math.nan)
    taps = padded.unfold(1, kernel, stride).unfold(2, kernel, stride).flatten(3)
    steps = (taps - logs[:, ::stride, ::stride, None]).nan_to_num(0)
    kinds = ((rate, side) for rate in (5, 40) for side in (-1, 1))
    features = torch.cat([1 - torch.exp(-rate * (side * steps).relu()) for rate, side in kinds], 3)
    term = F.linear(features.to(input.dtype), weight.flatten(1).to(input.dtype))
    return input + term.permute(0, 3, 1, 2)


def rival_for(case: BiasCase) -> Callable[[dict[str, Tensor]], Tensor]:
    torch.compiler.reset()
    compiled = torch.compile(in_pytorch, dynamic=False, fullgraph=True)
    return lambda t: compiled(t["input"], t["depth"], t["weight"], case.stride)


def precompile(name: str, options: argparse.Namespace) -> None:
    case = case_of(name, options)
    rival, tensors = rival_for(case), case.tensors()
    with tf32(case.tf32):
        case.but(wanted=()).step(tensors, rival), case.step(tensors, rival)


def measure(case: BiasCase, with_rival: bool) -> list[float]:
    """The copy, then daconv and the rival, each forward and in training."""
    tensors = case.tensors()
    layer = daconv.DepthBias2d(case.shape[1], case.kernel, case.stride, case.padding, gain=1.0)
    layer.cuda().depth_check.pending = False
    del layer.weight
    scratch = tensors["input"].clone()

    def ours(given: dict[str, Tensor]) -> Tensor:
        layer.__dict__["weight"] = given["weight"]
        return layer.add_to(scratch.detach(), given["depth"])

    if problems := mismatches(case, case.step(tensors, ours), expectations(case, tensors)):
        raise RuntimeError(f"{case}: {problems}")
    calls = [lambda: {"output": scratch.copy_(tensors["input"])[0, 0]}]
    for forward in [ours, rival_for(case)] if with_rival else [ours]:
        calls += [partial(each.step, tensors, forward) for each in (case.but(wanted=()), case)]
    return [time_graph(call, samples=15)[0] for call in calls]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--batch", type=int, default=16)
    add("--nchw", action="store_true", help="rather than channels-last")
    add("--tf32", action="store_true", help="rather than bfloat16")
    add("--alone", action="store_true", help="without the rival")
    add("--precompile", type=int, metavar="N", help="only compile the rival, in N processes")
    options = parser.parse_args()
    torch.backends.cuda.matmul.allow_tf32 = options.tf32
    if options.precompile:
        with multiprocessing.Pool(options.precompile) as pool:
            pool.map(partial(precompile, options=options), LAYERS)
        return

    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}: forward / training\n")
    print("| layer | copy | daconv | compiled | ratio |\n|---|---|---|---|---|")
    ratios = []
    for name in LAYERS:
        with torch.cuda.stream(torch.cuda.Stream()), tf32(options.tf32):
            copy, *times = measure(case_of(name, options), not options.alone)
        cells = [f"{copy:.0f}", "{:.0f} / {:.0f}".format(*times), "", ""]
        if not options.alone:
            ratios.append((times[0] / times[2], times[1] / times[3]))
            cells[2:] = "{:.0f} / {:.0f}".format(*times[2:]), "{:.2f} / {:.2f}".format(*ratios[-1])
        print(f"| {name} |", " | ".join(cells), "|", flush=True)
    if ratios:
        means = map(geometric_mean, zip(*ratios, strict=True))
        print("| **mean** | | | | {:.2f} / {:.2f} |".format(*means))


if __name__ == "__main__":
    main()
