"""Training step time and peak memory of ResNet-50, as it is and after daconv.convert.

    python -m benchmarks.resnet

A step is forward, backward and fused SGD, run eagerly in channels-last under bfloat16 autocast.
"""

import argparse
import statistics
import time

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models import resnet50

import daconv

WARM_UP_STEPS = 3
STEPS_PER_ROUND = 5


class Trainer:
    def __init__(self, model: nn.Module, *inputs: Tensor) -> None:
        """Warms up, and measures the memory that this model adds to what is there."""
        before = torch.cuda.memory_allocated()
        self.model = model.to("cuda", memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.inputs = [tensor.cuda() for tensor in inputs]
        self.target = torch.randint(1000, (len(inputs[0]),), device="cuda")
        self.optimiser = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9, fused=True)
        self.milliseconds(WARM_UP_STEPS)
        torch.cuda.reset_peak_memory_stats()
        self.milliseconds(1)
        self.peak_mib = (torch.cuda.max_memory_allocated() - before) / 2**20

    def milliseconds(self, steps: int) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(steps):
            with torch.autocast("cuda", torch.bfloat16):
                loss = F.cross_entropy(self.model(*self.inputs), self.target)
            loss.backward()
            self.optimiser.step()
            self.optimiser.zero_grad()
        torch.cuda.synchronize()
        elapsed = time.perf_counter() - start
        if not loss.isfinite():
            raise RuntimeError(f"the loss of {type(self.model).__name__} is {loss.item()}")
        return 1000 * elapsed / steps


def compare(batch: int, size: list[int], rounds: int) -> str:
    image = torch.randn(batch, 3, *size).contiguous(memory_format=torch.channels_last)
    depth = 2 + 0.2 * torch.rand(batch, 1, *size)
    model = resnet50()
    converted = daconv.convert(model)
    plain, aware = Trainer(model, image), Trainer(converted, image, depth)
    # Rounds alternate, so that drifting clocks affect both alike.
    times = [[each.milliseconds(STEPS_PER_ROUND) for each in (plain, aware)] for _ in range(rounds)]
    plain_ms, aware_ms = map(statistics.median, zip(*times, strict=True))
    return (
        f"| {batch} | {plain_ms:.2f} | {aware_ms:.2f} | {aware_ms / plain_ms:.3f} "
        f"| {plain.peak_mib:.0f} | {aware.peak_mib:.0f} | {aware.peak_mib / plain.peak_mib:.3f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, nargs="+", default=[16, 1])
    parser.add_argument("--size", type=int, nargs=2, default=[480, 640], metavar=("H", "W"))
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this benchmark needs a GPU")
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    # cuBLAS keeps a workspace for each thread, which neither model should be charged for.
    nn.Linear(8, 8).cuda()(torch.ones(8, 8, device="cuda")).sum().backward()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}\n")
    print(
        "| batch | original, ms | converted, ms | ratio | original, MiB | converted, MiB | ratio |"
    )
    print("|---|---|---|---|---|---|---|")
    for batch in args.batches:
        print(compare(batch, args.size, args.rounds), flush=True)


if __name__ == "__main__":
    main()
