"""A configuration is words joined by commas, such as bf16,nchw,nobias.

bf16 fp16 tf32 fp32 fp64  precision; fp32 is strict (default: bf16, on the CPU fp32)
nhwc nchw                 layout (default: nhwc in 16 bits, otherwise nchw)
nobias                    no bias on either side
stem depthwise sm90 sm80 gather
                          prefer this family of GPU kernels
conv1_1 ... depthwise7    these layers only; `dense` is the ten with one group, and
                          `small` is a (1, 64, 60, 80) input, for the host's cost
unseen=40 seed=0          layers drawn from timm's networks instead
batch=8 threads=2         batch size and CPU threads
pool                      3x3 pooling of each layer's input, beside F.avg_pool2d
depthgrad                 gradients of depth and alpha too, beside daconv without them
eager                     modules, with host time and no CUDA graph
compile                   the same, both under torch.compile
alone                     no yardstick, which saves cuDNN's search
unfold compiled deform    these rivals too; `rivals` is all that suit the device
kernels                   also list the time of each of daconv's kernels
"""

from dataclasses import dataclass
from typing import Any

import torch

from harness.cases import FAMILIES, Case
from harness.layers import LAYERS, Layer

from .unseen import unseen_layers

DTYPES = {
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "tf32": torch.float32,
    "fp32": torch.float32,
    "fp64": torch.float64,
}
RIVALS = ("unfold", "compiled", "deform")
NAMED_LAYERS = LAYERS | {"small": Layer("small", 64, 64, (60, 80), 3, batch=1)}
SWITCHES = (
    "nobias",
    "dense",
    "pool",
    "depthgrad",
    "eager",
    "compile",
    "alone",
    "rivals",
    "kernels",
)
WORDS = {*DTYPES, "nhwc", "nchw", *FAMILIES, *NAMED_LAYERS, *RIVALS, *SWITCHES}
NUMBERS = {"unseen", "seed", "batch", "threads"}


@dataclass
class Config:
    text: str
    device: str

    def __post_init__(self) -> None:
        parts = [part.partition("=") for part in self.text.split(",")]
        self.words = [name for name, equals, _ in parts if not equals]
        self.numbers = {name: int(value) for name, equals, value in parts if equals}
        if unknown := (set(self.words) - WORDS) | (set(self.numbers) - NUMBERS):
            raise ValueError(f"unknown in {self.text!r}: {', '.join(sorted(unknown))}")
        if "pool" in self and self.rivals:
            raise ValueError(f"the rivals do not pool, in {self.text!r}")
        if "depthgrad" in self and self.uses_modules:
            raise ValueError(f"depthgrad times functions, not modules, in {self.text!r}")

    def __contains__(self, word: str) -> bool:
        return word in self.words

    def choice(self, options: Any, default: Any) -> Any:
        return next((word for word in self.words if word in options), default)

    @property
    def precision(self) -> str:
        return str(self.choice(DTYPES, "fp32" if self.device == "cpu" else "bf16"))

    @property
    def layout(self) -> str:
        return str(self.choice(("nhwc", "nchw"), "nhwc" if "16" in self.precision else "nchw"))

    @property
    def rivals(self) -> list[str]:
        if "rivals" in self:  # torchvision's deformable convolution takes minutes on a CPU
            return [name for name in RIVALS if name != "deform" or self.device != "cpu"]
        return [name for name in RIVALS if name in self]

    @property
    def uses_modules(self) -> bool:
        return "eager" in self or "compile" in self

    def layers(self) -> list[Layer]:
        if "unseen" in self.numbers:
            layers = unseen_layers(self.numbers["unseen"], self.numbers.get("seed", 0))
        else:
            named = [NAMED_LAYERS[word] for word in self.words if word in NAMED_LAYERS]
            layers = named or list(LAYERS.values())
        return [
            layer._replace(batch=self.numbers.get("batch", layer.batch))
            for layer in layers
            if layer.groups == 1 or "dense" not in self
        ]

    def case(self, layer: Layer) -> Case:
        options = layer.options()
        if "pool" in self:
            options = {"op": "pool", "shape": options["shape"]}
        is_stem = layer.in_channels == 3 and "pool" not in self  # nobody trains the image
        wanted = ("weight", "bias") if is_stem else ("input", "weight", "bias")
        return Case(
            device=self.device,
            dtype=DTYPES[self.precision],
            tf32=self.precision == "tf32",
            family=self.choice(FAMILIES, None),
            bias="nobias" not in self,
            layout=self.layout,
            weight_layout=self.layout,
            wanted=wanted + (("depth", "alpha") if "depthgrad" in self else ()),
            **options,
        )
