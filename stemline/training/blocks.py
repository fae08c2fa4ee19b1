"""The layers from which all three networks are built."""

from collections.abc import Callable
from functools import partial

from torch import Tensor, nn

Activation = Callable[[], nn.Module]
SWISH: Activation = nn.SiLU
HARD_SWISH: Activation = nn.Hardswish
LEAKY: Activation = partial(nn.LeakyReLU, 0.1)
LINEAR: Activation = nn.Identity


class Conv(nn.Sequential):
    def __init__(
        self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1, then: Activation = SWISH
    ) -> None:
        padding = (kernel - stride + 1) // 2
        super().__init__(
            nn.Conv2d(inputs, outputs, kernel, stride, padding, groups=groups, bias=False),
            nn.BatchNorm2d(outputs, momentum=0.05),
            then(),
        )


class Residual(nn.Sequential):
    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)  # type: ignore[no-any-return, no-untyped-call]


class SpatialMean(nn.Module):
    """`AdaptiveAvgPool2d(1)` does the same, but is exported with layers that only copy."""

    def forward(self, features: Tensor) -> Tensor:
        return features.mean((2, 3), keepdim=True)


class ChannelAttention(nn.Module):
    """Squeeze and excitation."""

    def __init__(self, channels: int, narrow: int, then: Activation) -> None:
        super().__init__()
        self.weigh = nn.Sequential(
            SpatialMean(),
            nn.Conv2d(channels, narrow, 1),
            then(),
            nn.Conv2d(narrow, channels, 1),
            nn.Sigmoid(),
        )

    def forward(self, features: Tensor) -> Tensor:
        return features * self.weigh(features)  # type: ignore[no-any-return]


def plain_block(channels: int, then: Activation = SWISH) -> nn.Module:
    return Residual(Conv(channels, channels // 2, 3, then=then), Conv(channels // 2, channels, 3, then=LINEAR))


def darknet_block(channels: int) -> nn.Module:
    return Residual(Conv(channels, channels // 2, then=LEAKY), Conv(channels // 2, channels, 3, then=LEAKY))


def attention_block(
    inputs: int,
    outputs: int,
    kernel: int = 5,
    stride: int = 1,
    expansion: int = 2,
    narrow: int = 16,
    then: Activation = SWISH,
) -> nn.Module:
    """Expand, filter depthwise, weigh channels, project, and add the input where the shapes allow."""
    wide = expansion * inputs
    return (Residual if (inputs, stride) == (outputs, 1) else nn.Sequential)(
        *([Conv(inputs, wide, then=then)] if expansion > 1 else []),
        Conv(wide, wide, kernel, stride, groups=wide, then=then),
        ChannelAttention(wide, narrow, then),
        Conv(wide, outputs, then=LINEAR),
    )
