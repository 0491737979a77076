"""The scores of held-out clips that were altered."""

from dataclasses import dataclass

import pandas as pd

from cry_experiments.data.segmentation import NO_CRY
from cry_experiments.evaluation.intervals import Estimate, difference_interval
from cry_experiments.evaluation.predictions import NO_CRY_UNDER, STRESS
from cry_experiments.evaluation.scores import Scores
from cry_experiments.evaluation.task import scores_of


@dataclass(frozen=True)
class Stressed:
    condition: str
    scores: Scores
    as_recorded: Scores
    """Of the same clips."""
    no_cry_share: float

    @property
    def change(self) -> Estimate:
        return difference_interval(self.scores.counts, self.as_recorded.counts)


def stress_of(part: Scores) -> list[Stressed]:
    """Gives each condition whose answers stand beside these predictions. `no cry` counts as a wrong class."""
    found = []
    for column in part.predictions.filter(regex=f"^{STRESS}"):
        condition, table = column.removeprefix(STRESS), part.predictions.dropna(subset=column)
        if table.empty:
            continue
        no_cry = pd.Series(table.get(NO_CRY_UNDER + condition, False), table.index, "boolean").fillna(False)
        # A number that isn't given counts as the training mean.
        answers = table[column].mask(no_cry, table.get("baseline", NO_CRY))
        found.append(Stressed(condition, scores_of(table.assign(predicted=answers)), scores_of(table), no_cry.mean()))
    return found
