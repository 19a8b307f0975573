"""The recipes in docs/custom-layers.md, run as they stand on the page."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import daconv
from harness import definition
from harness.settings import tf32

PAGE = Path(__file__).resolve().parents[2] / "docs" / "custom-layers.md"
DEFINED = SimpleNamespace(
    local_filter2d=definition.local_filter,
    local_dot2d=definition.local_dot,
    weighted_conv2d=definition.weighted_conv,
    weighted_conv_transpose2d=definition.weighted_conv_transpose,
)
IMAGE, FINE = (2, 4, 5, 6), (2, 2, 10, 12)
WINDOW = {"stride": 2, "padding": 1, "dilation": 1}
# The shapes of each recipe's tensors, and its other arguments.
CALLS = {
    "carafe": ([IMAGE, (2, 18, 10, 12)], {"kernel_size": 3, "group_size": 2, "scale_factor": 2}),
    "raft": ([(1, 2, 3, 4), (1, 576, 3, 4)], {}),
    "featup": ([IMAGE, (2, 3, 4, 3, 3)], {}),
    "featup_range": ([IMAGE, (1,)], {"radius": 2}),
    "involution": ([IMAGE, (2, 18, 3, 3)], {"kernel_size": 3, "stride": 2}),
    "guidenet": ([IMAGE, (2, 36, 5, 6)], {}),
    "cspn": ([(2, 8, 5, 6), (2, 1, 5, 6)], {"prop_time": 2, "norm_type": "8sum"}),
    "pacconv": (
        [IMAGE, (2, 1, 3, 3, 3, 3), (1, 1, 3, 3), (4,)],
        {"shared_filters": True, **WINDOW},
    ),
    "pacpool": ([IMAGE, (2, 4, 3, 3, 3, 3)], {"kernel_size": 3, **WINDOW}),
    "pacconv_transpose": (
        [IMAGE, (2, 1, 3, 3, 10, 12), (4, 3, 3, 3), (3,)],
        {"output_padding": 1, **WINDOW},
    ),
    "pac_upsample": (
        [IMAGE, FINE, (4, 3, 3, 3), (3,)],
        {"output_padding": 1, "normalize_kernel": True, **WINDOW},
    ),
    "bilateral": (
        [FINE, FINE],
        {
            "kernel_size": (3, 5),
            "sigma_color": 2,
            "sigma_space": (1, 2),
            "border_type": "reflect",
            "color_distance_type": "l1",
        },
    ),
    "correlation": (
        [FINE, FINE],
        {"kernel_size": 1, "patch_size": (3, 5), "stride": 2, "padding": 0, "dilation_patch": 2},
    ),
}


def recipes(operators=daconv):
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)), names)
    names["daconv"] = operators
    return names


def test_every_recipe_is_called():
    assert set(re.findall(r"^def (\w+)", PAGE.read_text("utf-8"), re.MULTILINE)) == {
        *CALLS,
        "at_taps",
    }


@pytest.mark.parametrize("name", CALLS)
def test_recipes_match_the_definition(device, name):
    shapes, options = CALLS[name]
    tensors = [
        torch.randn(s, dtype=torch.float64, device=device, requires_grad=True) for s in shapes
    ]

    def results(operators):
        output = recipes(operators)[name](*tensors, **options)
        return output, *torch.autograd.grad(output.sin().sum(), tensors)

    torch.testing.assert_close(results(daconv), results(DEFINED))


def test_recipes_match_their_authors_code(device, data_folder):
    recorded, functions = np.load(data_folder / "local_filters.npz"), recipes()
    cases = {key.split("/")[0] for key in recorded}
    assert len(cases) >= 32
    for case in sorted(cases):
        saved = {k.split("/")[1]: recorded[k] for k in recorded if k.startswith(case + "/")}
        settings = json.loads(saved.pop("settings").item())
        saved = {name: torch.tensor(value, device=device) for name, value in saved.items()}
        tensors = {
            name: value.requires_grad_("grad_" + name in saved)
            for name, value in saved.items()
            if name != "output" and not name.startswith("grad_")
        }
        with tf32(False):
            output = functions[case.rstrip("0123456789")](**tensors, **settings)
            output.backward(saved["grad_output"])
        results = {"grad_" + name: t.grad for name, t in tensors.items() if t.requires_grad}
        for name, result in (results | {"output": output}).items():
            expected = saved[name]
            definition.assert_matches(
                result, expected, 1e-5 * expected.abs().max(), f"{case} {name}"
            )
