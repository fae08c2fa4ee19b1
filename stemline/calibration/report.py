"""The outcome of a calibration step."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Report:
    lines: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    measured: dict[str, Any] = field(default_factory=dict)  # the parts of the calibration to replace, if it passed

    def check(self, what: str, value: float, limit: float, unit: str, remedy: str) -> None:
        """States a residual, which fails if it is over its limit."""
        self.lines.append(f"{what}: {value:.2f}{unit} (limit {limit:g}{unit})")
        if not value <= limit:
            self.failures.append(remedy)
