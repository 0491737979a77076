"""What the sound adds to the covariates, such as age and sex. `training/covariates.py` makes the answers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import pandas as pd

from cry_experiments.common.text import join_with_and
from cry_experiments.evaluation.intervals import Estimate, difference_interval
from cry_experiments.evaluation.predictions import COMBINED_PREFIX, COVARIATES, COVARIATES_PREFIX, select_prefixed
from cry_experiments.evaluation.scores import ClassificationScores, Scores, Verdict
from cry_experiments.evaluation.task import score_predictions

_METRIC_TITLES = {"auc": "AUC", "uar": "UAR", "r2": "R²"}


@dataclass(frozen=True)
class AddedValue:
    """Three models' scores on the same held-out rows: of the covariates, of the sound, and of both combined.

    Attributes:
        names: The covariates in words, such as 'age and sex'.
    """

    names: str
    covariates: Scores
    sound: Scores
    combined: Scores

    @classmethod
    def of(cls, sound: Scores) -> Self:
        """Set the scores of one part, without any threshold, against the other answers in the same rows."""
        rows = sound.predictions
        covariates = score_predictions(_with_answers_of(rows, COVARIATES_PREFIX))
        combined = score_predictions(_with_answers_of(rows, COMBINED_PREFIX))
        return cls(join_with_and(rows[COVARIATES].iloc[0].split(",")), covariates, sound, combined)

    @property
    def metric(self) -> str:
        """`auc` for two classes, `uar` for more, and `r2` for a number."""
        if not isinstance(self.sound, ClassificationScores):
            return "r2"
        return "auc" if len(self.sound.classes) == 2 else "uar"

    @property
    def metric_title(self) -> str:
        return _METRIC_TITLES[self.metric]

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        """The score of `covariates`, `sound` and `combined`, and `added`: the last less the first, paired."""
        models = {"covariates": self.covariates, "sound": self.sound, "combined": self.combined}
        if self.metric != "auc":
            added = difference_interval(self.combined.counts, self.covariates.counts)
            return {name: scores.score for name, scores in models.items()} | {"added": added}

        binary = {name: ClassificationScores(scores.predictions) for name, scores in models.items()}
        positive = binary["sound"].classes[-1]
        added = binary["combined"].auc_difference(binary["covariates"], positive)
        return {name: scores.auc([positive]) for name, scores in binary.items()} | {"added": added}

    def metrics(self) -> dict[str, float]:
        """Return the estimates as they are logged, such as `added_auc` and `added_auc_low`."""
        metrics: dict[str, float] = {}
        for name, estimate in self.estimates.items():
            metrics |= estimate.metrics(f"{name}_{self.metric}")
        return metrics

    def sentence(self, verdict: Verdict) -> str:
        """Return whether the sound adds anything, in words. A doubt about the sound's score holds for its gain too."""
        covariates, _, combined, added = self.estimates.values()
        if added.low <= 0:
            finding = f"The sound is not shown to add to {self.names}"
        elif verdict in ("confounded", "unverified", "leaky"):
            finding = f"The sound seems to add to {self.names}, with the same doubt"
        else:
            finding = f"The sound adds to {self.names}"
        unit = " by subject" if self.sound.unit == "subject" else ""
        return (
            f"{finding}: the {self.metric_title}{unit} is {covariates.value:z.3f} without it and "
            f"{combined.value:z.3f} with it, a difference of {added}."
        )


def _with_answers_of(predictions: pd.DataFrame, prefix: str) -> pd.DataFrame:
    answers = select_prefixed(predictions, prefix)
    return predictions.assign(**answers.rename(columns=lambda name: name.removeprefix(prefix)))
