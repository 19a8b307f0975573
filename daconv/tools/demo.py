"""`python -m daconv demo`: a layer on a real RGB-D pair, checked, timed and drawn."""

import math
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import daconv
from daconv.functional import DEFAULT_ALPHA
from daconv.tools.demo_picture import save_picture
from daconv.tools.self_check import plain_conv

# The calibration of scikit-image's reduced copy of the Middlebury 2014 "Motorcycle" scene.
FOCAL_PIXELS = 994.978
BASELINE_METRES = 0.193001
DISPARITY_OFFSET = 31.086

MAX_PIXELS = 1_000_000  # the blur's table takes 900 bytes a pixel
CHECKED_SIZE = 192  # the definition needs much memory, so it sees a central crop of this size
ALLOWED_ERROR = {torch.float32: 1e-4, torch.bfloat16: 2e-2}


def motorcycle() -> tuple[Tensor, Tensor]:
    """Colour in [0, 1] as (3, H, W), and metres as (1, H, W) with NaN for holes."""
    from skimage.data import stereo_motorcycle

    left, _, disparity = map(torch.tensor, stereo_motorcycle())
    metres = FOCAL_PIXELS * BASELINE_METRES / (disparity + DISPARITY_OFFSET)
    return left.permute(2, 0, 1) / 255, metres.where(disparity.isfinite(), torch.nan)[None]


def read_pair(
    rgb: Path, depth: Path, read_depth: Callable[[Path], Tensor]
) -> tuple[Tensor, Tensor]:
    """As `motorcycle`, from files. Both come at the depth map's size, reduced if that is large."""
    import numpy as np
    from PIL import Image

    metres = read_depth(depth)
    try:
        with Image.open(rgb) as file:
            image = file.convert("RGB")
    except OSError as error:
        raise ValueError(f"cannot read colour from {rgb}: {error}") from None
    _, height, width = metres.shape
    if not math.isclose(image.width / image.height, width / height, rel_tol=0.02):
        raise ValueError(
            f"{rgb} is {image.width}x{image.height}, but {depth} is {width}x{height}. They must "
            "show the same view: register depth to the colour camera first."
        )
    step = math.ceil(math.sqrt(height * width / MAX_PIXELS))
    metres = metres[:, ::step, ::step].contiguous()
    image = image.resize((metres.size(2), metres.size(1)))
    return torch.from_numpy(np.array(image)).permute(2, 0, 1) / 255, metres


def mean_off_centre_weight(depth: Tensor, alpha: float) -> float:
    """Over 3x3 neighbours that are both known, since holes have weight 1 whatever alpha is."""
    weights = daconv.depth_similarity(depth, 3, padding=1, alpha=alpha)[0].flatten(1)
    known = F.unfold(depth.isfinite().float(), 3, padding=1).bool()
    counted = known & known[4]
    counted[4] = False
    return weights[counted].mean().item()


def weights_report(depth: Tensor, alpha: float) -> str:
    def means(alpha: float) -> str:
        strides = (depth[:, ::stride, ::stride] for stride in (1, 8))
        return " / ".join(f"{mean_off_centre_weight(each, alpha):.2f}" for each in strides)

    others = ", ".join(f"{means(other)} at {other:.3g}" for other in (alpha / 10, alpha * 10))
    return (
        f"Weights   {means(alpha)} at alpha {alpha:.3g} ({others})\n"
        "          (mean off-centre weight between known pixels, at this size / at one eighth)"
    )


def centre_crop(image: Tensor) -> Tensor:
    top, left = (max(size - CHECKED_SIZE, 0) // 2 for size in image.shape[-2:])
    return image[..., top : top + CHECKED_SIZE, left : left + CHECKED_SIZE]


def errors(layer: "daconv.DepthAwareConv2d", features: Tensor, depth: Tensor) -> dict[str, float]:
    """The largest error of each result against the formula in float64, over its largest value."""
    assert layer.bias is not None
    leaves = [centre_crop(features).detach().requires_grad_(), layer.weight, layer.bias]
    depth = centre_crop(depth)
    output = layer(leaves[0], depth)
    grad_output = torch.randn_like(output)
    results = [output, *torch.autograd.grad(output, leaves, grad_output)]

    input, weight, bias = (leaf.detach().double().requires_grad_() for leaf in leaves)
    exact = plain_conv(float(layer.alpha), input, depth[:, 0].double(), weight, bias)
    truths = [exact, *torch.autograd.grad(exact, (input, weight, bias), grad_output.double())]

    names = ("output", "input gradient", "weight gradient", "bias gradient")
    return {
        name: ((result - truth).abs().max() / truth.abs().max()).item()
        for name, result, truth in zip(names, results, truths, strict=True)
    }


def milliseconds(call: Callable[[], object], on_gpu: bool) -> float:
    wait = torch.cuda.synchronize if on_gpu else torch.cpu.synchronize
    repeats, samples = 20 if on_gpu else 1, []
    call()
    for _ in range(5):
        wait()
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        wait()
        samples.append(1e3 * (time.perf_counter() - start) / repeats)
    return statistics.median(samples)


def timing(layer: nn.Module, features: Tensor, *depth: Tensor) -> str:
    leaves = [features, *layer.parameters()]
    grad_output = torch.randn_like(features)

    def train() -> None:
        torch.autograd.grad(layer(features, *depth), leaves, grad_output)

    with torch.no_grad():
        forward = milliseconds(lambda: layer(features, *depth), features.is_cuda)
    return f"{forward:.2f} ms forward, {milliseconds(train, features.is_cuda):.2f} ms with backward"


def run(colour: Tensor, depth: Tensor, picture: Path, alpha: float = DEFAULT_ALPHA) -> bool:
    """Takes (3, H, W) colour and (1, H, W) metres. Says whether the layer matched the formula."""
    from daconv import _C

    on_gpu = _C.with_cuda and torch.cuda.is_available()
    device, channels = ("cuda", 64) if on_gpu else ("cpu", 32)
    has_bfloat16 = on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
    dtype = torch.bfloat16 if has_bfloat16 else torch.float32
    colour, depth = colour.to(device), depth.to(device)

    torch.manual_seed(0)
    features = torch.einsum("fc,chw->hwf", torch.randn(channels, 3, device=device), colour - 0.5)
    features = features.to(dtype).contiguous()[None].permute(0, 3, 1, 2).requires_grad_()
    aware = daconv.DepthAwareConv2d(
        channels, channels, 3, padding=1, device=device, dtype=dtype, alpha=alpha
    )
    plain = nn.Conv2d(channels, channels, 3, padding=1, device=device, dtype=dtype)
    for layer in (aware, plain):
        layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)

    known = depth[depth.isfinite()]
    reach = f"{known.min():.2f} to {known.max():.2f} m, " if len(known) else ""
    holes = 1 - known.numel() / depth.numel()
    family = daconv.kernel_family(features, aware.weight, padding=1)
    print(f"Image     {depth.size(2)}x{depth.size(1)}, depth {reach}{holes:.1%} unknown")
    print(weights_report(depth, alpha))
    print(f"Layer     3x3, {channels} to {channels} channels, {dtype}, channels-last")
    print(f"Back end  {family}" + (f" on {torch.cuda.get_device_name()}" if on_gpu else ""))

    found = errors(aware, features, depth[None])
    print("Error     " + ", ".join(f"{name} {error:.0e}" for name, error in found.items()))
    print("          (against the float64 definition on a central crop, relative to the maximum)")
    print(f"Time      DepthAwareConv2d  {timing(aware, features, depth[None])}")
    print(f"          nn.Conv2d         {timing(plain, features)}")
    save_picture(colour, depth, picture, alpha)
    print(f"Picture   {picture}")
    return all(error <= ALLOWED_ERROR[dtype] for error in found.values())
