"""How each eGeMAPS or prosody feature goes with the label, with subjects as the unit."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import nctdtrinc, ndtri, poch, stdtr, stdtrit

from cry_experiments.common.text import sorted_names
from cry_experiments.evaluation.feature_names import feature_group_of, is_egemaps_or_prosody, readable_name

WITHIN, BETWEEN = "within subjects", "between subjects"
MIN_SUBJECTS = 5
COLUMNS = [
    *("feature", "name", "family", "class", "direction", "design", "measure", "subjects"),
    *("effect", "effect_low", "effect_high", "difference", "p_value", "p_holm"),
]


def compute_effect_sizes(
    features: np.ndarray, names: Sequence[str], labels: ArrayLike, groups: ArrayLike
) -> pd.DataFrame:
    """Gives a row for each eGeMAPS or prosody feature and class, the clearest first. `groups` has each clip's subject.

    Of two classes, the second by name is compared with the first; of more, each with the rest. Labels that are floats
    get a correlation. `difference` is in the feature's unit. Each 95% interval holds by itself, and `p_holm` is
    corrected for all rows. The numbers are missing where a feature doesn't vary, or has too few subjects.
    """
    columns = [column for column, name in enumerate(names) if is_egemaps_or_prosody(name)]
    if not columns:
        return pd.DataFrame(columns=COLUMNS)
    values = pd.DataFrame(features[:, columns].astype(float), columns=[names[column] for column in columns])
    values, labels, subjects = (
        values.where(np.isfinite(values)),
        np.asarray(labels),
        pd.factorize(np.asarray(groups))[0],
    )

    with np.errstate(divide="ignore", invalid="ignore"):
        if labels.dtype.kind == "f":
            tables = [_with_direction(_correlations(values, labels, subjects), "", "rises", "falls", "with the label")]
        else:
            classes = sorted_names(labels)
            tables = [
                _with_direction(_differences(values, labels == name, subjects), name, "higher", "lower", f"in {name}")
                for name in (classes[1:] if len(classes) == 2 else classes)
            ]
    table = pd.concat(tables).reset_index(names="feature").sort_values("p_value", kind="stable", ignore_index=True)
    tested = table["p_value"].count()
    return table.assign(
        name=table["feature"].map(readable_name),
        family=table["feature"].map(feature_group_of),
        p_holm=(table["p_value"] * (tested - np.arange(len(table)))).cummax().clip(upper=1),
    ).reindex(columns=COLUMNS)


def _with_direction(table: pd.DataFrame, name: str, up: str, down: str, place: str) -> pd.DataFrame:
    direction = np.select([table["effect"] > 0, table["effect"] < 0], [f"{up} {place}", f"{down} {place}"], "")
    return table.assign(**{"class": name, "direction": direction})


def _differences(values: pd.DataFrame, in_class: np.ndarray, subjects: np.ndarray) -> pd.DataFrame:
    """Compares subjects' means: by a paired t-test if most subjects are on both sides, and otherwise by Welch's."""
    own, rest = (values[side].groupby(subjects[side]).mean() for side in (in_class, ~in_class))
    both = own.index.intersection(rest.index)
    if len(both) > len(own.index.union(rest.index)) / 2:
        changes = own.loc[both] - rest.loc[both]
        paired = _enough(changes.count())
        error = changes.std() / np.sqrt(paired)
        table = _standardised(changes.mean(), changes.std(), paired - 1, error, paired - 1)
        return table.assign(design=WITHIN, measure="Hedges' g of paired differences", subjects=changes.count())

    # The sides must be independent, so a subject that is on both counts only on the smaller.
    sides = (own, rest.drop(both)) if len(own) <= len(rest) else (own.drop(both), rest)
    counts = [_enough(side.count()) for side in sides]
    first, second = (side.var() / count for side, count in zip(sides, counts, strict=True))
    freedom = (first + second) ** 2 / (first**2 / (counts[0] - 1) + second**2 / (counts[1] - 1))
    pooled_freedom = counts[0] + counts[1] - 2
    pooled = ((counts[0] - 1) * sides[0].var() + (counts[1] - 1) * sides[1].var()) / pooled_freedom
    # A few subjects may be alike by luck. Welch's error alone then doubles the false discoveries on real features.
    error = np.sqrt(np.maximum(first + second, pooled * (1 / counts[0] + 1 / counts[1])))
    table = _standardised(sides[0].mean() - sides[1].mean(), np.sqrt(pooled), pooled_freedom, error, freedom)
    return table.assign(design=BETWEEN, measure="Hedges' g", subjects=sides[0].count() + sides[1].count())


def _standardised(
    difference: pd.Series, deviation: pd.Series, deviation_freedom: pd.Series, error: pd.Series, freedom: pd.Series
) -> pd.DataFrame:
    """Gives Hedges' g: the difference over the deviation, less its bias. `error` and `freedom` are those of its test.

    The interval is from the noncentral t distribution, so it leaves out 0 just when the p-value is under 0.05.
    """
    t = difference / error.where(error > 1e-9 * difference.abs())
    unbiasing = poch((deviation_freedom - 1) / 2, 0.5) / np.sqrt(deviation_freedom / 2)
    # SciPy's time grows with t, to minutes. Beyond this bound the interval's ends are in proportion to t.
    bounded = t.clip(-1000, 1000)
    scale = (t / bounded).fillna(1) * error / deviation
    columns = {
        "effect": unbiasing * t * error / deviation,
        "effect_low": nctdtrinc(freedom, 0.975, bounded) * scale,
        "effect_high": nctdtrinc(freedom, 0.025, bounded) * scale,
        "difference": difference,
        "p_value": 2 * stdtr(freedom, -t.abs()),
    }
    return pd.DataFrame(columns)


def _correlations(values: pd.DataFrame, labels: np.ndarray, subjects: np.ndarray) -> pd.DataFrame:
    """Gives the mean of the subjects' own correlations if most have several labels, and otherwise that of means."""
    targets = values.notna().mul(labels, axis=0).where(values.notna())
    if (pd.Series(labels).groupby(subjects).nunique() > 1).mean() > 0.5:
        own = _spearman(values, targets, subjects)
        counts, effect = own.count(), own.mean()
        freedom, error = _enough(counts) - 1, own.std() / np.sqrt(counts)
        low, high = ((effect + stdtrit(freedom, level) * error).clip(-1, 1) for level in (0.025, 0.975))
        design, measure, t = WITHIN, "mean of subjects' Spearman correlations", effect / error
    else:
        # Rounding keeps subjects with one label tied, whatever their numbers of clips.
        means, target_means = values.groupby(subjects).mean(), targets.groupby(subjects).mean().astype(np.float32)
        counts, effect = means.count(), _spearman(means.astype(np.float32), target_means, np.zeros(len(means))).iloc[0]
        freedom = _enough(counts) - 2
        error = np.sqrt((1 + effect**2 / 2) / (freedom - 1))  # Bonett and Wright (2000)
        low, high = (np.tanh(np.arctanh(effect) + ndtri(level) * error) for level in (0.025, 0.975))
        design, measure, t = BETWEEN, "Spearman correlation", effect * np.sqrt(freedom / (1 - effect**2))
    columns = {"effect": effect.where(freedom.notna()), "effect_low": low, "effect_high": high}
    table = pd.DataFrame(columns | {"p_value": 2 * stdtr(freedom, -t.abs())})
    return table.assign(design=design, measure=measure, subjects=counts)


def _spearman(first: pd.DataFrame, second: pd.DataFrame, by: np.ndarray) -> pd.DataFrame:
    """Correlates the tables column by column, within each group of rows."""
    x, y = (
        ranks - ranks.groupby(by).transform("mean") for ranks in (own.groupby(by).rank() for own in (first, second))
    )
    return ((x * y).groupby(by).sum() / np.sqrt((x**2).groupby(by).sum() * (y**2).groupby(by).sum())).clip(-1, 1)


def _enough(subjects: pd.Series) -> pd.Series:
    return subjects.where(subjects >= MIN_SUBJECTS)
