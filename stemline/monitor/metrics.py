"""The daemon's metrics."""

from functools import partial

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Enum,
    Gauge,
    Histogram,
    Info,
    ProcessCollector,
    disable_created_metrics,
)

from stemline.states import STATES

LATENCY_BUCKETS_S = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.015, 0.02, 0.03, 0.05, 0.1, 0.2, 0.5, 1, 2)
TRAVEL_BUCKETS_M = (0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.8, 1, 1.5, 2, 3)
SCORE_BUCKETS = (0.5, 0.6, 0.7, 0.8, 0.9, 1)
STAGES = ("stitch", "detect", "settle", "publish")


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(namespace="stemline", registry=self.registry)
        counter = partial(Counter, namespace="stemline", registry=self.registry)
        gauge = partial(Gauge, namespace="stemline", registry=self.registry)
        histogram = partial(Histogram, namespace="stemline", registry=self.registry)
        self.blocks = counter("frames", "Blocks of lines taken in")
        self.lines = counter("lines", "Scan lines taken in")
        self.tiles = counter("tiles", "Tiles inspected")
        self.picks = counter("picks", "Picks published")
        self.late = counter("late_picks", "Picks published beyond the decision distance")
        self.overflow = counter("dropped_candidates", "Candidates beyond a tile's buffer")
        self.skipped = counter("not_inspected_meters", "Belt not inspected", ["cause"])
        for cause in ("camera", "picture", "overload"):
            self.skipped.labels(cause)
        self.positions_lost = counter("positions_lost", "Runs begun after a lost position")
        self.inspected = gauge("inspected_meters", "Belt inspected in this run")
        self.speed = gauge("belt_speed_meters_per_second", "The belt's speed")
        self.brightness = gauge("brightness_ratio", "The middle level of the latest block, from 0 to 1")
        self.subscribers = gauge("subscribers", "Connections to the publisher")
        self.refused = gauge("reload_refused", "1 if the latest reload was refused")
        self.recording = gauge("recording", "1 while belt is being recorded")
        self.latency = histogram("latency_seconds", "From a row's last block to its picks", buckets=LATENCY_BUCKETS_S)
        stages = histogram("stage_seconds", "That latency, by stage", ["stage"], buckets=LATENCY_BUCKETS_S)
        self.stages = [stages.labels(stage) for stage in STAGES]
        self.travel = histogram("decision_meters", "How far past the scan line a pick is out", buckets=TRAVEL_BUCKETS_M)
        self.score = histogram("pick_score", "The scores of picks", buckets=SCORE_BUCKETS)
        self.state = Enum("stemline_state", "What the daemon is doing", states=list(STATES), registry=self.registry)
        self.run = Info("stemline_run", "The run, its device and its model", registry=self.registry)
