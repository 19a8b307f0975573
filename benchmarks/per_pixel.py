"""Times the per-pixel operators beside their rivals, and checks every timed result.

  python -m benchmarks.per_pixel --precompile 12 && python -m benchmarks.per_pixel --compiled
  python -m benchmarks.per_pixel --layout nhwc --unseen 12
  python -m benchmarks.per_pixel --device cpu --batch 1 --unfold

Times are forward / training, in microseconds, taken as `python -m benchmarks` takes them. `copy`
moves as many bytes as the passes must read and write. `compiled` is torch.compile of a sum
of shifted slices. `memory` is the peak in training, over the arguments and results together.
"""

import argparse
import functools
import math
import multiprocessing
import os
import random
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from harness.differential import report
from harness.local_cases import LocalCase, TransposedCase
from harness.memory import peak_bytes, size_in_bytes
from harness.settings import forced_family, tf32

from .timing import forget_block_sizes, time_by_wall_clock, time_graph

Case = LocalCase | TransposedCase
Tensors = dict[str, Tensor]
Forward = Callable[[Tensors], Tensor]

BF16 = torch.bfloat16
UPSAMPLER = TransposedCase(dtype=BF16, kernel=4, stride=2, wanted=("input", "weight", "bias"))
USES: dict[str, Case] = {
    "carafe": LocalCase(dtype=BF16, shape=(2, 256, 100, 168), kernel=5, upsample=2),
    "featup": LocalCase(dtype=BF16, shape=(4, 384, 112, 112), kernel=7),
    "involution": LocalCase(dtype=BF16, shape=(64, 64, 56, 56), kernel=7, groups=4),
    "raft": LocalCase(shape=(6, 2, 46, 96), upsample=8),
    "cspn": LocalCase(shape=(4, 1, 352, 1216), kernel=5),
    "guidenet": LocalCase(shape=(8, 64, 64, 304), groups=64),
    "correlation": LocalCase("dot", dtype=BF16, shape=(4, 128, 96, 128), kernel=9),
    "correlation32": LocalCase("dot", shape=(4, 128, 96, 128), kernel=9),
    "transposed64": UPSAMPLER.but(shape=(8, 64, 240, 320), out_channels=64),
    "transposed128": UPSAMPLER.but(shape=(8, 128, 120, 160), out_channels=128),
    "transposed256": UPSAMPLER.but(shape=(8, 256, 60, 80), out_channels=256),
}


def unseen(count: int, seed: int) -> dict[str, Case]:
    rng, cases = random.Random(seed), {}
    for _ in range(count):
        groups, width = rng.choice([(1, 1), (1, 3), (1, 48), (1, 160), (2, 64), (8, 16), (24, 1)])
        kernel, upsample = rng.choice([3, 5, 7, 9]), rng.choice([1, 1, 1, 2, 4])
        size, dtype = (
            (rng.randint(30, 140), rng.randint(30, 200)),
            rng.choice([BF16, torch.float32]),
        )
        per_sample = groups * (width + kernel**2) * math.prod(size) * upsample**2
        shape = (max(40_000_000 // per_sample, 1), groups * width, *size)
        op = rng.choice(["filter", "filter", "dot"])
        name = f"{op} {'x'.join(map(str, shape))} k{kernel} g{groups} u{upsample} {dtype.itemsize}B"
        cases[name] = LocalCase(
            op, dtype=dtype, shape=shape, kernel=kernel, groups=groups, upsample=upsample
        )
    return dict(cases)


def cells(image: Tensor, upsample: int) -> Tensor:
    return image.unflatten(-1, (-1, upsample)).unflatten(-3, (-1, upsample))


def by_slices(case: LocalCase, tensors: Tensors) -> Tensor:
    """For an odd, square kernel with "same" padding."""
    (height, width), size = case.shape[2:], case.window.kernel[0]
    padded = F.pad(tensors["input"], [size // 2] * 4).unflatten(1, (case.groups, -1))
    shifted = [
        padded[..., y : y + height, None, x : x + width, None]
        for y in range(size)
        for x in range(size)
    ]
    if case.op == "dot":
        query = cells(tensors["query"].unflatten(1, (case.groups, -1)), case.upsample)
        return torch.stack([(query * tap).sum(2) for tap in shifted], 2).reshape(case.output_shape)
    filters = cells(tensors["taps"], case.upsample)
    terms = (tap * filters[:, :, index, None] for index, tap in enumerate(shifted))
    return functools.reduce(torch.add, terms).reshape(case.output_shape)


def by_unfolding(case: LocalCase, tensors: Tensors) -> Tensor:
    (batch, _, height, width), size = case.shape, case.window.kernel[0]
    columns = F.unfold(tensors["input"], size, padding=size // 2)
    columns = columns.view(batch, case.groups, -1, size**2, height, 1, width, 1)
    if case.op == "dot":
        query = cells(tensors["query"].unflatten(1, (case.groups, -1)), case.upsample)
        return (columns * query[:, :, :, None]).sum(2).reshape(case.output_shape)
    filters = cells(tensors["taps"], case.upsample)
    return (columns * filters[:, :, None]).sum(3).reshape(case.output_shape)


def by_pytorch(case: TransposedCase, tensors: Tensors) -> Tensor:
    return F.conv_transpose2d(
        tensors["input"], tensors["weight"], tensors["bias"], case.stride, case.padding
    )


def compiled(case: LocalCase) -> Forward:
    torch.compiler.reset()  # or it would give up after a few shapes
    return torch.compile(functools.partial(by_slices, case), dynamic=False)


def precompile(case: LocalCase) -> None:
    tensors, forward = case.tensors(0), compiled(case)
    case.but(wanted=()).step(tensors, forward)
    case.step(tensors, forward)


def rivals(case: Case, options: argparse.Namespace) -> dict[str, Forward]:
    if isinstance(case, TransposedCase):
        return {"pytorch": functools.partial(by_pytorch, case)}
    found = {"unfold": functools.partial(by_unfolding, case)} if options.unfold else {}
    return found | ({"compiled": compiled(case)} if options.compiled else {})


def time_call(call: Callable[[], Tensors], device: str) -> tuple[float, Any]:
    return (
        time_by_wall_clock({"": call}, 3, device)[""] if device == "cpu" else time_graph(call, 15)
    )


def held_bytes(tensors: Tensors, results: Tensors) -> int:
    is_training = len(results) > 1
    arguments = [value for name, value in tensors.items() if is_training or name != "grad_output"]
    return int(size_in_bytes([*arguments, *results.values()]))


def copy_time(size: int, device: str) -> float:
    source, target = torch.ones(2, size // 8, dtype=torch.int32, device=device)
    return time_call(lambda: {"copy": target.copy_(source)[:1]}, device)[0]


def first_sample_problem(case: Case, tensors: Tensors, results: Tensors) -> str | None:
    """The definition of a whole batch would take too much memory."""
    shared = ("weight", "bias")
    first = case.but(shape=(1, *case.shape[1:]), wanted=set(case.gradients) - set(shared))
    arguments = {name: value if name in shared else value[:1] for name, value in tensors.items()}
    own = {name: value[:1] for name, value in results.items() if name not in shared}
    problem: str | None = report(first, arguments, own)
    return problem


def measure(
    name: str, case: Case, options: argparse.Namespace
) -> tuple[dict[str, list[float]], bool]:
    """Prints a line. Returns each rival's times over ours, and whether the results were right."""
    tensors = case.tensors(0)
    steps = (case.but(wanted=()).step, case.step)
    with tf32(True), forced_family(case.family):
        ours, results = zip(
            *(time_call(functools.partial(step, tensors), case.device) for step in steps),
            strict=True,
        )
        peak = peak_bytes(lambda: case.step(tensors), case.device) + size_in_bytes(tensors.values())
        forward_bytes, all_bytes = (held_bytes(tensors, result) for result in results)
        # The backward pass reads the arguments again.
        moved = forward_bytes, all_bytes + forward_bytes - size_in_bytes(results[0].values())
        times = {"copy": [copy_time(size, case.device) for size in moved]}
        for rival, forward in rivals(case, options).items():
            times[rival] = [
                time_call(functools.partial(step, tensors, forward), case.device)[0]
                for step in steps
            ]
    ratios = {rival: [pair[0] / ours[0], pair[1] / ours[1]] for rival, pair in times.items()}
    line = f"{name:14} {case.served_by():9} {ours[0]:7.0f} / {ours[1]:<7.0f}"
    line += f" memory {peak / all_bytes:.2f}"
    for rival, (forward, training) in times.items():
        line += f"  {rival} {forward:.0f} / {training:.0f}"
        line += f" ({ratios[rival][0]:.2f}x / {ratios[rival][1]:.2f}x)"
    problem = None if options.no_check else first_sample_problem(case, tensors, results[1])
    print(line + (f"\n  WRONG: {problem}" if problem else ""), flush=True)
    return ratios, problem is None


def argument_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.per_pixel",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("uses", nargs="*", metavar="USE", help=f"default: all of {', '.join(USES)}")
    add("--device", choices=["cpu", "cuda"], default="cuda")
    add("--layout", choices=["nchw", "nhwc"], nargs="+", default=["nchw"])
    add("--dtype", choices=["float32", "bfloat16", "float16"], help="in place of each use's own")
    add("--batch", type=int, help="likewise")
    add("--family", help="prefer this family of GPU kernels")
    add("--unseen", type=int, metavar="N", help="N random shapes in place of the uses")
    add("--seed", type=int, default=0)
    add("--unfold", action="store_true", help="time this rival too")
    add("--compiled", action="store_true", help="likewise")
    add("--precompile", type=int, metavar="N", help="only compile that rival, in N processes")
    add("--no-check", action="store_true", help="skip the comparison with the definition")
    return parser


def chosen_cases(options: argparse.Namespace, layout: str) -> dict[str, Case]:
    cases = {name: USES[name] for name in options.uses or USES}
    if options.unseen:
        cases = unseen(options.unseen, options.seed)
    return {
        name: case.but(
            device=options.device,
            family=options.family,
            tf32=True,
            dtype=getattr(torch, options.dtype) if options.dtype else case.dtype,
            shape=(options.batch or case.shape[0], *case.shape[1:]),
            layout=layout,
            weight_layout=layout,
            table_layout=layout if case.op == "filter" else "nchw",
        )
        for name, case in cases.items()
    }


def main() -> int:
    options = argument_parser().parse_args()
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # the profiler logs every start and stop
    tables = {layout: chosen_cases(options, layout) for layout in options.layout}
    if options.precompile:
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
        cases = [c for table in tables.values() for c in table.values() if isinstance(c, LocalCase)]
        start = time.time()
        with multiprocessing.Pool(options.precompile) as pool:
            pool.map(precompile, cases, chunksize=1)
        forget_block_sizes(start)
        return 0

    torch.backends.cudnn.benchmark = True
    if options.device == "cuda":
        torch.cuda.set_stream(torch.cuda.Stream())  # type: ignore[no-untyped-call]
    all_right = True
    for layout, table in tables.items():
        print(f"== {layout}", flush=True)
        rows = [measure(name, case, options) for name, case in table.items()]
        all_right &= all(is_right for _, is_right in rows)
        for rival in dict.fromkeys(rival for ratios, _ in rows for rival in ratios):
            columns = zip(*(ratios[rival] for ratios, _ in rows if rival in ratios), strict=True)
            forward, training = map(statistics.geometric_mean, columns)
            print(f"mean of {rival} over daconv: {forward:.2f}x / {training:.2f}x")
    return int(not all_right)


if __name__ == "__main__":
    sys.exit(main())
