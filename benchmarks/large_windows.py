"""How a training step's time and memory grow where the window is far larger than usual.

  python -m benchmarks.large_windows [--device cpu]

Each line has one size, and one with ten times the work. Times are eager, in milliseconds, and MB is
the peak beyond the arguments. The first two kinds take the gradients of depth and alpha too.
"""

import argparse
import functools
import os

import torch

from harness.cases import Case
from harness.memory import peak_bytes

from .timing import time_by_wall_clock

CHANNELS = 16
LAYERS = {
    "dense": Case(out_channels=CHANNELS),
    "depthwise": Case(out_channels=CHANNELS, groups=CHANNELS),
    "pool": Case("pool"),
}
KINDS = {
    "kernel as large as the image, 100 and 316": [
        {"shape": (2, CHANNELS, size, size), "kernel": size, "padding": 0} for size in (100, 316)
    ],
    "3x3 kernel, 2x2 windows, stride 100 and 316": [
        {"shape": (2, CHANNELS, 2 * step, 2 * step), "stride": step} for step in (100, 316)
    ],
    "31x31 kernel on 120x160, batch 1 and 10": [
        {
            "shape": (batch, CHANNELS, 120, 160),
            "kernel": 31,
            "padding": 15,
            "wanted": ("input", "weight"),
        }
        for batch in (1, 10)
    ],
}


def figures(case: Case) -> str:
    step = functools.partial(case.step, case.tensors(0))
    microseconds, _ = time_by_wall_clock({"": step}, 1, case.device)[""]
    return f"{microseconds / 1e3:9.2f} ms {peak_bytes(step, case.device) / 1e6:7.1f} MB"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.large_windows", description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    device = parser.parse_args().device
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # the profiler logs every start and stop
    dtype = torch.float32 if device == "cpu" else torch.bfloat16
    for kind, sizes in KINDS.items():
        print(f"== {kind}")
        for name, layer in LAYERS.items():
            if name != "dense" or not kind.startswith("31"):  # that one is bound by arithmetic
                cases = (layer.but(device=device, dtype=dtype, **size) for size in sizes)
                print(f"{name:10}", *map(figures, cases), flush=True)


if __name__ == "__main__":
    main()
