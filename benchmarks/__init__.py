"""Times daconv beside PyTorch's layers and the rivals. See `python -m benchmarks --help`."""

import sys
from pathlib import Path

# The benchmarks time the tests' cases, and check them against the tests' definition.
sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
