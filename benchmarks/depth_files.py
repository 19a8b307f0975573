"""read_depth against OpenCV and Pillow, from a 16-bit PNG to float32 metres with NaN holes.

    python -m benchmarks.depth_files [FILE.png]

Without a file it makes a noisy 640x480 scene. Contestants take turns, read by read, and each read
is timed by its thread's CPU time, so other work on the machine counts little.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image
from torch.utils.data import DataLoader

import daconv


def to_metres(image: ArrayLike) -> torch.Tensor:
    millimetres = np.asarray(image)
    metres = millimetres.astype(np.float32)
    metres /= 1000
    metres[(millimetres == 0) | (millimetres == 65535)] = np.nan
    return torch.from_numpy(metres[None])


READERS = {
    "read_depth": lambda path: daconv.read_depth(path, "mm"),
    "OpenCV": lambda path: to_metres(cv2.imread(str(path), cv2.IMREAD_UNCHANGED)),
    "Pillow": lambda path: to_metres(Image.open(path)),
}


def time_each(path: Path) -> dict[str, float]:
    milliseconds = {}
    for name, read in READERS.items():
        start = time.thread_time()
        read(path)
        milliseconds[name] = 1000 * (time.thread_time() - start)
    return milliseconds


def write_scene(path: Path) -> Path:
    rows, columns = np.mgrid[:480, :640]
    millimetres = 4000 - 5 * rows + 700 * (columns // 160 % 2)
    millimetres += np.random.default_rng(0).integers(0, 8, rows.shape)
    millimetres[(rows // 40 + columns // 40) % 5 == 0] = 0
    Image.fromarray(millimetres.astype(np.uint16)).save(path)
    return path


def report(path: Path, reads: int) -> None:
    ours, *rivals = (read(path) for read in READERS.values())
    for theirs in rivals:
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True)
    for workers in (0, 8):
        rounds = list(DataLoader([path] * reads, None, num_workers=workers, collate_fn=time_each))
        medians = {name: statistics.median(each[name] for each in rounds) for name in READERS}
        ours_ms, *rivals_ms = medians.values()
        times = ", ".join(f"{name} {ms:.2f} ms" for name, ms in medians.items())
        print(f"{workers} workers: {times}; {ours_ms / min(rivals_ms):.2f}x the faster rival")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument("--reads", type=int, default=200)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        report(options.file or write_scene(Path(folder, "depth.png")), options.reads)
