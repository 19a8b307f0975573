"""What users stored with daconv 0.2.0 loads, and gives the outputs that it gave then."""

import io
import pickletools
import zipfile
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations
from torch.torch_version import TorchVersion

import daconv
from stored.originals import Network, Stem

FOLDER = Path(__file__).parent / "format1"
RECORD = torch.load(FOLDER / "record.pt")
INPUTS, OUTPUTS = RECORD["inputs"], RECORD["outputs"]


def paper(model, layers=None, alpha=8.3, **options):
    return daconv.convert(model, layers, alpha=alpha, **options)


BUILDERS = {
    "conv": lambda: daconv.DepthAwareConv2d(3, 2, 3, 2, 1, alpha=4.0, missing=0),
    "learned_alpha": lambda: daconv.DepthAwareConv2d(3, 2, 3, learn_alpha=True),
    "tensor_alpha": lambda: daconv.DepthAwareConv2d(3, 2, 3, alpha=torch.tensor(5.0)),
    "pool": lambda: daconv.DepthAwareAvgPool2d(3, 2, 1, count_include_pad=False),
    "converted": lambda: paper(Network(), ["*", "pool"], missing=0),
    "converted_learned": lambda: daconv.convert(Network(), learn_alpha=True),
    "converted_twice": lambda: paper(paper(Network(), "stem", alpha=1.0)),
    "converted_layer": lambda: paper(nn.Conv2d(3, 2, 3)),
    "converted_subclass": lambda: paper(Stem()),
    "converted_parametrized": lambda: paper(
        nn.Sequential(parametrizations.weight_norm(nn.Conv2d(3, 2, 3)))
    ),
}


@pytest.mark.parametrize("name", OUTPUTS)
def test_state_dict(name):
    module = BUILDERS[name]().eval()
    module.load_state_dict(RECORD["state_dicts"][name])
    torch.testing.assert_close(module(*INPUTS), OUTPUTS[name])


def pickled_again(module):
    """The module after a round trip, and the words of its pickle."""
    torch.save(module, file := io.BytesIO())
    archive = zipfile.ZipFile(file)
    data = archive.read(next(name for name in archive.namelist() if name.endswith("data.pkl")))
    names = [name for code, name, _ in pickletools.genops(data) if code.name == "GLOBAL"]
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False), names


@pytest.mark.parametrize("name", [name for name in OUTPUTS if "parametrized" not in name])
def test_pickle(name):
    module = torch.load(FOLDER / "modules.pt", weights_only=False)[name]
    torch.testing.assert_close(module(*INPUTS), OUTPUTS[name])
    fresh = BUILDERS[name]()
    assert type(module) is type(fresh) and list(module.state_dict()) == list(fresh.state_dict())
    torch.testing.assert_close(pickled_again(module)[0](*INPUTS), OUTPUTS[name])


def test_old_pickle_notices_a_replaced_layer():
    net = torch.load(FOLDER / "modules.pt", weights_only=False)["converted"]
    net.block[0] = nn.Conv2d(4, 4, 3, padding=1)
    with pytest.raises(RuntimeError, match=r"'block\.0' has been removed"):
        net(*INPUTS)


def test_new_pickles_hold_public_names_only():
    old = torch.load(FOLDER / "modules.pt", weights_only=False)
    modules = [*old.values(), daconv.convert(Network()), daconv.convert(Stem())]
    for module in modules:
        module(*INPUTS)
    assert {name for name in pickled_again(modules)[1] if "daconv" in name} == {
        "daconv.convert AddedDepthBias2d",
        "daconv.convert blank_module",
        "daconv.modules DepthAwareAvgPool2d",
        "daconv.modules DepthAwareConv2d",
    }


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["", "_decomposed"])
@pytest.mark.parametrize("name", ["learned_alpha", "converted"])
def test_exported_program(name, suffix):
    if torch.__version__ < TorchVersion(RECORD["torch"]):
        pytest.skip("torch does not read the programs of later versions")
    program = torch.export.load(FOLDER / f"{name}{suffix}.pt2")
    torch.testing.assert_close(program.module()(*INPUTS), OUTPUTS[name])
