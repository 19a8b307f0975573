"""Other people's models, and their libraries' tools."""

import inspect

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import daconv
from benchmarks import sweep
from support.convertible import Small, by_definition, converted, scene, trained

pytestmark = pytest.mark.slow
MODULES = {"smp": "segmentation_models_pytorch"}


def pair(*size):
    return torch.rand(1, 3, *size), 2 + torch.rand(1, 1, *size)


@pytest.mark.parametrize(
    "name",
    [
        "torchvision/resnet18",
        "torchvision/lraspp_mobilenet_v3_large",
        "timm/tf_efficientnet_b0",
        "timm/mobilevit_xxs",
        "transformers/SegformerForSemanticSegmentation",
        "smp/Unet",
    ],
)
def test_a_sample_of_the_sweep(name):
    library = name.split("/")[0]
    pytest.importorskip(MODULES.get(library, library))
    result = sweep.examine(name, sweep.ARCHITECTURES[name].sizes[-1])
    assert result.excess <= sweep.ROUNDING and result.checked > result.layers / 2


def small_detector(name):
    detection = pytest.importorskip("torchvision.models.detection")
    backbone = detection.backbone_utils.resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    options = {"box_score_thresh": 0, "rpn_post_nms_top_n_test": 4} if name == "MaskRCNN" else {}
    return getattr(detection, name)(backbone, 2, min_size=60, max_size=100, **options).eval()


@torch.no_grad()
def test_a_detector_that_resizes_and_pads(device):
    model = small_detector("MaskRCNN").to(device)
    images = [torch.rand(3, *size, device=device) for size in ((30, 40), (45, 30))]
    depths = [1 + torch.rand_like(image[:1]) for image in images]
    with pytest.raises(RuntimeError, match=r"'roi_heads\.mask_head.* cannot be given.*backbone"):
        daconv.convert(model)(images, depths)
    net, seen = daconv.convert(model, ["backbone", "rpn"]), []
    net.backbone.body.conv1.depth_bias.register_forward_pre_hook(lambda _, a: seen.append(a[1]))
    torch.testing.assert_close(net(images, depths), model(images))
    net(images, depths)
    expected = torch.full((2, 96, 96), torch.nan, device=device)
    for canvas, depth in zip(expected, depths, strict=True):
        doubled = F.interpolate(depth[None], scale_factor=2)[0, 0]
        canvas[: doubled.size(0), : doubled.size(1)] = doubled
    torch.testing.assert_close(seen, [expected] * 2, equal_nan=True)


@torch.no_grad()
def test_the_first_call_has_the_bits_of_fused_attention():
    model = pytest.importorskip("torchvision").models.VisionTransformer(32, 8, 2, 2, 16, 16).eval()
    nn.init.normal_(model.heads.head.weight)
    image, depth = pair(32, 32)
    assert torch.equal(daconv.convert(model)(image, depth), model(image))


def test_timm_methods_and_gain():
    timm = pytest.importorskip("timm")
    layer = timm.layers.StdConv2d(64, 4, 3)
    gain = daconv.convert(layer).depth_bias.gain
    torch.testing.assert_close(gain, torch.full((4,), 12 * 24 / 6), rtol=0.01, atol=0)
    net, (image, depth) = (
        trained(daconv.convert(timm.create_model("resnet10t").eval())),
        pair(33, 41),
    )
    with daconv.use_depth(depth):
        output = net.forward_head(net.forward_features(image))
    torch.testing.assert_close(output, net(image, depth))


def test_reparameterising_is_an_error():
    timm = pytest.importorskip("timm")
    net = daconv.convert(timm.create_model("mobileone_s0").eval())
    with pytest.raises(RuntimeError, match="removed or replaced"):
        timm.utils.reparameterize_model(net)(*pair(32, 32))


def test_transformers_round_trip(tmp_path):
    transformers = pytest.importorskip("transformers")
    from safetensors.torch import load_file, save_file

    cls = transformers.SegformerForSemanticSegmentation
    model, (image, depth) = cls(cls.config_class(depths=[1] * 4)).eval(), pair(64, 64)
    net = trained(daconv.convert(model))
    assert {"pixel_values", "labels", "depth"} <= set(inspect.signature(net.forward).parameters)
    output = net(pixel_values=image, depth=depth, output_hidden_states=True)
    plain = model(pixel_values=image, output_hidden_states=True)
    assert type(output) is type(plain) and len(output.hidden_states) == len(plain.hidden_states)

    net.save_pretrained(tmp_path)
    save_file(net.state_dict(), tmp_path / "depth.safetensors")
    loaded = transformers.AutoModelForSemanticSegmentation.from_pretrained(tmp_path)
    assert loaded.config.architectures == [cls.__name__]
    loaded = daconv.convert(loaded)
    loaded.load_state_dict(load_file(tmp_path / "depth.safetensors"))
    torch.testing.assert_close(loaded(image, depth).logits, output.logits)
    with pytest.raises(RuntimeError, match="no converted layer"):
        type(net).from_pretrained(tmp_path)(image, depth)


def test_smp_round_trip(tmp_path):
    smp = pytest.importorskip("segmentation_models_pytorch")
    from safetensors.torch import load_file

    net, (image, depth) = (
        trained(daconv.convert(smp.Unet("resnet18", encoder_weights=None))),
        pair(32, 64),
    )
    with daconv.use_depth(depth):
        expected = net.predict(image)
    net.save_pretrained(tmp_path)
    loaded = daconv.convert(smp.from_pretrained(str(tmp_path), strict=False))
    loaded.load_state_dict(load_file(tmp_path / "model.safetensors"))
    torch.testing.assert_close(loaded.eval()(image, depth), expected)


def test_lora():
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(r=2, target_modules=["stem", "block.0"], init_lora_weights=False)
    net, (image, depth) = converted(Small(), "bias"), scene()
    before = net(image, depth)
    adapted = peft.get_peft_model(net, config)
    output = adapted(image, depth)
    assert not torch.allclose(output, before)
    torch.testing.assert_close(by_definition(adapted.merge_and_unload())[1](image, depth), output)
    with pytest.raises(TypeError, match="LoRA"):
        peft.get_peft_model(converted(Small(), "paper"), config)


@pytest.mark.parametrize("is_first", [False, True])
def test_accelerate(is_first):
    accelerate = pytest.importorskip("accelerate")
    prepare = accelerate.Accelerator(cpu=True, mixed_precision="bf16").prepare
    model, (image, depth) = nn.Sequential(nn.Conv2d(3, 3, 3)), pair(9, 11)
    net = converted(prepare(model), "bias") if is_first else prepare(converted(model, "bias"))
    with torch.autocast("cpu", torch.bfloat16):
        expected = net[0](image, depth).float()
    torch.testing.assert_close(net(image, depth), expected)
