"""The scores of held-out clips that were altered."""

from dataclasses import dataclass

from cry_experiments.evaluation.intervals import Estimate, difference_interval
from cry_experiments.evaluation.predictions import STRESS
from cry_experiments.evaluation.scores import Scores
from cry_experiments.evaluation.task import scores_of


@dataclass(frozen=True)
class Stressed:
    condition: str
    scores: Scores
    as_recorded: Scores
    """Of the same clips."""

    @property
    def change(self) -> Estimate:
        return difference_interval(self.scores.counts, self.as_recorded.counts)


def stress_of(part: Scores) -> list[Stressed]:
    """Gives each condition whose answers stand beside these predictions."""
    table, found = part.predictions, []
    for column in table.filter(regex=f"^{STRESS}"):
        if len(own := table.dropna(subset=column)):
            found.append(
                Stressed(column.removeprefix(STRESS), scores_of(own.assign(predicted=own[column])), scores_of(own))
            )
    return found
