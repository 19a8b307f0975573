"""Loads the compiled extension, which registers torch.ops.daconv."""

from importlib import import_module
from pathlib import Path
from types import ModuleType


def load_extension() -> ModuleType:
    try:
        import_module("torch")  # first, so that the extension finds its libraries
        return import_module("daconv._C")
    except (ImportError, OSError) as error:
        package = Path(__file__).parent
        advice = "Run `python -m daconv doctor` to find the cause."
        if getattr(error, "name", None) == "daconv._C" and (package.parent / "csrc").is_dir():
            advice = (
                f"{package} is the source folder, which hides any installed copy. Run Python from "
                "another folder, or build in place with `pip install --no-build-isolation -e .`."
            )
        raise ImportError(f"daconv could not load its extension: {error}. {advice}") from error
