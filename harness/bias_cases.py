"""One call of the depth bias. `shape` is the batch, the channels and the size of depth."""

import dataclasses
import math

import torch

import daconv
from harness import definition
from harness.cases import Case, arranged


@dataclasses.dataclass(frozen=True, repr=False)
class BiasCase(Case):
    op: str = "bias"
    wide_weight: bool = False  # float32 beside 16 bits, as under autocast
    in_place: bool = False  # through a layer with a gain, as in a converted network
    depth_step: int = 1  # depth is every so many pixels of a larger map

    @property
    def weight_shape(self):
        return (self.shape[1], 4, *definition.pair(self.kernel))

    @property
    def weight_dtype(self):
        return torch.promote_types(self.dtype, torch.float32) if self.wide_weight else self.dtype

    @property
    def gain(self):
        """Exact in every dtype, and 1 without a layer."""
        channels = torch.arange(self.shape[1], dtype=self.weight_dtype, device=self.device)
        return (channels % 5 * self.in_place + 2) / 2

    def served_by(self):
        return "bias"

    def tensors(self, margin=256):
        generator = torch.Generator(self.device).manual_seed(self.seed)
        wide = torch.promote_types(self.dtype, torch.float32)
        source = {"generator": generator, "device": self.device, "dtype": wide}

        def draw(shape, layout, dtype=self.dtype, scale=1.0):
            values = (torch.randn(shape, **source) * scale).to(dtype)
            return arranged(values, layout, self.offset, margin)

        step, (height, width) = self.depth_step, self.shape[2:]
        depth = self.but(shape=(*self.shape[:2], height * step, width * step)).depth(source)
        scale = 4 * math.prod(self.weight_shape[1:]) ** -0.5
        return {
            "input": draw(self.output_shape, self.layout),
            "grad_output": draw(self.output_shape, self.grad_layout or self.layout),
            "weight": draw(self.weight_shape, self.weight_layout, self.weight_dtype, scale),
            "depth": arranged(depth, self.table_layout, self.offset, margin)[..., ::step, ::step],
        }

    def forward(self, tensors):
        input, depth, weight = tensors["input"], tensors["depth"], tensors["weight"]
        options = (self.stride, self.padding, self.dilation)
        if not self.in_place:
            return daconv.depth_bias2d(input, depth, weight, *options, missing=self.missing)
        layer = daconv.DepthBias2d(self.shape[1], self.kernel, *options, missing=self.missing)
        del layer.weight
        layer.weight, layer.gain = weight, self.gain
        return layer.add_to(input.clone(), depth)

    def values_and_squares(self, tensors):
        """As differential.values_and_squares."""
        names = ("input", "weight", "depth")
        input, weight, depth = (tensors[n].detach().double().requires_grad_() for n in names)
        grad, window = tensors["grad_output"].double(), self.window
        gain = self.gain.to(weight)[:, None, None, None]
        steps = definition.log_steps(depth, window, self.missing)
        features = definition.bias_features(steps)
        output = input + definition.feature_sum(features, gain * weight)
        grads = torch.autograd.grad(output, (input, weight, depth), grad)
        values = {"output": output.detach(), **dict(zip(names, grads, strict=True))}

        steps, features, weight = steps.detach(), features.detach(), (gain * weight).detach()
        by_feature = torch.einsum("obt,nohw->nbthw", weight.flatten(2) ** 2, grad**2)
        slopes = torch.func.jvp(definition.bias_features, (steps,), (torch.ones_like(steps),))[1]
        pixels = torch.zeros_like(depth, requires_grad=True)
        both_ends = (window.taps(pixels) + window.centres(pixels))[:, 0]
        (by_pixel,) = torch.autograd.grad(both_ends, pixels, (by_feature * slopes**2).sum(1))
        by_weight = torch.einsum("nbthw,nohw->obt", features**2, grad**2).view(weight.shape)
        return values, {
            "output": input.detach() ** 2 + definition.feature_sum(features**2, weight**2),
            "input": torch.zeros_like(grad),
            "weight": by_weight * gain**2,
            "depth": (by_pixel / depth.detach() ** 2).nan_to_num(0),
        }
