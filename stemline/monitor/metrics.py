"""The daemon's metrics, and the HTTP server that shows them."""

from collections.abc import Sequence

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Enum,
    Gauge,
    Histogram,
    Info,
    ProcessCollector,
    disable_created_metrics,
    start_http_server,
)

from stemline.errors import StemlineError
from stemline.settings import MetricsSettings

LATENCY_BUCKETS_S = (0.001, 0.002, 0.005, 0.01, 0.015, 0.02, 0.03, 0.05, 0.1, 0.2, 0.5, 1, 2)
TRAVEL_BUCKETS_M = (0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.8, 1, 1.5, 2, 3)


class Metrics:
    def __init__(self, settings: MetricsSettings, states: Sequence[str]) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        registry = CollectorRegistry()
        ProcessCollector(namespace="stemline", registry=registry)
        self.lines = Counter("stemline_lines", "Scan lines taken in", registry=registry)
        self.tiles = Counter("stemline_tiles", "Tiles inspected", registry=registry)
        self.picks = Counter("stemline_picks", "Picks published", registry=registry)
        self.overflow = Counter("stemline_dropped_candidates", "Candidates beyond a tile's buffer", registry=registry)
        self.inspected = Gauge("stemline_inspected_meters", "Belt inspected in this run", registry=registry)
        self.latency = Histogram(
            "stemline_latency_seconds",
            "From the arrival of a row's last block to the publishing of its picks",
            buckets=LATENCY_BUCKETS_S,
            registry=registry,
        )
        self.travel = Histogram(
            "stemline_decision_meters",
            "How far a stem's centre is past the scan line when its pick is published",
            buckets=TRAVEL_BUCKETS_M,
            registry=registry,
        )
        self.late = Counter("stemline_late_picks", "Picks published beyond the decision distance", registry=registry)
        self.skipped = Counter("stemline_not_inspected_meters", "Belt not inspected", ["cause"], registry=registry)
        for cause in ("camera", "picture", "overload"):
            self.skipped.labels(cause)
        self.positions_lost = Counter("stemline_positions_lost", "Runs begun after a lost position", registry=registry)
        self.speed = Gauge("stemline_belt_speed_meters_per_second", "The belt's speed", registry=registry)
        self.state = Enum("stemline_state", "What the daemon is doing", states=list(states), registry=registry)
        self.run = Info("stemline_run", "The run, its device and its model", registry=registry)
        host, port = settings.host_and_port
        try:
            self._server, _ = start_http_server(port, str(host), registry)
        except OSError as error:
            raise StemlineError(f"metrics.address {settings.address}: {error.strerror}") from error
        self.url = f"http://{host}:{self._server.server_port}/metrics"

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
