"""Blocks in memory to picks: tiles a second and peak memory, on each device that works here.

    python benchmarks/throughput.py [--seconds 10] [--all]

Each case runs in a process of its own, over a simulated belt that is drawn beforehand and shown in a loop.
"""

import argparse
import os
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import cycle, takewhile
from multiprocessing import get_context
from pathlib import Path

os.environ.update(OPENBLAS_NUM_THREADS="1", OPENCV_FOR_THREADS_NUM="1")  # as the `stemline` command does

from stemline.belt.blocks import Block, PixelSize
from stemline.calibration.cell import Cell
from stemline.daemon.device import load_detector
from stemline.daemon.pipeline import Pipeline
from stemline.errors import StemlineError
from stemline.settings import DetectorSettings, SimulatorSettings
from stemline.simulator.belt import SimulatedBelt
from stemline.sources.source import Source

LOOP_LINES = 4096


@dataclass(frozen=True)
class Case:
    name: str
    width_px: int = 2048
    mm_per_px: float = 0.75
    block_lines: int = 256
    leaves_per_metre: float = 6
    mono: bool = False


CASES = (
    Case("reference cell"),
    Case("empty belt", leaves_per_metre=0),
    Case("15 leaves a metre", leaves_per_metre=15),
    Case("mono", mono=True),
    Case("blocks of 16 lines", block_lines=16),
    Case("1,024 px", width_px=1024),
    Case("4,096 px at 0.37 mm", width_px=4096, mm_per_px=0.37),
    Case("8,192 px", width_px=8192),
)


def peak_mb():
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024 / 1e6


def measure(case, device, picture, seconds):
    tops = range(0, LOOP_LINES, case.block_lines)
    blocks = [Block(picture[top : top + case.block_lines], str(top)) for top in tops]
    with load_detector(DetectorSettings(device=device)) as loaded:
        Path("/proc/self/clear_refs").write_text("5")  # forget the peak of receiving the picture
        started = time.monotonic()
        looped = takewhile(lambda _: time.monotonic() < started + seconds, cycle(blocks))
        source = Source(looped, Cell(PixelSize(case.mm_per_px, case.mm_per_px)))
        tiles = picks = 0
        for settled in Pipeline(source, loaded.detector, loaded.model.card.mm_per_px).run():
            tiles, picks = tiles + settled.tiles, picks + len(settled.picks)
        taken = time.monotonic() - started
    return f"{tiles / taken:.0f} | {settled.inspected_mm / 1000 / taken:.1f} | {picks / taken:.0f} | {peak_mb():.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=10, help="for each case")
    parser.add_argument("--all", action="store_true", help="other belts and cameras too")
    args = parser.parse_args()
    print(f"{len(os.sched_getaffinity(0))} cores; peak memory includes the looped belt\n")
    print("| Case | Device | Tiles/s | Belt, m/s | Picks/s | Peak MB |\n|---|---|---|---|---|---|")
    for case in CASES if args.all else CASES[:1]:
        settings = SimulatorSettings(width_px=case.width_px, leaves_per_metre=case.leaves_per_metre, mono=case.mono)
        picture = SimulatedBelt(settings, case.mm_per_px).lines(0, LOOP_LINES)
        for device in ("cpu", "gpu"):
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                try:
                    figures = pool.submit(measure, case, device, picture, args.seconds).result()
                except StemlineError as error:
                    figures = f"not measured: {error} | | |"
            print(f"| {case.name} | {device} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
