"""Learning rates, and how they change over a run."""

import argparse
import math

from torch import nn
from torch.optim import AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, OneCycleLR

WARM_UP_SHARE = 0.1
LAYER_NORM_SLOWDOWN = 30  # at a ResNet's rate, a transformer forgets what it has learned
BIAS_SPEEDUP = 10  # its one convolution then needs a bias that learns faster


def peak_rates(network: nn.Module, args: argparse.Namespace) -> dict[str, float]:
    is_pretrained = args.backbone and args.weights != "none"
    is_delicate = is_pretrained and any(isinstance(m, nn.LayerNorm) for m in network.modules())
    backbone, bias = args.backbone_lr, args.bias_lr
    if backbone is None:
        backbone = args.lr / LAYER_NORM_SLOWDOWN if is_delicate else args.lr
    if bias is None:
        bias = min(args.lr, BIAS_SPEEDUP * backbone) or args.lr  # a frozen backbone's still learn
    return {"rest": args.lr, "backbone": backbone, "bias": bias}


def build_optimiser(network: nn.Module, args: argparse.Namespace) -> tuple[Optimizer, LRScheduler]:
    members: dict[str, list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        in_backbone = name.startswith("backbone.")
        kind = "bias" if "depth_bias" in name else "backbone" if in_backbone else "rest"
        members.setdefault(kind, []).append(parameter)
    rates = peak_rates(network, args)
    groups = [{"params": parameters, "lr": rates[kind]} for kind, parameters in members.items()]
    optimiser = AdamW(groups, weight_decay=0.05, fused=True)
    if not args.backbone:
        peaks = [rates[kind] for kind in members]
        return optimiser, OneCycleLR(optimiser, peaks, args.steps, pct_start=0.15)

    def warm_up_and_cosine(step: int) -> float:
        rising = (step + 1) / (WARM_UP_SHARE * args.steps)
        return float(min(rising, (1 + math.cos(math.pi * step / args.steps)) / 2))

    return optimiser, LambdaLR(optimiser, warm_up_and_cosine)
