"""Write NYU Depth V2's labelled frames in the folder layout that segmentation.py reads.

    python examples/prepare_nyuv2.py DOWNLOADS FOLDER --size 168 224

DOWNLOADS holds nyu_depth_v2_labeled.mat, splits.mat and classMapping40.mat.
docs/segmentation.md says where to get them.
"""

import argparse
from pathlib import Path

import h5py
import numpy as np
from PIL import Image
from scipy.io import loadmat
from tqdm import tqdm


def prepare(downloads: Path, folder: Path, height: int, width: int) -> None:
    splits = loadmat(str(downloads / "splits.mat"))
    class_of_label = np.append(0, loadmat(str(downloads / "classMapping40.mat"))["mapClass"])
    for name in ("rgb", "depth", "label40"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for split in ("train", "test"):
        numbers = splits[f"{split}Ndxs"].ravel()
        (folder / f"{split}.txt").write_text("".join(f"{int(n):04d}\n" for n in numbers))

    with h5py.File(downloads / "nyu_depth_v2_labeled.mat") as data:
        for index in tqdm(range(len(data["images"]))):
            # MATLAB stores the axes in reverse, and counts from 1.
            rgb, metres, labels = (data[key][index].T for key in ("images", "depths", "labels"))
            for name, values, resampling in (
                ("rgb", rgb, Image.Resampling.LANCZOS),
                ("depth", np.round(metres * 1000).astype("uint16"), Image.Resampling.NEAREST),
                ("label40", class_of_label[labels].astype("uint8"), Image.Resampling.NEAREST),
            ):
                image = Image.fromarray(values).resize((width, height), resampling)
                image.save(folder / name / f"{index + 1:04d}.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("downloads", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--size", type=int, nargs=2, default=(480, 640), metavar=("H", "W"))
    args = parser.parse_args()
    prepare(args.downloads, args.folder, *args.size)
