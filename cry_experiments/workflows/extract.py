"""`cry extract`: fills the feature store."""

import os
from dataclasses import dataclass
from typing import Any

from cry_experiments.config import resolve_config
from cry_experiments.data.feature_spec import FeatureSpec
from cry_experiments.data.loading import list_unannotated, measure_clips
from cry_experiments.data.sources import locate
from cry_experiments.progress import results
from cry_experiments.workflows.result import Result
from cry_experiments.workflows.workers import workers_for


@dataclass(frozen=True)
class Extraction(Result):
    extracted: int
    cached: int
    skipped: int
    reasons: dict[str, str]

    def show(self) -> None:
        for clip, reason in self.reasons.items():
            results.print(f"Left out {clip}: {reason}", soft_wrap=True)
        results.print(f"{self.extracted:,} extracted, {self.cached:,} already stored, {self.skipped:,} left out.")


def extract(*, jobs: int | None = None, cluster: str | None = None, **options: Any) -> Extraction:
    """Extracts every clip, labelled or not."""
    if "MLFLOW_RUN_ID" in os.environ:  # otherwise MLflow's slow import is not needed
        from cry_experiments.tracking.runs import name_launcher

        name_launcher("extract")
    config = resolve_config(**options)
    measured = measure_clips(
        list_unannotated(locate(config.data), config),
        FeatureSpec.of(config),
        workers_for(jobs, cluster),
    )
    cached = len(measured.clips) - measured.extracted
    return Extraction(measured.extracted, cached, len(measured.skipped), dict(measured.skipped))
