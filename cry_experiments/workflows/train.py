"""`cry train`: scores a model, fits it on all development data, and logs one run."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from cry_experiments.config import resolve_config
from cry_experiments.corpus.exposure import Exposure
from cry_experiments.corpus.table_features import TABLE
from cry_experiments.evaluation.assessment import Assessment, Verdict
from cry_experiments.evaluation.intervals import Estimate
from cry_experiments.evaluation.predictions import part_of, prediction_rows
from cry_experiments.evaluation.report import Report
from cry_experiments.evaluation.scores import Scores
from cry_experiments.job import Epoch
from cry_experiments.selection import FRONT, GENERATIONS
from cry_experiments.terminal import results
from cry_experiments.text import count
from cry_experiments.tracking.models import log_classifier
from cry_experiments.tracking.results import (
    log_class_weights,
    log_config,
    log_epoch,
    log_report,
    log_selection,
    log_skipped,
)
from cry_experiments.tracking.runs import Run, new_run
from cry_experiments.training.classifier import Classifier
from cry_experiments.training.cross_validation import Trained, cross_validate
from cry_experiments.training.pool import open_pool
from cry_experiments.workflows._checkpoints import keeping_fits
from cry_experiments.workflows._outcome import Outcome
from cry_experiments.workflows._progress import training_progress
from cry_experiments.workflows._setup import Setup
from cry_experiments.workflows._summary import show_summary
from cry_experiments.workflows._workers import workers_for
from feature_store.feature_set import FeatureSet

_ROWS_FOR_IMPORTANCES = 256


@dataclass(frozen=True)
class Training(Outcome):
    run_id: str
    model_uri: str
    verdict: Verdict
    metrics: dict[str, float]
    report: Report = field(repr=False)
    takes_audio: bool = field(repr=False)

    def show(self) -> None:
        show_summary(self.report)
        results.print(f"\nRun {self.run_id}. Next:")
        results.print("  cry ui          see its curves, confusion matrix and report")
        results.print("  cry compare     rank it against other runs on these folds")
        results.print("  cry register    register the best of them")
        results.print(f"  cry predict {self.model_uri} {'AUDIO' if self.takes_audio else 'TABLE'}", soft_wrap=True)


def train(
    model: str | None = None,
    *,
    jobs: int | None = None,
    cluster: str | None = None,
    device: str = "auto",
    experiment: str | None = None,
    **options: Any,
) -> Training:
    """`options` are those of the command line, and `settings` a dictionary in place of `--set`."""
    setup = Setup.of(resolve_config(model, **options), workers_for(jobs, cluster), device)
    with new_run(
        setup.run_name("further" if setup.start else options.get("preset")), "train", experiment
    ).ending() as run:
        return train_in(run, setup)


def train_in(run: Run, setup: Setup, corrected: Estimate | None = None) -> Training:
    log_config(run, setup.config)
    run.log_params({"device": setup.device})
    run.log_corpus(setup.corpus, "training")
    run.set_tags({"cry.folds": setup.split.fingerprint})
    log_skipped(run, setup.skipped)

    with keeping_fits(run, setup) as checkpoints:
        return _log_results(run, setup, _cross_validate(run, setup, checkpoints), corrected)


def _log_results(run: Run, setup: Setup, trained: Trained, corrected: Estimate | None) -> Training:
    report = _report(setup, trained, corrected)
    extras = {"fit_seconds": trained.final.seconds} | _start_loss(setup, trained)
    run.log_metrics(extras)
    log_class_weights(run, trained.final.class_weights)
    if setup.model.select != "none":
        log_selection(run, trained.final, setup.corpus.feature_names)
    log_report(run, report)
    model_uri = log_classifier(run, _classifier(setup, trained))
    metrics, takes_audio = report.assessment.metrics() | extras, setup.corpus.feature_set != TABLE
    return Training(run.id, model_uri, report.assessment.verdict, metrics, report, takes_audio)


def _cross_validate(run: Run, setup: Setup, checkpoints: Path | None) -> Trained:
    fits, plan = len(setup.split.folds) + 1, setup.plan

    def observe(fold: int, epoch: Epoch) -> None:
        log_epoch(run, fold, epoch)
        show(fold, epoch)

    with (
        open_pool(setup.corpus.features, setup.fitters.at_most(fits)) as pool,
        training_progress(f"Training {setup.model.name} on {setup.workers.cluster or setup.device}", fits) as show,
    ):
        return cross_validate(replace(plan, job=replace(plan.job, checkpoints=checkpoints)), pool, observe)


def _report(setup: Setup, trained: Trained, corrected: Estimate | None) -> Report:
    assessment = Assessment(trained.predictions, setup.split.kind, corrected, setup.split.doubt)
    notes = setup.notes + assessment.notes()
    curves = trained.final.curves
    if trained.final.converged is False:
        notes.append("The final fit stopped at max_iter before it converged.")
    if setup.model.select != "none" and (kept := trained.final.predictor.columns) is not None:
        notes.append(f"{setup.model.select} kept {len(kept):,} of {count(len(setup.corpus.feature_names), 'feature')}.")
    sample = setup.corpus.features[setup.split.development.index[:_ROWS_FOR_IMPORTANCES]]
    shares = trained.final.predictor.importances(sample)
    importances = None if shares is None else pd.Series(shares, setup.corpus.feature_names)
    model, corpus, config = setup.model.name, setup.corpus.source.title, setup.config.to_yaml()
    search, front = trained.final.stage(GENERATIONS), trained.final.stage(FRONT)
    return Report(model, corpus, assessment, notes, config, curves, trained.fold_curves, importances, search, front)


def _start_loss(setup: Setup, trained: Trained) -> dict[str, float]:
    """The stored model's `train_log_loss` on these training rows, before it is trained further."""
    if setup.start is None:
        return {}
    start = replace(setup.start.predictor, temperature=1)
    clips = setup.split.clips.loc[part_of(trained.final.predictions, "train").index]
    probabilities = start.probabilities_at(setup.corpus.features, clips.index.to_numpy())
    return {
        "start_log_loss": Scores(prediction_rows(clips, "train", probabilities, start.classes, start.classes)).log_loss
    }


def _classifier(setup: Setup, trained: Trained) -> Classifier:
    corpus, start, level = setup.corpus, setup.start, setup.config.level or "normalise"
    return Classifier(
        predictor=trained.calibrated(otherwise=start.predictor.temperature if start else 1),
        feature_set=corpus.feature_set,
        extractor_settings={}
        if corpus.feature_set == TABLE
        else FeatureSet.parse(corpus.feature_set, level=level).settings,
        feature_names=corpus.feature_names,
        exposure=(start.exposure if start else Exposure()).adding(setup.split.development, corpus.peaks),
        synthetic=corpus.source.synthetic,
        cutting=setup.config.cutting,
        level=level,
    )
