"""convert: which layers change, what stays, and the depth that each layer gets."""

import copy
import io
import math
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Barrier

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize

import daconv
from support.convertible import Small, by_definition, gradients, scene

convert = partial(daconv.convert, alpha=8.3)


def converted_names(net):
    kinds = (daconv.DepthAwareConv2d, daconv.DepthAwareAvgPool2d)
    return [name for name, module in net.named_modules() if isinstance(module, kinds)]


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        (None, ["stem", "block.0", "block.2", "last"]),
        ("stem", ["stem"]),
        ("block", ["block.0", "block.2"]),
        (["block.*", "block.0", "head"], ["block.0", "block.2"]),
        (iter(["*.2", "pool"]), ["block.2", "pool"]),
        ("*", ["stem", "block.0", "block.2", "last"]),
        (lambda name, conv: conv.groups > 1 or name == "stem", ["stem", "block.2"]),
    ],
)
def test_selection(layers, expected):
    assert converted_names(convert(Small(), layers)) == expected


@pytest.mark.parametrize(
    ("layers", "error", "message"),
    [
        (["stem", "blok.0"], ValueError, r"'blok.0' matches no .*\['block.0'"),
        ("block.1", ValueError, "'block.1' matches no"),
        ("head", ValueError, "nothing to convert"),
        ([], ValueError, "nothing to convert"),
        (lambda name, conv: False, ValueError, "nothing to convert"),
        ([0], TypeError, "names or glob patterns, not 0"),
    ],
)
def test_bad_selection(layers, error, message):
    with pytest.raises(error, match=message):
        convert(Small(), layers)


class Doubling(nn.Conv2d):
    def forward(self, input):
        return 2 * super().forward(input)


class Standardised(nn.Conv2d):
    def _conv_forward(self, input, weight, bias):
        return super()._conv_forward(input, weight / weight.std(), bias)


class Named(nn.Conv2d):
    def __init__(self):
        super().__init__(3, 3, 3)


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        (Doubling(3, 3, 3), "own forward"),
        (Standardised(3, 3, 3), "own forward"),
        (nn.LazyConv2d(3, 3), "run once"),
        (nn.AvgPool2d(3, divisor_override=2), "divisor_override"),
    ],
)
def test_layers_that_would_change_meaning_are_refused(layer, cause):
    model = nn.Sequential(nn.Conv2d(3, 3, 3), layer)
    with pytest.raises(TypeError, match=f"cannot convert '1'.*{cause}"):
        convert(model, None if isinstance(layer, nn.Conv2d) else "1")
    assert converted_names(convert(model, lambda name, conv: type(conv) is nn.Conv2d)) == ["0"]


def test_wrapped_model_is_refused():
    with pytest.raises(TypeError, match="convert the model first"):
        convert(nn.DataParallel(Small()))


@pytest.mark.slow
def test_feature_extractor_converts_inside_another_module():
    extraction = pytest.importorskip("torchvision.models.feature_extraction")
    model = nn.Sequential(nn.Conv2d(3, 3, 3), nn.BatchNorm2d(3), nn.ReLU()).double().eval()
    extractor = extraction.create_feature_extractor(model, ["1"])
    with pytest.raises(TypeError, match=r"nn.Sequential\(model\)"):
        convert(extractor)
    pair = scene()
    features = convert(nn.Sequential(extractor))(*pair)["1"]
    torch.testing.assert_close(features, convert(model[:2])(*pair))


@pytest.mark.parametrize("depth_size", [(13, 18), (4, 6), (26, 36)])
@pytest.mark.parametrize("options", [{}, {"alpha": 2.0, "missing": 0}])
def test_values_and_gradients(device, depth_size, options):
    model, layers = Small().to(device), ["*", "pool"]
    input, depth = scene(device, depth_size)
    with torch.no_grad():
        depth[0, 0, 0, :3] = torch.tensor([0, math.nan, math.inf])
    net = convert(model, layers, **options)
    reference, call = by_definition(net)
    torch.testing.assert_close(
        gradients(net, net(input, depth), input, depth),
        gradients(reference, call(input, depth), input, depth),
    )


def test_depth_shapes():
    net = convert(Small())
    input, depth = scene()
    expected = net(input, depth)
    torch.testing.assert_close(net(input, depth[:, 0]), expected)
    torch.testing.assert_close(net(input[0], depth[0]), expected[0])
    torch.testing.assert_close(net(input[0], depth[0, 0]), expected[0])
    torch.testing.assert_close(net(input=input, depth=depth, gain=2), 2 * expected)
    assert net(input[:0], depth[:0]).shape == (0, *expected.shape[1:])


@pytest.mark.parametrize(
    ("depth", "error", "message"),
    [
        (torch.ones(2, 1, 4, 6, dtype=torch.uint16), TypeError, "metres"),
        (torch.ones(2, 13, 18, 1), ValueError, r"\(2, 13, 18, 1\)"),
        (torch.ones(3, 1, 13, 18), ValueError, r"\(3, 13, 18\).*\(2, 3, 13, 18\)"),
        (None, RuntimeError, "without depth"),
        (2.0, TypeError, "depth must be a tensor"),
    ],
)
def test_bad_depth_leaves_nothing_behind(depth, error, message):
    net = convert(Small())
    input, _ = scene()
    with pytest.raises(error, match=message):
        net(input, depth)
    with pytest.raises(RuntimeError, match="without depth"):
        net.stem(input)


def test_the_original_and_the_random_state_are_untouched():
    model = Small()
    before, random_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    net = convert(model, learn_alpha=True)
    assert torch.equal(torch.get_rng_state(), random_state)
    for parameter in net.parameters():
        parameter.data.zero_()
    assert type(model) is Small and not converted_names(model)
    torch.testing.assert_close(model.state_dict(), before)


def test_checkpoints_load_strictly_both_ways():
    model, net = Small(), convert(Small(), ["*", "pool"])
    assert list(net.state_dict()) == list(model.state_dict())
    input, depth = scene()
    for source, target in ((model, net), (convert(Small()), model), (model, net)):
        target.load_state_dict(source.state_dict(), strict=True)
    torch.testing.assert_close(net(input, torch.ones_like(depth)), model(input))


def test_learned_alpha():
    net = convert(Small(), "block", alpha=2.0, learn_alpha=True)
    alphas = {name: p for name, p in net.named_parameters() if "alpha" in name}
    assert list(alphas) == ["block.0.log_alpha", "block.2.log_alpha"]
    net(*scene()).sum().backward()
    assert all(p.exp().item() == pytest.approx(2) and p.grad != 0 for p in alphas.values())
    assert net.bfloat16().block[0].log_alpha.dtype == torch.float32


def test_hooks_ties_freezing_and_mode_stay():
    shared = nn.Conv2d(3, 3, 3, padding=1).requires_grad_(False)
    shared.register_forward_hook(lambda module, args, output: output + 1)
    model = nn.Sequential(shared, shared).double().eval()
    net = convert(model, "1")
    assert net[0] is net[1] and not net[0].weight.requires_grad and not net[0].training
    input, depth = scene()
    torch.testing.assert_close(net(input, torch.ones_like(depth)), model(input))


def test_parametrized_layer():
    model = nn.Sequential(parametrizations.weight_norm(nn.Conv2d(3, 3, 3))).double()
    net = copy.deepcopy(convert(model))
    input, depth = scene()
    expected = daconv.depth_aware_conv2d(input, depth, model[0].weight, model[0].bias)
    torch.testing.assert_close(net(input, depth), expected)
    parametrize.remove_parametrizations(net[0], "weight")
    torch.testing.assert_close(net(input, depth), expected)


def test_converting_twice_gives_each_part_its_alpha():
    net = convert(convert(Small(), "stem", alpha=1.0), alpha=2.0)
    assert (net.stem.alpha, net.last.alpha) == (1, 2)
    assert net(*scene()).isfinite().all()


@pytest.mark.parametrize("make", [Small, Named, lambda: nn.Conv2d(3, 3, 3)])
def test_copies_and_pickles_after_a_pass(make):
    model = make().double()
    net = convert(model)
    input, depth = scene()
    expected = net(input, depth)
    file = io.BytesIO()
    torch.save(net, file)
    file.seek(0)
    for clone in (copy.deepcopy(net), torch.load(file, weights_only=False)):
        assert isinstance(clone, type(model))
        assert torch.equal(clone(input, depth), expected)


def test_threads_keep_their_own_depth():
    net = convert(Small())
    scenes = [scene(), scene()]
    expected = [net(*pair) for pair in scenes]
    both_started = Barrier(2, timeout=60)
    net.block.register_forward_pre_hook(lambda *_: (both_started.wait(), None)[1])
    with ThreadPoolExecutor(2) as threads:
        torch.testing.assert_close(list(threads.map(lambda pair: net(*pair), scenes)), expected)


def test_millimetres_warn_once_for_the_model():
    net = convert(Small())
    input, depth = scene()
    with pytest.warns(UserWarning, match="collapsed") as caught:
        net(input, depth * 1000)
        net(input, depth * 1000)
    assert len(caught) == 1


def test_units_are_judged_at_full_resolution():
    ramp = 0.1 * (torch.arange(64.0) + torch.arange(64.0)[:, None])
    net = convert(nn.Sequential(nn.MaxPool2d(8), nn.Conv2d(3, 3, 3)))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert net(torch.ones(3, 64, 64), ramp).isfinite().all()
