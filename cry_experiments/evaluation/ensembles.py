"""The predictions of an ensemble, from those of its members; and what its score owes to the choice of them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, reduce

import numpy as np
import pandas as pd

from cry_experiments.evaluation.calibration import apply_temperature, fit_temperature
from cry_experiments.evaluation.correction import Bootstrap, Correction, count_effective_comparisons
from cry_experiments.evaluation.predictions import (
    MATCHED_PREFIX,
    NO_CRY_PREFIX,
    SHORTCUT_PREFIX,
    STRESS_PREFIX,
    classes_of,
    matched_test_of,
    part_of,
)
from cry_experiments.evaluation.task import score_predictions, task_from_predictions, without_tuning
from cry_experiments.splitting.folds import TEST

_TIMES_THE_LEAST_ERROR, _SHARE_OF_THE_LEAD_OVER_CHANCE = 1.75, 0.5


def is_near_best(scores: np.ndarray, chance: float) -> np.ndarray:
    """Models that are about as good gain from their mean; a poor one drags it. The last axis has the models."""
    best = scores.max(axis=-1, keepdims=True)
    by_error = 1 - _TIMES_THE_LEAST_ERROR * (1 - best)
    by_lead = chance + _SHARE_OF_THE_LEAD_OVER_CHANCE * (best - chance)
    return scores >= np.minimum(np.maximum(by_error, by_lead), best)


def fit_fold_temperatures(predictions: pd.DataFrame) -> dict[int, float]:
    """Gives the temperature that calibrates a member in each fold, as fitted on the other folds' clips."""
    cv = part_of(predictions, "cv")
    others = {fold: cv[cv["fold"] != fold] for fold in (TEST, *cv["fold"].unique())}
    return {fold: fit_temperature(own) if len(own) and classes_of(own) else 1 for fold, own in others.items()}


def _outputs(predictions: pd.DataFrame) -> np.ndarray:
    """Gives calibrated probabilities, or a column of the predicted numbers."""
    if not (columns := list(task_from_predictions(predictions).columns)):
        return predictions[["predicted"]].to_numpy()
    temperatures = predictions["fold"].fillna(TEST).map(fit_fold_temperatures(predictions)).to_numpy(float)
    return apply_temperature(predictions, temperatures[:, None])[columns].to_numpy()


def average_predictions(members: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """The members' tables have the same clips in the same order. It has a matched test if they all have one."""
    first = members[0]
    of_one_model = first.filter(regex=f"^({STRESS_PREFIX}|{NO_CRY_PREFIX}|{MATCHED_PREFIX})")
    table = first.drop(columns=["threshold", "positive", *of_one_model], errors="ignore")
    shortcuts = {name: member[name] for member in members for name in member.filter(regex=f"^{SHORTCUT_PREFIX}")}
    table = table.assign(**_mean_answers(members), **shortcuts, part=table["part"].replace("validation", "train"))
    matched = [matched_test_of(member) for member in members]
    rows = reduce(pd.Index.intersection, (member.index for member in matched))
    if rows.empty:
        return table
    answers = _mean_answers([member.loc[rows] for member in matched]).join(
        matched[0].filter(regex=f"^{SHORTCUT_PREFIX}")
    )
    return table.join(answers.add_prefix(MATCHED_PREFIX))


def _mean_answers(members: Sequence[pd.DataFrame]) -> pd.DataFrame:
    task, mean = (
        without_tuning(task_from_predictions(members[0])),
        np.mean([_outputs(member) for member in members], axis=0),
    )
    answers = task.answers(np.log(mean.clip(min=1e-300)) if task.classes else mean)
    return answers.rename(columns={"label": "predicted"}).set_axis(members[0].index)


def choose_members(
    families: Sequence[Sequence[pd.DataFrame]], size: int | None = None
) -> tuple[list[tuple[int, int]], Correction]:
    """Takes the best variant of each of the best families: `size` of them, or else those that are near the very best.

    Each variant is a table of out-of-fold predictions.
    Gives their places as (family, variant), and the correction of their ensemble's score. For that, the whole
    choice is made again on each bootstrap draw of the subjects, and its ensemble is scored on the other subjects.
    """
    table = families[0][0]
    counts, outputs = score_predictions(table).counts, [[_outputs(own) for own in family] for family in families]
    bootstrap, classes = Bootstrap(counts), pd.Index(classes_of(table))
    truth = classes.get_indexer(table["label"]) if len(classes) else table["label"].to_numpy()
    cells = pd.factorize(table["group"], sort=True)[0] * counts.hits.shape[1]
    cells += pd.factorize(table["label"].str.casefold(), sort=True)[0] if len(classes) else 0

    @cache
    def hits(members: frozenset[tuple[int, int]]) -> np.ndarray:
        mean = np.mean([outputs[family][variant] for family, variant in members], axis=0)
        misses = mean.argmax(axis=1) != truth if len(classes) else (mean[:, 0] - truth) ** 2
        return counts.clips - np.bincount(cells, misses, counts.clips.size).reshape(counts.clips.shape)

    def errors(family: int, variant: int) -> np.ndarray:
        """On all subjects, and then on each draw."""
        misses = counts.clips - hits(frozenset([(family, variant)]))
        return np.r_[(misses.sum(axis=0) / counts.clips.sum(axis=0)).sum(), bootstrap.scores(misses)]

    by_variant = [np.array([errors(family, own) for own in range(len(each))]) for family, each in enumerate(families)]
    variants, least = np.transpose([(own.argmin(axis=0), own.min(axis=0)) for own in by_variant], (1, 2, 0))
    near = is_near_best(1 - least / counts.clips.shape[1], counts.chance)
    sizes = [size] * len(least) if size else near.sum(axis=1)
    chosen, *drawn = [
        [(family, int(own[family])) for family in ranked[:most]]
        for own, ranked, most in zip(variants, least.argsort(kind="stable").tolist(), sizes, strict=True)
    ]
    winners, ensembles = pd.factorize(pd.Series(map(frozenset, drawn)))
    on_the_others = bootstrap.score_on_the_others(np.stack([hits(own) for own in ensembles]), winners)
    singles = [hits(frozenset([(family, own)])) for family, each in enumerate(families) for own in range(len(each))]
    optimism = max(replace(counts, hits=hits(frozenset(chosen))).score - on_the_others, 0)
    return chosen, Correction(optimism, count_effective_comparisons(counts, [*singles, hits(frozenset(chosen))]))
