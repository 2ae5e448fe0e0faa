"""The 2007 network's shapes as dense convolutions, without V-cells or the line search."""

from torch import nn


def build_network(planes):
    """`planes` is a fitted model's `n_planes_`."""
    k1, k2, k3, k4 = planes
    shapes = [  # inputs, outputs, window, stride, padding, groups
        (1, 2, 7, 1, 6, 1),
        (2, k1, 6, 1, 1, 1),
        (k1, k1, 18, 2, 11, k1),
        (k1, k2, 6, 1, 3, 1),
        (k2, k2, 14, 2, 8, k2),
        (k2, k3, 6, 1, 3, 1),
        (k3, k3, 8, 2, 5, k3),
        (k3, k4, 9, 1, 0, 1),
    ]
    layers = []
    for *sizes, groups in shapes:
        layers += [nn.Conv2d(*sizes, groups=groups), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers).eval()
