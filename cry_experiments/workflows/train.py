"""`cry train`: scores a model, fits it on all development data, and logs one run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd
from rich.progress import TaskID
from threadpoolctl import threadpool_limits

from cry_experiments.common.deadline import check_time
from cry_experiments.common.paths import open_feature_store
from cry_experiments.common.progress import TRAINING, ProgressEvent, make_progress_bars, progress_bar
from cry_experiments.common.text import count_noun, format_csv
from cry_experiments.config import Config
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.correction import Correction
from cry_experiments.evaluation.effect_sizes import compute_effect_sizes
from cry_experiments.evaluation.feature_names import is_egemaps_or_prosody
from cry_experiments.evaluation.predictions import make_predictions_table, part_of
from cry_experiments.evaluation.scores import ClassificationScores
from cry_experiments.evaluation.verdict import Verdict
from cry_experiments.pipeline.cry_check import TrainingCries
from cry_experiments.pipeline.novelty import NoveltyDetector
from cry_experiments.pipeline.pipeline import Pipeline
from cry_experiments.pipeline.provenance import TrainingProvenance
from cry_experiments.reports.pages import inline_png
from cry_experiments.reports.run import Report
from cry_experiments.reports.run_record import RunTags
from cry_experiments.reports.terminal import Summary
from cry_experiments.selection import FRONT_STAGE, GENERATIONS_STAGE
from cry_experiments.tracking.models import log_pipeline
from cry_experiments.tracking.results import (
    judge_new_run,
    log_class_weights,
    log_config,
    log_progress,
    log_report,
    log_resolved,
    log_selection,
    log_skipped,
    logged_metrics,
)
from cry_experiments.tracking.runs import Run, new_run
from cry_experiments.training.cross_validation import CrossValidation, FoldObserver, cross_validate, score_permutations
from cry_experiments.training.fold_jobs import FINAL
from cry_experiments.training.masks import compute_mean_masks
from cry_experiments.training.matching import add_matched_test_if_needed
from cry_experiments.training.pool import open_pool
from cry_experiments.workflows.experiment import Experiment
from cry_experiments.workflows.result import Result
from cry_experiments.workflows.resuming import checkpoint_folder
from feature_store.errors import NotStorableError
from feature_store.runtime.workers import Workers

_ROWS_FOR_IMPORTANCES = 256


@dataclass(frozen=True)
class Training(Result):
    run_id: str
    model_uri: str | None
    """None if the estimator can't be stored. The report's notes then say why."""
    verdict: Verdict
    metrics: dict[str, float]
    report: Report = field(repr=False)
    report_path: str = field(repr=False)
    takes_audio: bool = field(repr=False)

    def summary(self) -> Summary:
        yield from self.report.summary()
        yield f"\nRun {self.run_id}. Its report is {self.report_path}\nNext:"
        yield "  cry ui          see its curves, confusion matrix and report"
        yield "  cry compare     rank it against other runs on these folds"
        if self.model_uri:
            yield "  cry register    register the best of them"
            yield f"  cry predict {self.model_uri} {'AUDIO' if self.takes_audio else 'TABLE'}"

    def _repr_html_(self) -> str:
        plot = self.report.answers_plots[self.report.assessment.headline_part]
        return f'{super()._repr_html_()}<img alt="The answers against the labels" src="{inline_png(plot)}">'


def train(config: Config) -> Training:
    experiment = Experiment.of(config)
    name = experiment.run_name("further" if experiment.start else config.preset)
    with new_run(name, "train", config.experiment).ending() as run:
        return train_in_run(run, experiment)


def train_in_run(run: Run, experiment: Experiment, correction: Correction | None = None) -> Training:
    """With a `correction`, the run was chosen. It then logs its score corrected for its rivals, or by that if more."""
    with run.batched():
        log_config(run, experiment.config)
        run.log_params({"device": experiment.device})
        run.log_corpus(experiment.corpus, "training")
        run.tag(RunTags(folds=experiment.folds.fingerprint, clips=experiment.folds.name_fingerprint))
    log_skipped(run, experiment.skipped)
    with checkpoint_folder(run, experiment) as checkpoints:
        return _log_results(run, experiment, _cross_validate(run, experiment, checkpoints), correction)


def _cross_validate(run: Run, experiment: Experiment, checkpoints: Path | None) -> CrossValidation:
    fits, job = len(experiment.folds.numbers) + 1, experiment.job
    title = f"Training {experiment.model.short_name} on {experiment.workers.cluster or experiment.device}"
    stress = experiment.make_stress_test()

    def observe(fold: int, event: ProgressEvent) -> None:
        log_progress(run, fold, event)
        show(fold, event)

    with (
        open_pool(experiment.corpus.features, experiment.fit_workers.at_most(fits)) as pool,
        training_progress(title, fits) as show,
    ):
        job = replace(job, context=replace(job.context, checkpoints=checkpoints))
        trained = cross_validate(job, pool, observe, keep=bool(stress))
    predictions = add_matched_test_if_needed(trained.predictions, job, experiment.corpus.spec, experiment.workers)
    if stress:
        predictions = stress.add_answers(
            predictions, experiment.folds.headline_clips, trained.by_fold, _cries(experiment)
        )
    return replace(trained, predictions=predictions)


def _log_results(run: Run, experiment: Experiment, trained: CrossValidation, correction: Correction | None) -> Training:
    corpus, alone = experiment.corpus, experiment.assess([trained.predictions], correction)
    report = _report(experiment, trained, judge_new_run(run, alone))
    extras = {"fit_seconds": trained.final.seconds} | _start_loss(experiment, trained)
    if experiment.config.permutations and "cv" in report.assessment.parts:
        extras["cv_permutation_p_value"] = _permutation_test(run, experiment, report, experiment.config.permutations)
    with run.batched():
        log_resolved(run, trained.final.resolved_settings)
        log_class_weights(run, trained.final.class_weights)
    if experiment.model.select != "none":
        log_selection(run, trained.final, corpus.feature_names)
    return log_model_and_report(run, _pipeline(experiment, trained), report, alone, extras, experiment.workers)


def log_model_and_report(
    run: Run,
    pipeline: Pipeline,
    report: Report,
    alone: Assessment,
    extras: dict[str, float],
    workers: Workers = Workers(),
) -> Training:
    """Takes the run's report, and its assessment before it was judged among the others.

    `extras` are the metrics that those don't have. One of the `workers` may draw the report.
    """
    verdict = report.assessment.verdict
    if (threshold := (recorded := pipeline.predictor.task.recorded).get("threshold")) is not None:
        extras = extras | {"threshold": threshold}
        report.notes.append(f"The stored model answers '{recorded['positive']}' from a probability of {threshold:.3f}.")
    with workers.in_background(report.html) as html:
        run.log_metrics(extras)
        run.tag(RunTags(checks_for_cry=bool(pipeline.cries)))
        try:
            model_uri = log_pipeline(run, replace(pipeline, verdict=verdict))
        except NotStorableError as error:
            report.notes.append(f"The run has no model, because {error}.")
            model_uri, html = None, report.html
            run.tag(RunTags(not_stored=str(error)[:2000]))
        log_report(run, report, alone, html)
    metrics = logged_metrics(report.assessment, alone) | extras
    return Training(
        run.id, model_uri, verdict, metrics, report, run.locate_artifact("report.html"), pipeline.spec.takes_audio
    )


def _report(experiment: Experiment, trained: CrossValidation, assessment: Assessment) -> Report:
    model, corpus, final = experiment.model, experiment.corpus, trained.final
    notes = experiment.notes + assessment.notes()
    if final.converged is False:
        notes.append("The final fit stopped at max_iter before it converged.")
    if model.select != "none" and (kept := final.predictor.columns) is not None:
        notes.append(f"{model.select} kept {len(kept):,} of {count_noun(len(corpus.feature_names), 'feature')}.")
    if final.choice:
        notes.append(final.choice)
    clips, effects = experiment.folds.development, pd.DataFrame()
    shares = final.predictor.importances(corpus.features[clips.index[:_ROWS_FOR_IMPORTANCES]])
    if corpus.has_subjects and not model.frames and any(map(is_egemaps_or_prosody, corpus.feature_names)):
        effects = compute_effect_sizes(
            corpus.features[clips.index], corpus.feature_names, clips["label"], clips["group"]
        )
    return Report(
        model.short_name,
        corpus.source.title,
        assessment,
        notes,
        experiment.config.to_yaml(),
        curves=final.curves,
        fold_curves=trained.fold_curves,
        importances=None if shares is None else pd.Series(shares, corpus.feature_names),
        masks=compute_mean_masks(final.predictor, corpus.features, clips["label"], corpus.feature_names),
        effects=effects,
        libraries=(*corpus.spec.requirements, *model.requirements),
        search=final.stage(GENERATIONS_STAGE),
        front=final.stage(FRONT_STAGE),
    )


def _permutation_test(run: Run, experiment: Experiment, report: Report, permutations: int) -> float:
    """Logs the permutations' scores, adds a note to the report, and gives the p-value."""
    scores: list[float] = []
    with open_pool(experiment.corpus.features, experiment.fit_workers) as pool, progress_bar("Permuting") as advance:
        for score in score_permutations(experiment.job, pool, permutations):
            scores.append(score)
            advance(len(scores), permutations)
    as_good = sum(score >= report.assessment.parts["cv"].score.value - 1e-12 for score in scores)
    p_value = (1 + as_good) / (1 + permutations)
    run.log_files({"permutations.csv": format_csv(pd.DataFrame({f"cv_{report.assessment.task.metric}": scores}))})
    report.notes.append(
        f"{as_good:,} of {count_noun(permutations, 'refit')} on permuted labels did as well: p = {p_value:.3g}."
    )
    return p_value


def _start_loss(experiment: Experiment, trained: CrossValidation) -> dict[str, float]:
    """Gives the stored model's `train_log_loss` on these training rows, before it is trained further."""
    if experiment.start is None or not experiment.corpus.classes:
        return {}
    start = replace(experiment.start.predictor, temperature=1)
    clips = experiment.folds.clips.loc[part_of(trained.final.predictions, "train").index]
    answers = start.answers(experiment.corpus.features, clips.index.to_numpy())
    return {
        "start_log_loss": ClassificationScores(
            make_predictions_table(clips, "train", answers, start.task.columns)
        ).log_loss
    }


def _cries(experiment: Experiment) -> TrainingCries | None:
    with threadpool_limits(1):  # in this process as in a worker
        return TrainingCries.of(
            experiment.folds.development, experiment.corpus.spec, open_feature_store(experiment.workers)
        )


def _pipeline(experiment: Experiment, trained: CrossValidation) -> Pipeline:
    start = experiment.start
    provenance = start.provenance if start else TrainingProvenance()
    provenance = provenance.with_clips(
        experiment.folds.development, experiment.corpus.peaks, experiment.corpus.source.synthetic
    )
    provenance = replace(provenance, peaks=provenance.peaks | experiment.augmentation.noise.peaks_by_digest.to_dict())
    spec, cries = experiment.corpus.spec, _cries(experiment)
    with threadpool_limits(1):
        novelty = NoveltyDetector.fit(experiment.corpus, experiment.folds.development)
    return Pipeline(spec, trained.predictor, provenance, cries, novelty).with_positive_class(experiment.config.positive)


@contextmanager
def training_progress(title: str, fits: int) -> Iterator[FoldObserver]:
    """A line for the whole run, and one for each fit that is in a stage of its own."""
    done: dict[int, float] = {}
    stages: dict[tuple[int, str], TaskID] = {}

    def show(fold: int, event: ProgressEvent) -> None:
        check_time()
        if event.stage == TRAINING:
            done[fold] = event.done or event.number / event.of
            lines.update(whole, completed=sum(done.values()))
        elif event.stage != FRONT_STAGE and (fold, event.stage) not in stages:
            name = "final fit" if fold == FINAL else f"fold {fold}"
            stages[fold, event.stage] = lines.add_task(f"  {name}: {event.stage}")
        for (own_fold, stage), line in stages.items():
            if (own_fold, stage) == (fold, event.stage):
                lines.update(line, completed=event.number, total=event.of, visible=event.number < event.of)
            elif done.get(own_fold) == 1:
                lines.update(line, visible=False)

    with make_progress_bars() as lines:
        whole = lines.add_task(title, total=fits)
        yield show
        lines.update(whole, completed=fits)
        for line in stages.values():
            lines.remove_task(line)
