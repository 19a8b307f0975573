"""Train VGG-16 DeepLab from scratch on a folder of RGB-D files, plain or depth-aware.

    python examples/segmentation.py FOLDER --model depth-aware
    torchrun --nproc-per-node 4 examples/segmentation.py FOLDER --model depth-aware

FOLDER holds rgb/ID.*, depth/ID.*, label40/ID.*, and the IDs in train.txt and test.txt. Label 0 is
unlabelled. Run the same command again to resume. See docs/segmentation.md.
"""

import argparse
import copy
import json
import math
import os
import time
from collections import OrderedDict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor, nn
from tqdm import tqdm

import daconv
from daconv.depth_files import parse_units

DEPTH_AWARE_LAYERS = ["conv?_1", "fc6"]
OUTPUT_STRIDE = 8
LOSS_STRIDE = 2  # neighbouring pixels add little to the loss, and much to its cost
ZOOM = (0.8, 1.4)
COLOUR_JITTER = 0.25
REPORT_EVERY = 50  # reading the loss is the only wait for the GPU


class Frames(NamedTuple):
    rgb: Tensor  # (N, 3, H, W) uint8
    depth: Tensor  # (N, 1, H, W) float32 metres, NaN for holes
    label: Tensor  # (N, 1, H, W) uint8, 0 for unlabelled

    def take(self, index: Tensor | slice) -> "Frames":
        return Frames(*(tensor[index] for tensor in self))


def load_frames(split: str, args: argparse.Namespace, device: torch.device) -> Frames:
    """Read a whole split into the device's memory, so that training never waits for the disk."""
    folders = [args.folder / name for name in ("rgb", "depth", args.labels)]
    files = {path.with_suffix(""): path for folder in folders for path in folder.iterdir()}
    frames: list[Frames] = []
    for name in (args.folder / f"{split}.txt").read_text("utf-8-sig").split():
        try:
            rgb, depth, label = (files[folder / name] for folder in folders)
        except KeyError as error:
            raise ValueError(f"{split}.txt lists {name}, but {error.args[0]}.* is absent") from None
        classes = np.array(Image.open(label))
        if classes.ndim != 2 or classes.max() > args.classes:
            raise ValueError(f"{label} must have one channel of values from 0 to {args.classes}")
        frame = Frames(
            torch.from_numpy(np.array(Image.open(rgb).convert("RGB"))).permute(2, 0, 1),
            daconv.read_depth(depth, args.units),
            torch.from_numpy(classes.astype("uint8"))[None],
        )
        frames.append(frame)
        size = tuple(frames[0].rgb.shape[1:])
        for path, tensor in zip((rgb, depth, label), frame, strict=True):
            if tensor.shape[1:] != size:
                raise ValueError(f"{path} has size {tuple(tensor.shape[1:])}, not {size}")
    if not frames:
        raise ValueError(f"{split}.txt lists no frames")
    return Frames(*(torch.stack(tensors).to(device) for tensors in zip(*frames, strict=True)))


def augment(frames: Frames) -> Frames:
    """Flip, zoom, shift and recolour each frame at random. `rgb` comes back as float."""
    count = len(frames.rgb)
    noise = torch.rand(7, count, device=frames.rgb.device) * 2 - 1
    span = 2 / (ZOOM[0] + ZOOM[1] + (ZOOM[1] - ZOOM[0]) * noise[0])
    shift_x, shift_y = (1 - span) * noise[1:3]
    zero = torch.zeros_like(span)
    affine = torch.stack([span.copysign(noise[3]), zero, shift_x, zero, span, shift_y], dim=1)
    grid = F.affine_grid(affine.view(count, 2, 3), list(frames.rgb.shape), align_corners=False)

    def resample(image: Tensor, mode: str) -> Tensor:
        return F.grid_sample(image, grid, mode, align_corners=False)

    brightness, contrast, saturation = 1 + COLOUR_JITTER * noise[4:7, :, None, None, None]
    rgb = frames.rgb * brightness
    rgb = torch.lerp(rgb.mean((1, 2, 3), keepdim=True), rgb, contrast)
    rgb = torch.lerp(rgb.mean(1, keepdim=True), rgb, saturation).clamp(0, 255)
    # Outside the frame, colour is grey, depth is a hole, and the label is 0.
    depth = resample(frames.depth, "nearest")
    return Frames(
        resample(rgb - 128, "bilinear") + 128,
        depth.masked_fill(depth == 0, math.nan),
        resample(frames.label.float(), "nearest"),
    )


class GlobalContextClassifier(nn.Module):
    """Scores each place from its own features and from the mean over the image."""

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.local = nn.Conv2d(channels, classes, 1)
        self.scene = nn.Conv2d(channels, classes, 1, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        scores: Tensor = self.local(features) + self.scene(features.mean((2, 3), keepdim=True))
        return scores


def build_network(args: argparse.Namespace) -> nn.Module:
    """An ordinary network. Only the last three lines know about depth."""
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    channels = 4 if args.model == "fourth-channel" else 3

    def add_conv(name: str, width: int, size: int = 3, dilation: int = 1) -> None:
        nonlocal channels
        layers[name] = nn.Conv2d(
            channels, width, size, 1, size // 2 * dilation, dilation, bias=False
        )
        layers[f"{name}_norm"] = nn.BatchNorm2d(width)
        layers[f"{name}_relu"] = nn.ReLU(inplace=True)
        channels = width

    for stage, (convs, factor) in enumerate([(2, 1), (2, 2), (3, 4), (3, 8), (3, 8)], start=1):
        for index in range(1, convs + 1):
            add_conv(f"conv{stage}_{index}", args.width * factor, dilation=2 if stage == 5 else 1)
        if stage < 5 or args.pooling:
            layers[f"pool{stage}"] = nn.MaxPool2d(3, 2 if stage <= 3 else 1, 1)
    if args.pooling:
        layers["pool5a"] = nn.AvgPool2d(3, 1, 1, count_include_pad=False)
    add_conv("fc6", args.width * 16, dilation=args.fc6_dilation)
    add_conv("fc7", args.width * 16, size=1)
    layers["fc8"] = GlobalContextClassifier(channels, args.classes)
    network = nn.Sequential(layers)

    if args.model != "depth-aware":
        return network
    return daconv.convert(network, DEPTH_AWARE_LAYERS + ["pool5a"] * args.pooling, alpha=args.alpha)


def mixed_dtype(device: torch.device) -> torch.dtype:
    has_bfloat16 = device.type == "cpu" or torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.bfloat16 if has_bfloat16 else torch.float16


def autocast(device: torch.device, args: argparse.Namespace) -> torch.autocast:
    # A CUDA graph cannot use the cache of cast weights.
    return torch.autocast(device.type, mixed_dtype(device), enabled=args.amp, cache_enabled=False)


def network_inputs(frames: Frames, args: argparse.Namespace) -> tuple[Tensor, ...]:
    input = (frames.rgb.float() - 128) / 64
    if args.model == "fourth-channel":
        input = torch.cat([input, ((frames.depth - 2.8) / 1.4).nan_to_num(0)], dim=1)
    input = input.contiguous(memory_format=torch.channels_last)
    return (input, frames.depth) if args.model == "depth-aware" else (input,)


def capture_graphs(network: nn.Module, sample: Frames, args: argparse.Namespace) -> None:
    """On small frames the host takes longer to launch the kernels than the GPU to run them."""
    state = copy.deepcopy(network.state_dict())  # warming up moves batch norm's statistics
    torch.autograd.graph.set_warn_on_accumulate_grad_stream_mismatch(False)  # capture has its own
    with autocast(sample.rgb.device, args):
        torch.cuda.make_graphed_callables(network, network_inputs(sample, args))
    network.load_state_dict(state)


def predict(
    network: nn.Module, frames: Frames, args: argparse.Namespace, stride: int = 1
) -> Tensor:
    """Class scores at every `stride`-th pixel."""
    with autocast(frames.rgb.device, args):
        scores = network(*network_inputs(frames, args))

    # Score i belongs to pixel 8 * i. One more row and column carry that grid past the far edges.
    size = [cells * OUTPUT_STRIDE // stride + 1 for cells in scores.shape[2:]]
    scores = F.pad(scores.float(), (0, 1, 0, 1), "replicate")
    scores = scores.contiguous(memory_format=torch.channels_last)
    scores = F.interpolate(scores, size, mode="bilinear", align_corners=True)
    height, width = frames.rgb[..., ::stride, ::stride].shape[2:]
    return scores[..., :height, :width]


def step_loss(network: nn.Module, frames: Frames, args: argparse.Namespace) -> Tensor:
    target = frames.label[:, 0, ::LOSS_STRIDE, ::LOSS_STRIDE].long() - 1
    scores = predict(network, frames, args, LOSS_STRIDE)
    losses = F.cross_entropy(scores, target, ignore_index=-1, reduction="none")
    return losses.sum() / (target >= 0).sum().clamp(min=1)


class Checkpoint:
    """Everything that a run needs in order to go on, in one file."""

    def __init__(self, args: argparse.Namespace, **parts: Any) -> None:
        self.path: Path = args.out / "checkpoint.pt"
        self.parts = parts
        free = ("folder", "out", "device", "save_every", "graphs")
        self.settings = {name: value for name, value in vars(args).items() if name not in free}

    def save(self, step: int) -> None:
        state = {name: part.state_dict() for name, part in self.parts.items()}
        unfinished = self.path.with_suffix(".tmp")  # a kill must not leave half a checkpoint
        torch.save({"step": step, "settings": self.settings, **state}, unfinished)
        unfinished.replace(self.path)

    def restore(self) -> int:
        """Returns the number of steps already made."""
        if not self.path.exists():
            return 0
        state = torch.load(self.path, map_location="cpu")
        changed = {k: v for k, v in state["settings"].items() if self.settings[k] != v}
        if changed:
            raise ValueError(f"{self.path} was made with {changed}. Use those, or another --out")
        for name, part in self.parts.items():
            part.load_state_dict(state[name])
        return int(state["step"])


def train(network: nn.Module, frames: Frames, args: argparse.Namespace) -> float | None:
    """Returns the median step time in milliseconds, if there were enough steps to time."""
    device = frames.rgb.device
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    if args.batch % ranks:
        raise ValueError(f"--batch {args.batch} cannot be split between {ranks} processes")
    optimiser = torch.optim.AdamW(network.parameters(), args.lr, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, args.lr, args.steps, pct_start=0.15)
    needs_scaling = args.amp and mixed_dtype(device) == torch.float16
    scaler = torch.GradScaler(device.type, enabled=needs_scaling)
    checkpoint = Checkpoint(
        args, network=network, optimiser=optimiser, schedule=schedule, scaler=scaler
    )
    first = checkpoint.restore()
    network.train()
    if args.graphs and device.type == "cuda" and ranks == 1:
        sample = torch.zeros(args.batch, dtype=torch.long, device=device)
        capture_graphs(network, frames.take(sample), args)
    if ranks > 1:
        network = nn.parallel.DistributedDataParallel(network)

    # The batches and their augmentation depend on the step alone, so a resumed run is the same run.
    shuffle = torch.Generator().manual_seed(args.seed)
    epochs = math.ceil(args.steps * args.batch / len(frames.rgb))
    order = torch.cat([torch.randperm(len(frames.rgb), generator=shuffle) for _ in range(epochs)])
    batches = order[: args.steps * args.batch].view(args.steps, ranks, -1)[:, rank].to(device)
    seeds = torch.randint(2**62, (args.steps, ranks), generator=shuffle)[:, rank].tolist()
    generator = torch.default_generator
    if device.type == "cuda":
        generator = torch.cuda.default_generators[device.index]

    times = []
    progress = tqdm(range(first, args.steps), initial=first, total=args.steps, disable=rank > 0)
    for step in progress:
        generator.manual_seed(seeds[step])
        loss = step_loss(network, augment(frames.take(batches[step])), args)
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        optimiser.zero_grad()
        schedule.step()
        done = step + 1
        if done % REPORT_EVERY == 0:
            progress.set_postfix(loss=f"{loss.item():.3f}", refresh=False)
            times.append(time.perf_counter())
        if rank == 0 and (done % args.save_every == 0 or done == args.steps):
            checkpoint.save(done)
    return 1000 * float(np.median(np.diff(times))) / REPORT_EVERY if len(times) > 1 else None


def segment(network: nn.Module, frames: Frames, args: argparse.Namespace) -> Tensor:
    """Predicted labels, in the form of `frames.label`."""
    network.eval()
    labels = torch.empty_like(frames.label)
    with torch.no_grad():
        for start in range(0, len(labels), args.batch):
            batch = slice(start, start + args.batch)
            labels[batch] = predict(network, frames.take(batch), args).argmax(1, keepdim=True) + 1
    return labels


def score(predicted: Tensor, label: Tensor, classes: int) -> dict[str, float]:
    """Per cent, over labelled pixels. A class neither present nor predicted is left out."""
    pairs = (label.int() * (classes + 1) + predicted).flatten()
    confusion = pairs.bincount(minlength=(classes + 1) ** 2).view(classes + 1, -1)[1:, 1:].double()
    right = confusion.diagonal()
    iou = right / (confusion.sum(0) + confusion.sum(1) - right)
    return {
        "miou": 100 * iou.nanmean().item(),
        "pixel_accuracy": 100 * (right.sum() / confusion.sum()).item(),
    }


def draw(frames: Frames, predicted: Tensor, path: Path) -> None:
    palette = np.vstack([colormaps[name](range(20))[:, :3] for name in ("tab20", "tab20b")])

    def coloured(labels: Tensor) -> Any:
        classes = labels[0].long().cpu().numpy()
        return palette[(classes - 1) % len(palette)] * (classes > 0)[..., None]

    rows = range(0, len(predicted), math.ceil(len(predicted) / 5))
    figure = Figure(figsize=(10, 2 * len(rows)), layout="constrained")
    for row, axes in zip(rows, figure.subplots(len(rows), 4, squeeze=False), strict=True):
        pictures = {
            "colour": frames.rgb[row].permute(1, 2, 0).cpu().numpy(),
            "depth": frames.depth[row, 0].cpu().numpy(),
            "label": coloured(frames.label[row]),
            "prediction": coloured(predicted[row]),
        }
        for axis, (title, picture) in zip(axes, pictures.items(), strict=True):
            axis.imshow(picture, interpolation="nearest")
            axis.set_title(title if row == 0 else "")
            axis.set_axis_off()
    figure.savefig(path)


def parse_arguments(argv: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add, switch = parser.add_argument, argparse.BooleanOptionalAction
    add("folder", type=Path)
    add("--model", choices=["plain", "fourth-channel", "depth-aware"], default="depth-aware")
    add("--out", type=Path, help="folder for results (runs/MODEL-SEED)")
    add("--units", type=parse_units, default="mm", help="of the depth files (%(default)s)")
    add("--labels", default="label40", help="sub-folder of label images (%(default)s)")
    add("--classes", type=positive, default=40, help="not counting 0, unlabelled (%(default)s)")
    add("--alpha", type=float, default=8.3, help="per metre (%(default)s)")
    add("--pooling", action=switch, default=True, help="max and average pooling before fc6 (on)")
    add("--fc6-dilation", type=positive, default=4, help="12 suits 480x640 (%(default)s)")
    add("--width", type=positive, default=64, help="channels of conv1 (%(default)s)")
    add("--steps", type=positive, default=2400, help="(%(default)s)")
    add("--batch", type=positive, default=16, help="over all processes (%(default)s)")
    add("--lr", type=float, default=1e-3, help="peak learning rate (%(default)s)")
    add("--seed", type=int, default=0, help="(%(default)s)")
    add("--save-every", type=positive, default=500, help="steps per checkpoint (%(default)s)")
    add("--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu")
    add("--amp", action=switch, help="mixed precision (on for cuda)")
    add("--graphs", action=switch, default=True, help="use CUDA graphs on a single GPU (on)")
    args = parser.parse_args(argv)
    if args.classes > 255:
        parser.error("labels have 8 bits, so --classes is at most 255")
    args.out = args.out or Path("runs", f"{args.model}-{args.seed}")
    args.amp = args.device == "cuda" if args.amp is None else args.amp
    return args


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main(args: argparse.Namespace) -> None:
    device = torch.device("cpu")
    if args.device == "cuda":
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
    if "RANK" in os.environ:
        dist.init_process_group("nccl" if args.device == "cuda" else "gloo")
    args.out.mkdir(parents=True, exist_ok=True)
    training, test = load_frames("train", args, device), load_frames("test", args, device)

    torch.manual_seed(args.seed)
    network = build_network(args).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    step_ms = train(network, training, args)
    if dist.is_initialized():
        dist.destroy_process_group()
    if int(os.environ.get("RANK", 0)) == 0:
        predicted = segment(network, test, args)
        result = json.dumps({**score(predicted, test.label, args.classes), "step_ms": step_ms})
        print(result)
        (args.out / "result.json").write_text(result + "\n")
        draw(test, predicted, args.out / "predictions.png")


if __name__ == "__main__":
    try:
        main(parse_arguments())
    except (OSError, ValueError) as problem:
        raise SystemExit(f"error: {problem}") from None
