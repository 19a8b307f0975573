"""A remembered plan is dropped when anything that moves pixels has changed."""

import copy
import enum
import random
import types

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import daconv
from support.convertible import converted

View = enum.Enum("View", "plain flipped")


class Moving(nn.Module):
    def __init__(self, move, **attributes):
        super().__init__()
        self.move, self.conv = move, nn.Conv2d(3, 4, 3, padding=1)
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, image, *more):
        return self.conv(self.move(self, image, *more))


def scene():
    return torch.rand(2, 3, 8, 12), 1 + torch.rand(2, 1, 8, 12)


def assert_replans(model, first=(), second=(), change=lambda net: None):
    net, inputs = converted(model, "bias").eval(), scene()
    before = net(*inputs, *first)
    change(net)
    expected = copy.deepcopy(net)(*inputs, *second)  # a copy has no plans
    assert torch.equal(net(*inputs, *second), expected) and not torch.equal(before, expected)


ARGUMENTS = {
    "numpy integer": (lambda x, k: x[..., k : k + 8], np.int64(0), np.int64(4)),
    "numpy bool": (lambda x, k: x.flip(3) if k else x, np.False_, np.True_),
    "enum": (lambda x, k: x.flip(3) if k is View.flipped else x, View.plain, View.flipped),
    "slice": (lambda x, k: x[..., k], slice(0, 8), slice(4, 12)),
    "keys": (lambda x, k: x.flip(3 if "across" in k else 2), {"across": 1}, {"down": 1}),
    "object": (lambda x, k: x.flip(k.axis), *(types.SimpleNamespace(axis=a) for a in (2, 3))),
}


@pytest.mark.parametrize("kind", ARGUMENTS)
def test_arguments(kind):
    move, first, second = ARGUMENTS[kind]
    assert_replans(Moving(lambda _, image, option: move(image, option)), [first], [second])


ATTRIBUTES = {
    "None": (lambda k, x: x.flip(k) if k else x, None, lambda m: setattr(m, "k", 3)),
    "list": (lambda k, x: x.flip(k), [2], lambda m: m.k.append(3)),
    "mode": (lambda k, x: k(x), nn.Upsample((5, 7)), lambda m: setattr(m.k, "mode", "bilinear")),
    "numpy": (lambda k, x: x.roll(int(k.integers(12)), 3), np.random.default_rng(0), id),
    "random": (lambda k, x: x.roll(k.randrange(12), 3), random.Random(1), id),
}


@pytest.mark.parametrize("kind", ATTRIBUTES)
@pytest.mark.parametrize("is_inner", [False, True])
def test_attributes(kind, is_inner):
    move, value, change = ATTRIBUTES[kind]
    model = Moving(lambda own, image: move(own.k, image), k=value)
    if is_inner:
        assert_replans(nn.Sequential(model), change=lambda net: change(net[0]))
    else:
        assert_replans(model, change=change)


def test_values_are_seen_beside_attention():
    model = Moving(
        lambda _, x, box: x[..., slice(*box.tolist())], other=nn.MultiheadAttention(4, 1)
    )
    assert_replans(model, [torch.tensor([0, 8])], [torch.tensor([4, 12])])


def test_circular_padding_is_followed_beside_attention():
    circular = nn.Conv2d(3, 3, 3, padding=1, padding_mode="circular")
    model = Moving(lambda own, x: own.first(x), first=circular, other=nn.MultiheadAttention(4, 1))
    net, inputs = converted(model, "bias"), scene()
    assert torch.equal(net.eval()(*inputs), net.train()(*inputs))


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3, padding=1)

    def forward(self, image, mask=None, again=False):
        if again:
            return self(image, mask)
        return self.conv(image if mask is None else image * mask)

    def predict(self, image, mask):
        return self(image, mask)

    def training_step(self, batch):
        (image, depth), labels = batch
        return F.cross_entropy(self(image, depth), labels)


def test_a_model_that_calls_itself_keeps_its_arguments():
    net, (image, depth) = converted(Masked(), "bias"), scene()
    mask = (torch.rand_like(depth) > 0.5).float()
    expected = net(image * mask, depth)
    assert torch.equal(net.predict((image, depth), mask), expected)
    assert torch.equal(net(image, mask, again=True, depth=depth), expected)


def test_labels_are_not_taken_for_depth():
    net, inputs, labels = converted(Masked(), "bias"), scene(), torch.randint(4, (2, 8, 12))
    assert net.training_step((inputs, labels)) == F.cross_entropy(net(*inputs), labels)


def test_an_initialiser_that_goes_by_class_names_passes_over_the_biases():
    net = daconv.convert(Masked())
    assert [m for m in net.modules() if "Conv" in type(m).__name__] == [net.conv]


@pytest.mark.parametrize("padding", [nn.ReflectionPad2d(2), nn.CircularPad2d(2)])
def test_copied_padding_keeps_its_depth_through_upsampling(padding):
    front, (image, depth) = nn.Sequential(padding, nn.Upsample(scale_factor=2)), scene()
    net = converted(nn.Sequential(front, nn.Conv2d(3, 4, 3)), "bias")
    expected = net[1].depth_bias(F.conv2d(front(image), net[1].weight, net[1].bias), front(depth))
    assert torch.equal(net(image, depth), expected)
