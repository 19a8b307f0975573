"""Tools that rewrite a model keep its output, or get an error that says what to do."""

import copy
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval, prune

import daconv
from support.convertible import Small, by_definition, converted, on_definition, scene

KINDS = pytest.mark.parametrize("kind", ["bias", "paper"])


def normed(kind, dtype=torch.float64):
    model = nn.Sequential(nn.Conv2d(3, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.Conv2d(4, 4, 3))
    model[1].weight.data = torch.tensor([-2.0, 0.5, 0.0, 3.0])
    model[1].running_var.uniform_(0.5, 2), model[1].running_mean.normal_()
    return converted(model.to(dtype).eval(), kind)


@KINDS
@pytest.mark.parametrize("has_run", [False, True])
def test_a_replaced_layer_is_an_error_until_converted_again(kind, has_run):
    net, pair = converted(Small(), kind), scene()
    if has_run:
        net(*pair)
    net.block[2] = nn.Conv2d(4, 4, 1).double()
    for model in (net, net, copy.deepcopy(net)):
        with pytest.raises(RuntimeError, match=r"'block\.2' has been removed or replaced.*again"):
            model(*pair)
    with daconv.use_depth(pair[1]), pytest.raises(RuntimeError, match=r"'block\.2' has been"):
        net.block(net.stem(pair[0]))
    net = daconv.convert(net, alpha=8.3 if kind == "paper" else None)
    torch.testing.assert_close(net(*pair), by_definition(net)[1](*pair))


@KINDS
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_folding_batch_norm(device, kind, dtype):
    net, (image, depth) = normed(kind, dtype).to(device), scene(device)
    expected = net(image.to(dtype), depth)
    net[0], net[1] = fuse_conv_bn_eval(net[0], net[1]), nn.Identity()
    torch.testing.assert_close(net(image.to(dtype), depth), expected)


def test_folding_in_place_needs_the_gain_scaled_too():
    net, pair = normed("bias"), scene()
    expected, (conv, norm, _) = net(*pair), net
    with torch.no_grad():
        scale = norm.weight / (norm.running_var + norm.eps).sqrt()
        conv.weight *= scale.view(-1, 1, 1, 1)
        conv.bias.copy_((conv.bias - norm.running_mean) * scale + norm.bias)
        del net[1]
        with pytest.raises(RuntimeError, match=r"batch norm after '0' is gone.*gain"):
            net(*pair)
        conv.depth_bias.gain *= scale
    torch.testing.assert_close(daconv.convert(net)(*pair), expected)


def test_folding_into_a_filter_of_zeros_is_an_error():
    net = normed("bias")
    net[0].weight.data[1] = 0
    with pytest.raises(ValueError, match="filters of zeros"):
        fuse_conv_bn_eval(net[0], net[1])


def test_a_weight_of_zeros_leaves_the_bias_able_to_learn():
    layer = daconv.convert(nn.Conv2d(3, 4, 3))
    gain = layer.depth_bias.gain.clone()
    layer.weight = nn.Parameter(torch.zeros_like(layer.weight))
    assert torch.equal(layer.depth_bias.gain, gain)


def test_other_norms_may_replace_batch_norm():
    net, pair = normed("bias"), scene()
    expected = net(*pair)
    torch.testing.assert_close(nn.SyncBatchNorm.convert_sync_batchnorm(net)(*pair), expected)


class Bypassing(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 3, 3).double()

    def forward(self, image):
        return F.conv2d(image, self.conv.weight)


def test_a_layer_whose_weight_is_used_past_it_is_an_error():
    with pytest.raises(RuntimeError, match=r"'conv' .*uses its weight without calling it"):
        daconv.convert(Bypassing())(*scene())


class SelfReferring(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.c = (nn.Conv2d(3, 3, 3, padding=1).double() for _ in range(3))
        self.steps = [lambda x: self.a(x), partial(lambda layer, x: layer(x), self.b)]
        self.kept = kept = []
        self.b.register_forward_hook(lambda _, args, output: self.c(output))
        self.c.register_forward_hook(lambda _, args, output: kept.append(output))

    def forward(self, image):
        return self.steps[1](self.steps[0](image))


@KINDS
def test_closures_and_hooks_refer_to_the_copy(kind):
    model, (image, depth) = SelfReferring(), scene()
    net, expected = converted(model, kind), image
    for layer in (net.a, net.b, net.c):
        expected = on_definition(layer, expected, depth)
    torch.testing.assert_close(net(image, depth), expected)
    assert (len(net.kept), len(model.kept)) == (1, 0)


def test_a_hook_still_fills_the_users_own_list():
    model, seen = Small(), []
    model.stem.register_forward_hook(lambda _, args, output: seen.append((model, output)))
    net = daconv.convert(model)
    net(*scene())
    assert len(seen) == 1


@KINDS
@pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")
@pytest.mark.parametrize("is_first", [False, True])
@pytest.mark.parametrize(
    "tool", [lambda layer: prune.l1_unstructured(layer, "weight", 0.5), nn.utils.weight_norm]
)
def test_pruning_and_weight_norm(kind, tool, is_first):
    model, (image, depth) = nn.Sequential(nn.Conv2d(3, 3, 3)).double(), scene()
    if is_first:
        tool(model[0])
    net = converted(model, kind)
    if not is_first:
        tool(net[0])
    output = net(image, depth)
    torch.testing.assert_close(output, on_definition(net[0], image, depth))
    output.sum().backward()
    assert all(p.grad is not None for p in net.parameters())
    assert all(p.grad is None for p in model.parameters())


@KINDS
@pytest.mark.filterwarnings("ignore")
def test_quantisation_aware_training_keeps_depth(kind):
    quantization = pytest.importorskip("torch.ao.quantization")
    net, (image, depth) = converted(Small(), kind).float(), scene()
    net.qconfig = quantization.get_default_qat_qconfig()
    prepared = quantization.prepare_qat(net).apply(quantization.disable_fake_quant)
    assert type(prepared.head) is not nn.Conv2d
    torch.testing.assert_close(prepared(image.float(), depth), net(image.float(), depth))


def test_fx_is_told_to_trace_first():
    with pytest.raises(TypeError, match="Trace the original"):
        torch.fx.symbolic_trace(daconv.convert(Small()))
