"""The table of a stress test."""

import pandas as pd

from cry_experiments.evaluation.assessment import Assessment
from feature_store.augmentation import CONDITIONS


def stress_table(assessment: Assessment) -> pd.DataFrame:
    """Is empty if the run had no stress test."""
    metric = assessment.task.metric_title
    return pd.DataFrame(
        {
            "With": CONDITIONS[own.condition],
            "Clips": len(own.scores.predictions),
            metric: "{:.3f} ({:.2f} to {:.2f})".format(*own.scores.score),
            "No cry": f"{own.no_cry_share:.0%}",
            "Change": "{:+.3f} ({:+.2f} to {:+.2f})".format(*own.change),
        }
        for own in assessment.stress
    )
