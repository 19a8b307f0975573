"""Train a segmentation network on a folder of RGB-D files, with or without depth.

    python examples/segmentation.py FOLDER --backbone resnet18 --model depth-bias
    python examples/segmentation.py FOLDER --model depth-aware
    torchrun --nproc-per-node 4 examples/segmentation.py FOLDER --model depth-aware

With --backbone it fine-tunes a timm model. Without, it trains VGG-16 DeepLab from scratch.
FOLDER holds rgb/ID.*, depth/ID.*, label40/ID.*, and the IDs in train.txt and test.txt. Label 0 is
unlabelled. Run the same command again to resume. See docs/segmentation.md.
"""

import argparse
import json
import os

import torch
import torch.distributed as dist
from torch import nn

from segmenter.deeplab import build_deeplab
from segmenter.frames import Frames, load_frames
from segmenter.options import parse_arguments
from segmenter.prediction import segment
from segmenter.pyramid import PyramidNetwork
from segmenter.results import draw, score
from segmenter.training import train


def build_network(args: argparse.Namespace, frames: Frames) -> nn.Module:
    height, width = frames.rgb.shape[2:]
    return PyramidNetwork(args, (height, width)) if args.backbone else build_deeplab(args)


def main(args: argparse.Namespace) -> None:
    device = torch.device("cpu")
    if args.device == "cuda":
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
    if "RANK" in os.environ:
        dist.init_process_group("nccl" if args.device == "cuda" else "gloo")
    args.out.mkdir(parents=True, exist_ok=True)
    training, test = load_frames("train", args, device), load_frames("test", args, device)

    torch.manual_seed(args.seed)
    network = build_network(args, training).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    step_ms = train(network, training, args)
    if dist.is_initialized():
        dist.destroy_process_group()
    if int(os.environ.get("RANK", 0)) == 0:
        predicted = segment(network, test, args)
        result = json.dumps({**score(predicted, test.label, args.classes), "step_ms": step_ms})
        print(result)
        (args.out / "result.json").write_text(result + "\n")
        draw(test, predicted, args.out / "predictions.png")


if __name__ == "__main__":
    try:
        main(parse_arguments(description=__doc__))
    except (OSError, ValueError) as problem:
        raise SystemExit(f"error: {problem}") from None
