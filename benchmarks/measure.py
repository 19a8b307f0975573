"""Measures one layer in one configuration. This runs in a worker process."""

import functools
import math
import platform
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from harness import definition
from harness.cases import Case
from harness.differential import expectations
from harness.layers import Layer
from harness.memory import peak_bytes, size_in_bytes
from harness.settings import forced_family, tf32

from . import contestants, timing
from .config import Config

Row = dict[str, Any]
# The rivals round more often than daconv may: in 16 bits they also add in 16 bits.
RIVAL_TOLERANCE = 4
DEFAULT_THREADS = torch.get_num_threads()


def default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def describe_machine(device: str) -> str:
    if device == "cpu":
        kind = f"{platform.machine()} CPU ({torch.backends.cpu.get_cpu_capability()})"
        return f"{kind}, {DEFAULT_THREADS} threads, torch {torch.__version__}"
    versions = f"torch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"
    return f"{torch.cuda.get_device_name()}, {versions}"


@functools.cache
def side_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


@contextmanager
def prepared(config: Config, layer: Layer) -> Iterator[tuple[Case, contestants.Tensors]]:
    """The layer's case and tensors, under the configuration's settings."""
    case = config.case(layer)
    warnings.filterwarnings("ignore", "Warning: Profiler clears events")
    torch.set_num_threads(config.numbers.get("threads", DEFAULT_THREADS))
    torch.backends.cuda.matmul.allow_tf32 = case.tf32
    if config.device != "cpu":
        torch.cuda.set_stream(side_stream())  # the default stream cannot be captured
    if "compile" in config or "compiled" in config.rivals:
        torch.compiler.reset()  # it gives up after a few shapes
    with tf32(case.tf32), forced_family(case.family):
        yield case, contestants.random_tensors(case)


def measure(config: Config, layer: Layer, samples: int, search: bool) -> Row:
    """Each contestant's times and peak memory, and whatever was wrong in its results."""
    torch.backends.cudnn.benchmark = search
    with prepared(config, layer) as (case, tensors):
        entrants = {"daconv": contestants.layer(config, case, tensors, aware=True)}
        if "alone" not in config:
            entrants["yardstick"] = contestants.yardstick(config, case, tensors)
        entrants |= {name: contestants.rival(name, case, tensors) for name in config.rivals}
        expected = expectations(case, tensors)
        figures: Row = {name: {} for name in entrants}
        problems = []

        forward = "record" if config.uses_modules else "infer"
        for phase, method in {"forward": forward, "train": "train"}.items():
            calls = {name: getattr(entrant, method) for name, entrant in entrants.items()}
            if config.device == "cpu" or config.uses_modules:
                timings = timing.time_by_wall_clock(calls, samples, config.device)
            else:
                timings = {name: gpu_clock(name)(call, samples) for name, call in calls.items()}
            for name, (microseconds, results) in timings.items():
                figures[name][phase] = microseconds
                if name != "yardstick" and (problem := first_mismatch(name, results, expected)):
                    problems.append(f"{name} {phase}: {problem}")

        for name, entrant in entrants.items():
            held = size_in_bytes(entrant.arguments.values())
            figures[name]["megabytes"] = (held + peak_bytes(entrant.train, config.device)) / 1e6
    products = math.prod(case.output_shape) * math.prod(case.weight_shape[1:])
    return {"family": case.served_by(), "flop": 2 * products, "problems": problems} | figures


def gpu_clock(entrant: str) -> Callable[[timing.Call, int], tuple[float, Any]]:
    # torchvision launches on the default stream, so a graph would leave its kernels out.
    return timing.time_on_default_stream if entrant == "deform" else timing.time_graph


def first_mismatch(entrant: str, results: contestants.Tensors, expected: Row) -> str | None:
    for name, result in results.items():
        value, tolerance = expected[name]
        tolerance = tolerance if entrant == "daconv" else RIVAL_TOLERANCE * tolerance
        label = name if name == "output" else f"grad_{name}"
        if problem := definition.mismatch(label, result, value, tolerance):
            return str(problem)
    return None


def list_kernels(config: Config, layer: Layer) -> Row:
    with prepared(config, layer) as (case, tensors):
        ours = contestants.layer(config, case, tensors, aware=True)
        ours.train()
        forward, output = timing.kernel_times(ours.forward, config.device)
        backward, _ = timing.kernel_times(lambda: ours.backward(output), config.device)
    return {"forward": forward, "backward": backward}


def compile_rival(config: Config, layer: Layer) -> None:
    """Leaves the compiled rival in Inductor's cache."""
    with prepared(config, layer) as (case, tensors):
        compiled = contestants.rival("compiled", case, tensors)
        compiled.infer()
        compiled.train()
    if config.device != "cpu":
        del compiled, tensors
        torch.cuda.empty_cache()
