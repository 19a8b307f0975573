"""The two usual ways to give a backbone depth, for comparison. Both take four channels."""

import copy
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn


def add_fourth_channel(backbone: nn.Module) -> None:
    """Its weights start at zero, so that the backbone starts as it was."""
    for layer in backbone.modules():
        if isinstance(layer, nn.Conv2d) and layer.in_channels == 3:
            layer.weight = nn.Parameter(F.pad(layer.weight.detach(), (0, 0, 0, 0, 0, 1)))
            layer.in_channels = 4


class TwoEncoders(nn.Module):
    """A copy of the backbone sees depth as grey, and adds its features after every stage."""

    def __init__(self, backbone: Any) -> None:
        super().__init__()
        self.colour, self.grey = backbone, copy.deepcopy(backbone)
        self.waiting: list[Tensor] = []
        stages = {stage["module"] for stage in backbone.feature_info.info}
        stages |= {name.replace(".", "_") for name in stages}  # as timm renames them
        for name, stage in backbone.named_modules():
            if name.removeprefix("model.") in stages:
                self.grey.get_submodule(name).register_forward_hook(self.keep)
                stage.register_forward_hook(self.add)

    def keep(self, stage: nn.Module, inputs: object, output: Tensor) -> None:
        self.waiting.append(output)

    def add(self, stage: nn.Module, inputs: object, output: Tensor) -> Tensor:
        return output + self.waiting.pop(0)

    def forward(self, image: Tensor) -> list[Tensor]:
        colour, grey = (image[:, :3].clone() for _ in range(2))  # clones keep the memory format
        self.grey(grey.copy_(image[:, 3:]))
        if not self.waiting or not all(isinstance(each, Tensor) for each in self.waiting):
            raise ValueError("--model second-encoder cannot join the stages of this backbone")
        maps: list[Tensor] = self.colour(colour)
        return maps
