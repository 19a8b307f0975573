"""Small generated scenes for the segmentation example."""

import numpy as np
from PIL import Image

TINY = ["--width", "2", "--batch", "4", "--classes", "2", "--fc6-dilation", "1"]


def write_scenes(folder):
    """A red box in front of a blue wall. The top row is unlabelled, and has no depth."""
    random = np.random.default_rng(0)
    for name in ("rgb", "depth", "label40"):
        (folder / name).mkdir(parents=True)
    for index in range(12):
        top, left = random.integers(1, 12, 2)
        label = np.ones((27, 34), "uint8")
        label[top : top + 15, left : left + 20] = 2
        label[0] = 0
        rgb = np.array([[0, 0, 0], [0, 0, 200], [200, 0, 0]])[label] + random.integers(0, 50, 3)
        depth = np.array([0, 3000, 1500])[label] + (label > 0) * random.integers(0, 30, label.shape)
        Image.fromarray(rgb.astype("uint8")).save(folder / f"rgb/{index}.jpg")
        Image.fromarray(depth.astype("uint16")).save(folder / f"depth/{index}.png")
        Image.fromarray(label).save(folder / f"label40/{index}.png")
    (folder / "train.txt").write_text("\n".join(map(str, range(9))))
    (folder / "test.txt").write_bytes("9\r\n10\r\n11\r\n\r\n".encode("utf-8-sig"))
    return folder
