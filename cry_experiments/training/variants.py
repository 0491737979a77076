"""Scoring several variants of an experiment on the same folds.

A variant may differ in its model, its classes, its training subjects or its split. `cry curve`, `pairwise`, `select`,
`reproduce` and `audit` each name their variants and pass them to `score_variants`:

    variants = {model.name: Variant.of(replace(job, model=model)) for model in models}
    for name, scored in score_variants(variants, features, workers, "Comparing models").items():
        print(name, scored.assessment.headline.score)

With an `Experiment` at hand, call its method of the same name.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import numpy as np
import pandas as pd

from cry_experiments.common.progress import ignore_progress, progress_bar
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.training.fitting import Fit
from cry_experiments.training.fold_jobs import FoldJob
from cry_experiments.training.pool import open_pool, workers_for_device
from feature_store.runtime.workers import Workers

Name = TypeVar("Name", bound=Hashable)
"""What a command calls a variant, such as a tuple of classes. It is a key, and nothing here reads it."""


@dataclass(frozen=True)
class Variant:
    """One of several settings that a command scores on the same folds.

    Attributes:
        jobs: One job for each fold that is fitted.
        preprocessing_key: Variants with the same key preprocess each fold's rows in the same way. Only the first of
            them fits that preprocessing, which includes the selection of features, and the others reuse it.
    """

    jobs: Sequence[FoldJob]
    preprocessing_key: Hashable | None = None

    @classmethod
    def of(cls, job: FoldJob, fold_numbers: Sequence[int] | None = None) -> Self:
        """Return the variant that runs a job on these folds: by default, on those of its cross-validation."""
        if fold_numbers is None:
            fold_numbers = job.folds.numbers
        return cls([job.for_fold(fold) for fold in fold_numbers])


@dataclass(frozen=True)
class ScoredVariant:
    """A variant's fits by fold, and their assessment. The weights are dropped, so that many variants fit in memory."""

    fits: Mapping[int, Fit]
    assessment: Assessment

    @property
    def predictions(self) -> pd.DataFrame:
        """The predictions of all the fits, in the order of the jobs."""
        return self.assessment.predictions


def score_variants(
    variants: Mapping[Name, Variant],
    features: np.ndarray,
    workers: Workers,
    title: str,
    assess: Callable[[Iterable[pd.DataFrame]], Assessment] | None = None,
    on_scored: Callable[[Name, ScoredVariant], None] = ignore_progress,
) -> dict[Name, ScoredVariant]:
    """Fit every variant through one pool, under one progress bar, and assess its predictions.

    `assess` makes an assessment of a variant's tables of predictions, which by default goes by the folds alone.
    `on_scored` is called with each result as soon as there is one. The results are in the order of `variants`, but with
    those that reuse a preprocessing last.
    """
    all_jobs = [job for variant in variants.values() for job in variant.jobs]
    if not all_jobs:
        return {}
    for job in all_jobs:
        workers = workers_for_device(workers, job.context.device)

    scored: dict[Name, ScoredVariant] = {}
    fits_by_key: dict[Hashable, Mapping[int, Fit]] = {}
    finished = 0
    with open_pool(features, workers.at_most(len(all_jobs))) as pool, progress_bar(title) as advance:
        advance(finished, len(all_jobs))
        for batch in _split_into_batches(variants):
            jobs = [job for variant in batch.values() for job in _reuse_preprocessing(variant, fits_by_key)]
            next_fits = pool.run(jobs)
            for name, variant in batch.items():
                fits = {}
                for job in variant.jobs:
                    fit = next(next_fits)
                    fits[job.fold] = replace(fit, predictor=replace(fit.predictor, weights={}))
                    finished += 1
                    advance(finished, len(all_jobs))

                if variant.preprocessing_key is not None:
                    fits_by_key.setdefault(variant.preprocessing_key, fits)
                tables = [fit.predictions for fit in fits.values()]
                scored[name] = ScoredVariant(fits, assess(tables) if assess else _assess_by_folds(variant, tables))
                on_scored(name, scored[name])
    return scored


def _split_into_batches(variants: Mapping[Name, Variant]) -> tuple[dict[Name, Variant], dict[Name, Variant]]:
    """Return the variants that fit their preprocessing, and those that must wait to reuse it."""
    fitting: dict[Name, Variant] = {}
    reusing: dict[Name, Variant] = {}
    keys = set()
    for name, variant in variants.items():
        if variant.preprocessing_key is not None and variant.preprocessing_key in keys:
            reusing[name] = variant
        else:
            fitting[name] = variant
            keys.add(variant.preprocessing_key)
    return fitting, reusing


def _reuse_preprocessing(variant: Variant, fits_by_key: Mapping[Hashable, Mapping[int, Fit]]) -> Sequence[FoldJob]:
    """Return a variant's jobs, each starting from its fold's preprocessing if that has been fitted already."""
    if variant.preprocessing_key not in fits_by_key:
        return variant.jobs
    fits = fits_by_key[variant.preprocessing_key]
    return [replace(job, start=fits[job.fold].predictor) for job in variant.jobs]


def _assess_by_folds(variant: Variant, tables: Iterable[pd.DataFrame]) -> Assessment:
    folds = variant.jobs[0].folds
    return Assessment(pd.concat(tables, ignore_index=True), folds.kind, doubt=folds.doubt)
