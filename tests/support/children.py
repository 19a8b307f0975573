"""Child processes of the tests."""

import os
from pathlib import Path

import daconv

TESTS = Path(__file__).resolve().parents[1]


def child_environment():
    """A child has to find the same daconv, installed or not, and the tests' own packages."""
    folders = [Path(daconv.__file__).parents[1], TESTS, TESTS.parent, os.getenv("PYTHONPATH")]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, filter(None, folders)))}
