"""Where each pixel of a convolution's input lies in the image, found without daconv.

The network is run on the image's coordinates, with uniform filters and no norms, activations, gates
or attention. It is then linear, so a pixel's value is the centroid of its gradient. Padding
continues the coordinates, as if the image went on. Branches may disagree, so the batch holds
(row, column, -row, -column), and the smaller value is kept where they meet: that gives both bounds.
NaN stands for a pixel that sees the whole image.
"""

import math

import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

MOVES = """view _unsafe_view permute transpose t slice select squeeze unsqueeze expand clone detach
alias split split_with_sizes unbind cat stack roll flip unfold repeat index index_select
as_strided pixel_shuffle pixel_unshuffle channel_shuffle copy _to_copy
_adaptive_avg_pool2d upsample_nearest2d _upsample_nearest_exact2d upsample_bilinear2d"""
STAYS = """native_batch_norm _native_batch_norm_legit_no_training native_layer_norm
native_group_norm _fused_rms_norm _softmax hardswish hardsigmoid hardtanh leaky_relu
gelu silu elu _prelu_kernel softplus"""
MOVES, STAYS = set(MOVES.split()), set(STAYS.split())


def continued(image, widths):
    """F.pad, with the values going straight on."""
    for axis, before, after in zip(range(-1, -5, -1), widths[::2], widths[1::2], strict=False):
        size = image.size(axis)
        index = torch.arange(-before, size + after)
        inside = index.clamp(0, size - 1)
        slope = (image.narrow(axis, size - 1, 1) - image.narrow(axis, 0, 1)) / (size - 1)
        beyond = (index - inside).view(-1, *[1] * (-axis - 1))
        image = image.index_select(axis, inside) + torch.where(beyond == 0, 0, beyond * slope)
    return image


def least(tensor, axis):
    smallest = tensor.nan_to_num(math.inf).amin(axis, keepdim=True)
    return smallest.masked_fill(smallest > 1e9, math.nan)


def window_mean(image, size, kernel, stride=(), padding=(0,), dilation=(1,)):
    kernel, stride, padding, dilation = (
        (x[0], x[-1]) for x in (kernel, stride or kernel, padding, dilation)
    )
    if kernel[0] > 64:  # stands for global pooling
        return None
    widths = (padding[1], padding[1] + stride[1], padding[0], padding[0] + stride[0])
    uniform = image.new_full((1, 1, *kernel), 1 / math.prod(kernel))
    planes = continued(image, widths).flatten(0, 1)[:, None]
    means = F.conv2d(planes, uniform, None, stride, 0, dilation).unflatten(0, image.shape[:2])
    return least(means[:, :, 0], 1)[..., : size[-2], : size[-1]]


def convolved(shape, image, weight, bias, stride, padding, dilation, transposed, *_):
    if image.dim() != 4:
        return None
    if not transposed:
        return window_mean(image, shape, weight.shape[2:], stride, padding, dilation)
    uniform, image = image.new_ones(1, 1, *weight.shape[2:]), continued(least(image, 1), [2] * 4)
    total, count = (F.conv_transpose2d(x, uniform, None, stride) for x in (image, image * 0 + 1))
    top, left = (2 * step + pad for step, pad in zip(stride, padding, strict=True))
    return (total / count)[..., top : top + shape[2], left : left + shape[3]]


class Linearised(TorchDispatchMode):
    def __init__(self, image):
        super().__init__()
        self.from_image = WeakIdKeyDictionary({image: True})
        self.inputs = []  # of the convolutions

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, op.overloadpacket.__name__.rstrip("_")
        tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
        own = [tensor for tensor in tensors if tensor in self.from_image]
        if not own or name.startswith("new_") or name.endswith("_like"):
            return op(*args, **kwargs)
        if name in ("cat", "stack"):  # a class token is nowhere
            args = ([t if t in self.from_image else t * math.nan for t in args[0]], *args[1:])
        before = [] if name in MOVES else [tensor.clone() for tensor in own]
        result = op(*args, **kwargs)
        outputs = [t for t in tree_leaves(result) if isinstance(t, torch.Tensor)]
        if before and outputs and outputs[0].is_floating_point():
            values = self.linear_form(op, name, outputs[0].shape, before, args)
            outputs[0].copy_(torch.tensor(math.nan) if values is None else values)
        self.from_image.update(dict.fromkeys(outputs if name in MOVES else outputs[:1], True))
        return result

    def linear_form(self, op, name, shape, own, args):
        first = own[0]
        if name == "convolution":
            self.inputs.append(first)
            return convolved(shape, first, *args[1:])
        if name in ("max_pool2d_with_indices", "avg_pool2d"):
            return window_mean(first, shape, *args[1 : 4 if "avg" in name else 5])
        if name in ("constant_pad_nd", "reflection_pad2d"):
            return continued(first, args[1])
        if name in ("mm", "addmm") and len(own) == 1 and first.size(0) == shape[0]:
            return least(first, 1)
        if name in ("sum", "mean") and first.dim() == 5 and list(args[1]) == [1]:  # of branches
            return least(first, 1).reshape(shape)
        if name in STAYS or torch.Tag.pointwise in op.tags:
            whole = [tensor for tensor in own if tensor.shape == shape]
            return least(torch.stack(whole), 0)[0] if whole else None
        return None


def centroids(model, names, size, call=lambda model, image: model(image)):
    """For each named layer, a (4, H, W) tensor for each of its calls: the least row and column of
    each pixel that it convolves, and then the greatest."""
    rows, columns = torch.meshgrid(*(torch.arange(float(n)) for n in size), indexing="ij")
    image = torch.stack([rows, columns, -rows, -columns])[:, None].repeat(1, 3, 1, 1)
    mode, found = Linearised(image), {name: [] for name in names}
    hooks = [
        model.get_submodule(name).register_forward_hook(
            lambda *_, name=name: found[name].append(mode.inputs[-1] if mode.inputs else None)
        )
        for name in names
    ]
    with torch.no_grad(), mode:
        call(model, image)
    for hook in hooks:
        hook.remove()
    signs = torch.tensor([1, 1, -1, -1]).view(4, 1, 1)
    return {
        name: [least(least(x, 1).view(4, -1, *x.shape[2:]), 1)[:, 0] * signs for x in inputs]
        for name, inputs in found.items()
    }
