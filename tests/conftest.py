"""Settings and fixtures for every test."""

import os
import shutil
import sys
import traceback
from pathlib import Path

import pytest
import torch

# For the packages that are not installed. Last on the path, so that an installed daconv wins.
sys.path.append(str(Path(__file__).resolve().parents[1]))
os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # deterministic mode asks for it
if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(2)

from harness.settings import poisoned_memory, tf32


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Inductor compiles C++ as it runs, and on Windows finds cl only in a developer prompt."""
    try:
        return (yield)
    except Exception as error:
        compiler = os.environ.get("CXX", "cl" if sys.platform == "win32" else "g++")
        from_inductor = "cpp_builder.py" in "".join(traceback.format_exception(error))
        if from_inductor and shutil.which(compiler) is None:
            pytest.skip(f"Inductor needs the C++ compiler {compiler}, which is not on PATH")
        raise


@pytest.fixture(autouse=True)
def strict_and_seeded():
    """TF32 is off, and an element that a kernel fails to write holds NaN."""
    torch.manual_seed(0)
    with tf32(False), poisoned_memory():
        yield


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return request.getfixturevalue("cuda") if request.param == "cuda" else "cpu"


@pytest.fixture
def cuda():
    """For tests that mean something on a GPU only."""
    from daconv import _C

    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    if not _C.with_cuda:
        pytest.skip("daconv was built without its CUDA kernels")
    yield "cuda"
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        # A kernel's fault ruins the context, and would fail every later test in this process.
        if "PYTEST_XDIST_WORKER" in os.environ:
            os._exit(1)  # xdist starts a new worker
        pytest.exit("a kernel's fault has made the GPU unusable")
    if torch.cuda.memory_reserved() > 2**29:  # parallel workers share the card
        torch.cuda.empty_cache()


@pytest.fixture
def data_folder():
    """Real data that cannot be distributed with the project."""
    folder = os.environ.get("DACONV_TEST_DATA")
    if not folder:
        pytest.skip("DACONV_TEST_DATA is not set")
    return Path(folder)
