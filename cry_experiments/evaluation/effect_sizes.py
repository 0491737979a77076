"""How each eGeMAPS or prosody feature goes with the label, with the subject as the unit of analysis.

    Label     Design             Effect                                   Test
    A class   Within subjects    Hedges' g of the paired differences      Paired t-test of subjects' means
    A class   Between subjects   Hedges' g                                Welch's t-test of subjects' means
    A number  Within subjects    Mean of subjects' Spearman correlations  One-sample t-test
    A number  Between subjects   Spearman correlation of subjects' means  t approximation

The private functions work on all features at once: they take a column for each, and return a row for each.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import nctdtrinc, ndtri, poch, stdtr, stdtrit

from cry_experiments.common.text import sorted_names
from cry_experiments.evaluation.feature_names import feature_group_of, is_egemaps_or_prosody, readable_name

WITHIN = "within subjects"
BETWEEN = "between subjects"
MIN_SUBJECTS = 5
COLUMNS = [
    *("feature", "name", "family", "class", "direction", "design", "measure", "subjects"),
    *("effect", "effect_low", "effect_high", "difference", "p_value", "p_holm"),
]
_MAX_T = 1000
"""SciPy's time grows with t, to minutes. Beyond this bound the interval's ends are in proportion to t."""


def compute_effect_sizes(
    features: np.ndarray, names: Sequence[str], labels: ArrayLike, groups: ArrayLike
) -> pd.DataFrame:
    """Return a row for each eGeMAPS or prosody feature and class, the clearest first. `groups` has each clip's subject.

    Of two classes, the second by name is compared with the first; of more, each with the rest. Labels that are floats
    get a correlation. `difference` is in the feature's unit. Each 95% interval holds by itself, and `p_holm` has Holm's
    correction for all rows. The numbers are missing where a feature doesn't vary, or has too few subjects.
    """
    columns = [column for column, name in enumerate(names) if is_egemaps_or_prosody(name)]
    if not columns:
        return pd.DataFrame(columns=COLUMNS)
    values = pd.DataFrame(features[:, columns].astype(float), columns=[names[column] for column in columns])
    values = values.where(np.isfinite(values))
    labels = np.asarray(labels)
    subjects = pd.factorize(np.asarray(groups))[0]

    with np.errstate(divide="ignore", invalid="ignore"):
        if labels.dtype.kind == "f":
            table = _correlate(values, labels, subjects)
        else:
            classes = sorted_names(labels)
            compared = classes[1:] if len(classes) == 2 else classes
            table = pd.concat([_compare_with_rest(values, labels, name, subjects) for name in compared])

    table = table.reset_index(names="feature").sort_values("p_value", kind="stable", ignore_index=True)
    n_tests = table["p_value"].count()
    return table.assign(
        name=table["feature"].map(readable_name),
        family=table["feature"].map(feature_group_of),
        p_holm=(table["p_value"] * (n_tests - np.arange(len(table)))).cummax().clip(upper=1),
    ).reindex(columns=COLUMNS)


def _compare_with_rest(values: pd.DataFrame, labels: np.ndarray, name: str, subjects: np.ndarray) -> pd.DataFrame:
    """Compare subjects' means in one class and in the rest. They are paired if most subjects are on both sides."""
    is_in_class = labels == name
    in_class = values[is_in_class].groupby(subjects[is_in_class]).mean()
    rest = values[~is_in_class].groupby(subjects[~is_in_class]).mean()
    on_both_sides = in_class.index.intersection(rest.index)

    if len(on_both_sides) > len(in_class.index.union(rest.index)) / 2:
        table = _paired_test(in_class.loc[on_both_sides] - rest.loc[on_both_sides])
    # Otherwise the sides must be independent, so a subject that is on both counts only on the smaller.
    elif len(in_class) <= len(rest):
        table = _welch_test(in_class, rest.drop(on_both_sides))
    else:
        table = _welch_test(in_class.drop(on_both_sides), rest)
    return _with_direction(table, name, positive=f"higher in {name}", negative=f"lower in {name}")


def _paired_test(differences: pd.DataFrame) -> pd.DataFrame:
    n = _nan_if_too_few(differences.count())
    standard_error = differences.std() / np.sqrt(n)
    table = _hedges_g(differences.mean(), differences.std(), n - 1, standard_error, n - 1)
    return table.assign(design=WITHIN, measure="Hedges' g of paired differences", subjects=differences.count())


def _welch_test(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    n1 = _nan_if_too_few(first.count())
    n2 = _nan_if_too_few(second.count())
    mean_variance1 = first.var() / n1
    mean_variance2 = second.var() / n2
    welch_variance = mean_variance1 + mean_variance2
    welch_df = welch_variance**2 / (mean_variance1**2 / (n1 - 1) + mean_variance2**2 / (n2 - 1))

    pooled_df = n1 + n2 - 2
    pooled_variance = ((n1 - 1) * first.var() + (n2 - 1) * second.var()) / pooled_df
    # A few subjects may be alike by luck. Welch's error alone then doubles the false discoveries on real features.
    standard_error = np.sqrt(np.maximum(welch_variance, pooled_variance * (1 / n1 + 1 / n2)))

    table = _hedges_g(first.mean() - second.mean(), np.sqrt(pooled_variance), pooled_df, standard_error, welch_df)
    return table.assign(design=BETWEEN, measure="Hedges' g", subjects=first.count() + second.count())


def _hedges_g(
    difference: pd.Series, deviation: pd.Series, deviation_df: pd.Series, standard_error: pd.Series, test_df: pd.Series
) -> pd.DataFrame:
    """Return Hedges' g, which is the difference over the deviation less its bias, and the t-test of the difference.

    The interval is from the noncentral t distribution, so it leaves out 0 just when the p-value is under 0.05.
    """
    t = difference / standard_error.where(standard_error > 1e-9 * difference.abs())
    bias_correction = poch((deviation_df - 1) / 2, 0.5) / np.sqrt(deviation_df / 2)
    bounded_t = t.clip(-_MAX_T, _MAX_T)
    scale = (t / bounded_t).fillna(1) * standard_error / deviation
    columns = {
        "effect": bias_correction * t * standard_error / deviation,
        "effect_low": nctdtrinc(test_df, 0.975, bounded_t) * scale,
        "effect_high": nctdtrinc(test_df, 0.025, bounded_t) * scale,
        "difference": difference,
        "p_value": _two_sided_p_value(t, test_df),
    }
    return pd.DataFrame(columns)


def _correlate(values: pd.DataFrame, labels: np.ndarray, subjects: np.ndarray) -> pd.DataFrame:
    """Correlate within subjects if most have several labels, and otherwise between them."""
    targets = values.notna().mul(labels, axis=0).where(values.notna())  # the labels, missing where a feature is
    has_several_labels = pd.Series(labels).groupby(subjects).nunique() > 1
    if has_several_labels.mean() > 0.5:
        table = _correlate_within_subjects(values, targets, subjects)
    else:
        table = _correlate_between_subjects(values, targets, subjects)
    return _with_direction(table, "", positive="rises with the label", negative="falls with the label")


def _correlate_within_subjects(values: pd.DataFrame, targets: pd.DataFrame, subjects: np.ndarray) -> pd.DataFrame:
    correlations = _spearman(values, targets, subjects)
    n = correlations.count()
    df = _nan_if_too_few(n) - 1
    effect = correlations.mean()
    standard_error = correlations.std() / np.sqrt(n)
    columns = {
        "effect": effect.where(df.notna()),
        "effect_low": (effect + stdtrit(df, 0.025) * standard_error).clip(-1, 1),
        "effect_high": (effect + stdtrit(df, 0.975) * standard_error).clip(-1, 1),
        "p_value": _two_sided_p_value(effect / standard_error, df),
    }
    return pd.DataFrame(columns).assign(design=WITHIN, measure="mean of subjects' Spearman correlations", subjects=n)


def _correlate_between_subjects(values: pd.DataFrame, targets: pd.DataFrame, subjects: np.ndarray) -> pd.DataFrame:
    means = values.groupby(subjects).mean()
    target_means = targets.groupby(subjects).mean()
    # Rounding keeps subjects with one label tied, whatever their numbers of clips.
    effect = _spearman(means.astype(np.float32), target_means.astype(np.float32), np.zeros(len(means))).iloc[0]

    n = means.count()
    df = _nan_if_too_few(n) - 2
    z_error = np.sqrt((1 + effect**2 / 2) / (df - 1))  # of Fisher's z, by Bonett and Wright (2000)
    columns = {
        "effect": effect.where(df.notna()),
        "effect_low": np.tanh(np.arctanh(effect) + ndtri(0.025) * z_error),
        "effect_high": np.tanh(np.arctanh(effect) + ndtri(0.975) * z_error),
        "p_value": _two_sided_p_value(effect * np.sqrt(df / (1 - effect**2)), df),
    }
    return pd.DataFrame(columns).assign(design=BETWEEN, measure="Spearman correlation", subjects=n)


def _spearman(first: pd.DataFrame, second: pd.DataFrame, by: np.ndarray) -> pd.DataFrame:
    """Correlate the tables column by column, within each group of rows."""

    def centred_ranks(table: pd.DataFrame) -> pd.DataFrame:
        ranks = table.groupby(by).rank()
        return ranks - ranks.groupby(by).transform("mean")

    x = centred_ranks(first)
    y = centred_ranks(second)
    return ((x * y).groupby(by).sum() / np.sqrt((x**2).groupby(by).sum() * (y**2).groupby(by).sum())).clip(-1, 1)


def _with_direction(table: pd.DataFrame, class_name: str, positive: str, negative: str) -> pd.DataFrame:
    direction = np.select([table["effect"] > 0, table["effect"] < 0], [positive, negative], "")
    return table.assign(**{"class": class_name, "direction": direction})


def _two_sided_p_value(t: pd.Series, df: pd.Series) -> pd.Series:
    return 2 * stdtr(df, -t.abs())


def _nan_if_too_few(subjects: pd.Series) -> pd.Series:
    return subjects.where(subjects >= MIN_SUBJECTS)
