"""What an earlier run logged, for the reports that are made of it later."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from cry_experiments.reports.run import Report


@dataclass(frozen=True)
class Tuning:
    trials: int
    settings: list[str]
    """Those that differ between the trials."""


@dataclass(frozen=True)
class RunRecord:
    id: str
    report: Report
    options: Mapping[str, Any]
    """Those that were set. The model's own are under `settings`."""
    tags: Mapping[str, str]
    metrics: Mapping[str, float]
    versions: Mapping[str, str]
    """Empty if the run didn't log them."""
    left_out: int
    """The number of clips in its skipped.csv."""
    tuning: Tuning | None

    @property
    def is_evaluation(self) -> bool:
        return self.tags["cry.kind"] == "evaluate"
