"""`python -m daconv_build` says what a build would make here, which pip keeps to itself."""

import sys

from . import BuildError
from .environment import prepare_environment
from .machine import describe_machine
from .plan import plan_pip_build

prepare_environment()
try:
    print(f"daconv: building for {plan_pip_build(describe_machine()).summary}")
except BuildError as error:
    sys.exit(f"daconv: {error}")
