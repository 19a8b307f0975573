"""The benchmark command works. No test here depends on how long anything takes."""

import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_the_command_prints_checks_and_saves(device, tmp_path):
    pytest.importorskip("matplotlib")
    configs = ["small,unfold,kernels", "small,pool,depthgrad", "small,tf32,nobias,eager"]
    files = ["--json", tmp_path / "figures.json", "--chart", tmp_path / "chart.png"]
    options = ["--device", device, "--samples", "1", "--no-search", *files]
    # Last on the path, so that an installed daconv wins.
    start = (
        f"import runpy, sys; sys.path.append({str(Path(__file__).parents[2])!r}); "
        "runpy.run_module('benchmarks', run_name='__main__')"
    )
    command = [sys.executable, "-c", start, *configs, *options]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "best rival / daconv" in done.stdout

    tables = json.loads((tmp_path / "figures.json").read_text(encoding="utf-8"))["tables"]
    assert list(tables) == configs
    (row,) = tables[configs[0]]
    assert row["unfold"]["megabytes"] > row["daconv"]["megabytes"] > 0
    assert row["kernels"]["forward"]
    assert row["kernels"]["backward"]
    assert (tmp_path / "chart.png").stat().st_size > 0
