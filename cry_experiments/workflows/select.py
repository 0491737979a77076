"""`cry select`: classifiers on all features against each selector."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from cry_experiments.common.progress import progress_bar
from cry_experiments.common.text import format_csv
from cry_experiments.config import Config, match_name, split_names
from cry_experiments.evaluation.assessment import Assessment, describe_doubts
from cry_experiments.evaluation.intervals import SubjectCounts
from cry_experiments.models import load_model, with_settings
from cry_experiments.models.base import Model
from cry_experiments.pipeline.predictor import Predictor
from cry_experiments.reports.run_record import RunTags
from cry_experiments.reports.selection import ALL_FEATURES, Pairing, SelectionReport
from cry_experiments.reports.terminal import Headline, Summary
from cry_experiments.selection import selector_names
from cry_experiments.tracking.restating import restate_other_runs
from cry_experiments.tracking.results import log_config, log_skipped
from cry_experiments.tracking.runs import Run, new_run
from cry_experiments.training.fitting import Fit
from cry_experiments.training.pool import Pool, open_pool
from cry_experiments.workflows.experiment import Experiment, require_from_scratch
from cry_experiments.workflows.result import Result
from feature_store.errors import InputError

MODELS = ("knn", "naive_bayes", "tree", "random_subspace", "linear_svc")
_FEWEST_TO_KEEP = 20


@dataclass(frozen=True)
class SelectorScores(Result):
    run_id: str
    scores: list[dict[str, Any]]
    selectors: list[dict[str, Any]]
    report: SelectionReport = field(repr=False)
    report_path: str = field(repr=False)

    def summary(self) -> Summary:
        yield Headline(f"\n{self.report.sentence}")
        yield from (self.report.table("\n"), self.report.shown_choices())
        yield "In brackets, the 95% interval of the paired difference from all features."
        yield from self.report.notes
        yield f"Run {self.run_id}. The plot is in {self.report_path}"


def select(config: Config, models: str | Sequence[str] | None, selectors: str | Sequence[str] | None) -> SelectorScores:
    classifiers = with_settings([load_model(name, {}) for name in split_names(models) or MODELS], config.settings)
    if framewise := [model.name for model in classifiers if model.frames]:
        raise InputError(f"{framewise[0]} takes frames, and has no features to select. Take it out of --models.")
    methods = [ALL_FEATURES, *(split_names(selectors) or selector_names())]
    pairings = {
        Pairing(each.short_name, name): each.changed({"select": name}) for name in methods for each in classifiers
    }
    if len(set(methods)) == 1:
        raise InputError("Give --selectors at least one method to set against all features, such as anova.")
    experiment = Experiment.of(require_from_scratch(config), load_model("majority", {})).of_classes("select")
    if not match_name("keep", config.settings):
        width = len(experiment.corpus.feature_names)
        keep = max(width // 10, min(_FEWEST_TO_KEEP, (width + 1) // 2))
        pairings = {pairing: model.changed({"keep": keep}) for pairing, model in pairings.items()}

    with new_run(f"select {experiment.corpus.source.name}", "select", config.experiment).ending() as run:
        asked = {
            "models": [each.short_name for each in classifiers],
            "selectors": methods[1:],
            "keep": next(iter(pairings.values())).keep,
        }
        run.log_params(experiment.config.model_copy(update={"model": None}).options() | config.settings | asked)
        run.tag(RunTags(split=experiment.folds.kind, folds=experiment.folds.fingerprint))
        run.log_corpus(experiment.corpus, "training")
        log_skipped(run, experiment.skipped)
        report = _score(run, experiment, pairings)
        tables = {"scores": report.scores, "selectors": report.choices(), "features": report.shares.reset_index()}
        run.log_files({f"{name}.csv": format_csv(own) for name, own in tables.items()})
        run.log_files({"report.html": report.html(), "differences.png": report.plot()})
        run.describe(report.sentence)
    restate_other_runs(run.id)
    choices = report.choices().astype(object).where(pd.notna, None)
    return SelectorScores(
        run.id, report.scores.to_dict("records"), choices.to_dict("records"), report, run.locate_artifact("report.html")
    )


def _score(parent: Run, experiment: Experiment, pairings: Mapping[Pairing, Model]) -> SelectionReport:
    counts: dict[Pairing, SubjectCounts] = {}
    kept: dict[str, list[np.ndarray]] = {}
    assessments: list[Assessment] = []
    fit_workers = min(
        (experiment.with_model(model).fit_workers for model in pairings.values()), key=lambda own: own.count
    )
    with open_pool(experiment.corpus.features, fit_workers) as pool, progress_bar("Selecting and scoring") as advance:
        advance(0, len(pairings))
        for pairing, fits in _fits(experiment, pairings, pool):
            assessments.append(assessment := experiment.assess(fit.predictions for fit in fits))
            _log_candidate(parent, experiment.with_model(pairings[pairing]), assessment)
            counts[pairing] = assessment.headline.counts
            kept.setdefault(pairing.selector, [np.asarray(fit.predictor.columns) for fit in fits])
            advance(len(counts), len(pairings))
    in_order = {pairing: counts[pairing] for pairing in pairings}
    return SelectionReport(
        experiment.corpus.source.title,
        experiment.corpus.feature_names,
        in_order,
        kept,
        experiment.notes + describe_doubts(assessments),
    )


def _fits(experiment: Experiment, pairings: Mapping[Pairing, Model], pool: Pool) -> Iterator[tuple[Pairing, list[Fit]]]:
    """In two rounds, so that each fold's selection is made once for all classifiers."""
    folds = experiment.folds.numbers
    leaders = {model.preprocessing_key: pairing for pairing, model in reversed(list(pairings.items()))}.values()
    prepared: dict[tuple[object, int], Predictor] = {}
    for is_leader in (True, False):
        models = {pairing: model for pairing, model in pairings.items() if (pairing in leaders) == is_leader}
        jobs = [
            replace(experiment.with_model(model).job, fold=fold, start=prepared.get((model.preprocessing_key, fold)))
            for model in models.values()
            for fold in folds
        ]
        fits = pool.run(jobs)
        for pairing, model in models.items():
            own = {fold: next(fits) for fold in folds}
            prepared |= {
                (model.preprocessing_key, fold): replace(fit.predictor, weights={}) for fold, fit in own.items()
            }
            yield pairing, list(own.values())


def _log_candidate(parent: Run, experiment: Experiment, assessment: Assessment) -> None:
    """As a sweep's trial is, so that a model which is later trained on this table's advice is corrected for it."""
    name = f"{experiment.model.short_name} {experiment.model.select}"
    with parent.child(name, "trial").ending() as run:
        run.tag(RunTags(folds=experiment.folds.fingerprint))
        log_config(run, experiment.config)
        run.log_files({"predictions.parquet": assessment.predictions.to_parquet(index=False)})
        run.log_metrics(assessment.metrics())
