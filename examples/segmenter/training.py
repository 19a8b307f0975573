"""The training loop, on one device or several."""

import argparse
import copy
import math
import time

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from tqdm import tqdm

from segmenter.augmentation import augment_for_backbone, augment_for_deeplab
from segmenter.checkpoint import Checkpoint
from segmenter.frames import Frames
from segmenter.optimisation import build_optimiser
from segmenter.prediction import autocast, mixed_dtype, network_inputs, step_loss

REPORT_EVERY = 50  # reading the loss is the only wait for the GPU


def capture_graphs(network: nn.Module, sample: Frames, args: argparse.Namespace) -> None:
    """On small frames the host takes longer to launch the kernels than the GPU to run them."""
    state = copy.deepcopy(network.state_dict())  # warming up moves batch norm's statistics
    torch.autograd.graph.set_warn_on_accumulate_grad_stream_mismatch(False)  # capture has its own
    with autocast(sample.rgb.device, args):
        torch.cuda.make_graphed_callables(
            network, network_inputs(sample, args), allow_unused_input=True
        )
    network.load_state_dict(state)


def train(network: nn.Module, frames: Frames, args: argparse.Namespace) -> float | None:
    """Returns the median step time in milliseconds, if there were enough steps to time."""
    device = frames.rgb.device
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    if args.batch % ranks:
        raise ValueError(f"--batch {args.batch} cannot be split between {ranks} processes")
    optimiser, schedule = build_optimiser(network, args)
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
        network = nn.parallel.DistributedDataParallel(
            network, find_unused_parameters=bool(args.backbone)
        )

    # The batches and their augmentation depend on the step alone, so a resumed run is the same run.
    shuffle = torch.Generator().manual_seed(args.seed)
    epochs = math.ceil(args.steps * args.batch / len(frames.rgb))
    order = torch.cat([torch.randperm(len(frames.rgb), generator=shuffle) for _ in range(epochs)])
    batches = order[: args.steps * args.batch].view(args.steps, ranks, -1)[:, rank].to(device)
    seeds = torch.randint(2**62, (args.steps, ranks), generator=shuffle)[:, rank].tolist()
    generator = torch.default_generator
    if device.type == "cuda":
        generator = torch.cuda.default_generators[device.index]

    augment = augment_for_backbone if args.backbone else augment_for_deeplab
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
