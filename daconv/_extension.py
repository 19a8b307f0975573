"""Loads the compiled extension, which registers torch.ops.daconv."""

from importlib import import_module
from pathlib import Path
from types import ModuleType

import torch  # first, so that the extension finds its libraries


def load_extension() -> ModuleType:
    try:
        extension = import_module("daconv._C")
        _check_cuda(extension.cuda_major)
    except (ImportError, OSError) as error:
        package = Path(__file__).parent
        advice = "Run `python -m daconv doctor` to find the cause."
        if getattr(error, "name", None) == "daconv._C" and (package.parent / "csrc").is_dir():
            advice = (
                f"{package} is the source folder, which hides any installed copy. Run Python from "
                "another folder, or build in place with `pip install --no-build-isolation -e .`."
            )
        raise ImportError(f"daconv could not load its extension: {error}. {advice}") from error
    return extension


def _check_cuda(built: int) -> None:
    # With a toolkit installed a mismatch loads, and would mix one cuBLAS with another's handles.
    running = torch.version.cuda
    if built and running and built != int(running.split(".")[0]) and torch.cuda.is_available():
        raise ImportError(f"it was built for CUDA {built}, and torch for CUDA {running}")
