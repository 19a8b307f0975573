"""Reads a folder of RGB-D frames."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from daconv.depth_files import depth_reader

READING_THREADS = 4


class Frames(NamedTuple):
    rgb: Tensor  # (N, 3, H, W) uint8
    depth: Tensor  # (N, 1, H, W) float32 metres, NaN for holes
    label: Tensor  # (N, 1, H, W) uint8, 0 for unlabelled

    def take(self, index: Tensor | slice) -> "Frames":
        return Frames(*(tensor[index] for tensor in self))


def load_frames(split: str, args: argparse.Namespace, device: torch.device) -> Frames:
    """Read a whole split into the device's memory, so that training never waits for the disk."""
    paths = list_frames(split, args)
    with ThreadPoolExecutor(READING_THREADS) as pool:
        frames = list(pool.map(lambda files: read_frame(files, args), paths))
    size = tuple(frames[0].rgb.shape[1:])
    for files, frame in zip(paths, frames, strict=True):
        for path, tensor in zip(files, frame, strict=True):
            if tensor.shape[1:] != size:
                raise ValueError(f"{path} has size {tuple(tensor.shape[1:])}, not {size}")
    return Frames(*(torch.stack(tensors).to(device) for tensors in zip(*frames, strict=True)))


def list_frames(split: str, args: argparse.Namespace) -> list[list[Path]]:
    """The colour, depth and label file of each frame."""
    folders = [args.folder / name for name in ("rgb", "depth", args.labels)]
    files = {path.with_suffix(""): path for folder in folders for path in folder.iterdir()}
    names = (args.folder / f"{split}.txt").read_text("utf-8-sig").split()
    if not names:
        raise ValueError(f"{split}.txt lists no frames")
    try:
        return [[files[folder / name] for folder in folders] for name in names]
    except KeyError as error:
        (stem,) = error.args
        raise ValueError(f"{split}.txt lists {stem.name}, but {stem}.* is absent") from None


def read_frame(files: list[Path], args: argparse.Namespace) -> Frames:
    rgb, depth, label = files
    classes = np.array(Image.open(label))
    if classes.ndim != 2 or classes.max() > args.classes:
        raise ValueError(f"{label} must have one channel of values from 0 to {args.classes}")
    return Frames(
        torch.from_numpy(np.array(Image.open(rgb).convert("RGB"))).permute(2, 0, 1),
        depth_reader(args)(depth),
        torch.from_numpy(classes.astype("uint8"))[None],
    )
