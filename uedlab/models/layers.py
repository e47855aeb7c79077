"""Layers with the initialisation that the papers use."""

from torch import nn


def orthogonal_linear(inputs: int, outputs: int, gain: float = 2**0.5) -> nn.Linear:
    linear = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(linear.weight, gain)
    nn.init.zeros_(linear.bias)
    return linear


def xavier_conv(
    inputs: int, filters: int, size: int = 3, stride: int = 1, gain: float = 1, bias: float = 0
) -> nn.Conv2d:
    conv = nn.Conv2d(inputs, filters, size, stride)
    nn.init.xavier_uniform_(conv.weight, gain)
    assert conv.bias is not None
    nn.init.constant_(conv.bias, bias)
    return conv
