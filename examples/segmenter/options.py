"""The command line."""

import argparse
import re
from pathlib import Path

import torch

from daconv.depth_files import add_reading_options

MODELS = ["plain", "fourth-channel", "second-encoder", "depth-aware", "depth-bias"]


def parse_arguments(argv: list[str] | None = None, description: str = "") -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add, switch = parser.add_argument, argparse.BooleanOptionalAction
    add("folder", type=Path)
    add("--model", choices=MODELS, help="(depth-bias with a backbone, otherwise depth-aware)")
    add("--out", type=Path, help="folder for results (runs/[BACKBONE-]MODEL-SEED)")
    add("--labels", default="label40", help="sub-folder of label images (%(default)s)")
    add("--classes", type=positive, default=40, help="not counting 0, unlabelled (%(default)s)")
    add("--alpha", type=float, default=8.3, help="of depth-aware, per metre (%(default)s)")
    add_reading_options(parser, units="mm")

    add = parser.add_argument_group("a timm backbone").add_argument
    add("--backbone", metavar="NAME", help="such as resnet18")
    add("--weights", help="hub (the default), none, or a folder or file of weights")
    add("--resize", type=positive, nargs=2, metavar=("H", "W"), help="the backbone's input")
    add("--backbone-lr", type=float, help="(--lr; a thirtieth if pretrained with layer norm)")

    add = parser.add_argument_group("DeepLab, without --backbone").add_argument
    add("--pooling", action=switch, default=True, help="max and average pooling before fc6 (on)")
    add("--fc6-dilation", type=positive, default=4, help="12 suits 480x640 (%(default)s)")
    add("--width", type=positive, default=64, help="channels of conv1 (%(default)s)")

    add = parser.add_argument_group("training").add_argument
    add("--steps", type=positive, help="(1200 with a backbone, otherwise 2400)")
    add("--batch", type=positive, default=16, help="over all processes (%(default)s)")
    add("--lr", type=float, default=1e-3, help="peak learning rate (%(default)s)")
    add("--bias-lr", type=float, help="of depth biases (10 times the backbone's, at most --lr)")
    add("--seed", type=int, default=0, help="(%(default)s)")
    add("--save-every", type=positive, default=500, help="steps per checkpoint (%(default)s)")
    add("--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu")
    add("--amp", action=switch, help="mixed precision (on for cuda)")
    add("--graphs", action=switch, default=True, help="use CUDA graphs on a single GPU (on)")
    args = parser.parse_args(argv)
    if args.classes > 255:
        parser.error("labels have 8 bits, so --classes is at most 255")
    given = any(value is not None for value in (args.weights, args.resize, args.backbone_lr))
    if not args.backbone and (given or args.model == "second-encoder"):
        parser.error(
            "--weights, --resize, --backbone-lr and --model second-encoder need --backbone"
        )
    return with_defaults(args)


def with_defaults(args: argparse.Namespace) -> argparse.Namespace:
    """Fills in those that depend on other options."""
    args.model = args.model or ("depth-bias" if args.backbone else "depth-aware")
    args.steps = args.steps or (1200 if args.backbone else 2400)
    args.amp = args.device == "cuda" if args.amp is None else args.amp
    name = f"{args.model}-{args.seed}"
    if args.backbone:
        args.weights = args.weights or "hub"
        name = re.sub(r"[^\w.]+", "-", f"{args.backbone}-{name}")
    args.out = args.out or Path("runs", name)
    return args


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)
