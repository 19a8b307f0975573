"""How each of PyTorch's operators moves pixels. One that has no rule loses them."""

from daconv.convert.rules.shapes import parts
from daconv.convert.rules.table import BLANK, OF_ALL, OF_FIRST
from daconv.convert.rules.values import elementwise
from daconv.convert.rules.windows import pad, resize, windowed

__all__ = ["BLANK", "OF_ALL", "OF_FIRST", "elementwise", "pad", "parts", "resize", "windowed"]
