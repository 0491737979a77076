"""`cry extract`: fills the feature store."""

from dataclasses import dataclass

from cry_experiments.common.paths import open_feature_store
from cry_experiments.config import Config
from cry_experiments.data.marks.given_segments import apply_marks, require_marks
from cry_experiments.data.sources import locate
from cry_experiments.reports.terminal import Summary
from cry_experiments.workflows.resources import make_feature_spec, make_workers, name_any_launcher
from cry_experiments.workflows.result import Result


@dataclass(frozen=True)
class Extraction(Result):
    """How many clips were extracted, were already stored, or were left out."""

    extracted: int
    cached: int
    skipped: int
    reasons: dict[str, str]
    """For each clip that was left out, the reason."""
    notes: list[str]

    def summary(self) -> Summary:
        yield from self.notes
        for clip, reason in self.reasons.items():
            yield f"Left out {clip}: {reason}"
        yield f"{self.extracted:,} extracted, {self.cached:,} already stored, {self.skipped:,} left out."


def extract(config: Config) -> Extraction:
    """Extract the features of every clip, labelled or not."""
    name_any_launcher("extract")
    spec = make_feature_spec(config)
    manifest = apply_marks(locate(config.data).read(None), spec.segmentation, None)
    require_marks(manifest, config)
    manifest = spec.extract(manifest, open_feature_store(make_workers(config)))
    return Extraction(
        extracted=manifest.extracted,
        cached=len(manifest.clips) - manifest.extracted,
        skipped=len(manifest.skipped),
        reasons=dict(manifest.skipped),
        notes=manifest.notes,
    )
