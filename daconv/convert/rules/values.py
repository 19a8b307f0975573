"""Operators that compute with values: elementwise ones, norms, sums and products."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from daconv.convert import meeting, places
from daconv.convert.meeting import DETOUR, Found
from daconv.convert.places import LostError, Place
from daconv.convert.rules.table import OF_ALL, OF_FIRST, Shape, each, rule_for


@rule_for(
    OF_FIRST,
    """alias detach clone contiguous _to_copy lift_fresh lift_fresh_copy native_dropout bernoulli
    native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training
    _native_batch_norm_legit_functional _batch_norm_with_update _batch_norm_no_update
    cudnn_batch_norm miopen_batch_norm batch_norm_elemt native_layer_norm native_group_norm
    _fused_rms_norm _softmax _safe_softmax _log_softmax _prelu_kernel rrelu_with_noise
    log_sigmoid_forward hardswish hardsigmoid hardtanh hardshrink softshrink softplus leaky_relu
    elu celu gelu silu mish threshold fill zero normal uniform tril triu
    fake_quantize_per_tensor_affine_cachemask fake_quantize_per_channel_affine_cachemask
    _fake_quantize_per_tensor_affine_cachemask_tensor_qparams _fused_moving_avg_obs_fq_helper
    _fake_quantize_learnable_per_tensor_affine _fake_quantize_learnable_per_channel_affine
    quantize_per_tensor quantize_per_channel dequantize depth_bias_forward depth_bias_add""",
)
def _unmoved(place: Place, shape: Shape, *_: Any, **__: Any) -> Place:
    return place


@rule_for(OF_ALL, "where masked_fill floor_divide rsub lerp complex polar")
def elementwise(find: Callable[[Tensor], Found], shape: Shape, *args: Any, **kwargs: Any) -> Found:
    tensors = [t for t in (*args, *kwargs.values()) if isinstance(t, Tensor)]
    return meeting.met([(find(t), t.shape) for t in tensors], shape)


@rule_for(OF_ALL, "index_put _index_put_impl")
def _index_put(
    find: Any, shape: Shape, tensor: Tensor, indices: Any, values: Tensor, *_: Any
) -> Any:
    if find(values):
        raise LostError
    return find(tensor)


def _reduction(place: Place, shape: Shape, dims: Any = None, *_: Any, **kwargs: Any) -> Place:
    dims = kwargs.get("dim", dims)
    rank = len(place.dims)
    chosen = {index % rank for index in each(dims, 1)} if dims not in (None, []) else range(rank)
    for index in sorted(chosen, reverse=True):
        place = places.reduced(place, index)
        place = place if len(shape) == rank else place.with_dim(index)
    return place


rule_for(OF_FIRST, "sum nansum mean prod amax amin max min argmax argmin any all")(_reduction)
rule_for(OF_FIRST, "var std var_mean std_mean logsumexp")(_reduction)


@rule_for(OF_FIRST, "linalg_vector_norm norm")
def _norm(place: Place, shape: Shape, order: Any = 2, *args: Any, **kwargs: Any) -> Place:
    return _reduction(place, shape, *args, **kwargs)


@rule_for(OF_ALL, "mm bmm")
def _product(find: Callable[[Tensor], Found], shape: Shape, left: Tensor, right: Tensor) -> Found:
    return meeting.product(find(left), find(right), shape)


@rule_for(OF_ALL, "addmm baddbmm _addmm_activation")
def _sum_of_product(find: Any, shape: Shape, term: Tensor, *factors: Tensor, **_: Any) -> Found:
    if not any(map(find, factors)):
        return elementwise(find, shape, term)
    return _product(find, shape, *factors)


@rule_for(
    OF_FIRST,
    """_scaled_dot_product_flash_attention _scaled_dot_product_flash_attention_for_cpu
    _scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention
    _scaled_dot_product_fused_attention_overrideable _scaled_dot_product_attention_math_for_mps
    _native_multi_head_attention _transformer_encoder_layer_fwd""",
)
def _attention(place: Place, shape: Shape, *_: Any, **__: Any) -> Place:
    return places.reduced(place, -1, shape[-1]).widened(DETOUR)


@rule_for(OF_ALL, "copy")
def _copy(
    find: Callable[[Tensor], Found], shape: Shape, _: Tensor, source: Tensor, *__: Any
) -> Any:
    found = find(source)
    return meeting.broadcast(found, shape) if isinstance(found, Place) else found
