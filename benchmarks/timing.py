"""Clocks. Times are in microseconds."""

import functools
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

Call = Callable[[], Any]
Timings = dict[str, tuple[float, Any]]  # by name: the median time, and the timed call's result

FLUSH_BYTES = 256 * 2**20
EAGER_CALLS_PER_SAMPLE = 50


@functools.cache
def flush_buffer() -> torch.Tensor:
    return torch.empty(FLUSH_BYTES, dtype=torch.uint8, device="cuda")


def median_with_flushes(run: Call, samples: int) -> float:
    run()
    marks = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(samples)]
    for start, end in marks:
        flush_buffer().zero_()
        start.record()
        run()
        end.record()
    torch.cuda.synchronize()
    return float(1e3 * statistics.median(start.elapsed_time(end) for start, end in marks))


def time_graph(call: Call, samples: int) -> tuple[float, Any]:
    """Replays a CUDA graph of the call, with L2 flushed each time. Needs a side stream."""
    call()  # compilation and cuDNN's search cannot be captured
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        result = call()
    median = median_with_flushes(graph.replay, samples)
    return median, {name: tensor.clone() for name, tensor in result.items()}


def time_on_default_stream(call: Call, samples: int) -> tuple[float, Any]:
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.default_stream()):
        result = call()
        return median_with_flushes(call, samples), result


def time_by_wall_clock(calls: dict[str, Call], samples: int, device: str) -> Timings:
    """The calls take turns, so that a busy spell on the machine slows them all alike."""
    wait = torch.cpu.synchronize if device == "cpu" else torch.cuda.synchronize
    results, repeats = {}, {}
    for name, call in calls.items():
        call()
        start = time.perf_counter()
        results[name] = call()
        is_long = device == "cpu" and time.perf_counter() - start > 1e-3
        repeats[name] = 1 if is_long else EAGER_CALLS_PER_SAMPLE
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(samples):
        for name, call in calls.items():
            wait()
            start = time.perf_counter()
            for _ in range(repeats[name]):
                call()
            wait()
            times[name].append(1e6 * (time.perf_counter() - start) / repeats[name])
    return {name: (statistics.median(times[name]), results[name]) for name in calls}


def forget_block_sizes(since: float) -> None:
    """Those that Inductor chose while other processes shared the GPU would be unfair to it."""
    from torch._inductor.runtime.runtime_utils import cache_dir

    for choice in Path(cache_dir()).rglob("*.best_config"):
        if choice.stat().st_mtime >= since:
            choice.unlink()


def short_name(kernel: str) -> str:
    """Without namespaces and the parameter list."""
    kernel = re.sub(r"^void |\(anonymous namespace\)::|\w+::|__nv_", "", kernel)
    return re.sub(r"\([^()]*\)$", "", kernel).replace(", ", ",")[:64]


def kernel_times(call: Call, device: str) -> tuple[list[tuple[str, int, float]], Any]:
    """Each kernel's name, launches and total time, in order, and the call's result.

    On the CPU, daconv's operators stand for its kernels.
    """
    on_gpu = device != "cpu"
    activity = torch.profiler.ProfilerActivity
    if on_gpu:
        flush_buffer().zero_()
        torch.cuda.synchronize()
    with torch.profiler.profile(activities=[activity.CUDA if on_gpu else activity.CPU]) as profile:
        result = call()
        if on_gpu:
            torch.cuda.synchronize()
    times: dict[str, list[float]] = {}
    for event in sorted(profile.events(), key=lambda event: event.time_range.start):
        is_kernel = event.device_type == torch.autograd.DeviceType.CUDA
        if is_kernel if on_gpu else event.name.startswith("daconv::"):
            times.setdefault(event.name, []).append(event.time_range.elapsed_us())
    return [(short_name(name), len(each), sum(each)) for name, each in times.items()], result
