"""Plays a recording back."""

import logging
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from stemline.belt.blocks import Arrival, Block
from stemline.calibration.cell import load_cell
from stemline.calibration.file import read_calibration
from stemline.errors import StemlineError
from stemline.recording.format import FIRST_LINE, MAGIC, SIZES, SUFFIX, Header, checksum, decode
from stemline.settings import Settings
from stemline.sources.source import Source

log = logging.getLogger(__name__)

MAX_RECORD_BYTES = 1 << 30


class DamagedError(StemlineError):
    """The rest of one take cannot be read."""


def take_paths(path: Path) -> list[Path]:
    """Empty if `path` is no recording."""
    entries = path.iterdir() if path.is_dir() else [path]
    takes = (each for each in entries if each.suffix == SUFFIX and each.is_file() and not each.name.startswith("."))
    return sorted(takes, key=lambda take: (len(take.name), take.name))


def _records(path: Path) -> Iterator[Header | Arrival]:
    with path.open("rb") as file:
        end, first = path.stat().st_size, file.readline(len(MAGIC) + 10)
        if not FIRST_LINE.startswith(first):
            why = "is of a later format than this Stemline reads" if first.startswith(MAGIC) else "is not one"
            raise DamagedError(f"recording {path} {why}")
        while (at := file.tell()) < end:
            text_bytes, pixel_bytes, expected = SIZES.unpack(file.read(SIZES.size).ljust(SIZES.size, b"\0"))
            damage = f"recording {path} is damaged at byte {at}"
            if text_bytes + pixel_bytes > MAX_RECORD_BYTES:
                raise DamagedError(damage)
            # After a power cut, a file may end in zeros.
            if not (text_bytes or pixel_bytes) or at + SIZES.size + text_bytes + pixel_bytes > end:
                log.warning("recording %s is cut short at byte %d of %d; all before that is whole", path, at, end)
                return
            text, pixels = file.read(text_bytes), file.read(pixel_bytes)
            if checksum(text, pixels) != expected:
                raise DamagedError(damage)
            try:
                record = decode(text, pixels)
            except (ValueError, KeyError) as error:
                raise DamagedError(damage) from error
            yield record


class Take(Source):
    """One file of a recording. It keeps the live run's scale, calibration and [robot], but for what `settings` give."""

    def __init__(self, header: Header, records: Iterator[Header | Arrival], settings: Settings) -> None:
        given = settings.source
        calibration = read_calibration(given.calibration) if given.calibration else header.calibration
        if not calibration.scale:
            mm_per_line = given.mm_per_line or (header.mm_per_line if header.mm_per_line != header.mm_per_px else None)
            given = given.model_copy(
                update={"mm_per_px": given.mm_per_px or header.mm_per_px, "mm_per_line": mm_per_line}
            )
        super().__init__((), load_cell(given, calibration))
        self.header, self._records = header, records
        self.robot = header.robot.model_copy(update=settings.robot.model_dump(exclude_unset=True))

    def arrivals(self) -> Iterator[Arrival]:
        for record in self._records:
            if isinstance(record, Block):
                self.cell.calibration.admit(record.width_px, record.mono)
                yield replace(record, arrived_s=time.monotonic())
            elif not isinstance(record, Header):
                yield record


def read_header(path: Path) -> Header | None:
    header = next(_records(path), None)
    return header if isinstance(header, Header) else None


def open_take(path: Path, settings: Settings) -> Take | None:
    """None if it was cut short before it began."""
    log.info("source: the recording %s", path)
    if isinstance(header := next(records := _records(path), None), Header):
        return Take(header, records, settings)
    if header is not None:
        raise DamagedError(f"recording {path} has no header")
    return None
