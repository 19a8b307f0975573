"""Layers that no kernel was tuned to, drawn from timm's networks."""

import random
from typing import Any

import torch

from harness.layers import Layer

NETWORKS = (
    "resnet18",
    "resnet50d",
    "resnext50_32x4d",
    "res2net50_26w_4s",
    "regnety_016",
    "convnext_tiny",
    "efficientnet_b2",
    "mobilenetv3_large_100",
    "densenet121",
    "inception_v3",
    "vgg11",
    "cspdarknet53",
)


def layers_of(network: str, size: tuple[int, int]) -> list[Layer]:
    """The distinct convolutions, other than 1x1, that a timm network runs on an image."""
    import timm

    found: dict[Layer, None] = {}

    def record(conv: torch.nn.Conv2d, inputs: tuple[torch.Tensor]) -> None:
        _, channels, height, width = inputs[0].shape
        window: Any = (conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups)
        found[Layer(network, channels, conv.out_channels, (height, width), *window)] = None

    # RegNet works out its widths with tensors, which need values.
    with torch.device("cpu" if network.startswith("regnet") else "meta"):
        model = timm.create_model(network).eval().to("meta")
    with torch.device("meta"), torch.no_grad():
        for module in model.modules():
            if isinstance(module, torch.nn.Conv2d) and module.kernel_size != (1, 1):
                module.register_forward_pre_hook(record)
        model.forward_features(torch.empty(1, 3, *size))
    return list(found)


def unseen_layers(count: int, seed: int) -> list[Layer]:
    """Layers of timm's networks, at odd image sizes and batches of 1 to 32."""
    rng = random.Random(seed)
    networks = [
        layers_of(network, (rng.randrange(161, 481, 2), rng.randrange(161, 641, 2)))
        for network in rng.sample(NETWORKS, min(count, len(NETWORKS)))
    ]
    drawn = []
    for index in range(count):
        candidates = networks[index % len(networks)]
        layer, batch = rng.choice(candidates), round(32 ** rng.random())
        drawn.append(layer._replace(name=f"{index}:{layer.name[:9]}", batch=batch))
    return drawn
