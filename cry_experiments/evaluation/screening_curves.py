"""The ROC curve's band and the calibration curve of a class that is screened for, with subjects as the unit."""

from dataclasses import replace

import numpy as np
import pandas as pd

from cry_experiments.evaluation.intervals import SubjectCounts, sites_of
from cry_experiments.evaluation.screening import ScreeningScores

DRAWS = 500
_RATES = np.linspace(0, 1, 101)
_MOST_THRESHOLDS, _MOST_BINS, _CLIPS_IN_A_BIN = 400, 8, 30


def roc_band(screening: ScreeningScores) -> pd.DataFrame:
    """Gives the sensitivity, with a pointwise 95% interval, at each hundredth of the false positive rate.

    The interval is that of any other share, but its variance is from drawing subjects, so the threshold's counts too.
    """
    rows, positive = screening.scores.predictions, screening.is_positive
    given, (group, groups) = rows[f"p_{screening.positive}"].to_numpy(), pd.factorize(rows["group"], sort=True)
    thresholds = np.unique(np.quantile(given, np.linspace(0, 1, _MOST_THRESHOLDS), method="nearest"))
    clips = np.zeros((2, len(groups), len(thresholds) + 1))
    np.add.at(clips, (positive.to_numpy(int), group, len(thresholds) - np.searchsorted(thresholds, given)), 1)
    curves = _drawn_curves(clips, np.arange(len(groups)))
    errors, sites = curves.std(axis=0), sites_of(rows, group)
    if sites is not None and sites.max() > 0:
        errors = np.maximum(errors, _drawn_curves(clips, sites).std(axis=0) * np.sqrt(1 + 1 / sites.max()))
    counts = replace(SubjectCounts.of(rows[positive], positive[positive], positive[positive]), sites=None)
    subjects = len(counts.clips)
    band = [
        counts.interval(sensitivity, np.full(subjects, error / np.sqrt(subjects)))
        for sensitivity, error in zip(curves[0], errors, strict=True)
    ]
    return pd.DataFrame(band, columns=["sensitivity", "low", "high"]).assign(false_positive_rate=_RATES)


def _drawn_curves(clips: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Gives the curve of all subjects, and then that of each draw. Subjects of one unit are drawn together."""
    size = units.max() + 1
    draws = np.random.default_rng(0).multinomial(size, np.full(size, 1 / size), DRAWS)[:, units]
    alarms, hits = np.vstack([np.ones(len(units)), draws]) @ clips.cumsum(axis=2)
    return np.array(
        [
            np.interp(_RATES, np.r_[0, false / false[-1]], np.r_[0, true / true[-1]])
            for false, true in zip(alarms, hits, strict=True)
            if false[-1] and true[-1]
        ]
    )


def calibration_curve(screening: ScreeningScores) -> pd.DataFrame:
    """Gives, for bins of about equal size, the mean probability of the positive class, and the share that is of it."""
    given = screening.scores.predictions[f"p_{screening.positive}"]
    bins = np.ceil(given.rank(pct=True) * np.clip(len(given) // _CLIPS_IN_A_BIN, 2, _MOST_BINS))
    rows = [
        (own.mean(), len(own), *screening.scores.share(bins == number, screening.is_positive))
        for number, own in given.groupby(bins)
    ]
    return pd.DataFrame(rows, columns=["probability", "clips", "share", "low", "high"])
