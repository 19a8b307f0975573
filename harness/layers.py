"""The layers that are timed, and tested at full size."""

from typing import Any, NamedTuple


class Layer(NamedTuple):
    name: str
    in_channels: int
    out_channels: int
    size: tuple[int, int]
    kernel: int | tuple[int, int]
    stride: int | tuple[int, int] = 1
    padding: int | tuple[int, int] = 1
    dilation: int | tuple[int, int] = 1
    groups: int = 1
    batch: int = 8

    def options(self) -> dict[str, Any]:
        """Keyword arguments for the tests' `Case`."""
        names = ("out_channels", "kernel", "stride", "padding", "dilation", "groups")
        shape = (self.batch, self.in_channels, *self.size)
        return {"shape": shape} | {name: getattr(self, name) for name in names}


# The first six are the depth-aware layers of Wang and Neumann's network.
LAYERS = {
    layer.name: layer
    for layer in (
        Layer("conv1_1", 3, 64, (425, 560), 3),
        Layer("conv2_1", 64, 128, (213, 280), 3),
        Layer("conv3_1", 128, 256, (107, 140), 3),
        Layer("conv4_1", 256, 512, (54, 70), 3),
        Layer("conv5_1", 512, 512, (54, 70), 3, padding=2, dilation=2),
        Layer("fc6", 512, 1024, (54, 70), 3, padding=12, dilation=12),
        Layer("res_stem", 3, 64, (480, 640), 7, stride=2, padding=3),
        Layer("res_64", 64, 64, (120, 160), 3),
        Layer("res_down", 128, 128, (120, 160), 3, stride=2),
        Layer("res_256", 256, 256, (30, 40), 3),
        Layer("depthwise7", 96, 96, (120, 160), 7, padding=3, groups=96),
    )
}
