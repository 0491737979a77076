"""`cry train`: scores a model, fits it on all development data, and logs one run."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from cry_experiments.config import resolve_config
from cry_experiments.data.table_features import TABLE
from cry_experiments.evaluation.assessment import Assessment, Verdict
from cry_experiments.evaluation.intervals import Estimate
from cry_experiments.evaluation.predictions import part_of, prediction_rows
from cry_experiments.evaluation.scores import Scores
from cry_experiments.fit_context import ProgressEvent
from cry_experiments.pipeline.pipeline import Pipeline
from cry_experiments.pipeline.provenance import TrainingProvenance
from cry_experiments.progress import results
from cry_experiments.reports.run import Report
from cry_experiments.selection import FRONT, GENERATIONS
from cry_experiments.text import count
from cry_experiments.tracking.models import log_pipeline
from cry_experiments.tracking.results import (
    log_class_weights,
    log_config,
    log_epoch,
    log_report,
    log_selection,
    log_skipped,
)
from cry_experiments.tracking.runs import Run, new_run
from cry_experiments.training.cross_validation import CrossValidation, cross_validate
from cry_experiments.training.pool import open_pool
from cry_experiments.workflows._summary import show_summary
from cry_experiments.workflows.experiment import Experiment
from cry_experiments.workflows.fit_progress import training_progress
from cry_experiments.workflows.result import Result
from cry_experiments.workflows.resuming import checkpoint_folder
from cry_experiments.workflows.workers import workers_for
from feature_store.feature_set import FeatureSet

_ROWS_FOR_IMPORTANCES = 256


@dataclass(frozen=True)
class Training(Result):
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
    experiment_name_: str | None = None,
    **options: Any,
) -> Training:
    """`options` are those of the command line, and `settings` a dictionary in place of `--set`."""
    experiment = Experiment.of(resolve_config(model, **options), workers_for(jobs, cluster), device)
    with new_run(
        experiment.run_name("further" if experiment.start else options.get("preset")), "train", experiment_name_
    ).ending() as run:
        return train_in(run, experiment)


def train_in(run: Run, experiment: Experiment, corrected: Estimate | None = None) -> Training:
    log_config(run, experiment.config)
    run.log_params({"device": experiment.device})
    run.log_corpus(experiment.corpus, "training")
    run.set_tags({"cry.folds": experiment.split.fingerprint})
    log_skipped(run, experiment.skipped)

    with checkpoint_folder(run, experiment) as checkpoints:
        return _log_results(run, experiment, _cross_validate(run, experiment, checkpoints), corrected)


def _log_results(run: Run, experiment: Experiment, trained: CrossValidation, corrected: Estimate | None) -> Training:
    report = _report(experiment, trained, corrected)
    extras = {"fit_seconds": trained.final.seconds} | _start_loss(experiment, trained)
    run.log_metrics(extras)
    log_class_weights(run, trained.final.class_weights)
    if experiment.model.select != "none":
        log_selection(run, trained.final, experiment.corpus.feature_names)
    log_report(run, report)
    model_uri = log_pipeline(run, _classifier(experiment, trained))
    metrics, takes_audio = report.assessment.metrics() | extras, experiment.corpus.feature_set != TABLE
    return Training(run.id, model_uri, report.assessment.verdict, metrics, report, takes_audio)


def _cross_validate(run: Run, experiment: Experiment, checkpoints: Path | None) -> CrossValidation:
    fits, job = len(experiment.split.folds) + 1, experiment.job

    def observe(fold: int, epoch: ProgressEvent) -> None:
        log_epoch(run, fold, epoch)
        show(fold, epoch)

    with (
        open_pool(experiment.corpus.features, experiment.fit_workers.at_most(fits)) as pool,
        training_progress(
            f"Training {experiment.model.name} on {experiment.workers.cluster or experiment.device}", fits
        ) as show,
    ):
        return cross_validate(replace(job, context=replace(job.context, checkpoints=checkpoints)), pool, observe)


def _report(experiment: Experiment, trained: CrossValidation, corrected: Estimate | None) -> Report:
    assessment = Assessment(trained.predictions, experiment.split.kind, corrected, experiment.split.doubt)
    notes = experiment.notes + assessment.notes()
    curves = trained.final.curves
    if trained.final.converged is False:
        notes.append("The final fit stopped at max_iter before it converged.")
    if experiment.model.select != "none" and (kept := trained.final.predictor.columns) is not None:
        notes.append(
            f"{experiment.model.select} kept {len(kept):,} of {count(len(experiment.corpus.feature_names), 'feature')}."
        )
    sample = experiment.corpus.features[experiment.split.development.index[:_ROWS_FOR_IMPORTANCES]]
    shares = trained.final.predictor.importances(sample)
    importances = None if shares is None else pd.Series(shares, experiment.corpus.feature_names)
    model, corpus, config = experiment.model.name, experiment.corpus.source.title, experiment.config.to_yaml()
    search, front = trained.final.stage(GENERATIONS), trained.final.stage(FRONT)
    return Report(model, corpus, assessment, notes, config, curves, trained.fold_curves, importances, search, front)


def _start_loss(experiment: Experiment, trained: CrossValidation) -> dict[str, float]:
    """The stored model's `train_log_loss` on these training rows, before it is trained further."""
    if experiment.start is None:
        return {}
    start = replace(experiment.start.predictor, temperature=1)
    clips = experiment.split.clips.loc[part_of(trained.final.predictions, "train").index]
    probabilities = start.probabilities_at(experiment.corpus.features, clips.index.to_numpy())
    return {
        "start_log_loss": Scores(prediction_rows(clips, "train", probabilities, start.classes, start.classes)).log_loss
    }


def _classifier(experiment: Experiment, trained: CrossValidation) -> Pipeline:
    corpus, start, level = experiment.corpus, experiment.start, experiment.config.level or "normalise"
    return Pipeline(
        predictor=trained.calibrated(otherwise=start.predictor.temperature if start else 1),
        feature_set=corpus.feature_set,
        extractor_settings={}
        if corpus.feature_set == TABLE
        else FeatureSet.parse(corpus.feature_set, level=level).settings,
        feature_names=corpus.feature_names,
        provenance=(start.provenance if start else TrainingProvenance()).adding(
            experiment.split.development, corpus.peaks
        ),
        synthetic=corpus.source.synthetic,
        segmentation=experiment.config.segmentation,
        level=level,
    )
