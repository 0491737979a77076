"""`cry train` scores a model, fits it on all development data, and logs one run. `cry baselines` does so for three."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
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
from cry_experiments.evaluation.predictions import SUBJECT_THRESHOLD, make_predictions_table, part_of
from cry_experiments.evaluation.scores import ClassificationScores, Verdict
from cry_experiments.models import load_model, with_settings
from cry_experiments.pipeline.cry_check import TrainingCries
from cry_experiments.pipeline.novelty import NoveltyDetector
from cry_experiments.pipeline.pipeline import Pipeline, TrainingProvenance
from cry_experiments.reports.pages import inline_png
from cry_experiments.reports.run import Report
from cry_experiments.reports.run_record import RunTags
from cry_experiments.reports.terminal import Summary
from cry_experiments.selection import FRONT_STAGE, GENERATIONS_STAGE
from cry_experiments.tracking.history import find_run
from cry_experiments.tracking.models import log_pipeline
from cry_experiments.tracking.results import (
    judge_new_run,
    log_config,
    log_fit_settings,
    log_progress,
    log_report,
    log_selection,
    logged_metrics,
)
from cry_experiments.tracking.runs import REPORT_FILE, Run, new_run
from cry_experiments.training.conditions import add_matched_test_if_needed
from cry_experiments.training.covariates import add_covariate_answers
from cry_experiments.training.cross_validation import (
    CrossValidation,
    FoldObserver,
    cross_validate,
    cv_scores,
    score_permutations,
)
from cry_experiments.training.fold_jobs import FINAL
from cry_experiments.training.masks import compute_mean_masks
from cry_experiments.training.pool import open_pool
from cry_experiments.workflows.compare import Comparison, compare_in_run
from cry_experiments.workflows.experiment import Experiment, require_from_scratch
from cry_experiments.workflows.result import Result
from cry_experiments.workflows.resuming import checkpoint_folder
from feature_store.errors import NotStorableError
from feature_store.runtime.workers import Workers

_BASELINES = ("tabnet", "mlp", "linear_svc")
_MAX_ROWS_FOR_IMPORTANCES = 256


@dataclass(frozen=True)
class Training(Result):
    """A finished training run: its scores, its verdict, its report and its stored model."""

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
            inputs = "AUDIO" if self.takes_audio else "TABLE"
            if self.report.assessment.unit == "subject":
                inputs += " --by-subject"
            yield "  cry register    register the best of them"
            yield f"  cry predict {self.model_uri} {inputs}"

    def _repr_html_(self) -> str:
        plot = self.report.answers_plots[self.report.assessment.headline_part]
        return f'{super()._repr_html_()}<img alt="The answers against the labels" src="{inline_png(plot)}">'


def train(config: Config) -> Training:
    """Load and split the corpus, and train the model in a new run."""
    experiment = Experiment.of(config)
    name = experiment.run_name("further" if experiment.start else config.preset)
    with new_run(name, "train", config.experiment).ending() as run:
        return train_in_run(run, experiment)


def baselines(config: Config) -> Comparison:
    """Train the standard models on the same folds, and compare them. A setting goes to the models that have it."""
    models = with_settings([load_model(name, {}) for name in _BASELINES], config.settings)
    base = Experiment.of(require_from_scratch(config), models[0])
    with new_run(f"compare {base.corpus.source.name}", "compare", config.experiment).ending() as comparison:
        runs = []
        for model in models:
            experiment = base.with_model(model)
            with comparison.sibling(experiment.run_name(), "train").ending() as run:
                train_in_run(run, experiment)
            runs.append(find_run(run.id))
        return compare_in_run(comparison, runs, base.notes)


def train_in_run(run: Run, experiment: Experiment, correction: Correction | None = None) -> Training:
    """Cross-validate an experiment, and log its scores, its report and its model to an open run.

    Give a `correction` if the run was chosen among others. It then also logs its score corrected for its rivals, or
    by `correction` if that is larger.
    """
    with (
        experiment.workers.in_background(partial(_fit_novelty, experiment)) as get_novelty,
        checkpoint_folder(run, experiment) as checkpoints,
    ):
        with run.batched():
            log_config(run, experiment.config)
            run.log_params({"device": experiment.device})
            run.log_corpus(experiment.corpus, "training", experiment.skipped)
            run.tag(RunTags(folds=experiment.folds.fingerprint, clips=experiment.folds.name_fingerprint))

        trained = _cross_validate(run, experiment, checkpoints)
        unjudged = experiment.assess([trained.predictions], correction)
        report = _make_report(experiment, trained, judge_new_run(run, unjudged))
        extra_metrics = _compute_extra_metrics(run, experiment, trained, report)
        log_fit_settings(run, trained.final.resolved_settings, trained.final.class_weights)
        if experiment.model.select != "none":
            log_selection(run, trained.final, experiment.corpus.feature_names)
        pipeline = _make_pipeline(experiment, trained, get_novelty())
        return log_model_and_report(run, pipeline, report, unjudged, extra_metrics, experiment.workers)


def log_model_and_report(
    run: Run,
    pipeline: Pipeline,
    report: Report,
    unjudged: Assessment,
    extra_metrics: dict[str, float],
    workers: Workers,
) -> Training:
    """Log a run's model and its report, while one of the `workers` may draw that report.

    `unjudged` is the run's assessment before it was judged among the other runs. `extra_metrics` are those that
    neither it nor the report has.
    """
    verdict = report.assessment.verdict
    predictor = pipeline.predictor
    threshold = predictor.task.recorded.get("threshold")
    if threshold is not None:
        extra_metrics = extra_metrics | {"threshold": threshold}
        rule = f"from a probability of {threshold:.3f}"
        subject_threshold = predictor.recorded.get(SUBJECT_THRESHOLD)
        if subject_threshold is not None:
            extra_metrics[SUBJECT_THRESHOLD] = subject_threshold
            rule = (
                f"for a subject from a probability of {subject_threshold:.3f}, with `cry predict --by-subject`, "
                f"and for a single clip {rule}"
            )
        report.notes.append(f"The stored model answers '{predictor.recorded['positive']}' {rule}.")

    with workers.in_background(report.html) as get_html:
        run.log_metrics(extra_metrics)
        run.tag(RunTags(checks_for_cry=bool(pipeline.cries)))
        try:
            model_uri = log_pipeline(run, replace(pipeline, verdict=verdict))
        except NotStorableError as error:
            model_uri = None
            report.notes.append(f"The run has no model, because {error}.")
            get_html = report.html  # the page that is being drawn lacks this note
            run.tag(RunTags(not_stored=str(error)[:2000]))
        log_report(run, report, unjudged, get_html)

    return Training(
        run_id=run.id,
        model_uri=model_uri,
        verdict=verdict,
        metrics=logged_metrics(report.assessment, unjudged) | extra_metrics,
        report=report,
        report_path=run.locate_artifact(REPORT_FILE),
        takes_audio=pipeline.spec.takes_audio,
    )


@contextmanager
def training_progress(title: str, fits: int) -> Iterator[FoldObserver]:
    """Yield an observer that shows a line for all the fits, and one for each fit that is in a stage beside training."""
    share_done: dict[int, float] = {}
    stage_lines: dict[tuple[int, str], TaskID] = {}

    with make_progress_bars() as lines:
        main_line = lines.add_task(title, total=fits)

        def show(fold: int, event: ProgressEvent) -> None:
            check_time()
            if event.stage == TRAINING:
                share_done[fold] = event.done or event.number / event.of
                lines.update(main_line, completed=sum(share_done.values()))
            elif event.stage != FRONT_STAGE and (fold, event.stage) not in stage_lines:
                name = "final fit" if fold == FINAL else f"fold {fold}"
                stage_lines[fold, event.stage] = lines.add_task(f"  {name}: {event.stage}")

            for (line_fold, line_stage), line in stage_lines.items():
                if line_fold == fold and line_stage == event.stage:
                    lines.update(line, completed=event.number, total=event.of, visible=event.number < event.of)
                elif share_done.get(line_fold) == 1:
                    lines.update(line, visible=False)

        yield show
        lines.update(main_line, completed=fits)
        for line in stage_lines.values():
            lines.remove_task(line)


def _cross_validate(run: Run, experiment: Experiment, checkpoints: Path | None) -> CrossValidation:
    """Fit each fold and the final model, and add the answers of any matched test, covariates and stress test."""
    fits = len(experiment.folds.numbers) + 1
    job = experiment.job
    job = replace(job, context=replace(job.context, checkpoints=checkpoints))
    title = f"Training {experiment.model.short_name} on {experiment.workers.cluster or experiment.device}"
    stress = experiment.make_stress_test()
    covariates = experiment.covariates

    with (
        open_pool(experiment.corpus.features, experiment.fit_workers.at_most(fits)) as pool,
        training_progress(title, fits) as show,
    ):

        def observe(fold: int, event: ProgressEvent) -> None:
            log_progress(run, fold, event)
            show(fold, event)

        trained = cross_validate(replace(job, is_nested=not covariates.empty), pool, observe, keep=bool(stress))

    predictions = add_matched_test_if_needed(trained.predictions, job, experiment.corpus.spec, experiment.workers)
    if not covariates.empty:
        predictions = add_covariate_answers(predictions, trained.inner_predictions, covariates)
    if stress:
        cries = _measure_training_cries(experiment)
        predictions = stress.add_answers(predictions, experiment.folds.headline_clips, trained.by_fold, cries)
    return replace(trained, predictions=predictions)


def _make_report(experiment: Experiment, trained: CrossValidation, assessment: Assessment) -> Report:
    model = experiment.model
    corpus = experiment.corpus
    clips = experiment.folds.development
    final = trained.final

    notes = experiment.notes + assessment.notes()
    if final.converged is False:
        notes.append("The final fit stopped at max_iter before it converged.")
    kept = final.predictor.columns
    if model.select != "none" and kept is not None:
        notes.append(f"{model.select} kept {len(kept):,} of {count_noun(len(corpus.feature_names), 'feature')}.")
    if final.choice:
        notes.append(final.choice)

    importances = final.predictor.importances(corpus.features[clips.index[:_MAX_ROWS_FOR_IMPORTANCES]])
    effects = pd.DataFrame()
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
        importances=None if importances is None else pd.Series(importances, corpus.feature_names),
        masks=compute_mean_masks(final.predictor, corpus.features, clips["label"], corpus.feature_names),
        effects=effects,
        libraries=(*corpus.spec.requirements, *model.requirements),
        search=final.stage(GENERATIONS_STAGE),
        front=final.stage(FRONT_STAGE),
    )


def _compute_extra_metrics(
    run: Run, experiment: Experiment, trained: CrossValidation, report: Report
) -> dict[str, float]:
    """Return the metrics that can't be computed from the predictions."""
    metrics = {"fit_seconds": trained.final.seconds}
    if experiment.start and experiment.corpus.classes:
        metrics["start_log_loss"] = _compute_start_loss(experiment.start, experiment, trained)
    permutations = experiment.config.permutations
    if permutations and "cv" in report.assessment.parts:
        metrics |= _run_permutation_test(run, experiment, report, permutations)
    return metrics


def _compute_start_loss(start: Pipeline, experiment: Experiment, trained: CrossValidation) -> float:
    """Return the stored model's `train_log_loss` on these training rows, before it is trained further."""
    predictor = replace(start.predictor, temperature=1)
    clips = experiment.folds.clips.loc[part_of(trained.final.predictions, "train").index]
    answers = predictor.answers(experiment.corpus.features, clips.index.to_numpy())
    return ClassificationScores(make_predictions_table(clips, "train", answers, predictor.task.columns)).log_loss


def _run_permutation_test(run: Run, experiment: Experiment, report: Report, permutations: int) -> dict[str, float]:
    """Refit on permuted labels, log those scores, add a note to the report, and return the p-values as metrics."""
    scores = []
    with open_pool(experiment.corpus.features, experiment.fit_workers) as pool, progress_bar("Permuting") as advance:
        for score in score_permutations(experiment.job, pool, permutations):
            scores.append(score)
            advance(len(scores), permutations)

    observed = pd.Series(cv_scores(report.assessment))
    table = pd.DataFrame(scores, columns=observed.index, dtype=float).fillna(0)
    as_good = (table >= observed - 1e-12).sum()
    p_values = (1 + as_good) / (1 + permutations)

    run.log_files({"permutations.csv": format_csv(table)})
    report.notes.append(
        f"{as_good.iloc[-1]:,} of {count_noun(permutations, 'refit')} on permuted labels did as well"
        f"{report.assessment.unit_suffix}: p = {p_values.iloc[-1]:.3g}."
    )
    metric = report.assessment.task.metric
    return {name.removesuffix(metric) + "permutation_p_value": p_value for name, p_value in p_values.items()}


def _make_pipeline(experiment: Experiment, trained: CrossValidation, novelty: NoveltyDetector) -> Pipeline:
    """Return the model to store: the final predictor, with all that it must know about its training data."""
    corpus = experiment.corpus
    clips = experiment.folds.development

    provenance = experiment.start.provenance if experiment.start else TrainingProvenance()
    provenance = provenance.with_clips(clips, corpus.peaks, corpus.source.synthetic)
    noise_peaks = experiment.augmentation.noise.peaks_by_digest.to_dict()
    provenance = replace(provenance, peaks=provenance.peaks | noise_peaks)

    cries = _measure_training_cries(experiment)
    pipeline = Pipeline(corpus.spec, trained.predictor, provenance, cries, novelty)
    return pipeline.with_positive_class(experiment.config.positive)


def _fit_novelty(experiment: Experiment) -> NoveltyDetector:
    with threadpool_limits(1):
        return NoveltyDetector.fit(experiment.corpus, experiment.folds.development)


def _measure_training_cries(experiment: Experiment) -> TrainingCries | None:
    store = open_feature_store(experiment.workers)
    with threadpool_limits(1):  # one thread in this process, as in a worker
        return TrainingCries.of(experiment.folds.development, experiment.corpus.spec, store)
