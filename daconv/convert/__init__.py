"""convert: gives the layers of an existing network depth.

rewriting, classes, layers, gains   choosing layers and changing them
entries, scopes, delivery, calls    bringing a call's depth to them
plans, memory, rehearsal, grids     which depth each one gets
views, follower, rules, meeting     following the image through the operators
places, lines                       how positions are written down
"""

from daconv.convert.classes import blank_module
from daconv.convert.layers import AddedDepthBias2d
from daconv.convert.rewriting import convert
from daconv.convert.scopes import use_depth

__all__ = [
    "AddedDepthBias2d",
    "blank_module",
    "convert",
    "use_depth",
]

AddedDepthBias2d.__module__ = __name__  # as pickles name it
