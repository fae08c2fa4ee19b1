"""How far a stem travels past the scan line before its pick is out, and the stride that keeps to it."""

import math
from dataclasses import dataclass

from stemline.belt.blocks import Delivery
from stemline.belt.scale import CHUNK_PX
from stemline.belt.tiling import HURRIED_PX, STRIDE_PX, UNDECIDED_PX
from stemline.errors import SettingsError

WORK_MM = 45
"""Left for detecting and publishing: 15 ms at 3 m/s."""


@dataclass(frozen=True)
class Decision:
    distance_mm: float
    stride_px: int = STRIDE_PX
    lead_mm: float | None = None  # the most belt that may be undecided after a block; None if the grid is enough


def plan(asked_mm: float | None, delivery: Delivery, mm_per_line: float, model_mm_per_px: float) -> Decision:
    block_mm = delivery.block_lines * mm_per_line
    waiting_mm = block_mm + delivery.held_lines * mm_per_line + WORK_MM
    longest_mm = math.ceil((UNDECIDED_PX + STRIDE_PX + CHUNK_PX) * model_mm_per_px + waiting_mm)
    if asked_mm is None or asked_mm >= longest_mm:
        return Decision(longest_mm)
    hurried_mm = (HURRIED_PX + 1) * model_mm_per_px  # a row ends on a whole pixel
    if asked_mm < (least_mm := math.ceil(hurried_mm + waiting_mm)):
        raise SettingsError(
            f"robot.decision_mm is {asked_mm:g}, but with blocks of {delivery.block_lines} lines at {mm_per_line:g} mm"
            f" the least that is possible is {least_mm}; shorter blocks allow less"
        )
    lead_mm = asked_mm - waiting_mm
    blocks = (lead_mm - hurried_mm) // block_mm + 1
    return Decision(asked_mm, min(round(blocks * block_mm / model_mm_per_px), STRIDE_PX), lead_mm)
