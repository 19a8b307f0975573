"""Set the environment variables that users would otherwise have to set by hand."""

import os
import sys
import sysconfig

from .visual_studio import enter_developer_prompt


def prepare_environment() -> None:
    # Finds the ninja of a virtual environment that has not been activated.
    os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])
    # torch would hold the compiler of the .cpp files to nvcc's limit. compilers.py checks both.
    os.environ["TORCH_DONT_CHECK_COMPILER_ABI"] = "1"
    if sys.platform == "win32":
        enter_developer_prompt(os.environ)
