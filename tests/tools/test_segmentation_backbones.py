"""The segmentation example with timm backbones."""

import json

import pytest
import torch

pytest.importorskip("matplotlib")
pytest.importorskip("timm")

import timm
from safetensors.torch import save_file

from daconv import DepthBias2d
from segmenter.frames import Frames
from segmenter.optimisation import build_optimiser
from segmenter.options import parse_arguments
from segmenter.prediction import predict
from segmenter.pyramid import PyramidNetwork

SIZE = (40, 54)


def build(backbone, *options, model="plain", weights="none"):
    argv = ["folder", "--backbone", backbone, "--model", model, "--weights", str(weights)]
    args = parse_arguments([*argv, "--no-amp", *options])
    torch.manual_seed(0)
    return PyramidNetwork(args, SIZE), args


def random_frames():
    return Frames(torch.randint(256, (2, 3, *SIZE)).byte(), 2 + torch.rand(2, 1, *SIZE) / 8, None)


@pytest.mark.parametrize(
    "model", ["plain", "fourth-channel", "second-encoder", "depth-aware", "depth-bias"]
)
@pytest.mark.parametrize("backbone", ["test_resnet", "test_efficientnet", "test_vit"])
def test_a_trained_model_uses_depth_unless_plain(backbone, model):
    network, args = build(backbone, model=model)
    frames = random_frames()
    predict(network, frames, args).square().mean().backward()
    optimiser, _ = build_optimiser(network, args)
    optimiser.step()
    other = frames._replace(depth=frames.depth.flip(3))
    scores, other_scores = (predict(network, each, args) for each in (frames, other))
    assert scores.shape == (2, 40, *SIZE)
    assert torch.equal(scores, other_scores) == (model == "plain")


@pytest.mark.parametrize("model", ["fourth-channel", "depth-bias"])
def test_it_starts_as_the_plain_network(model):
    frames = random_frames()
    (network, args), (plain, plain_args) = (build("test_resnet", model=m) for m in (model, "plain"))
    expected = predict(plain, frames, plain_args)
    torch.testing.assert_close(predict(network, frames, args), expected, atol=1e-3, rtol=0)


def test_the_second_encoder_joins_after_every_stage():
    encoders = build("test_resnet", model="second-encoder")[0].backbone.eval()
    image = torch.randn(1, 4, *SIZE)
    colour, grey, expected = image[:, :3], image[:, 3:].expand(1, 3, *SIZE), []
    for name, part in build("test_resnet")[0].backbone.eval().items():
        colour, grey = part(colour), part(grey)
        if name == "act1" or "layer" in name:
            colour = colour + grey
            expected.append(colour)
    torch.testing.assert_close(encoders(image), expected[1:])


@pytest.mark.parametrize("given", ["", "model.safetensors"])
def test_weights_from_a_folder_or_file(tmp_path, given):
    torch.manual_seed(1)
    state = timm.create_model("test_resnet").state_dict()
    save_file(state, tmp_path / "model.safetensors")
    loaded = build("test_resnet", weights=tmp_path / given)[0].backbone.state_dict()
    torch.testing.assert_close(loaded, {key: state[key] for key in loaded})
    with pytest.raises(ValueError, match="is not for test_vit"):
        build("test_vit", weights=tmp_path / given)


def test_wrong_names_are_explained(tmp_path):
    with pytest.raises(ValueError, match="Unknown model"):
        build("resnet19")
    with pytest.raises(ValueError, match=r"no folder with model\.safetensors"):
        build("test_resnet", weights=tmp_path)


@pytest.mark.parametrize(
    ("backbone", "options", "rates"),
    [
        ("test_resnet", [], (1e-3, 1e-3, 1e-3)),
        ("test_vit", [], (1e-3, 1e-3 / 30, 1e-3 / 3)),
        ("test_vit", ["--backbone-lr", "0"], (1e-3, 0, 1e-3)),
        ("test_vit", ["--lr", "0.1", "--backbone-lr", "0.2", "--bias-lr", "0.3"], (0.1, 0.2, 0.3)),
    ],
)
def test_learning_rates_of_decoder_backbone_and_biases(backbone, options, rates):
    network, args = build(backbone, *options, model="depth-bias")
    args.weights = "hub"
    groups = build_optimiser(network, args)[0].param_groups
    peaks = {id(each): group["initial_lr"] for group in groups for each in group["params"]}
    bias = next(part for part in network.modules() if isinstance(part, DepthBias2d))
    parts = (network.decoder, network.backbone, bias)
    assert [peaks[id(next(part.parameters()))] for part in parts] == pytest.approx(rates)
    assert len(peaks) == len(list(network.parameters()))


def test_resize_gives_the_backbones_input():
    network, args = build("test_resnet", "--resize", "32", "64", model="depth-aware")
    sizes = []
    network.backbone.register_forward_pre_hook(
        lambda _, given: sizes.extend(t.shape for t in given)
    )
    assert predict(network, random_frames(), args).shape == (2, 40, *SIZE)
    assert sizes == [(2, 3, 32, 64), (2, 1, 32, 64)]


@pytest.mark.slow
def test_fine_tuning_weights_from_the_hub(run, device):
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import LocalEntryNotFoundError
    from safetensors.torch import load_file

    try:
        published = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    except LocalEntryNotFoundError:
        pytest.skip("the model hub cannot be reached")
    options = ["--backbone", "resnet18.a1_in1k", "--model", "plain", "--backbone-lr", "0"]
    out = run("run", *options, "--steps", "20", "--lr", "0.01", device=device)
    assert json.loads((out / "result.json").read_text())["miou"] > 60  # one class would give 33
    trained = torch.load(out / "checkpoint.pt", map_location="cpu")["network"]
    assert torch.equal(trained["backbone.conv1.weight"], published["conv1.weight"])
