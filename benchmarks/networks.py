"""Whole networks after daconv.convert, as multiples of the original's time and peak memory.

  python -m benchmarks.networks resnet34 convnext_tiny --kinds bias paper learned
  python -m benchmarks.networks resnet18 --device cpu

Networks are timm's, in channels-last. Training is forward and backward under bfloat16 autocast,
run eagerly. Inference is in float16 at batch 1, eagerly and as a CUDA graph. On the CPU there is
only inference, in float32. Times are medians of rounds in which the contestants take turns.
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable
from typing import Any

import timm
import torch
from torch import Tensor, nn

import daconv

Step = Callable[[], Tensor]
KINDS: dict[str, dict[str, Any]] = {
    "bias": {},
    "paper": {"alpha": 8.3},
    "learned": {"learn_alpha": True},
}
NETWORKS = ("resnet34", "resnet50", "mobilenetv3_large_100", "convnext_tiny")
ROUND_SECONDS = 0.03


def contestants(name: str, kinds: list[str], device: str) -> list[nn.Module]:
    with torch.device(device):
        model = timm.create_model(name)
    models = [model, *(daconv.convert(model, **KINDS[kind]) for kind in kinds)]
    for each in models:
        for key, parameter in each.named_parameters():
            if "depth_bias" in key:  # zeros would flatter the tensor cores
                nn.init.normal_(parameter, std=1e-3)
    return [each.to(memory_format=torch.channels_last) for each in models]  # type: ignore[call-overload]


def inputs_for(count: int, batch: int, options: Any, dtype: torch.dtype) -> list[list[Tensor]]:
    image = torch.randn(batch, 3, *options.size, device=options.device, dtype=dtype)
    image = image.contiguous(memory_format=torch.channels_last)
    depth = 2 + 0.2 * torch.rand(batch, 1, *options.size, device=options.device)
    return [[image], *[[image, depth]] * (count - 1)]


def training(model: nn.Module, inputs: list[Tensor]) -> Step:
    def step() -> Tensor:
        with torch.autocast("cuda", torch.bfloat16):
            loss: Tensor = model(*inputs).float().square().mean()
        loss.backward()
        model.zero_grad()
        return loss

    return step


def inference(model: nn.Module, inputs: list[Tensor]) -> Step:
    model = copy.deepcopy(model).to(inputs[0].dtype).eval()
    return torch.inference_mode()(lambda: model(*inputs))


def as_graph(step: Step) -> Step:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = step()
    return lambda: graph.replay() or result


def seconds(step: Step, repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        result = step()
    if not result.isfinite().all():  # which also waits for the GPU
        raise RuntimeError("a result is not finite")
    return (time.perf_counter() - start) / repeats


def median_seconds(steps: list[Step], rounds: int) -> list[float]:
    for step in steps:
        seconds(step, 2)
    repeats = max(round(ROUND_SECONDS / seconds(steps[0], 1)), 2)
    times = [[seconds(step, repeats) for step in steps] for _ in range(rounds)]
    return [statistics.median(each) for each in zip(*times, strict=True)]


def peak_bytes(step: Step, model: nn.Module, inputs: list[Tensor]) -> int:
    held = sum(tensor.nbytes for tensor in (*model.state_dict().values(), *inputs))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    return held + torch.cuda.max_memory_allocated() - before


def cell(values: Any, unit: float) -> str:
    original, *converted = values
    ratios = " / ".join(f"{value / original:.3f}" for value in converted)
    return f"{ratios} ({original / unit:.4g})"


def row(name: str, options: Any) -> list[str]:
    models, cells = contestants(name, options.kinds, options.device), [name]
    on_gpu = options.device == "cuda"
    if on_gpu:
        inputs = inputs_for(len(models), options.batch, options, torch.float32)
        steps = list(map(training, models, inputs))
        cells.append(cell(median_seconds(steps, options.rounds), 1e-3))
        cells.append(cell(map(peak_bytes, steps, models, inputs), 2**20))
    inputs = inputs_for(len(models), 1, options, torch.float16 if on_gpu else torch.float32)
    steps = list(map(inference, models, inputs))
    cells.append(cell(median_seconds(steps, options.rounds), 1e-3))
    if on_gpu:
        cells.append(cell(median_seconds(list(map(as_graph, steps)), options.rounds), 1e-3))
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("networks", nargs="*", default=NETWORKS, help="timm's names")
    add("--kinds", nargs="+", choices=KINDS, default=["bias"], help="of converted layers")
    add("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    add("--batch", type=int, default=16, help="in training")
    add("--size", type=int, nargs=2, default=[480, 640], metavar=("H", "W"))
    add("--rounds", type=int, default=9)
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True

    columns = ["network", "inference, eager (ms)"]
    machine = f"CPU, {torch.get_num_threads()} threads"
    if options.device == "cuda":
        columns[1:] = "training (ms)", "peak memory (MiB)", columns[1], "CUDA graph (ms)"
        machine = torch.cuda.get_device_name()
    print(f"{machine}, torch {torch.__version__}: {' / '.join(options.kinds)} (the original)\n")
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    for name in options.networks:
        print("|", " | ".join(row(name, options)), "|", flush=True)


if __name__ == "__main__":
    main()
