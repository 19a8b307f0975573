"""Times daconv beside PyTorch's own layer and the rivals, and checks every timed result.

  python -m benchmarks bf16 tf32 bf16,nobias bf16,sm80,conv5_1,kernels
  python -m benchmarks bf16,rivals --precompile 12 && python -m benchmarks bf16,rivals
  python -m benchmarks --device cpu batch=1,unfold batch=4,threads=1,conv3_1

Training is the forward pass and the gradients of input (except for 3-channel stems), weight and
bias. On a GPU each time is the median over replays of a CUDA graph, with L2 flushed before each.
MB is the peak that PyTorch's allocator holds in training, with the call's arguments. TF/s is the
forward pass's TFLOP/s. Means are geometric.
"""

import argparse
import json
import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness.layers import Layer

from . import config as config_module
from . import measure, report
from .config import Config
from .measure import Row
from .timing import forget_block_sizes


class Worker:
    """A process that does all the work, and is replaced when a kernel faults or hangs in it."""

    def __init__(self, patience: float) -> None:
        self.patience, self.pool = patience, multiprocessing.Pool(1)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return self.pool.apply_async(function, arguments).get(self.patience)
        except Exception:
            self.pool.terminate()
            self.pool = multiprocessing.Pool(1)
            raise


def one_line(error: BaseException) -> str:
    if isinstance(error, multiprocessing.TimeoutError):
        return "no answer within --patience: the worker hung, died or is too slow"
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


def run_table(worker: Worker, config: Config, layers: list[Layer], *options: Any) -> list[Row]:
    print(report.heading(config), flush=True)
    start, rows = time.perf_counter(), []
    for layer in layers:
        try:
            row = worker.call(measure.measure, config, layer, *options)
        except Exception as error:
            row = {"problems": [one_line(error)]}
        rows.append({"layer": layer.name} | layer.options() | row)
        print(report.line(config, layer, row), flush=True)
    print(*report.summary(config, rows), f"({time.perf_counter() - start:.0f} s)", sep="\n")
    return rows


def add_kernels(worker: Worker, config: Config, layers: list[Layer], rows: list[Row]) -> None:
    print(f"\n== {config.text}: us in each kernel, forward (f) and backward (b)")
    for layer, row in zip(layers, rows, strict=True):
        if "daconv" in row:
            try:
                row["kernels"] = worker.call(measure.list_kernels, config, layer)
                print(*report.kernel_lines(row), sep="\n", flush=True)
            except Exception as error:
                print(f"{layer.name:13}FAILED {one_line(error)}", flush=True)


def precompile(plan: list[tuple[Config, list[Layer]]], processes: int) -> int:
    jobs = [(config, x) for config, layers in plan if "compiled" in config.rivals for x in layers]
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    start, failures = time.time(), 0
    with multiprocessing.Pool(processes) as pool:
        pending = [pool.apply_async(measure.compile_rival, job) for job in jobs]
        for (config, layer), result in zip(jobs, pending, strict=True):
            try:
                result.get()
            except Exception as error:
                failures += 1
                print(f"{config.text} {layer.name}: FAILED {one_line(error)}", flush=True)
    forget_block_sizes(start)
    print(f"compiled {len(jobs) - failures} of {len(jobs)} layers in {time.time() - start:.0f} s")
    return int(failures > 0)


def argument_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog=config_module.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("configs", nargs="*", metavar="CONFIG", help="each gives one table; see below")
    add("--device", choices=["cpu", "cuda"], help="default: the GPU, if there is one")
    add("--samples", type=int, help="timings for each median (default: 25, on the CPU 7)")
    add("--no-search", action="store_true", help="cudnn.benchmark off: quick, but unfair to cuDNN")
    add("--patience", type=float, default=900, metavar="S", help="give up a layer after S seconds")
    add("--precompile", type=int, metavar="N", help="only compile the rivals, in N processes")
    add("--json", type=Path, metavar="FILE", help="write every figure here")
    add("--chart", type=Path, metavar="FILE", help="draw the ratios here (.png or .svg)")
    return parser


def main() -> int:
    parser = argument_parser()
    options = parser.parse_intermixed_args()
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # the profiler logs every start and stop
    # This process must not touch the GPU, or its forks could not.
    worker = Worker(options.patience)
    device = options.device or worker.call(measure.default_device)
    samples = options.samples or (7 if device == "cpu" else 25)
    defaults = ["batch=1,unfold"] if device == "cpu" else ["bf16,unfold", "tf32,unfold"]
    try:
        configs = [Config(text, device) for text in options.configs or defaults]
    except ValueError as error:
        parser.error(str(error))
    plan = [(config, worker.call(config.layers)) for config in configs]
    if options.precompile:
        return precompile(plan, options.precompile)

    machine = worker.call(measure.describe_machine, device)
    print(machine + ", without cudnn.benchmark" * options.no_search)
    tables: list[tuple[Config, list[Row]]] = []

    def save() -> None:
        if options.json:
            content = {"machine": machine, "tables": {config.text: rows for config, rows in tables}}
            options.json.write_text(json.dumps(content), encoding="utf-8")

    for config, layers in plan:
        tables.append((config, run_table(worker, config, layers, samples, not options.no_search)))
        save()
    # Last, because launches stay slower once the profiler has attached itself.
    for (config, layers), (_, rows) in zip(plan, tables, strict=True):
        if "kernels" in config:
            add_kernels(worker, config, layers, rows)
            save()
    if options.chart:
        report.draw_chart(tables, machine, options.chart)
    bad = [row["layer"] for _, rows in tables for row in rows if row["problems"]]
    print(
        f"\nWRONG or FAILED: {' '.join(bad)}" if bad else "\nEvery result matches the definition."
    )
    return int(bool(bad))


if __name__ == "__main__":
    sys.exit(main())
