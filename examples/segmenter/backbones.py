"""Any timm model, as a backbone that returns up to four feature maps."""

import argparse
from pathlib import Path
from typing import Any

import torch

OUTPUT_STRIDE = 16
MAPS = 4
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")

Size = tuple[int, int]


def create_backbone(args: argparse.Namespace, frame_size: Size) -> tuple[Any, Size | None]:
    """Returns the backbone, and the size to give images, unless it takes them as they are."""
    name, weights, size = args.backbone, args.weights, args.resize and tuple(args.resize)
    try:
        options = choose_options(name, frame_size, size)
        if weights in ("hub", "none"):
            backbone = create(name, pretrained=weights == "hub", **options)
        else:
            backbone = create_from_file(name, weight_file(weights), options)
    except (AssertionError, RuntimeError, TypeError) as error:
        raise ValueError(f"timm cannot build {name} with --weights {weights}: {error}") from None
    return backbone, options.get("img_size", size)


def create(name: str, **options: Any) -> Any:
    import timm  # slow to import, and DeepLab does without

    return timm.create_model(name, features_only=True, **options)


def choose_options(name: str, frame_size: Size, size: Size | None) -> dict[str, Any]:
    options: dict[str, Any] = {"output_stride": OUTPUT_STRIDE}
    try:
        trial = create(name, **options)
    except (TypeError, AssertionError):  # timm has no other way to say that it cannot dilate
        trial, options = create(name), {}

    strides = [stage["reduction"] for stage in trial.feature_info.info]
    stages = len(strides)
    if len(set(strides)) == 1:  # a plain transformer: take blocks at even steps
        options["out_indices"] = sorted({(stages * (i + 1) - 1) // MAPS for i in range(MAPS)})
    else:
        options["out_indices"] = list(range(stages)[-MAPS:])
    if trial.pretrained_cfg.get("fixed_input_size"):
        nearest = tuple(max(round(side / strides[-1]), 1) * strides[-1] for side in frame_size)
        options["img_size"] = size or nearest
    return options


def weight_file(weights: str) -> Path:
    for path in (Path(weights), *(Path(weights, name) for name in WEIGHT_FILES)):
        if path.is_file():
            return path
    raise ValueError(f"{weights} is no file, and no folder with {' or '.join(WEIGHT_FILES)}")


def create_from_file(name: str, file: Path, options: dict[str, Any]) -> Any:
    # timm leaves what the file lacks at random without a word. A twin from the same seed shows it.
    with torch.random.fork_rng(devices=[]):
        twin = create(name, **options).state_dict()
    source = {"file": str(file), "custom_load": file.suffix == ".npz"}
    backbone = create(name, pretrained=True, pretrained_cfg_overlay=source, **options)
    for key, weight in backbone.named_parameters():
        if weight.dim() > 1 and weight.std() > 0 and torch.equal(weight, twin[key]):
            raise ValueError(f"{file} is not for {name}: it has no {key}")
    return backbone
