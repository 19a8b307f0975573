"""The segmentation scripts in examples/, on small generated scenes."""

import itertools
import json
import subprocess
import sys

import numpy as np
import pytest
import torch

from support.children import child_environment

pytest.importorskip("matplotlib")

import segmentation
from PIL import Image

from segmenter.augmentation import augment_for_backbone, augment_for_deeplab
from segmenter.deeplab import build_deeplab
from segmenter.prediction import predict
from support.scenes import TINY


@pytest.mark.slow
@pytest.mark.parametrize("model", ["plain", "fourth-channel", "depth-aware", "depth-bias"])
def test_training_learns_the_scenes(run, device, model):
    out = run("run", "--model", model, "--steps", "100", "--lr", "0.01", device=device)
    result = json.loads((out / "result.json").read_text())
    assert result["miou"] > 60 and result["step_ms"] > 0  # one class everywhere would give 33
    assert Image.open(out / "predictions.png").width == 1000


def test_the_papers_layers_are_depth_aware():
    network = build_deeplab(segmentation.parse_arguments(["folder", *TINY]))
    names = [name for name, layer in network.named_children() if hasattr(layer, "alpha")]
    assert names == ["conv1_1", "conv2_1", "conv3_1", "conv4_1", "conv5_1", "pool5a", "fc6"]
    assert not network.pool5a.count_include_pad


@pytest.mark.slow
def test_a_killed_run_resumes_as_the_same_run(run, monkeypatch):
    options = ["--steps", "8", "--save-every", "3", "--amp"]
    whole = torch.load(run("whole", *options) / "checkpoint.pt")
    save, saves = torch.save, itertools.count()

    def die_during_the_second_save(state, path):
        if next(saves) == 1:
            path.write_bytes(b"half")
            raise KeyboardInterrupt
        save(state, path)

    monkeypatch.setattr(torch, "save", die_during_the_second_save)
    with pytest.raises(KeyboardInterrupt):
        run("killed", *options)
    with pytest.raises(ValueError, match=r"made with \{'seed': 0\}"):
        run("killed", *options, "--seed", "1")
    resumed = torch.load(run("killed", *options) / "checkpoint.pt")
    assert next(saves) == 4  # steps 6 and 8, and not step 3 again
    torch.testing.assert_close(resumed["network"], whole["network"], rtol=0, atol=0)


@pytest.mark.slow
def test_torchrun(scenes):
    out = scenes.parent / "run"
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    script = [segmentation.__file__, scenes, "--out", out, "--device", "cpu", "--steps", "4", *TINY]
    command = [sys.executable, *launch, "--nproc-per-node", "2", *script]
    finished = subprocess.run(command, capture_output=True, text=True, env=child_environment())
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.count("miou") == 1
    assert torch.load(out / "checkpoint.pt")["step"] == 4


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("depth/3.png", None, r"train.txt lists 3, but .*depth.3\.\* is absent"),
        ("depth/3.png", np.ones((9, 9), "uint16"), r"3.png has size \(9, 9\), not \(27, 34\)"),
        ("label40/10.png", np.full((27, 34), 255, "uint8"), "10.png must .* from 0 to 2"),
    ],
)
def test_a_bad_file_is_named_before_training(run, scenes, name, values, message):
    (scenes / name).unlink()
    if values is not None:
        Image.fromarray(values).save(scenes / name)
    with pytest.raises(ValueError, match=message):
        run("run")


@pytest.mark.parametrize("augment", [augment_for_deeplab, augment_for_backbone])
def test_augmentation_keeps_the_three_images_aligned(scenes, device, augment):
    args = segmentation.parse_arguments([str(scenes), *TINY])
    frames = segmentation.load_frames("train", args, torch.device(device))
    rgb, depth, label = augment(frames)
    assert (label != frames.label).float().mean() > 0.05
    assert not depth[label > 0].isnan().any()
    assert torch.equal(depth[label > 0] < 2, label[label > 0] == 2)
    assert augment is augment_for_backbone or depth[label == 0].isnan().all()
    assert ((rgb[:, :1] > rgb[:, 2:]) == (label == 2))[label > 0].float().mean() > 0.97


def test_scores_are_centred_on_their_pixels():
    args = segmentation.parse_arguments(["folder", "--model", "plain", "--no-amp"])
    columns = torch.arange(34.0).expand(1, 3, 27, 34)
    frames = segmentation.Frames(128 + 64 * columns, None, None)
    for stride in (1, 2):
        scores = predict(lambda x: x[..., ::8, ::8], frames, args, stride)
        torch.testing.assert_close(scores, columns.clamp(max=32)[..., ::stride, ::stride])


def test_miou_leaves_out_unlabelled_pixels_and_absent_classes():
    label, predicted = torch.tensor([[0, 1, 1, 1, 2, 2], [3, 1, 1, 2, 2, 2]], dtype=torch.uint8)
    result = segmentation.score(predicted, label, classes=40)
    assert result == pytest.approx({"miou": 200 / 3, "pixel_accuracy": 80})


def test_prepared_folder_is_what_training_reads(tmp_path):
    h5py = pytest.importorskip("h5py")
    from prepare_nyuv2 import prepare
    from scipy.io import savemat

    random = np.random.default_rng(0)
    rgb = random.integers(0, 256, (3, 3, 4, 6), "uint8")
    metres = random.uniform(0.7, 10, (3, 4, 6)).astype("float32")
    labels = random.integers(0, 4, (3, 4, 6), "uint16")
    with h5py.File(tmp_path / "nyu_depth_v2_labeled.mat", "w") as data:
        for key, values in {"images": rgb, "depths": metres, "labels": labels}.items():
            data[key] = values.swapaxes(-1, -2)
    savemat(tmp_path / "splits.mat", {"trainNdxs": [[1], [3]], "testNdxs": [[2]]})
    savemat(tmp_path / "classMapping40.mat", {"mapClass": [[40, 7, 7]]})
    prepare(tmp_path, tmp_path / "nyu", 4, 6)

    args = segmentation.parse_arguments([str(tmp_path / "nyu")])
    frames = segmentation.load_frames("train", args, torch.device("cpu"))
    np.testing.assert_array_equal(frames.rgb, rgb[::2])
    np.testing.assert_allclose(frames.depth[:, 0], metres[::2], atol=6e-4)
    np.testing.assert_array_equal(frames.label[:, 0], np.array([0, 40, 7, 7])[labels[::2]])
