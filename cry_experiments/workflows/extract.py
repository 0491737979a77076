"""`cry extract`: fills the feature store."""

import os
from dataclasses import dataclass

from cry_experiments.common.paths import open_feature_store
from cry_experiments.config import Config
from cry_experiments.data.marks.given_segments import apply_marks, require_marks
from cry_experiments.data.sources import locate
from cry_experiments.reports.terminal import Summary
from cry_experiments.workflows.resources import make_feature_spec, make_workers
from cry_experiments.workflows.result import Result


@dataclass(frozen=True)
class Extraction(Result):
    extracted: int
    cached: int
    skipped: int
    reasons: dict[str, str]
    notes: list[str]

    def summary(self) -> Summary:
        yield from self.notes
        for clip, reason in self.reasons.items():
            yield f"Left out {clip}: {reason}"
        yield f"{self.extracted:,} extracted, {self.cached:,} already stored, {self.skipped:,} left out."


def extract(config: Config) -> Extraction:
    """Extracts every clip, labelled or not."""
    if "MLFLOW_RUN_ID" in os.environ:  # otherwise MLflow's slow import is not needed
        from cry_experiments.tracking.runs import name_launcher_run

        name_launcher_run("extract")
    spec = make_feature_spec(config)
    manifest = apply_marks(locate(config.data).read(None), spec.segmentation, None)
    require_marks(manifest, config)
    manifest = spec.extract(manifest, open_feature_store(make_workers(config)))
    cached = len(manifest.clips) - manifest.extracted
    return Extraction(manifest.extracted, cached, len(manifest.skipped), dict(manifest.skipped), manifest.notes)
