"""Checks whether a model's score may come from the circumstances of the recordings, and not from the cries.

The checks are negative controls. Each shortcut is a model that gets one circumstance and no cry, and is compared with
the real model on the same clips by a paired interval. A recording condition that predicts the label is then taken
away, in the matched test. `training/checks.py` and `training/conditions.py` make the answers that are judged here.

A score's gain is its distance above chance.
"""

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
    select_prefixed,
)
from cry_experiments.evaluation.scores import Scores
from cry_experiments.evaluation.task import score_predictions

# Names of shortcuts.
ALL_PROPERTIES = "all properties together"
DECAY = "decay"
DURATION = "duration"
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

# Shares of the model's gain.
_ABOUT_AS_WELL = 0.85
_HALF_AS_WELL = 0.5

# Shares of the way from chance to a perfect score.
_TOO_GOOD_FOR_A_FEATURE = 0.8
"""Beyond this, a single feature is too good to be a measure of sound."""
_NEARLY_PERFECT = 0.9
"""Beyond this, a trace of a condition could pass for a finding after matching."""


@dataclass(frozen=True)
class Shortcut:
    """A way to predict the label without the cry, scored on the same clips as a model.

    Attributes:
        name: Its name in the table of predictions. A prefix gives its kind, as `predictions.py` lists them.
        scores: The scores of its answers.
        model: The scores of the model's answers.
        by_clip: The scores of its answers before they were pooled by subject, if they were.
    """

    name: str
    scores: Scores
    model: Scores
    by_clip: Scores | None = None

    @property
    def title(self) -> str:
        """Its name as a sentence gives it, such as 'the background'."""
        if self.name == ALL_PROPERTIES:
            return self.name
        if self.name.startswith(AUDIO_CONFOUND_PREFIX):
            condition = self.name.removeprefix(AUDIO_CONFOUND_PREFIX).replace(ALL_PROPERTIES, "properties")
            return f"the audio's {condition}"
        if self.name.startswith((OTHER_COLUMN_PREFIX, WHOLE_NUMBERS_PREFIX)):
            column = self.name.removeprefix(OTHER_COLUMN_PREFIX).removeprefix(WHOLE_NUMBERS_PREFIX)
            return f"the column {column}"
        return f"the {self.name}"

    @property
    def is_feature(self) -> bool:
        """Whether it is a table's most predictive feature, which is meant to say something of the label."""
        return self.name.startswith(FEATURE_PREFIX)

    @property
    def is_column(self) -> bool:
        """Whether it is a column that describes the recording."""
        return self.name.startswith(COLUMN_PREFIX)

    @property
    def is_of_unknown_meaning(self) -> bool:
        """Whether it is a column that may only restate the label, as a pain score does."""
        return self.name.startswith(OTHER_COLUMN_PREFIX)

    @property
    def above_chance(self) -> bool:
        return self.scores.above_chance

    @property
    def margin(self) -> Estimate:
        """The model's score less this shortcut's, with a paired interval."""
        return difference_interval(self.model.counts, self.scores.counts)

    @property
    def does_about_as_well(self) -> bool:
        return _gain(self.scores) >= _ABOUT_AS_WELL * _gain(self.model)

    @property
    def rivals_the_model(self) -> bool:
        """Whether it does about as well as the model, or does well and isn't significantly beaten."""
        if self.is_of_unknown_meaning:
            return False
        if self.name.startswith(AUDIO_CONFOUND_PREFIX):  # an audit or another run has judged it already
            return self.above_chance
        # Pooling a subject's clips can make an honest measure nearly perfect. A leak is so by clip and by subject.
        gain = min(_gain(self.scores), _gain(self.by_clip or self.scores))
        if self.is_feature and gain < _TOO_GOOD_FOR_A_FEATURE * (1 - self.scores.chance):
            return False
        if self.does_about_as_well:
            return True
        return self.above_chance and _gain(self.scores) >= _HALF_AS_WELL * _gain(self.model) and self.margin.low <= 0


@dataclass(frozen=True)
class ConfoundCheck:
    """A model's scores on one held-out part, set against the shortcuts and the matched test in the same rows.

    If the model's scores are by subject, `clips` has the predictions that were pooled.
    """

    model: Scores
    clips: pd.DataFrame | None = None

    @cached_property
    def confounds(self) -> list[Shortcut]:
        """The shortcuts that the model's score may come from. Without a matched test, each must be beaten."""
        if not self.model.above_chance:
            return []
        rivals = [shortcut for shortcut in self.shortcuts if shortcut.rivals_the_model]
        if self.matched is None:
            return rivals

        unmatchable = [shortcut for shortcut in rivals if shortcut.name not in RECORDING_CONDITIONS]
        if self.survives_matching:
            return unmatchable
        return unmatchable + self.predictive_conditions

    @cached_property
    def shortcuts(self) -> list[Shortcut]:
        """All shortcuts that answered every clip, the best first."""
        table = self.model.predictions
        shortcuts = []
        for column, answers in select_prefixed(table, SHORTCUT_PREFIX).dropna(axis=1).items():
            scores = score_predictions(table.assign(predicted=answers))
            by_clip = None if self.clips is None else score_predictions(self.clips.assign(predicted=self.clips[column]))
            shortcuts.append(Shortcut(column.removeprefix(SHORTCUT_PREFIX), scores, self.model, by_clip))
        return sorted(shortcuts, key=lambda shortcut: -shortcut.scores.score.value)

    @cached_property
    def predictive_conditions(self) -> list[Shortcut]:
        """The recording conditions that predict the label, and so call for the matched test."""
        conditions = [shortcut for shortcut in self.shortcuts if shortcut.name in RECORDING_CONDITIONS]
        has_learnt = self.model.above_chance
        return [
            shortcut for shortcut in conditions if shortcut.above_chance or (has_learnt and shortcut.rivals_the_model)
        ]

    @cached_property
    def matched(self) -> Scores | None:
        """The scores of the same folds, fitted and answered again under matched recording conditions."""
        table = matched_test_of(self.model.predictions)
        return score_predictions(table) if table["label"].nunique() > 1 else None

    @property
    def survives_matching(self) -> bool:
        """Whether the model's finding still stands once the recording conditions are taken away."""
        return self.keeps_its_gain and not self.residual_conditions

    @property
    def keeps_its_gain(self) -> bool:
        """Whether the matched score is above chance, with at least half of the model's gain."""
        if self.matched is None:
            return False
        return self.matched.above_chance and _gain(self.matched) >= _HALF_AS_WELL * _gain(self.model)

    @cached_property
    def residual_conditions(self) -> list[Shortcut]:
        """The predictive conditions that matching can't be trusted to have hidden: its residual confounding."""
        return [shortcut for shortcut in self.predictive_conditions if self._may_remain(shortcut)]

    @property
    def findings(self) -> list[Shortcut]:
        """The shortcuts that say something of the recordings, and not only of the features that one run chose.

        They are a column or a duration that predicts the label, and a recording condition that confounds this model.
        """
        names = {shortcut.name for shortcut in self.confounds}.intersection(RECORDING_CONDITIONS) | {DURATION}
        return [
            shortcut
            for shortcut in self.shortcuts
            if shortcut.above_chance and (shortcut.name in names or shortcut.is_column)
        ]

    def metrics(self, metric: str) -> dict[str, float]:
        """Return the scores of the shortcuts and of the matched test, as they are logged."""
        metrics = {f"shortcut_{metric}/{shortcut.name}": shortcut.scores.score.value for shortcut in self.shortcuts}
        if self.matched:
            metrics |= self.matched.score.metrics(f"matched_{metric}")
        return metrics

    def _may_remain(self, condition: Shortcut) -> bool:
        is_nearly_perfect = _gain(condition.scores) >= _NEARLY_PERFECT * (1 - condition.scores.chance)
        if self.matched is None or is_nearly_perfect:
            return True

        # Matching only weakens a room's echo. A model that lost nothing by that wasn't listening to it.
        has_lost = _gain(self.matched) < _ABOUT_AS_WELL * _gain(self.model)
        if condition.name == DECAY and condition.does_about_as_well and has_lost:
            return True

        after_matching = ConfoundCheck(self.matched).shortcuts
        return any(shortcut.name == condition.name and shortcut.does_about_as_well for shortcut in after_matching)


def drop_joint_shortcut(shortcuts: list[Shortcut]) -> list[Shortcut]:
    """Leave out `ALL_PROPERTIES`, if there is any single shortcut to name."""
    return [shortcut for shortcut in shortcuts if shortcut.name != ALL_PROPERTIES] or shortcuts


def describe_shortcuts(shortcuts: list[Shortcut], metric: str) -> str:
    """Return a phrase such as 'the background (UAR 0.870), the decay (UAR 0.700)'."""
    phrases = [
        f"{shortcut.title} ({metric} {shortcut.scores.score.value:.3f})" for shortcut in drop_joint_shortcut(shortcuts)
    ]
    return abbreviate(phrases, 5)


def _gain(scores: Scores) -> float:
    return scores.score.value - scores.chance
