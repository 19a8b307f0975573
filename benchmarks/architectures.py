"""The sweep's networks: a small member of each family, from four libraries."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

ANY = ((96, 128), (97, 113))
WHOLE_PATCHES = ((128, 128), (96, 160))  # for those that refuse odd sizes: odd at stride 32
FIXED = ((224, 224),)


class Architecture(NamedTuple):
    build: Callable  # takes the size
    call: Callable
    sizes: tuple


def _call(model, image):
    return model(image)


def _call_by_keyword(model, image):
    return model(pixel_values=image)


def _torchvision(name, size):
    models = importlib.import_module("torchvision.models")
    options = {"weights_backbone": None} if name in models.list_models(models.segmentation) else {}
    options |= {"init_weights": False} if name in ("googlenet", "inception_v3") else {}
    return models.get_model(name, num_classes=3, **options)


def _timm(name, size, sized=False):
    options = {"img_size": size} if sized else {}
    return importlib.import_module("timm").create_model(name, num_classes=3, **options)


def _smp(name, encoder, size):
    library = importlib.import_module("segmentation_models_pytorch")
    return getattr(library, name)(encoder, encoder_weights=None)


def _transformers(name, options, size):
    library = importlib.import_module("transformers")
    cls = getattr(library, name)
    return cls(cls.config_class(**options))


_VIT = {"hidden_size": 48, "num_hidden_layers": 4, "num_attention_heads": 2}
_DPT = _VIT | {"image_size": 224, "backbone_out_indices": [0, 1, 2, 3], "fusion_hidden_size": 16}
_TRANSFORMERS = {
    "ResNetModel": ({"depths": [1, 1, 1, 1], "hidden_sizes": [16, 32, 64, 128]}, ANY),
    "ConvNextV2Model": ({"depths": [1, 1, 1, 1]}, ANY),
    "RegNetModel": ({"depths": [1, 1, 1, 1]}, ANY),
    "BitModel": ({"depths": [1, 1, 1, 1], "global_padding": "same"}, ANY),
    "MobileNetV2ForSemanticSegmentation": ({"output_stride": 16}, ANY),
    "MobileViTV2Model": ({"initializer_range": 0.1, "width_multiplier": 0.5}, WHOLE_PATCHES),
    "MobileViTModel": ({"initializer_range": 0.2}, ANY),
    "EfficientNetModel": (
        {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280},
        ANY,
    ),
    "SegformerForSemanticSegmentation": ({}, ANY),
    "GLPNForDepthEstimation": ({}, WHOLE_PATCHES),
    "PoolFormerModel": ({"depths": [1, 1, 1, 1]}, ANY),
    "CvtModel": ({"depth": [1, 2, 3]}, ANY),
    "PvtV2Model": ({}, ANY),
    "FocalNetModel": ({"depths": [1, 1, 1, 1]}, ANY),
    "SwinModel": ({"depths": [2, 2], "num_heads": [3, 6]}, ANY),
    "Dinov2Model": (_VIT, ANY),
    "DPTForDepthEstimation": (_DPT | {"neck_hidden_sizes": [8, 16, 32, 32]}, FIXED),
    "UperNetForSemanticSegmentation": ({"hidden_size": 32, "auxiliary_in_channels": 1024}, ANY),
}
_TORCHVISION = """alexnet vgg11_bn resnet18 resnext50_32x4d densenet121 squeezenet1_1 googlenet
inception_v3 mobilenet_v2 mobilenet_v3_small shufflenet_v2_x0_5 mnasnet0_5 efficientnet_b0
regnet_y_400mf convnext_tiny swin_t deeplabv3_mobilenet_v3_large lraspp_mobilenet_v3_large
fcn_resnet50"""
_TIMM = """resnet10t resnetblur18 resnest14d res2net50_48w_2s skresnet18 ecaresnet26t
tf_efficientnet_b0 tf_mixnet_s mobilenetv4_conv_small nf_regnet_b0 resnetv2_50x1_bit ghostnet_050
repvgg_a0 mobileone_s0 legacy_xception xception41 cspresnet50 ese_vovnet19b_dw
selecsls42 rexnet_100 convnextv2_atto inception_next_atto poolformer_s12 edgenext_xx_small
fastvit_t8 efficientvit_b0 repvit_m0_9 fasternet_t0 hgnetv2_b0 mambaout_femto pvt_v2_b0
mobilevit_xxs mobilevitv2_050 xcit_nano_12_p16_224 davit_tiny"""
_TIMM_FIXED = (
    "vit_tiny_patch16_224 pit_ti_224 coat_lite_tiny coatnet_nano_rw_224 maxvit_nano_rw_256"
)
_SMP = {
    "Unet": ("resnet18", ANY),
    "UnetPlusPlus": ("mobilenet_v2", WHOLE_PATCHES),
    "FPN": ("resnet18", WHOLE_PATCHES),
    "Linknet": ("resnet18", WHOLE_PATCHES),
    "PSPNet": ("resnet18", ((96, 128), (104, 120))),
    "PAN": ("resnet18", ((128, 128), (144, 176))),
    "MAnet": ("resnet18", WHOLE_PATCHES),
    "DeepLabV3": ("mobilenet_v2", ((96, 128), (104, 120))),
    "DeepLabV3Plus": ("efficientnet-b0", WHOLE_PATCHES),
    "UPerNet": ("resnet18", WHOLE_PATCHES),
    "Segformer": ("mit_b0", WHOLE_PATCHES),
}

ARCHITECTURES = {}
for _name in _TORCHVISION.split():
    ARCHITECTURES[f"torchvision/{_name}"] = Architecture(partial(_torchvision, _name), _call, ANY)
for _name in _TIMM.split():
    ARCHITECTURES[f"timm/{_name}"] = Architecture(partial(_timm, _name), _call, ANY)
for _name in ("hrnet_w18_small", "dla34"):
    ARCHITECTURES[f"timm/{_name}"] = Architecture(partial(_timm, _name), _call, WHOLE_PATCHES)
for _name in _TIMM_FIXED.split():
    ARCHITECTURES[f"timm/{_name}"] = Architecture(partial(_timm, _name, sized=True), _call, FIXED)
for _name, (_options, _sizes) in _TRANSFORMERS.items():
    _build = partial(_transformers, _name, _options)
    ARCHITECTURES[f"transformers/{_name}"] = Architecture(_build, _call_by_keyword, _sizes)
for _name, (_encoder, _sizes) in _SMP.items():
    ARCHITECTURES[f"smp/{_name}"] = Architecture(partial(_smp, _name, _encoder), _call, _sizes)
