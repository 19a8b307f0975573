"""The ways of passing depth, and that the converted model stays itself."""

import gc
import inspect
import weakref
from functools import partial

import pytest
import torch
from torch import nn
from torch.optim.swa_utils import update_bn
from torch.utils.checkpoint import checkpoint

from daconv import use_depth
from support.convertible import Small, by_definition, converted, gradients, on_definition, scene


@pytest.fixture(params=["bias", "paper"])
def convert(request):
    return lambda model, layers=None: converted(model, request.param, layers)


class Methodical(Small):
    def forward(self, pixel_values, gain=1, *, label=None, **more):
        return super().forward(pixel_values, gain)

    def features(self, image):
        return self.last(self.pool(self.block(self.stem(image).clone())))

    def pooled(self, tokens):
        return tokens.mean(1)

    def predict(self, image):
        return self(image, 2)


def test_every_way_gives_the_same(convert, device):
    net, (image, depth) = convert(Methodical().to(device)), scene(device)
    expected = 2 * by_definition(net)[1](image, depth)
    outputs = [
        net(image, depth, 2),
        net(image, 2, depth=depth),
        net(pixel_values=image, depth=depth, gain=2),
        net((image, depth), 2),
        net([image, depth[:, 0]], gain=2),
        net.forward(image, depth, 2),
        net.predict((image, depth)),
    ]
    with use_depth(torch.ones_like(depth)):
        with use_depth(depth):
            outputs += [net(image, 2), net.predict(image), 2 * net.head(net.features(image))]
        outputs.append(net(image, 2, depth=depth))
    torch.testing.assert_close(outputs, [expected] * len(outputs))
    for call in (net, net.features, net.stem):
        with pytest.raises(RuntimeError, match="without depth"):
            call(image)


def test_a_method_without_converted_layers_takes_any_shape(convert):
    net, tokens = convert(Methodical()), torch.randn(2, 50, 4)
    with use_depth(scene()[1]):
        assert torch.equal(net.pooled(tokens), tokens.mean(1))
        with pytest.raises(ValueError, match="aspect ratio"):
            net.features(torch.ones(2, 3, 18, 13).double())


def test_class_and_signature_stay(convert):
    net = convert(Methodical())
    assert isinstance(net, Methodical) and str(type(net)) == str(Methodical)
    assert type(net).__name__ == "Methodical" and type(net.block).__name__ == "Sequential"
    names = ["pixel_values", "depth", "gain", "label", "more"]
    assert list(inspect.signature(net.forward).parameters) == names
    assert list(inspect.signature(net.features).parameters) == ["image"]


def test_slices_of_a_sequential_stay_aligned(convert):
    layers = nn.Conv2d(3, 3, 3, 4), nn.Tanh(), nn.Conv2d(3, 3, 3)
    net, (image, depth) = convert(nn.Sequential(*layers).double()), scene()
    with use_depth(depth):
        output = net[2:](net[1:2](net[:1](image)))
    torch.testing.assert_close(output, net(image, depth))


def test_a_part_called_alone_shows_the_whole_view(convert):
    net, (_, depth) = convert(Small()), scene(depth_size=(21, 27))
    features = torch.randn(2, 4, 7, 9).double()
    with use_depth(depth):
        output = net.block[:1](features)
    torch.testing.assert_close(
        output, on_definition(net.block[0], features, depth[..., 1::3, 1::3])
    )


@pytest.mark.parametrize("size", [(13, 18), (16, 16)])
def test_parts_called_one_after_another_stay_aligned(convert, size):
    net = convert(Small())
    image, depth = torch.randn(2, 3, *size).double(), 2 + 0.2 * torch.rand(2, 1, *size).double()
    expected, wrapper = net(image, depth), nn.Sequential(*net.children())
    for _ in range(2):
        with use_depth(depth):
            output = wrapper(image)
            output.sum().backward()
            with torch.utils.flop_counter.FlopCounterMode(display=False):
                again = wrapper(image)
        assert not torch._C._len_torch_dispatch_stack()
        torch.testing.assert_close([output, again], [expected] * 2)


class TwoStreams(nn.Module):
    def __init__(self):
        super().__init__()
        self.colour, self.shape = nn.Conv2d(3, 2, 3).double(), nn.Conv2d(1, 2, 3).double()

    def forward(self, rgb, depth):
        return self.colour(rgb) + self.shape(depth)


class MayTakeDepth(TwoStreams):
    def forward(self, image, gain=1, depth=None):
        return self.colour(image) if depth is None else gain * super().forward(image, depth)


def test_a_model_with_depth_of_its_own(convert):
    (image, own), other = scene(), scene()[1]
    for net in (convert(TwoStreams()), convert(MayTakeDepth())):

        def expected(depth, net=net):
            return on_definition(net.colour, image, depth) + on_definition(net.shape, own, depth)

        args = (image, 1, own) if isinstance(net, MayTakeDepth) else (image, own)
        for output in (net(*args), net(image, depth=own), net((image, own))):
            torch.testing.assert_close(output, expected(own))
        with use_depth(other):
            torch.testing.assert_close(net(*args), expected(other))
        assert list(inspect.signature(net.forward).parameters)[-1] == "depth"


class OfLists(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = Small()

    def forward(self, images):
        return [self.net(image[None])[0] for image in images]


def test_lists_of_images_and_depths(convert):
    net = convert(OfLists())
    sizes = [(13, 18), (20, 15), (13, 18)]
    images = [torch.randn(3, *size).double() for size in sizes]
    depths = [2 + 0.2 * torch.rand(1, *size).double() for size in sizes]
    call = by_definition(net.net)[1]
    expected = [call(x[None], d[None])[0] for x, d in zip(images, depths, strict=True)]
    for arguments in ((images, depths), ((images, depths),)):
        torch.testing.assert_close(net(*arguments), expected)
    torch.testing.assert_close(net(images[::2], torch.stack(depths[::2])), expected[::2])
    for count in (1, 2):
        with pytest.raises(ValueError, match=f"{count} depth maps for 3 images"):
            net(images, depths[:count])


class OfBatches(Small):
    def forward(self, batch):
        return super().forward(batch["image"])


def test_the_image_is_found_among_masks_and_labels(convert):
    net, (image, depth) = convert(OfBatches()), scene()
    batch = {"depth": depth, "mask": depth[:, 0] > 2, "labels": depth.long(), "image": image}
    torch.testing.assert_close(net(batch, depth), by_definition(net)[1](image, depth))


def test_update_bn(convert):
    net = convert(nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)).double())
    image, depth = scene()
    update_bn([((image, depth), "label")], net)
    expected = on_definition(net[0], image, depth).mean((0, 2, 3))
    torch.testing.assert_close(net[1].running_mean, expected)


def test_training_after_inference_mode(convert):
    net, (image, depth) = convert(Small()), scene(depth_size=(4, 6))
    with torch.inference_mode():
        net(image, depth)
    reference, call = by_definition(net)
    torch.testing.assert_close(
        gradients(net, net(image, depth), depth), gradients(reference, call(image, depth), depth)
    )


@pytest.mark.parametrize("reentrant", [True, False])
@pytest.mark.parametrize("depth_size", [(13, 18), (4, 6)])
def test_checkpoint_with_computed_depth(convert, reentrant, depth_size):
    net = convert(Small(partial(checkpoint, use_reentrant=reentrant)))
    (image, source), (reference, call) = scene(depth_size=depth_size), by_definition(net)
    expected = gradients(reference, call(image, source.sqrt()), source)
    for _ in range(2):
        torch.testing.assert_close(gradients(net, net(image, source.sqrt()), source), expected)


class Holder(nn.Module):
    def __init__(self, inner, depth, run):
        super().__init__()
        self.first = nn.Conv2d(3, 3, 3, padding=1).double()
        self.inner, self.other_depth, self.run = inner, depth, run

    def forward(self, image):
        return self.run(self.inner, self.first(image), self.other_depth)


@pytest.mark.parametrize("reentrant", [True, False])
@pytest.mark.parametrize("around", [True, False])
def test_a_checkpointed_model_inside_the_call_of_another(convert, reentrant, around):
    (image, depth), other = scene(), scene()[1].detach()
    run = partial(checkpoint, use_reentrant=reentrant)
    inner = convert(Small() if around else Small(run))
    net = convert(Holder(inner, other, run if around else lambda net, *args: net(*args)))
    expected = by_definition(net.inner)[1](on_definition(net.first, image, depth), other)
    torch.testing.assert_close(
        gradients(net.first, net(image, depth), image), gradients(net.first, expected, image)
    )


@pytest.mark.parametrize("reentrant", [True, False])
def test_backward_never_takes_the_depth_of_a_later_block(convert, reentrant):
    net, (image, depth) = convert(Small()), scene()
    expected = gradients(net, net(image, depth), image)
    with use_depth(depth):
        output = checkpoint(net, image, use_reentrant=reentrant)
        torch.testing.assert_close(gradients(net, output, image), expected)
        output = checkpoint(net, image, use_reentrant=reentrant)
    with use_depth(depth.flip(0)):
        if reentrant:
            with pytest.raises(RuntimeError, match="pass depth to it as an argument"):
                output.sum().backward()
        else:
            torch.testing.assert_close(gradients(net, output, image), expected)


def test_torch_func(convert):
    net, (image, depth) = convert(Small()), scene(depth_size=(4, 6))
    parameters = dict(net.named_parameters())

    def loss(parameters, *pair):
        return torch.func.functional_call(net, parameters, pair).sin().sum()

    each = torch.vmap(torch.func.grad(loss), (None, 0, 0))(parameters, image, depth)
    reference, call = by_definition(net)
    expected = gradients(reference, call(image, depth))[1:]
    torch.testing.assert_close([grad.sum(0) for grad in each.values()], expected)
    torch.testing.assert_close(net(image[0], depth[0]), call(image, depth)[0])


def test_meta_tensors(convert):
    net = convert(Small()).to("meta")
    assert net(*scene("meta", (4, 6))).shape == (2, 2, 3, 4)


def replica_of(module):
    """As DataParallel makes them, which it does on GPUs only."""
    replica = module._replicate_for_data_parallel()
    replica._modules.update({name: replica_of(part) for name, part in module.named_children()})
    for name, parameter in module._parameters.items():
        setattr(replica, name, None if parameter is None else parameter.clone())
    return replica


def test_replicas_share_their_originals_plans(convert):
    net, pair, modes = convert(Small()), scene(), []
    net.last.register_forward_hook(lambda *_: modes.append(torch._C._len_torch_dispatch_stack()))
    for _ in range(2):
        torch.testing.assert_close(replica_of(net)(*pair), by_definition(net)[1](*pair))
    assert modes == [1, 0]


def test_replicas_of_data_parallel(convert, cuda):
    net, (image, depth) = convert(Small().to(cuda)), scene(cuda)
    replicas = nn.parallel.replicate(net, [0, 0])
    outputs = nn.parallel.parallel_apply(replicas, [(image, depth), (image, depth.flip(0))])
    torch.testing.assert_close(outputs, [net(image, depth), net(image, depth.flip(0))])


@pytest.mark.parametrize("depth_size", [(13, 18), (4, 6)])
def test_cuda_graph(convert, cuda, depth_size):
    net, (image, depth) = convert(Small().to(cuda)), scene(cuda, depth_size)
    with torch.no_grad():
        with torch.cuda.stream(side := torch.cuda.Stream()):
            side.wait_stream(torch.cuda.default_stream())
            net(image, depth)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=side):
            output = net(image, depth)
        depth.copy_(depth.flip(0))
        graph.replay()
        torch.testing.assert_close(output, by_definition(net)[1](image, depth))


def test_the_model_is_freed_without_the_collector(convert):
    net = convert(Small())
    net(*scene())
    gc.collect()
    alive = weakref.ref(net.stem.weight)
    gc.disable()
    try:
        net(*scene())
        del net
        assert alive() is None
    finally:
        gc.enable()
