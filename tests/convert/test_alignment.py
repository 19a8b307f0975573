"""Each layer gets the depth at the centre of what its input's pixels see."""

import math
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import daconv
from support.convertible import converted, on_definition, picked

SIZES = [(16, 20), (17, 21)]


class Probed(nn.Module):
    """Runs a function of (its other modules, the image), and then the layer under test."""

    def __init__(self, function, *others):
        super().__init__()
        self.function, self.others = function, nn.ModuleList(others)
        self.probe = nn.LazyConv2d(2, 3, padding=1)

    def forward(self, image):
        return self.probe(self.function(*self.others, image))


def conv(*options, **named):
    return nn.Conv2d(3, 3, *options, **named)


def chain(*modules):
    return Probed(lambda modules, x: modules(x), nn.Sequential(*modules))


def numbered(size, batch=2):
    return 1 + torch.arange(float(batch * math.prod(size))).view(batch, 1, *size)


def given(model, image, depth):
    """The depth that the probe gets, which must be the same from a remembered plan."""
    net, seen = daconv.convert(model, "probe"), []
    net.probe.depth_bias.register_forward_pre_hook(lambda _, args: seen.append(args[1]))
    with torch.inference_mode():
        net(image, depth)
    net(image, depth), net(image, depth)
    for later in seen[1:]:
        torch.testing.assert_close(later, seen[0], equal_nan=True, rtol=0, atol=0)
    return seen[0][:, None]


def tokens(x):
    return x.flatten(2).transpose(1, 2)


def with_class_token(linear, x):
    sequence = torch.cat([x.new_ones(len(x), 1, 3), tokens(x)], 1)
    sequence = F.layer_norm(linear(sequence), (3,))[:, None]
    attended = F.scaled_dot_product_attention(sequence, sequence, sequence)[:, 0]
    return attended[:, 1:].transpose(1, 2).reshape(x.shape)


def shifted_windows(x):
    y = F.pad(x, (0, -x.size(3) % 4, 0, -x.size(2) % 4)).roll((-2, -2), (2, 3))
    n, c, h, w = y.shape
    y = y.view(n, c, h // 4, 4, w // 4, 4).permute(0, 2, 4, 3, 5, 1).reshape(-1, 16, c)
    y = (y @ y.mT).softmax(-1) @ y
    y = y.view(n, h // 4, w // 4, 4, 4, c).permute(0, 5, 1, 3, 2, 4).reshape(n, c, h, w)
    return y.roll((2, 2), (2, 3))[..., : x.size(2), : x.size(3)]


def levels_as_tokens(x):
    coarse = x[..., ::2, ::2]
    sequence = torch.cat([tokens(x), tokens(coarse)], 1).tanh()
    return sequence[:, x[0, 0].numel() :].mT.reshape(coarse.shape)


def focus(x):
    x = x[..., :16, :20]
    return torch.cat([x[..., i::2, j::2] for i in (0, 1) for j in (0, 1)], 1)


def u_net(down, x):
    return torch.cat([F.interpolate(down(x), x.shape[2:], mode="bilinear"), x], 1)


def overwritten(layer, x):
    x = x.clone()
    x[:, :1] = layer(x)[:, :1]
    return x


def own_operators(x):
    x = daconv.depth_aware_avg_pool2d(x, torch.ones_like(x[:, :1]), 3, 2, 1)
    taps = x.new_ones(2, 9, *x.shape[2:])
    x = daconv.weighted_conv_transpose2d(x, taps, x.new_ones(3, 3, 3, 3), None, 1, 1)
    return daconv.local_filter2d(
        x, x.new_ones(2, 1, 9, 2 * x.size(2), 2 * x.size(3)), 3, upsample=2
    )


def unfolded(x):
    return (x.new_ones(3, 27) @ F.unfold(x, 3, 1, 1, 2)).unflatten(2, x[..., ::2, ::2].shape[2:])


def line(start, step=1):
    return lambda i, size: start + step * i


# A model, and the place of entry i on an axis of the image that has `size` pixels.
CASES = {
    "stride": (lambda: chain(conv(3, 2, 1)), line(0, 2)),
    "no padding": (lambda: chain(conv(3), conv(3, dilation=2)), line(3)),
    "halves add up": (lambda: chain(nn.MaxPool2d(2), nn.AvgPool2d(2)), line(1.5, 4)),
    "even kernels": (lambda: chain(conv(2), conv(4, padding="same")), line(1)),
    "ceil_mode": (lambda: chain(nn.MaxPool2d(3, 2, ceil_mode=True)), line(1, 2)),
    "padding module": (lambda: chain(nn.ZeroPad2d((0, 1, 0, 1)), conv(3, 2)), line(1, 2)),
    "reflection": (lambda: chain(nn.ReflectionPad2d(2), conv(5)), line(0)),
    "padding_mode": (lambda: chain(conv(3, 2, 1, padding_mode="circular")), line(0, 2)),
    "wide padding": (lambda: chain(conv(3, padding=3)), line(-2)),
    "zeros": (lambda: chain(conv(3), nn.ZeroPad2d(1)), lambda i, n: i if 0 < i < n - 1 else -9),
    "mirror": (lambda: chain(nn.ReflectionPad2d((2, 0, 2, 0))), lambda i, n: abs(i - 2)),
    "crop": (lambda: Probed(lambda x: x[..., 3:-1:2, -x.size(3) + 3 :: 2]), line(3, 2)),
    "flip": (lambda: Probed(lambda x: x.flip(2, 3)), lambda i, n: n - 1 - i),
    "roll": (lambda: Probed(lambda x: x.roll((3, 3), (2, 3))), lambda i, n: (i - 3) % n),
    "nearest": (lambda: chain(conv(3, 2, 1), nn.Upsample(None, 2)), lambda i, n: i // 2 * 2),
    "bilinear": (
        lambda: chain(nn.AvgPool2d(2), nn.Upsample(None, 2, "bilinear")),
        lambda i, n: min(max(i, 0.5), n // 2 * 2 - 1.5),
    ),
    "corners": (lambda: chain(nn.UpsamplingBilinear2d(5)), lambda i, n: i * (n - 1) / 4),
    "adaptive": (
        lambda: chain(nn.AdaptiveAvgPool2d(3)),
        lambda i, n: (i * n // 3 + math.ceil((i + 1) * n / 3) - 1) / 2,
    ),
    "transposed": (
        lambda: chain(conv(3, 2, 1), nn.ConvTranspose2d(3, 3, 3, 2, 1)),
        line(0),
    ),
    "unshuffle": (lambda: Probed(lambda x: F.pixel_unshuffle(x[..., :16, :20], 4)), line(1.5, 4)),
    "space to depth": (lambda: Probed(focus), line(0.5, 2)),
    "skip": (lambda: Probed(u_net, conv(3, 2, 1)), line(0)),
    "smallest field": (
        lambda: Probed(lambda a, b, x: a(x) + b(x), conv(3, 2, 1), nn.AvgPool2d(2, ceil_mode=True)),
        line(0.5, 2),
    ),
    "gate": (lambda: Probed(lambda x: x.mean((2, 3), True).sigmoid() * x.exp()), line(0)),
    "norms": (lambda: chain(nn.BatchNorm2d(3), nn.GroupNorm(1, 3), nn.Dropout2d()), line(0)),
    "class token": (lambda: Probed(with_class_token, nn.Linear(3, 3)), line(0)),
    "shifted windows": (lambda: Probed(shifted_windows), line(0)),
    "levels as tokens": (lambda: Probed(levels_as_tokens), line(0, 2)),
    "unknown branch": (lambda: Probed(lambda x: x + torch.fft.fft2(x).real), line(0)),
    "our own operators": (lambda: Probed(own_operators), lambda i, n: i // 2 * 2),
    "unfolded": (lambda: Probed(unfolded), line(0, 2)),
    "folded again": (
        lambda: Probed(lambda x: F.fold(F.unfold(x, 3, 1, 1, 2).tanh(), x.shape[2:], 3, 1, 1, 2)),
        line(0),
    ),
    "overwritten": (lambda: Probed(overwritten, conv(3, padding=1)), line(0)),
}


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", CASES)
def test_places(device, name, size):
    build, place = CASES[name]
    model, image = build().to(device), torch.randn(2, 3, *size, device=device)
    shape = model(image).shape[2:]
    places = [[place(i, n) for i in range(count)] for count, n in zip(shape, size, strict=True)]
    for depth_size in (size, (2 * size[0], 2 * size[1]), (size[0] // 3, size[1] // 3)):
        depth = numbered(depth_size).to(device)
        expected = picked(depth, size, *places)
        torch.testing.assert_close(given(model, image, depth), expected, equal_nan=True)


def windows(x):
    return x.unflatten(2, (2, -1)).unflatten(4, (2, -1)).permute(0, 2, 4, 1, 3, 5).flatten(0, 2)


def pasted(x):
    canvas = x.new_full((2, x.size(1), 24, 24), math.nan)
    canvas[0, :, :16, :20].copy_(x[0])
    canvas[1, :, 2:10, 1:11] = x[1, :, ::2, ::2]
    return canvas


@pytest.mark.parametrize(
    "move",
    [
        lambda x: x.mT,
        lambda x: x.rot90(1, (2, 3)),
        lambda x: x[1:],
        lambda x: x.flip(0),
        lambda x: x.repeat(2, 1, 1, 2),
        lambda x: x.repeat_interleave(2, 3),
        lambda x: torch.cat([x, x.flip(3)]),
        lambda x: torch.cat([x, x.flip(3)])[1:3].flip(2),
        lambda x: torch.stack([x[1, :, :8, :8], x[0, :, 4:12, 6:14]]),
        lambda x: x[..., 5:6, :],
        lambda x: F.pad(x, (2, 1, 0, 3), "circular"),
        lambda x: F.pad(x, (2, -3, 1, 0), "replicate"),
        windows,
        pasted,
    ],
)
def test_depth_moves_with_the_pixels(move):
    model, image, depth = Probed(move), torch.randn(2, 3, 16, 20), numbered((16, 20))
    model(image)
    torch.testing.assert_close(given(model, image, depth), move(depth), equal_nan=True)


@pytest.mark.parametrize("seed", range(12))
def test_drawn_chains_against_the_gradient_centroid(seed):
    draw, steps = random.Random(seed), []
    for _ in range(3):
        kernel = draw.randint(2, 4)
        steps += draw.choice(
            [
                [conv(kernel, draw.randint(1, 2), draw.randint(0, 2), draw.randint(1, 2))],
                [nn.ZeroPad2d([draw.randint(0, 2) for _ in range(4)]), nn.AvgPool2d(kernel, 2)],
                [nn.Upsample(None, draw.choice([1.5, 2]), draw.choice(["nearest", "bilinear"]))],
                [nn.ConvTranspose2d(3, 3, kernel, 2, draw.randint(0, 1))],
            ]
        )
    model, size = chain(*steps), (draw.randint(70, 80), draw.randint(70, 80))
    for name, parameter in model.others.named_parameters():
        nn.init.constant_(parameter, "weight" in name)
    image = torch.ones(1, 3, *size, requires_grad=True)
    model(image)
    features, pixels = model.others[0](image), given(model, image, numbered(size, 1))[0, 0] - 1
    for offset in (-1, 0):
        row, column = (count // 2 + offset for count in features.shape[2:])
        (seen,) = torch.autograd.grad(features[0, 0, row, column], image, retain_graph=True)
        centroid = [(seen.sum((0, 1, 3 - a)) @ torch.arange(float(size[a]))) for a in (0, 1)]
        ours = divmod(int(pixels[row, column]), size[1])
        assert ours == pytest.approx([c.item() / seen.sum().item() for c in centroid], abs=0.75)


def shuffled_rows(x):
    return x[:, :, torch.arange(x.size(2)).flip(0)]


def shifted_in_place(x):
    x = x.clone()
    x[..., 1:] = x[..., :-1].clone()
    return x


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (shuffled_rows, "`index`"),
        (shifted_in_place, "write to a slice"),
        (lambda x: F.grid_sample(x, x.new_zeros(2, 5, 5, 2), align_corners=True).relu(), "grid_s"),
        (lambda x: x.reshape(2, 3, 15, -1), "cannot be followed"),
        (lambda x: x + x.flip(3), "`add`"),
        (lambda x: x[:1] - x[1:], "`sub`"),
        (lambda x: (x.flatten(2) @ x.new_ones(180, 16)).view(2, 3, 4, 4), "no rows and columns"),
        (lambda x: torch.ones(2, 3, 4, 4), "does not come from the image"),
        (lambda x: torch.from_numpy(x.numpy()[..., ::-1].copy()), "does not come from the image"),
    ],
)
def test_unknown_places_are_errors(function, cause):
    model, image = Probed(function), torch.randn(2, 3, 10, 18)
    model(image)
    with pytest.raises(RuntimeError, match=f"'probe' cannot be given depth: .*{cause}.*layers="):
        daconv.convert(model)(image, numbered((10, 18)))


@pytest.mark.parametrize("kind", ["bias", "paper"])
def test_two_layers_at_an_odd_size(device, kind):
    net = converted(nn.Sequential(conv(3, 2, 1), conv(3, 1, 1)).to(device).double(), kind)
    image = torch.randn(2, 3, 33, 41, device=device).double()
    depth = 2 + 0.2 * torch.rand_like(image[:, :1])
    expected = on_definition(net[1], on_definition(net[0], image, depth), depth[..., ::2, ::2])
    torch.testing.assert_close(net(image, depth), expected)


@pytest.mark.parametrize("kind", ["bias", "paper"])
def test_padding_module_equals_padding(kind):
    net = converted(nn.Sequential(nn.ZeroPad2d(1), conv(3)).double(), kind)
    image, depth = torch.randn(2, 3, 9, 11).double(), 2 + 0.2 * torch.rand(2, 1, 9, 11).double()
    output = net(image, depth)
    net[1].padding = (1, 1)
    torch.testing.assert_close(output, on_definition(net[1], image, depth))


@pytest.mark.parametrize(
    ("image", "depth", "message"),
    [
        ((2, 3, 24, 32), (2, 1, 32, 24), "aspect ratio"),
        ((2, 3, 24, 24), (2, 1, 24, 48), "aspect ratio"),
        ((2, 3, 24, 32), (2, 1, 24, 30), "aspect ratio"),
        ((2, 3, 24, 32), (1, 1, 24, 32), "batch size"),
        ((1, 3, 24, 32), (3, 24, 32), "batch size"),
        ((3, 24, 32), (2, 1, 24, 32), "batch size"),
    ],
)
def test_depth_of_another_view_is_refused(image, depth, message):
    with pytest.raises(ValueError, match=message):
        daconv.convert(conv(3))(torch.ones(image), torch.ones(depth))


class Shared(nn.Module):
    """One layer on two levels, and on two views of one size."""

    def __init__(self):
        super().__init__()
        self.conv = conv(3, padding=1).double()

    def forward(self, image):
        return [self.conv(view) for view in self.views(image)]

    @staticmethod
    def views(x):
        return x, x[..., ::2, ::2], x.flip(3), x


def test_a_layer_that_is_called_many_times():
    net, image, depth = (
        converted(Shared(), "bias"),
        torch.randn(2, 3, 9, 11).double(),
        numbered((9, 11)),
    )
    views = zip(Shared.views(image), Shared.views(depth.double()), strict=True)
    expected = [on_definition(net.conv, *pair) for pair in views]
    for _ in range(2):
        torch.testing.assert_close(net(image, depth), expected)


class Flipping(nn.Module):
    def __init__(self, decide):
        super().__init__()
        self.decide, self.flag, self.conv = decide, False, conv(3).double()

    def forward(self, image, flag=False):
        return self.conv(image.flip(3) if self.decide(self, image, flag) else image)


@pytest.mark.parametrize(
    "decide",
    [
        lambda self, image, flag: self.training,
        lambda self, image, flag: self.flag,
        lambda self, image, flag: flag,
        lambda self, image, flag: image.mean() > 0,
        lambda self, image, flag: image.mean().tolist() > 0,
        lambda self, image, flag: random.random() < 0.5,
        lambda self, image, flag: torch.rand(1).tolist()[0] < 0.5,
    ],
)
def test_control_flow_that_differs_between_calls(decide):
    net, outcomes = converted(nn.Sequential(Flipping(decide)), "bias"), set()
    part, depth = net[0], numbered((9, 11)).double()
    for seed in range(8):
        flag = bool(seed % 2)
        image = torch.rand(2, 3, 9, 11).double() - seed % 2
        part.train(flag).flag = flag
        random.seed(seed), torch.manual_seed(seed)
        outcomes.add(flips := bool(decide(part, image, flag)))
        random.seed(seed), torch.manual_seed(seed)
        with daconv.use_depth(depth):
            output = part(image, flag)
        pair = (image.flip(3), depth.flip(3)) if flips else (image, depth)
        torch.testing.assert_close(output, on_definition(part.conv, *pair))
    assert len(outcomes) == 2


def test_changes_after_the_first_call():
    net = converted(nn.Sequential(conv(3, 2, 1), conv(3, 1, 1)).double(), "bias")
    image, depth = torch.randn(2, 3, 9, 11).double(), numbered((9, 11)).double()
    net(image, depth)
    net[0].stride = (1, 1)
    first = on_definition(net[0], image, depth)
    torch.testing.assert_close(net(image, depth), on_definition(net[1], first, depth))
    net(image, depth)
    net[0].register_forward_hook(lambda module, args, output: output.flip(3))
    expected = on_definition(net[1], first.flip(3), depth.flip(3))
    torch.testing.assert_close(net(image, depth), expected)


def test_only_the_first_call_at_a_size_is_followed():
    net, modes = daconv.convert(nn.Sequential(conv(3, 2, 1), conv(3), conv(3))), []
    hook = lambda *_: modes.append(torch._C._len_torch_dispatch_stack())  # noqa: E731
    net[2].register_forward_hook(hook)
    for size in (*SIZES, *SIZES):
        net(torch.randn(2, 3, *size), numbered(size))
    assert modes == [1, 1, 0, 0]
