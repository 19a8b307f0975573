"""Which of a file's channels is depth. A name such as `Scene.Depth.Z` is a layer and a part."""

import re
from collections.abc import Collection

import numpy as np

from daconv.depth_files.stored import Channels, Pixels

_DEPTH = re.compile(r"depths?|z[ _]?depth|depth[ _]?(map|image)", re.IGNORECASE)
_DEPTH_PASS = re.compile(f"z|{_DEPTH.pattern}", re.IGNORECASE)
_OTHER_PASS = re.compile(
    r"normal|position|vector|motion|velocity|flow|mist|index|crypto|mask|albedo|denois|shadow"
    r"|(ray|optical|path)[ _]?depth|^(n|ng|ns|p|uv|ao|id|alpha)$",
    re.IGNORECASE,
)
_ALPHA = ("A", "a", "alpha", "Alpha")


def depth_channel(channels: Channels, wanted: str | int | None) -> Pixels:
    if wanted is None:
        return _common_picture(channels, depth_names(channels) or _only_layer(channels))
    names, wanted = list(channels), str(wanted)
    if wanted in channels:
        return channels[wanted]
    if layer := [name for name in names if f".{_layer(name)}".endswith(f".{wanted}")]:
        return _common_picture(channels, layer)
    if wanted.isdecimal() and int(wanted) < len(names):
        return channels[names[int(wanted)]]
    raise ValueError(f"it has no channel {wanted!r}. {way_out(names)}")


def depth_names(names: Collection[str]) -> list[str]:
    """The channels whose names say that they are depth; the plainest names win."""
    possible = [name for name in names if not _OTHER_PASS.search(_pass(name))]

    def is_z(name: str) -> bool:  # beside X, Z is part of a vector
        beside = {_part(other).upper() for other in names if _layer(other) == _layer(name)}
        return _part(name).upper() == "Z" and "X" not in beside

    plainest = [
        name
        for name in possible
        if is_z(name) or _DEPTH.fullmatch(_part(name)) or _DEPTH_PASS.fullmatch(_pass(name))
    ]
    return plainest or [n for n in possible if (_pass(n) or n).lower().endswith("depth")]


def way_out(names: Collection[str]) -> str:
    return f"Set channel to the one that holds depth, if any does: {', '.join(map(repr, names))}"


def _layer(name: str) -> str:
    return name.rpartition(".")[0]


def _pass(name: str) -> str:
    return _part(_layer(name))


def _part(name: str) -> str:
    return name.rpartition(".")[2]


def _only_layer(names: Collection[str]) -> list[str]:
    """All the names, if they make one picture that could be of depth."""
    is_vector = {"X", "Y"} <= {_part(name).upper() for name in names}
    layers = {_layer(name) for name in names}
    if len(layers) > 1 or is_vector or any(_OTHER_PASS.search(_pass(n) or n) for n in names):
        raise ValueError(f"none of its channels is named as depth. {way_out(names)}")
    return list(names)


def _common_picture(channels: Channels, names: list[str]) -> Pixels:
    """The one picture that these channels repeat, leaving out opacity and channels of zeros."""
    if len({_layer(name) for name in names}) > 1:
        raise ValueError(f"it has several depth layers. {way_out(names)}")
    if len(names) == 1:
        return channels[names[0]]

    colours = [channels[name] for name in names if _part(name) not in _ALPHA]
    first, *others = [pixels for pixels in colours if pixels.any()] or colours
    lone_or_all = len(others) in (0, len(colours) - 1)
    if not (lone_or_all and all(np.array_equal(first, o, equal_nan=True) for o in others)):
        raise ValueError(
            "its channels differ, as in a photograph, a colour-mapped picture of depth, or depth "
            f"packed into several bytes. {way_out(channels)}"
        )
    for opacity in (channels[name] for name in names if _part(name) in _ALPHA):
        if opacity.dtype == np.uint8 and not (opacity.any() and np.isin(opacity, (0, 255)).all()):
            raise ValueError(
                "its 8-bit alpha channel is no mask, so 16 bits may be split over grey and alpha. "
                f"Save them as one 16-bit channel. {way_out(channels)}"
            )
    return first
