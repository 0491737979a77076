"""Which settings mattered in a sweep, in units of the score.

Optuna's importances add up to 1, so they give a large share to some setting even where all trials score alike.
"""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.stats import ttest_ind

from cry_experiments.common.text import count_noun

_ALPHA = 0.05


@dataclass(frozen=True)
class Importance:
    """The cut through a setting's values that best parts the better trials from the worse.

    Attributes:
        worse_values: The values on the worse side in words, such as 'of 0.01 or less'.
        cost: How much lower the mean score is on that side.
        matters: Whether that cost is too large and too steady to be luck.
    """

    setting: str
    worse_values: str
    cost: float
    matters: bool


@dataclass(frozen=True)
class _Cut:
    setting: str
    values: str
    trials: np.ndarray
    """Whether each trial has one of those values."""

    def cost(self, scores: np.ndarray) -> float:
        return scores[~self.trials].mean() - scores[self.trials].mean()

    def strength(self, scores: np.ndarray) -> float:
        """Return the cost, weighted by how evenly the trials are parted. It ranks cuts as the t statistic does."""
        return self.cost(scores) * self.trials.std()

    def p_value(self, scores: np.ndarray) -> float:
        with warnings.catch_warnings(action="ignore"):  # of trials that all score the same
            return ttest_ind(scores[~self.trials], scores[self.trials]).pvalue


def compute_importances(settings: pd.DataFrame, scores: pd.Series, margin: float) -> list[Importance]:
    """Return the importance of each setting that differs between the trials, which are the rows.

    As in boosting with stumps, each cut is judged on what the earlier ones leave unexplained. So a setting gets no
    credit for having been tried together with one that matters. A cost within the `margin` of error never matters.
    """
    is_only_setting = (settings.nunique() > 1).sum() == 1  # then no other can have made the difference
    min_trials = 1 if is_only_setting else 2
    cuts = [cut for name in settings for cut in _list_cuts(name, settings[name])]
    cuts = [cut for cut in cuts if min_trials <= cut.trials.sum() <= len(scores) - min_trials]

    importances = []
    residuals = scores.to_numpy()
    remaining = cuts
    while remaining:
        best = max(remaining, key=lambda cut: cut.strength(residuals))
        cost = best.cost(residuals)
        matters = cost > margin and (is_only_setting or best.p_value(residuals) < _ALPHA / len(cuts))
        importances.append(Importance(best.setting, best.values, cost, bool(matters)))
        residuals = np.where(best.trials, residuals + cost, residuals)
        remaining = [cut for cut in remaining if cut.setting != best.setting]
    return importances


def describe_importances(importances: Sequence[Importance], trials: int) -> str:
    """Return a sentence on the settings that mattered, or that none did."""
    costs = [
        f"{importance.setting} {importance.worse_values} scored {importance.cost:.2f} lower"
        for importance in importances
        if importance.matters
    ]
    if not costs:
        return f"No setting clearly mattered in {count_noun(trials, 'trial')}."
    return f"What mattered: {'; '.join(costs)}."


def _list_cuts(name: str, values: pd.Series) -> Iterator[_Cut]:
    """Yield both sides of each cut: between two numbers, and around each value that is no number."""
    is_number = np.array([not isinstance(value, str | bool) for value in values], dtype=bool)
    numbers = values.where(is_number).to_numpy(float)
    for lower, upper in pairwise(np.unique(numbers[is_number])):
        yield _Cut(name, f"of {lower:.4g} or less", numbers <= lower)
        yield _Cut(name, f"of {upper:.4g} or more", numbers >= upper)

    texts = values.to_numpy(str)
    distinct_texts = np.unique(texts[~is_number])
    yield from (_Cut(name, f"of {text}", texts == text) for text in distinct_texts)
    yield from (_Cut(name, f"other than {text}", texts != text) for text in distinct_texts)
