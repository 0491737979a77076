"""Whether a model's score may come from the circumstances of the recordings, and not from the cries."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from cry_experiments.common.text import abbreviate
from cry_experiments.data.metadata import AUDIO_CONFOUND_PREFIX
from cry_experiments.evaluation.intervals import Estimate, difference_interval
from cry_experiments.evaluation.predictions import (
    COLUMN_PREFIX,
    FEATURE_PREFIX,
    OTHER_COLUMN_PREFIX,
    SHORTCUT_PREFIX,
    WHOLE_NUMBERS_PREFIX,
    matched_test_of,
)
from cry_experiments.evaluation.scores import Scores
from cry_experiments.evaluation.task import score_predictions

ALL_PROPERTIES, DECAY, DURATION = "all properties together", "decay", "duration"
RECORDING_CONDITIONS = (
    "sample rate",
    "codec",
    "loudness",
    "DC offset",
    ALL_PROPERTIES,
    "clipping",
    "background",
    DECAY,
)
"""The shortcuts that matching removes or masks. It can't hide a clip's duration, or what a column says."""

_ABOUT_AS_WELL, _HALF_AS_WELL = 0.85, 0.5
"""Shares of the model's gain over chance."""
_GIVING_AWAY = 0.8
"""The share of the way from chance to a perfect score, beyond which one measure is too good to be one of sound."""
_NEARLY_PERFECT = 0.9
"""The same share, beyond which a trace of a condition could pass for a finding after matching."""


def gain(scores: Scores) -> float:
    return scores.score.value - scores.chance


def is_above_chance(scores: Scores) -> bool:
    return scores.score.low > scores.chance


@dataclass(frozen=True)
class Shortcut:
    """A way to tell the label without the cry, scored on the same clips as a model."""

    name: str
    scores: Scores
    model: Scores

    @property
    def title(self) -> str:
        if self.name.startswith(AUDIO_CONFOUND_PREFIX):
            return f"the audio's {self.name.removeprefix(AUDIO_CONFOUND_PREFIX).replace(ALL_PROPERTIES, 'properties')}"
        if self.name.startswith((OTHER_COLUMN_PREFIX, WHOLE_NUMBERS_PREFIX)):
            return f"the column {self.name.removeprefix(OTHER_COLUMN_PREFIX).removeprefix(WHOLE_NUMBERS_PREFIX)}"
        return self.name if self.name == ALL_PROPERTIES else f"the {self.name}"

    @property
    def above_chance(self) -> bool:
        return is_above_chance(self.scores)

    @property
    def is_feature(self) -> bool:
        """Whether it is a table's most telling measure, which should tell something of the label."""
        return self.name.startswith(FEATURE_PREFIX)

    @property
    def is_column(self) -> bool:
        return self.name.startswith(COLUMN_PREFIX)

    @property
    def is_of_unknown_meaning(self) -> bool:
        """Whether it is a column that may only restate the label, as a pain score does."""
        return self.name.startswith(OTHER_COLUMN_PREFIX)

    @property
    def margin(self) -> Estimate:
        """The model's score less this shortcut's."""
        return difference_interval(self.model.counts, self.scores.counts)

    @property
    def does_about_as_well(self) -> bool:
        return gain(self.scores) >= _ABOUT_AS_WELL * gain(self.model)

    @property
    def rivals_the_model(self) -> bool:
        """Whether it does about as well as the model, or does well and isn't clearly beaten."""
        if self.is_of_unknown_meaning:
            return False
        if self.name.startswith(AUDIO_CONFOUND_PREFIX):  # an audit or another run has judged it already
            return self.above_chance
        if self.is_feature and gain(self.scores) < _GIVING_AWAY * (1 - self.scores.chance):
            return False
        if self.does_about_as_well:
            return True
        return self.above_chance and gain(self.scores) >= _HALF_AS_WELL * gain(self.model) and self.margin.low <= 0

    @property
    def is_nearly_perfect(self) -> bool:
        return gain(self.scores) >= _NEARLY_PERFECT * (1 - self.scores.chance)


@dataclass(frozen=True)
class ConfoundCheck:
    """A model's scores on one held-out part, against the shortcuts and the matched test that stand beside them."""

    model: Scores

    @cached_property
    def shortcuts(self) -> list[Shortcut]:
        """The best comes first."""
        table = self.model.predictions
        answers: pd.DataFrame = table.filter(regex=f"^{SHORTCUT_PREFIX}").dropna(axis=1)
        shortcuts = [
            Shortcut(
                name.removeprefix(SHORTCUT_PREFIX), score_predictions(table.assign(predicted=predicted)), self.model
            )
            for name, predicted in answers.items()
        ]
        return sorted(shortcuts, key=lambda shortcut: -shortcut.scores.score.value)

    @cached_property
    def predictive_conditions(self) -> list[Shortcut]:
        """The shortcuts that call for the matched test."""
        conditions = [shortcut for shortcut in self.shortcuts if shortcut.name in RECORDING_CONDITIONS]
        is_learnt = is_above_chance(self.model)
        return [
            shortcut for shortcut in conditions if shortcut.above_chance or (is_learnt and shortcut.rivals_the_model)
        ]

    @cached_property
    def matched(self) -> Scores | None:
        """The scores of the same folds, fitted and answered again under matched recording conditions."""
        table = matched_test_of(self.model.predictions)
        return score_predictions(table) if table["label"].nunique() > 1 else None

    @cached_property
    def unhidden(self) -> list[Shortcut]:
        """The telling conditions that matching can't be trusted to have hidden."""
        return [shortcut for shortcut in self.predictive_conditions if self._may_be_left(shortcut)]

    def _may_be_left(self, condition: Shortcut) -> bool:
        if self.matched is None or condition.is_nearly_perfect:
            return True
        # Matching only weakens a room's echo. A model that lost nothing by that wasn't listening to it.
        has_lost = gain(self.matched) < _ABOUT_AS_WELL * gain(self.model)
        if condition.name == DECAY and condition.does_about_as_well and has_lost:
            return True
        left = ConfoundCheck(self.matched).shortcuts
        return any(shortcut.name == condition.name and shortcut.does_about_as_well for shortcut in left)

    @property
    def keeps_its_gain(self) -> bool:
        """Whether the matched score is above chance, with at least half of the model's gain."""
        if self.matched is None:
            return False
        return is_above_chance(self.matched) and gain(self.matched) >= _HALF_AS_WELL * gain(self.model)

    @property
    def survives_matching(self) -> bool:
        return self.keeps_its_gain and not self.unhidden

    @cached_property
    def confounds(self) -> list[Shortcut]:
        """The shortcuts that the model's score may come from. Without a matched test, each must be beaten."""
        if not is_above_chance(self.model):
            return []
        rivals = [shortcut for shortcut in self.shortcuts if shortcut.rivals_the_model]
        if self.matched is None:
            return rivals
        unmatchable = [shortcut for shortcut in rivals if shortcut.name not in RECORDING_CONDITIONS]
        return unmatchable if self.survives_matching else unmatchable + self.predictive_conditions

    @property
    def findings(self) -> list[Shortcut]:
        """What it has learnt of the recordings, and not of the features that one run chose.

        That is a column or a duration that tells the label, and a recording condition that confounds this model.
        """
        telling = [shortcut for shortcut in self.shortcuts if shortcut.above_chance]
        confounds = {shortcut.name for shortcut in self.confounds}.intersection(RECORDING_CONDITIONS)
        return [shortcut for shortcut in telling if shortcut.is_column or shortcut.name in {DURATION, *confounds}]

    def metrics(self, metric: str) -> dict[str, float]:
        metrics = {f"shortcut_{metric}/{shortcut.name}": shortcut.scores.score.value for shortcut in self.shortcuts}
        return metrics | (self.matched.score.metrics(f"matched_{metric}") if self.matched else {})


def drop_joint_shortcut(shortcuts: list[Shortcut]) -> list[Shortcut]:
    """Leaves out the properties together, if there is any single shortcut to name."""
    return [shortcut for shortcut in shortcuts if shortcut.name != ALL_PROPERTIES] or shortcuts


def describe_shortcuts(shortcuts: list[Shortcut], metric: str) -> str:
    """Gives a phrase such as 'the background (UAR 0.870), the decay (UAR 0.700)'."""
    named = (
        f"{shortcut.title} ({metric} {shortcut.scores.score.value:.3f})" for shortcut in drop_joint_shortcut(shortcuts)
    )
    return abbreviate(named, 5)
