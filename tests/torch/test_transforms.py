"""torch.func, forward mode, higher derivatives and checkpointing, against the definition."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.func import functional_call, functionalize, grad, jacfwd, jacrev, jvp, vjp, vmap
from torch.utils.checkpoint import checkpoint

from support.network import Network, assert_close, check_training, defined, gradients, loss, scene

ALL = (0, 1, 2)


def directions(tree):
    """Fixed, so that both sides of a comparison get the same."""

    def direction(tensor):
        return torch.arange(tensor.numel()).to(tensor).add(1).sin().view(tensor.shape)

    return torch.utils._pytree.tree_map(direction, tree)


def scalar(model):
    return lambda *point: loss(model(*point))


def along_lines(model, point):
    """The loss as a function of three numbers: how far parameters, input and depth have moved."""

    def moved(steps):
        return [
            torch.utils._pytree.tree_map(
                lambda at, way, by=by: at + by * way, part, directions(part)
            )
            for part, by in zip(point, 0.001 * steps, strict=True)
        ]

    # Holes must stay holes.
    def value(steps):
        parameters, input, depth = moved(steps)
        return loss(model(parameters, input, torch.where(point[2] > 0, depth, point[2])))

    return value


def second_derivative(outer, inner):
    return lambda model, point: outer(inner(along_lines(model, point)))(point[1].new_ones(3))


def per_sample_gradients(model, point):
    def sample_loss(parameters, input, depth):
        return loss(model(parameters, input[None], depth[None]))

    return vmap(grad(sample_loss, ALL), (None, 0, 0))(*point)


def vmap_over(place):
    def transform(model, point):
        stacked = list(point)
        stacked[place] = torch.utils._pytree.tree_map(
            lambda t: torch.stack([t, t * 0.9]), point[place]
        )
        return vmap(model, tuple(0 if index == place else None for index in ALL))(*stacked)

    return transform


def pullback(model, point):
    outputs, pull = vjp(model, *point)
    return pull(directions(outputs))


def dual_numbers(model, point):
    with forward_ad.dual_level():
        duals = torch.utils._pytree.tree_map(forward_ad.make_dual, point, directions(point))
        return [forward_ad.unpack_dual(output).tangent for output in model(*duals)]


TRANSFORMS = {
    "grad": lambda model, point: grad(scalar(model), ALL)(*point),
    "vjp": pullback,
    "jvp": lambda model, point: jvp(model, point, directions(point)),
    "dual numbers": dual_numbers,
    "vmap of parameters": vmap_over(0),
    "vmap of input": vmap_over(1),
    "vmap of depth": vmap_over(2),
    "vmap of grad": per_sample_gradients,
    "grad of vmap": lambda model, point: grad(lambda *p: loss(vmap_over(2)(model, p)), ALL)(*point),
    "jvp of grad": lambda model, point: jvp(grad(scalar(model), ALL), point, directions(point)),
    "jacfwd of jacfwd": second_derivative(jacfwd, jacfwd),
    "jacfwd of jacrev": second_derivative(jacfwd, jacrev),
    "jacrev of jacfwd": second_derivative(jacrev, jacfwd),
    "jacrev of jacrev": second_derivative(jacrev, jacrev),
    "functionalize": lambda model, point: functionalize(model)(*point),
}


@pytest.fixture
def compare(device):
    """Applies `transform(model, (parameters, input, depth))` to daconv and to the definition."""

    def run(transform):
        network = Network().to(device, torch.float64)
        parameters = {name: value.detach() for name, value in network.named_parameters()}
        point = parameters, *(t.detach() for t in scene(device, 2, 5, 6, torch.float64))
        ours = transform(lambda values, *inputs: functional_call(network, values, inputs), point)
        assert_close(ours, transform(defined, point), torch.float64)

    return run


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transform(compare, name):
    compare(TRANSFORMS[name])


def as_leaves(point):
    return torch.utils._pytree.tree_map(lambda tensor: tensor.clone().requires_grad_(), point)


@pytest.mark.parametrize("penalised", ["input", "depth", "conv.weight", "conv.log_alpha"])
def test_gradient_penalty(compare, penalised):
    def penalty(model, point):
        leaves = as_leaves(point)
        value = loss(model(*leaves))
        slope = gradients(value, *leaves, create_graph=True)[penalised]
        return gradients(value + slope.square().sum(), *leaves)

    compare(penalty)


@pytest.mark.parametrize("name", ["batched", "vmap", "jvp", "grad"])
def test_a_transform_of_the_backward_pass_alone(compare, name):
    """The forward pass ran on the kernels, and cannot know what is to come."""

    def transform(model, point):
        parameters, *inputs = as_leaves(point)
        outputs = model(parameters, *inputs)

        def pull(*cotangents, **options):
            leaves = [*inputs, *parameters.values()]
            return torch.autograd.grad(outputs, leaves, cotangents, create_graph=True, **options)

        one = directions(outputs)
        two = [torch.stack([cotangent, cotangent**2]) for cotangent in one]
        if name == "batched":
            slopes = pull(*two, is_grads_batched=True)
            return slopes, torch.autograd.grad(sum(s.square().sum() for s in slopes), inputs)
        if name == "vmap":
            return vmap(pull)(*two)
        if name == "jvp":
            return jvp(pull, one, one)
        return grad(lambda *c: sum(g.square().sum() for g in pull(*c)), tuple(range(len(one))))(
            *one
        )

    compare(transform)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_two_passes_before_one_backward(device, reentrant):
    network, scenes = Network().to(device), [scene(device), scene(device)]
    parameters = dict(network.named_parameters())
    leaves = [*scenes[0], *scenes[1], *parameters.values()]
    sum(loss(checkpoint(network, *inputs, use_reentrant=reentrant)) for inputs in scenes).backward()
    expected = sum(loss(defined(parameters, *inputs)) for inputs in scenes)
    assert_close([leaf.grad for leaf in leaves], torch.autograd.grad(expected, leaves))


def test_saved_tensors_may_be_moved(device):
    network = Network().to(device)
    with torch.autograd.graph.save_on_cpu():
        check_training(network, network, *scene(device))


def test_depth_changed_before_backward_is_an_error(device):
    input, depth = scene(device)
    depth = depth.detach()
    output = Network().to(device).strided(input, depth)
    depth.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()
