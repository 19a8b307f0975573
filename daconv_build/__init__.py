"""What setup.py, CMake and the doctor know about building daconv._C.

It is a package of its own, because the build has to import it before daconv can be imported.
"""


class BuildError(Exception):
    """The build cannot work. The message gives the cause and the fix."""
