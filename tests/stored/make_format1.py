"""Makes the files in format1/. Run it with daconv 0.2.0 (commit e0dfe39) and the oldest torch that
is supported, from tests/: `python -m stored.make_format1`."""

import copy
from pathlib import Path

import torch
from torch import nn
from torch.nn.utils import parametrizations

import daconv
from stored.originals import Network, Stem

FOLDER = Path(__file__).parent / "format1"


def modules():
    yield "conv", daconv.DepthAwareConv2d(3, 2, 3, 2, 1, alpha=4.0, missing=0)
    yield "learned_alpha", daconv.DepthAwareConv2d(3, 2, 3, alpha=3.0, learn_alpha=True)
    yield "tensor_alpha", daconv.DepthAwareConv2d(3, 2, 3, alpha=torch.tensor(5.0))
    yield "pool", daconv.DepthAwareAvgPool2d(3, 2, 1, count_include_pad=False)
    yield "converted", daconv.convert(Network(), ["*", "pool"], missing=0)
    yield "converted_learned", daconv.convert(Network(), alpha=2.0, learn_alpha=True)
    yield "converted_twice", daconv.convert(daconv.convert(Network(), "stem", alpha=1.0))
    yield "converted_layer", daconv.convert(nn.Conv2d(3, 2, 3))
    yield "converted_subclass", daconv.convert(Stem())
    normed = parametrizations.weight_norm(nn.Conv2d(3, 2, 3))
    yield "converted_parametrized", daconv.convert(nn.Sequential(normed))


def main():
    torch.manual_seed(0)
    inputs = torch.randn(2, 3, 8, 12), 2 + 0.2 * torch.rand(2, 1, 8, 12)
    inputs[1][0, 0, 2, 2:5] = 0
    record = {"torch": torch.__version__.split("+")[0], "inputs": inputs}
    record |= {"outputs": {}, "state_dicts": {}}
    FOLDER.mkdir(exist_ok=True)
    pickles = {}
    for name, module in modules():
        record["outputs"][name] = module.eval()(*inputs).detach()
        record["state_dicts"][name] = module.state_dict()
        if "parametrized" not in name:  # which torch does not pickle
            pickles[name] = copy.deepcopy(module)
        if name in ("learned_alpha", "converted"):
            program = torch.export.export(module, inputs)
            for suffix, saved in (("", program), ("_decomposed", program.run_decompositions())):
                for node in saved.graph.nodes:
                    node.meta.pop("stack_trace", None)  # it holds paths
                torch.export.save(saved, FOLDER / f"{name}{suffix}.pt2")
    torch.save(pickles, FOLDER / "modules.pt")
    torch.save(record, FOLDER / "record.pt")


if __name__ == "__main__":
    main()
