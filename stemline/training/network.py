"""The improved YOLOv3 of Liu, Hao, Zhang and Lu (Food & Machinery 38(3), 2022).

From the paper: Swish, blocks that expand, filter depthwise, weigh channels, project and add the
input, and three anchor heads joined by upsampling. Departures: it is far smaller; the first
layer strides by four; the fine stages are plain convolutions, which run faster there than
depthwise ones; and each anchor also gives the stem's butt and base.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from stemline.detect.card import ANCHORS_PER_CELL, OBJECTNESS


class Conv(nn.Sequential):
    def __init__(
        self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1, swish: bool = True
    ) -> None:
        padding = (kernel - stride + 1) // 2
        super().__init__(
            nn.Conv2d(inputs, outputs, kernel, stride, padding, groups=groups, bias=False),
            nn.BatchNorm2d(outputs, momentum=0.05),
            nn.SiLU() if swish else nn.Identity(),
        )


class Residual(nn.Sequential):
    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)  # type: ignore[no-any-return, no-untyped-call]


class ChannelAttention(nn.Module):
    """Squeeze and excitation."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weigh = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), nn.Conv2d(channels, 16, 1), nn.SiLU(), nn.Conv2d(16, channels, 1), nn.Sigmoid()
        )

    def forward(self, features: Tensor) -> Tensor:
        return features * self.weigh(features)  # type: ignore[no-any-return]


def plain_block(channels: int) -> Residual:
    return Residual(Conv(channels, channels // 2, 3), Conv(channels // 2, channels, 3, swish=False))


def attention_block(channels: int) -> Residual:
    wide = 2 * channels
    return Residual(
        Conv(channels, wide),
        Conv(wide, wide, 5, groups=wide),
        ChannelAttention(wide),
        Conv(wide, channels, swish=False),
    )


@dataclass(frozen=True)
class Stage:
    """Halves the grid, then repeats a block. `neck` is the width of the head on that grid."""

    channels: int
    block: Literal["plain", "attention"]
    repeats: int
    neck: int


FIRST_CHANNELS = 16
STAGES = (Stage(32, "plain", 1, 16), Stage(64, "attention", 3, 48), Stage(96, "attention", 2, 48))
BLOCKS = {"plain": plain_block, "attention": attention_block}


class Network(nn.Module):
    """uint8 BGR tiles, NHWC, to one map a head, finest first, each (N, anchors × fields, rows, columns)."""

    def __init__(self, fields: int, stages: tuple[Stage, ...] = STAGES) -> None:
        super().__init__()
        self.first = Conv(3, FIRST_CHANNELS, 6, 4)
        inputs = [FIRST_CHANNELS, *(stage.channels for stage in stages[:-1])]
        self.stages = nn.ModuleList(
            nn.Sequential(
                Conv(before, stage.channels, 3, 2),
                *(BLOCKS[stage.block](stage.channels) for _ in range(stage.repeats)),
            )
            for before, stage in zip(inputs, stages, strict=True)
        )
        self.laterals = nn.ModuleList(Conv(stage.channels, stage.neck) for stage in stages)
        self.descents = nn.ModuleList(Conv(coarse.neck, fine.neck, swish=False) for fine, coarse in pairwise(stages))
        self.mixers = nn.ModuleList(
            Conv(stage.neck, stage.neck, 3)
            if stage.block == "plain"
            else nn.Sequential(attention_block(stage.neck), Conv(stage.neck, stage.neck))
            for stage in stages
        )
        heads = [nn.Conv2d(stage.neck, ANCHORS_PER_CELL * fields, 1) for stage in stages]
        for head in heads:
            assert head.bias is not None
            head.weight.data *= 0.1
            head.bias.data.zero_().view(ANCHORS_PER_CELL, fields)[:, OBJECTNESS] = math.log(0.005)
        self.heads = nn.ModuleList(heads)

    def necks(self, tiles: Tensor) -> list[Tensor]:
        # TensorRT takes uint8 only straight into a cast.
        features = self.first(tiles.to(torch.float32).permute(0, 3, 1, 2))
        necks = []
        for stage, lateral in zip(self.stages, self.laterals, strict=True):
            features = stage(features)
            necks.append(lateral(features))
        for level in reversed(range(len(necks))):
            if level < len(self.descents):
                coarser = self.descents[level](necks[level + 1])
                necks[level] = necks[level] + functional.interpolate(coarser, scale_factor=2.0)
            necks[level] = self.mixers[level](necks[level])
        return necks

    def predict(self, necks: list[Tensor]) -> list[Tensor]:
        return [head(neck) for head, neck in zip(self.heads, necks, strict=True)]

    def forward(self, tiles: Tensor) -> list[Tensor]:
        return self.predict(self.necks(tiles))
