"""convert's default: the depth bias, its gain, its checkpoints and other people's subclasses."""

import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations

import daconv
from harness import definition
from support.convertible import Small, by_definition, gradients, scene, trained


def test_equals_the_original_until_it_is_trained(device):
    model, (image, depth) = Small().to(device), scene(device)
    state = torch.get_rng_state()
    net = daconv.convert(model)
    assert torch.equal(torch.get_rng_state(), state)
    for _ in range(2):
        assert torch.equal(net(image, depth), model(image))
    layers = ("stem", "block.0", "block.2", "last")
    added = {f"{name}.depth_bias.{key}" for name in layers for key in ("weight", "gain")}
    assert set(net.state_dict()) == set(model.state_dict()) | added


@pytest.mark.parametrize("depth_size", [(13, 18), (4, 6)])
def test_values_and_gradients(device, depth_size):
    net = trained(daconv.convert(Small().to(device), missing=2.5))
    image, depth = scene(device, depth_size)
    with torch.no_grad():
        depth[0, 0, 0, :3] = torch.tensor([0, 2.5, torch.nan])
    reference, call = by_definition(net)
    expected = gradients(reference, call(image, depth), image, depth)
    for _ in range(2):
        torch.testing.assert_close(gradients(net, net(image, depth), image, depth), expected)


@pytest.mark.parametrize("depth_size", [(13, 18), (4, 6)])
def test_integer_depth(device, depth_size):
    net, (image, depth) = trained(daconv.convert(Small().to(device))), scene(device, depth_size)
    millimetres = (1000 * depth.detach()).round()
    torch.testing.assert_close(net(image, millimetres.to(torch.uint16)), net(image, millimetres))


def test_standardised_depth_is_refused_until_good_depth_has_come():
    net, (image, depth) = daconv.convert(Small()), scene()
    for _ in range(10):
        with pytest.raises(ValueError, match="standardising"):
            net(image, depth - 2.1)
    net(image, depth)
    net(image, depth - 2.1)
    with pytest.raises(ValueError, match="standardising"):
        pickle.loads(pickle.dumps(net))(image, depth - 2.1)


def test_pooling_needs_alpha():
    with pytest.raises(TypeError, match=r"'pool'.*needs `alpha`"):
        daconv.convert(Small(), ["*", "pool"])


class Standardised(nn.Conv2d):
    def forward(self, input):
        return self._conv_forward(input, 24 * self.weight, self.bias)


def test_gain_follows_the_filter_that_is_applied():
    plain, scaled = nn.Conv2d(3, 4, (3, 5)), Standardised(3, 4, (3, 5))
    spectral = parametrizations.spectral_norm(nn.Conv2d(3, 4, (3, 5)))
    stale = torch.nn.utils.spectral_norm(nn.Conv2d(3, 4, (3, 5))).eval()
    plain.weight.data[1] = 0
    model = nn.Sequential(plain, scaled, spectral, stale)
    before, net = copy.deepcopy(model.state_dict()), daconv.convert(model)
    torch.testing.assert_close({key: net.state_dict()[key] for key in before}, before)
    stale(torch.ones(3, 5, 5))
    filters = plain.weight, 24 * scaled.weight, spectral.eval().weight, stale.weight
    for layer, weight in zip(net, filters, strict=True):
        expected = 12 * weight.detach().flatten(1).norm(dim=1) / 60**0.5
        torch.testing.assert_close(layer.depth_bias.gain, expected.masked_fill(expected == 0, 3))


def test_gain_is_three_where_the_filter_is_not_known_yet():
    lazy, meta = (
        daconv.convert(nn.LazyConv2d(2, 3)),
        daconv.convert(nn.Conv2d(3, 2, 3, device="meta")),
    )
    meta.to_empty(device="cpu").depth_bias.reset_parameters()
    assert lazy.depth_bias.gain.tolist() == meta.depth_bias.gain.tolist() == [3, 3]
    net = trained(daconv.convert(nn.Sequential(nn.LazyConv2d(2, 3)).double()))
    image, depth = scene()
    for _ in range(2):
        output = net(image, depth)
        torch.testing.assert_close(
            output, biased(net[0], F.conv2d(image, net[0].weight, net[0].bias), depth)
        )


def biased(layer, output, depth, *window):
    bias = layer.depth_bias
    return definition.depth_bias(output, depth, bias.weight * bias.gain.view(-1, 1, 1, 1), *window)


class PadsItself(nn.Conv2d):
    def forward(self, input):
        return super().forward(F.pad(input, (0, input.size(3) % 2 + 1, 1, 2)))


class Activated(nn.Conv2d):
    def forward(self, input, gain=1):
        return F.conv2d(gain * input, self.weight, None, 2, 1).relu()


class Upsamples(nn.Conv2d):
    def _conv_forward(self, input, weight, bias):
        return super()._conv_forward(F.interpolate(input, scale_factor=2), weight, bias)


class Unfolds(nn.Conv2d):
    def forward(self, input):
        rows = self.weight.flatten(1) @ F.unfold(input, 3, padding=1)
        return rows.unflatten(2, input.shape[2:])


def patched():
    layer = nn.Conv2d(3, 4, 3)
    layer.forward = lambda input: nn.Conv2d.forward(layer, input.flip(3))
    return layer


@pytest.mark.parametrize(
    ("build", "move", "window"),
    [
        (lambda: PadsItself(3, 4, 3, 2), lambda d: F.pad(d, (0, 1, 1, 2)), (2,)),
        (lambda: Activated(3, 4, 3), lambda d: d, (2, 1)),
        (lambda: Upsamples(3, 4, 3), lambda d: F.interpolate(d, scale_factor=2), ()),
        (lambda: Unfolds(3, 4, 3, padding=1), lambda d: d, (1, 1)),
        (patched, lambda d: d.flip(3), ()),
    ],
)
def test_subclasses(build, move, window):
    layer, (image, depth) = build().double(), scene()
    net = trained(daconv.convert(nn.Sequential(layer)))
    expected = biased(net[0], layer(image), move(depth), *window)
    for _ in range(2):
        output = net(image, depth)
        torch.testing.assert_close(output, expected)
        output.sum().backward()
    assert net[0].weight.grad is not None and layer.weight.grad is None


@pytest.mark.parametrize("after", [lambda x: x.flip(3), lambda x: F.max_pool2d(x, 2)])
def test_a_subclass_that_moves_its_output_is_an_error(after):
    class Moves(nn.Conv2d):
        def forward(self, input):
            return after(super().forward(input))

    with pytest.raises(RuntimeError, match="'0' cannot be given depth: its own forward"):
        daconv.convert(nn.Sequential(Moves(3, 3, 3).double()))(*scene())


def test_checkpoints_round_trip():
    source, target, pair = trained(daconv.convert(Small())), daconv.convert(Small()), scene()
    for assign in (False, True):
        target.load_state_dict(source.state_dict(), assign=assign)
        assert torch.equal(target(*pair), source(*pair))


@pytest.mark.parametrize("wrap", [lambda net: net, nn.Sequential])
def test_checkpoints_without_biases_say_what_to_do(wrap):
    net, plain = wrap(daconv.convert(Small())), wrap(Small()).state_dict()
    with pytest.raises(RuntimeError, match=r"alpha=8\.3.*load it before converting"):
        net.load_state_dict(plain)
    missing = net.load_state_dict(plain, strict=False).missing_keys
    assert set(missing) == set(net.state_dict()) - set(plain)
    learned = wrap(daconv.convert(Small(), learn_alpha=True)).state_dict()
    with pytest.raises(RuntimeError, match="learn_alpha=True"):
        net.load_state_dict(learned, strict=False)
