"""How the shortcuts compare with the model."""

from dataclasses import dataclass

import pandas as pd

from cry_experiments.evaluation.intervals import Estimate, difference_interval
from cry_experiments.evaluation.predictions import ANY_FEATURE, SHORTCUT
from cry_experiments.evaluation.scores import Scores
from cry_experiments.evaluation.task import scores_of

_ABOUT_AS_WELL, _HALF_AS_WELL = 0.85, 0.5
"""Shares of the model's gain over chance."""
_GIVING_AWAY = 0.8
"""The share of the way from chance to a perfect score, beyond which one measure is too good to be one of sound."""


@dataclass(frozen=True)
class Shortcut:
    name: str
    scores: Scores
    model: Scores

    @property
    def title(self) -> str:
        return self.name if self.name.startswith("all ") else f"the {self.name}"

    @property
    def above_chance(self) -> bool:
        return self.scores.score.low > self.scores.chance

    @property
    def margin(self) -> Estimate:
        """The model's score less this shortcut's."""
        return difference_interval(self.model.counts, self.scores.counts)

    @property
    def confounds(self) -> bool:
        """Whether it does about as well as the model, or does well and isn't clearly beaten."""
        gain, of_model = (scores.score.value - scores.chance for scores in (self.scores, self.model))
        if self.name.startswith(ANY_FEATURE) and gain < _GIVING_AWAY * (1 - self.scores.chance):
            return False
        unbeaten = self.above_chance and gain >= _HALF_AS_WELL * of_model and self.margin.low <= 0
        return gain >= _ABOUT_AS_WELL * of_model or unbeaten


def shortcuts_of(model: Scores) -> list[Shortcut]:
    """Gives the shortcuts whose answers stand beside these predictions, the best first."""
    answers: pd.DataFrame = model.predictions.filter(regex=f"^{SHORTCUT}").dropna(axis=1)
    shortcuts = [
        Shortcut(name.removeprefix(SHORTCUT), scores_of(model.predictions.assign(predicted=own)), model)
        for name, own in answers.items()
    ]
    return sorted(shortcuts, key=lambda shortcut: -shortcut.scores.score.value)
