"""The users' classes that the stored pickles name."""

from torch import nn


class Stem(nn.Conv2d):
    def __init__(self):
        super().__init__(3, 4, 3, 2, 1)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = Stem()
        self.block = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4), nn.Tanh())
        self.pool = nn.AvgPool2d(3, 2, 1)
        self.last = nn.Conv2d(4, 2, 3, padding=1)

    def forward(self, image):
        return self.last(self.pool(self.block(self.stem(image))))
