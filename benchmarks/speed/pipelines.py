"""Whole pipelines, from raw blocks in memory to a subscriber."""

from contextlib import ExitStack, closing
from dataclasses import dataclass
from statistics import median

import numpy as np
from belts import drawn_belt
from contest import ROW_M, Entrant, tiles_a_row
from peers import ExportError

from tests.support.scoring import errors

PACE_TILES_S = 60
"""The load at which latency is taken: three times the reference cell's, and well within every peer's reach."""
LEAST_TURN_S, WARM_UP_M = 3, 20
COLUMNS = (
    "Missed",
    "Wrong",
    "Tiles/s",
    "Belt, m/s",
    "Cores",
    "Latency p50, ms",
    "p99",
    "Most",
    "Memory, MB",
    "Start, s",
)
CAMERAS = {
    "Reference cell": {},
    "Empty belt": {"leaves_per_metre": 0},
    "15 leaves a metre": {"leaves_per_metre": 15},
    "Mono": {"colours": "PLAIN"},
    "Bayer": {"colours": "RGGB"},
    "With a flat field": {"flat_field": True},
    "Blocks of 16 lines": {"block_lines": 16},
    "1,024 px": {"width_px": 1024},
    "4,096 px at 0.37 mm": {"width_px": 4096, "mm_per_px": 0.37},
    "8,192 px": {"width_px": 8192, "leaves_per_metre": 24},
    "8,192 px at 0.1875 mm, Bayer": {"width_px": 8192, "mm_per_px": 0.1875, "colours": "RGGB"},
}


@dataclass(frozen=True)
class Result:
    missed: int
    wrong: int
    tiles_s: float
    metres_s: float
    cores: float
    p50_ms: float | None
    p99_ms: float | None
    most_ms: float | None
    megabytes: float
    start_up_s: float


def race(args, belt, peers, seconds):
    """Stemline's result, and then each peer's. They take turns, so that all meet the same changes in the machine."""
    with ExitStack() as stack:
        entrants = [stack.enter_context(closing(Entrant("Stemline", belt, args.device)))]
        for peer in peers:
            try:
                entrants.append(stack.enter_context(closing(Entrant(peer.name, belt, args.device, args.peers, peer))))
            except ExportError as error:
                print(f"| {peer.name} | not measured: {error} |")
        turns = {entrant: [] for entrant in entrants}
        metres = {each: max(belt.metres, LEAST_TURN_S * each.flat_out(WARM_UP_M).metres_s) for each in entrants}
        for _ in range(args.rounds):
            for entrant, own in turns.items():
                own.append((entrant.flat_out(metres[entrant]), entrant.paced(PACE_TILES_S, seconds)))
    results = {}
    for entrant, own in turns.items():
        latencies_ms = [each for _, paced in own for each in paced.latencies_ms]
        results[entrant.name] = Result(
            *errors([pick for pick in own[0][0].picks if pick["along_mm"] < 1000 * belt.metres], belt.truth),
            *(median(getattr(turn, key) for turn, _ in own) for key in ("tiles_s", "metres_s", "cores")),
            *(np.percentile(latencies_ms, (50, 99, 100)).tolist() if latencies_ms else [None] * 3),
            own[-1][1].megabytes,
            entrant.start_up_s,
        )
    return results


def _hold_against_targets(report, name, ours, peers, device, is_stored):
    best = max(peers, key=lambda result: result.tiles_s, default=None)
    fewest = min((result.missed + result.wrong for result in peers), default=None)
    # The bundled model was trained on the simulator, so its belts are no fair test of errors.
    more = ours.missed + ours.wrong - fewest if best and is_stored else None
    report.target(f"{name}: errors beyond the best peer's", more, at_most=0)
    report.target(
        f"{name}: tiles/s, to the fastest peer's", best and ours.tiles_s / best.tiles_s, {"cpu": 4, "gpu": 10}[device]
    )
    if device == "gpu":
        report.target(f"{name}: tiles/s", ours.tiles_s, 8000)
        report.target(f"{name}: latency p99, ms", ours.p99_ms, at_most=1.5)
    else:
        for key in ("p50", "p99"):
            least_ms = min((getattr(result, f"{key}_ms") for result in peers), default=None)
            ratio = least_ms and getattr(ours, f"{key}_ms") / least_ms
            report.target(f"{name}: latency {key}, to the best peer's", ratio, at_most=1 / 3)


def against_peers(args, report):
    for belt in args.belts:
        report.table(f"The belt `{belt.name}`", "Pipeline", *COLUMNS)
        results = race(args, belt, args.peers.pipelines, args.seconds)
        for name, result in results.items():
            report.row(name, *vars(result).values())
        _hold_against_targets(
            report, belt.name, results.pop("Stemline"), results.values(), args.device, bool(args.belt)
        )
        timed = [peer for peer in args.peers.pipelines if peer.name in results]
        args.peers.fastest = max(timed, key=lambda peer: results[peer.name].tiles_s, default=None)
    belt = args.belts[0]
    report.table(f"Stemline alone on `{belt.name}`", "Run", "Tiles/s", "Cores", "Memory, MB")
    with closing(Entrant("Stemline", belt, args.device)) as ours:
        turns = {"At 3 m/s": ours.paced(3 / ROW_M * tiles_a_row(belt), 2 * args.seconds)}
        turns |= {"Once": ours.flat_out(belt.metres), "Ten times the length": ours.flat_out(10 * belt.metres)}
    with closing(Entrant("Stemline", belt, "cpu", model="host")) as host:
        host.flat_out(belt.metres)  # it learns the answers that it will repeat
        turns["With no detector, but a copy of each pixel"] = host.flat_out(10 * belt.metres)
    for name, turn in turns.items():
        report.row(name, turn.tiles_s, turn.cores, turn.megabytes)
    report.target("Share of a core at 3 m/s", turns["At 3 m/s"].cores, at_most=0.25)


def other_cameras(args, report):
    peer = args.peers.fastest
    title = "Other cameras, on simulated belts" + (f", and in brackets {peer.name}" if peer else "")
    report.table(title, "Case", "Tiles/s", "Belt, m/s", "Latency p50, ms", "p99", "Memory, MB", "Times the peer")
    for name, camera in CAMERAS.items():
        belt = drawn_belt(name, args.work, **camera)
        ours, *theirs = race(args, belt, [peer] * bool(peer), args.seconds / 4).values()
        keys = ("tiles_s", "metres_s", "p50_ms", "p99_ms", "megabytes")
        cells = [tuple(getattr(result, key) for result in (ours, *theirs)) for key in keys]
        report.row(name, *cells, ours.tiles_s / theirs[0].tiles_s if theirs else None)
        belt.raw.unlink()
