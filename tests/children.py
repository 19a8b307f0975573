"""Child processes of the tests."""

import os
from pathlib import Path

import daconv


def child_environment():
    """A child has to find the same daconv, installed or not."""
    folders = [str(Path(daconv.__file__).parents[1]), *filter(None, [os.getenv("PYTHONPATH")])]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(folders)}
