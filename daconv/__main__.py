"""The command line: `python -m daconv`."""

import argparse
import io
import math
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from daconv.depth_files import add_reading_options, depth_reader
from daconv.tools.doctor import run_doctor


def demo(options: argparse.Namespace) -> int | str:
    if not (find_spec("matplotlib") and find_spec("skimage")):
        return "The demo needs two more packages: pip install matplotlib scikit-image"
    if not options.output.parent.is_dir():
        return f"Cannot save the picture: there is no folder {options.output.parent}"
    if options.rgb and not options.depth:
        return "Give two files: the colour image, and then its depth map."
    if not 0 <= options.alpha < math.inf:
        return f"--alpha must be finite and at least 0, not {options.alpha}"
    from daconv.tools.demo import motorcycle, read_pair, run

    try:
        if options.rgb:
            pair = read_pair(options.rgb, options.depth, depth_reader(options))
        else:
            pair = motorcycle()
    except (ImportError, OSError, ValueError) as error:
        return str(error)
    if not run(*pair, options.output, options.alpha):
        return "The error is larger than rounding explains."
    return 0


def main(arguments: Sequence[str] | None = None) -> int | str:
    """Returns 0, or what went wrong."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Sent to a file on Windows, output is in a code page that may lack a letter of some path.
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = argparse.ArgumentParser("python -m daconv")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    summary = "check, time and draw a depth-aware layer on a real RGB-D pair"
    command = commands.add_parser("demo", help=summary, description=summary)
    command.add_argument("rgb", nargs="?", type=Path, help="a colour image (default: a sample)")
    command.add_argument("depth", nargs="?", type=Path, help="its depth map")
    add_reading_options(command)
    command.add_argument("--alpha", type=float, default=8.3, help="per metre (default: 8.3)")
    command.add_argument(
        "--output",
        type=Path,
        default=Path("daconv_demo.png"),
        help="where to save the picture (default: %(default)s)",
    )
    command.set_defaults(run=demo)

    summary = "report the installation, check it, and explain any problem"
    command = commands.add_parser("doctor", help=summary, description=summary)
    command.set_defaults(run=lambda _: run_doctor())

    options = parser.parse_args(arguments)
    outcome: int | str = options.run(options)
    return outcome


if __name__ == "__main__":
    sys.exit(main())
