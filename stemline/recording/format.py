"""The recording format, as docs/recording.md describes it."""

import struct
import zlib
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, TypeAdapter

from stemline.belt.blocks import Arrival, Block, Delivery, Flaw, Halt, Skip
from stemline.belt.counter import Counter
from stemline.calibration.file import Calibration
from stemline.settings import PixelMm, RobotSettings, Section

MAGIC = b"stemline recording "
FIRST_LINE = MAGIC + b"1\n"
SUFFIX = ".belt"
SIZES = struct.Struct("<III")
"""Before each record: the bytes of its JSON, the bytes of its pixels, and the CRC-32 of both."""


class Header(Section):
    kind: Literal["header"] = "header"
    mm_per_px: PixelMm | None
    mm_per_line: PixelMm | None
    calibration: Calibration
    robot: RobotSettings
    model: str
    score_threshold: float


class _Block(Section):
    kind: Literal["block"] = "block"
    shape: tuple[Annotated[int, Field(gt=0)], Annotated[int, Field(gt=0)], Literal[1, 3]]
    line: int = Field(ge=0)
    epoch: int
    counter: Counter
    flaw: str | None


class _Event(Section):
    kind: Literal["event"] = "event"
    event: Delivery | Skip | Halt


_RECORD: TypeAdapter[Header | _Block | _Event] = TypeAdapter(
    Annotated[Header | _Block | _Event, Field(discriminator="kind")]
)


def checksum(text: bytes, pixels: bytes | memoryview) -> int:
    return zlib.crc32(pixels, zlib.crc32(text))


def encode(item: Header | Arrival) -> tuple[bytes, bytes | memoryview]:
    """A record in two parts, so that its pixels need no copy."""
    pixels: bytes | memoryview = b""
    record: Header | _Block | _Event
    if isinstance(item, Block):
        pixels, flaw = np.ascontiguousarray(item.pixels).data.cast("B"), item.flaw and item.flaw.name
        shape = np.atleast_3d(item.pixels).shape
        record = _Block(shape=shape, line=item.line, epoch=item.epoch, counter=item.counter, flaw=flaw)
    else:
        record = item if isinstance(item, Header) else _Event(event=item)
    text = record.model_dump_json().encode()
    return SIZES.pack(len(text), len(pixels), checksum(text, pixels)) + text, pixels


def decode(text: bytes, pixels: bytes) -> Header | Arrival:
    """Raises ValueError or KeyError for a record that is none of ours."""
    record = _RECORD.validate_json(text)
    if isinstance(record, _Block):
        picture = np.frombuffer(pixels, np.uint8).reshape(record.shape[: 2 if record.shape[2] == 1 else 3])
        flaw = Flaw[record.flaw] if record.flaw else None
        return Block(picture, f"at line {record.line}", record.line, record.epoch, record.counter, flaw)
    return record if isinstance(record, Header) else record.event
