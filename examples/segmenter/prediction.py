"""From frames to a network's inputs, and from its scores to a loss or to labels."""

import argparse

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from segmenter import deeplab
from segmenter.frames import Frames

LOSS_STRIDE = 2  # neighbouring pixels add little to the loss, and much to its cost
MEAN_METRES, DEVIATION_METRES = 2.8, 1.4  # of NYUv2


def mixed_dtype(device: torch.device) -> torch.dtype:
    has_bfloat16 = device.type == "cpu" or torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.bfloat16 if has_bfloat16 else torch.float16


def autocast(device: torch.device, args: argparse.Namespace) -> torch.autocast:
    # A CUDA graph cannot use the cache of cast weights.
    return torch.autocast(device.type, mixed_dtype(device), enabled=args.amp, cache_enabled=False)


def network_inputs(frames: Frames, args: argparse.Namespace) -> tuple[Tensor, ...]:
    image = frames.rgb / 255 if args.backbone else (frames.rgb.float() - 128) / 64
    if args.model in ("fourth-channel", "second-encoder"):
        grey = ((frames.depth - MEAN_METRES) / DEVIATION_METRES).nan_to_num(0)
        image = torch.cat([image, grey], dim=1)
    image = image.contiguous(memory_format=torch.channels_last)
    return (image, frames.depth) if args.model in ("depth-aware", "depth-bias") else (image,)


def predict(
    network: nn.Module, frames: Frames, args: argparse.Namespace, stride: int = 1
) -> Tensor:
    """Class scores at every `stride`-th pixel."""
    with autocast(frames.rgb.device, args):
        scores = network(*network_inputs(frames, args))
    height, width = frames.rgb[..., ::stride, ::stride].shape[2:]
    if args.backbone:
        return F.interpolate(scores.float(), (height, width), mode="bilinear")
    return deeplab.upsample(scores.float(), (height, width), stride)


def step_loss(network: nn.Module, frames: Frames, args: argparse.Namespace) -> Tensor:
    target = frames.label[:, 0, ::LOSS_STRIDE, ::LOSS_STRIDE].long() - 1
    scores = predict(network, frames, args, LOSS_STRIDE)
    losses = F.cross_entropy(scores, target, ignore_index=-1, reduction="none")
    return losses.sum() / (target >= 0).sum().clamp(min=1)


def segment(network: nn.Module, frames: Frames, args: argparse.Namespace) -> Tensor:
    """Predicted labels, in the form of `frames.label`."""
    network.eval()
    labels = torch.empty_like(frames.label)
    with torch.no_grad():
        for start in range(0, len(labels), args.batch):
            batch = slice(start, start + args.batch)
            labels[batch] = predict(network, frames.take(batch), args).argmax(1, keepdim=True) + 1
    return labels
