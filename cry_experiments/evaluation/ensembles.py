"""An ensemble's predictions, from those of its members, and the choice of those members."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, reduce

import numpy as np
import pandas as pd

from cry_experiments.evaluation.calibration import apply_temperature, fit_temperature
from cry_experiments.evaluation.correction import Bootstrap, Correction, count_effective_comparisons
from cry_experiments.evaluation.predictions import (
    COMBINED_PREFIX,
    COVARIATES,
    MATCHED_PREFIX,
    NO_CRY_PREFIX,
    SHORTCUT_PREFIX,
    STRESS_PREFIX,
    SUBJECT_TEMPERATURE,
    SUBJECT_THRESHOLD,
    classes_of,
    matched_test_of,
    part_of,
    select_prefixed,
)
from cry_experiments.evaluation.subjects import score_by_unit
from cry_experiments.evaluation.task import task_from_predictions, without_tuning
from cry_experiments.splitting.folds import TEST

# A model is near the best if it meets both of these.
_MAX_ERROR_RATIO = 1.75
_MIN_SHARE_OF_GAIN = 0.5

Member = tuple[int, int]
"""The position of a model family, and that of a variant within it."""


def average_predictions(members: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Return the predictions of the ensemble that takes the mean of its members' calibrated probabilities, or numbers.

    The members' tables have the same clips in the same order. The result has a matched test if they all have one.
    """
    first = members[0]
    prefixes = (STRESS_PREFIX, NO_CRY_PREFIX, MATCHED_PREFIX, COVARIATES, COMBINED_PREFIX)
    single_model_columns = select_prefixed(first, *prefixes).columns
    tuning_columns = ["threshold", "positive", SUBJECT_THRESHOLD, SUBJECT_TEMPERATURE]
    table = first.drop(columns=[*tuning_columns, *single_model_columns], errors="ignore")
    table = table.assign(**_average_answers(members), part=table["part"].replace("validation", "train"))
    for member in members:
        table = table.assign(**select_prefixed(member, SHORTCUT_PREFIX))

    matched = [matched_test_of(member) for member in members]
    shared_rows = reduce(pd.Index.intersection, (member.index for member in matched))
    if shared_rows.empty:
        return table
    answers = _average_answers([member.loc[shared_rows] for member in matched])
    answers = answers.join(select_prefixed(matched[0], SHORTCUT_PREFIX))
    return table.join(answers.add_prefix(MATCHED_PREFIX))


def choose_members(
    model_families: Sequence[Sequence[pd.DataFrame]], size: int | None = None
) -> tuple[list[Member], Correction]:
    """Choose the best variant of each of the best model families, and return those with their ensemble's correction.

    Each variant is a table of out-of-fold predictions. `size` model families are taken, or else those near the best.

    The correction is by the bootstrap, as for a single winner. The whole choice is made again on each draw of the
    subjects, and its ensemble is scored on the out-of-bag subjects.
    """
    candidates = _Candidates(model_families)
    counts = candidates.counts
    bootstrap = Bootstrap(counts)
    chosen, *chosen_by_draw = _choose_on_each_sample(candidates, bootstrap, size)

    winners, ensembles = pd.factorize(pd.Series([frozenset(members) for members in chosen_by_draw]))
    out_of_bag = bootstrap.out_of_bag_score(np.stack([candidates.hits(members) for members in ensembles]), winners)
    chosen_hits = candidates.hits(frozenset(chosen))
    optimism = max(replace(counts, hits=chosen_hits).score - out_of_bag, 0)

    single_hits = [hits for variants in candidates.single_hits for hits in variants]
    return chosen, Correction(optimism, count_effective_comparisons(counts, [*single_hits, chosen_hits]))


def is_near_best(scores: np.ndarray, chance: float) -> np.ndarray:
    """Mark the models, along the last axis, that are about as good as the best.

    Such models gain from their mean, and a poor one drags it down.
    """
    best = scores.max(axis=-1, keepdims=True)
    bar_by_error = 1 - _MAX_ERROR_RATIO * (1 - best)
    bar_by_gain = chance + _MIN_SHARE_OF_GAIN * (best - chance)
    return scores >= np.minimum(np.maximum(bar_by_error, bar_by_gain), best)


def fit_fold_temperatures(predictions: pd.DataFrame) -> dict[int, float]:
    """Return the temperature that calibrates a member in each fold, as fitted on the other folds' clips."""
    cv = part_of(predictions, "cv")
    temperatures: dict[int, float] = {}
    for fold in (TEST, *cv["fold"].unique()):
        other_folds = cv[cv["fold"] != fold]
        can_be_fitted = len(other_folds) and classes_of(other_folds)
        temperatures[fold] = fit_temperature(other_folds) if can_be_fitted else 1
    return temperatures


class _Candidates:
    """The variants of each model family, from which any ensemble is scored quickly and without making its table."""

    def __init__(self, model_families: Sequence[Sequence[pd.DataFrame]]) -> None:
        table = model_families[0][0]
        classes = pd.Index(classes_of(table))
        scores = score_by_unit(table)
        rows = table["subject"].to_numpy() if scores.unit == "subject" else np.arange(len(table))
        table = scores.predictions

        def pooled_outputs(variant: pd.DataFrame) -> np.ndarray:
            return pd.DataFrame(_calibrated_outputs(variant)).groupby(rows).mean().to_numpy()

        self.counts = scores.counts
        self._outputs = [[pooled_outputs(variant) for variant in variants] for variants in model_families]
        self._has_classes = len(classes) > 0

        # Each row's cell in the flattened counts, which have a row for each subject and a column for each class.
        self._cells = pd.factorize(table["group"], sort=True)[0] * self.counts.hits.shape[1]
        if self._has_classes:
            self._cells += pd.factorize(table["label"].str.casefold(), sort=True)[0]
            self._truth = classes.get_indexer(table["label"])
        else:
            self._truth = table["label"].to_numpy()

        self.hits = cache(self._count_hits)
        self.single_hits = [
            [self.hits(frozenset([(model_family, variant)])) for variant in range(len(variants))]
            for model_family, variants in enumerate(model_families)
        ]

    def _count_hits(self, members: frozenset[Member]) -> np.ndarray:
        """Return the hits of these members' ensemble, by subject and class."""
        mean = np.mean([self._outputs[model_family][variant] for model_family, variant in members], axis=0)
        misses = mean.argmax(axis=1) != self._truth if self._has_classes else (mean[:, 0] - self._truth) ** 2
        clips = self.counts.clips
        return clips - np.bincount(self._cells, misses, clips.size).reshape(clips.shape)


def _choose_on_each_sample(candidates: _Candidates, bootstrap: Bootstrap, size: int | None) -> list[list[Member]]:
    """Return the members that are chosen on all subjects, and then those chosen on each draw of the bootstrap."""
    clips = candidates.counts.clips

    def errors_by_sample(hits: np.ndarray) -> np.ndarray:
        misses = clips - hits
        return np.r_[(misses.sum(axis=0) / clips.sum(axis=0)).sum(), bootstrap.in_bag_sums(misses)]

    errors = [np.array([errors_by_sample(hits) for hits in variants]) for variants in candidates.single_hits]
    # These have a row for each sample, and a column for each model family.
    best_variants = np.transpose([by_variant.argmin(axis=0) for by_variant in errors])
    least_errors = np.transpose([by_variant.min(axis=0) for by_variant in errors])
    near_best = is_near_best(1 - least_errors / clips.shape[1], candidates.counts.chance)

    choices = []
    for sample, ranking in enumerate(least_errors.argsort(kind="stable").tolist()):
        n_members = size or near_best[sample].sum()
        choices.append([(position, int(best_variants[sample, position])) for position in ranking[:n_members]])
    return choices


def _average_answers(members: Sequence[pd.DataFrame]) -> pd.DataFrame:
    task = without_tuning(task_from_predictions(members[0]))
    mean = np.mean([_calibrated_outputs(member) for member in members], axis=0)
    outputs = np.log(mean.clip(min=1e-300)) if task.classes else mean
    return task.answers(outputs).rename(columns={"label": "predicted"}).set_axis(members[0].index)


def _calibrated_outputs(predictions: pd.DataFrame) -> np.ndarray:
    """Return calibrated probabilities, or in a regression a column of the predicted numbers."""
    columns = list(task_from_predictions(predictions).columns)
    if not columns:
        return predictions[["predicted"]].to_numpy()
    temperatures = predictions["fold"].fillna(TEST).map(fit_fold_temperatures(predictions)).to_numpy(float)
    return apply_temperature(predictions, temperatures[:, None])[columns].to_numpy()
