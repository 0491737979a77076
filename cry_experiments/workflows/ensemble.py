"""`cry ensemble`: makes one run and one model of several runs on the same folds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from cry_experiments.common.paths import open_feature_store
from cry_experiments.common.text import abbreviate
from cry_experiments.config import FINAL_MODEL_OPTIONS, Config
from cry_experiments.data.covariates import require_no_features
from cry_experiments.data.feature_spec import JointSpec
from cry_experiments.data.labels import UNIT
from cry_experiments.data.logged_manifest import MANIFEST_FILE
from cry_experiments.data.participants import FLOW_FILE
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.correction import Correction
from cry_experiments.evaluation.ensembles import average_predictions, choose_members, fit_fold_temperatures
from cry_experiments.evaluation.predictions import part_of
from cry_experiments.evaluation.screening import OperatingPoint
from cry_experiments.evaluation.task import task_from_predictions
from cry_experiments.pipeline.ensemble import ENSEMBLE, make_ensemble
from cry_experiments.pipeline.pipeline import Pipeline
from cry_experiments.pipeline.predictor import Predictor
from cry_experiments.reports.run import Report
from cry_experiments.reports.run_record import RunTags
from cry_experiments.splitting.folds import TEST
from cry_experiments.tracking.history import PastRun, find_trained_run
from cry_experiments.tracking.models import load_pipeline
from cry_experiments.tracking.results import judge_new_run, log_config
from cry_experiments.tracking.runs import new_run
from cry_experiments.training.conditions import StressTest
from cry_experiments.training.covariates import add_covariate_answers
from cry_experiments.training.cross_validation import calibrate_predictor
from cry_experiments.training.pool import open_pool
from cry_experiments.training.variants import Variant
from cry_experiments.workflows.experiment import Experiment
from cry_experiments.workflows.resources import make_workers
from cry_experiments.workflows.train import Training, log_model_and_report, training_progress
from feature_store.errors import InputError
from feature_store.runtime.workers import Workers


@dataclass(frozen=True)
class _Scored:
    """An ensemble that has been calibrated and scored on its members' predictions."""

    predictor: Predictor
    predictions: pd.DataFrame
    thresholds: dict[int, float]
    """In screening, each fold's threshold, which is set on the other folds."""


def ensemble(run_ids: Sequence[str], asked: Config, correction: Correction | None = None) -> Training:
    """Join runs into one model, score it on their predictions, and log it as a new run.

    Without a `correction`, the members count as chosen from all runs on their folds.
    """
    runs = _find_members(run_ids)
    members = [load_pipeline(f"models:/{run.tags.model_id}") for run in runs]
    if len({member.spec.segmentation for member in members}) > 1:
        raise InputError("These models cut recordings in different ways. Give runs with the same --segment options.")
    spec = JointSpec.from_members([member.spec for member in members])
    pipeline = _join_pipelines(spec, members)
    require_no_features(asked.covariates, spec.names or [])

    positive = pipeline.predictor.task.with_positive_class(asked.positive, asked.prevalence).recorded.get("positive")
    config = _make_config(runs, spec, asked.model_copy(update={"positive": positive}))
    workers = make_workers(config)
    training_peaks = pd.Series(pipeline.provenance.peaks, dtype=object)
    stress = StressTest.of(config, spec, training_peaks, open_feature_store(workers))

    doubts = [run.tags.doubt for run in runs if run.tags.doubt]
    assessment = replace(runs[0].assessment_alone, doubt=doubts[0] if doubts else None)
    on_unseen_subjects = assessment.split == "subject" and not assessment.doubt
    scored = _score(pipeline.predictor, runs, on_unseen_subjects, OperatingPoint.of(config))

    predictions = scored.predictions
    if asked.covariates:
        predictions = _add_covariates(predictions, runs, asked)
    if stress:
        clips, by_fold = _refit_folds(runs, spec, asked)
        for fold in by_fold.keys() & scored.thresholds.keys():
            by_fold[fold] = by_fold[fold].at_threshold(str(positive), scored.thresholds[fold])
        by_fold[TEST] = scored.predictor
        predictions = stress.add_answers(predictions, clips, by_fold, pipeline.cries)
    if positive:
        predictions = predictions.assign(positive=positive)

    correction = correction or _compute_correction(runs)
    unjudged = replace(assessment, predictions=predictions, correction=correction, prevalence=config.prevalence)
    pipeline = replace(pipeline, predictor=scored.predictor).with_positive_class(positive)
    return _log_ensemble(runs, pipeline, unjudged, config, workers)


def require_several_folds(folds: int) -> None:
    """Refuse a single fold, which leaves nothing to calibrate an ensemble's members on."""
    if folds < 2:
        raise InputError("An ensemble's members are calibrated on the other folds, so it needs --folds 2 or more.")


def _find_members(run_ids: Sequence[str]) -> list[PastRun]:
    """Return each run once, and refuse runs that can't be joined."""
    runs_by_id = {run.id: run for run in map(find_trained_run, run_ids)}
    runs = list(runs_by_id.values())
    if len(runs) < 2:
        raise InputError("An ensemble needs two runs or more. `cry compare` lists their ids.")

    first = runs[0]
    for run in runs:
        if run.tags.model == ENSEMBLE:
            raise InputError(f"Run {run.id} is an ensemble itself. Give its members: {run.params['members']}.")
        if run.tags.not_stored:
            raise InputError(f"Run {run.id} has no model, because {run.tags.not_stored}.")
        if run.is_trained_further:
            raise InputError(f"Run {run.id} went on from a stored model, which knows other subjects. Leave it out.")
        require_several_folds(run.cv_scores.predictions["fold"].nunique())
        if run.takes_audio != first.takes_audio:
            raise InputError(f"Of runs {first.id} and {run.id}, one takes audio and one a table. Give one kind.")
        if not run.is_paired_with(first):
            raise InputError(
                f"Runs {first.id} and {run.id} have different corpora or folds, so their answers can't be joined. "
                "Train them with the same --data and split options."
            )
    return runs


def _join_pipelines(spec: JointSpec, members: Sequence[Pipeline]) -> Pipeline:
    """Return a pipeline that answers with the members' mean, and recognises the training audio of them all."""
    predictor = make_ensemble(spec, [member.predictor for member in members])
    peaks = {digest: found for member in members for digest, found in member.provenance.peaks.items()}
    provenance = replace(members[0].provenance, peaks=peaks)
    cries = [member.cries for member in members if member.cries]
    return Pipeline(spec, predictor, provenance, cries[0] if cries else None, members[0].novelty)


def _make_config(runs: Sequence[PastRun], spec: JointSpec, asked: Config) -> Config:
    """Return the ensemble's config, which keeps the options on which all members agree."""
    first = runs[0].config
    member_options = [run.config.options() for run in runs]
    shared = [
        name for name, value in first.options().items() if all(other.get(name) == value for other in member_options)
    ]
    options = {name: getattr(first, name) for name in shared if name not in FINAL_MODEL_OPTIONS}
    options |= {
        "model": ENSEMBLE,
        "data": first.data,
        "seed": first.seed if "seed" in shared else None,
        "features": spec.features,
        "settings": {"members": [run.id for run in runs], "models": [run.tags.model for run in runs]},
    }
    return asked.model_copy(update=options)


def _score(
    predictor: Predictor, runs: Sequence[PastRun], on_unseen_subjects: bool, point: OperatingPoint | None
) -> _Scored:
    """Average the members' predictions, and calibrate the predictor on those that are out of fold."""
    predictions = average_predictions([run.predictions for run in runs])
    cv = part_of(predictions, "cv")
    thresholds = {}
    if point:
        cv = pd.concat([point.apply(rows, cv[cv["fold"] != fold]) for fold, rows in cv.groupby("fold")])
        thresholds = cv.groupby("fold")["threshold"].first().to_dict()

    predictor, other_parts = calibrate_predictor(predictor, predictions.drop(cv.index), cv, on_unseen_subjects, point)
    return _Scored(predictor, pd.concat([cv, other_parts]).sort_index(), thresholds)


def _load_member(run: PastRun, asked: Config) -> Experiment:
    """Return a member's experiment, with the ensemble's covariates, to fit it again."""
    config = run.config.with_runtime_of(asked).without_final_options()
    experiment = Experiment.of(config.model_copy(update={"covariates": asked.covariates}))
    if experiment.folds.fingerprint != run.tags.folds:
        option = "--covariates" if asked.covariates else "--stress"
        raise InputError(f"The corpus has changed since run {run.id}. Train again, or leave out {option}.")
    return experiment


def _add_covariates(predictions: pd.DataFrame, runs: Sequence[PastRun], asked: Config) -> pd.DataFrame:
    """Add the covariates' answers. For those, the members are cross-validated within each fold's training clips."""
    members_by_fold: dict[int, list[pd.DataFrame]] = {}
    for run in reversed(runs):  # to end with the first run's clips, whose names the predictions have
        experiment = _load_member(run, asked)
        numbers = [*experiment.folds.numbers, TEST] if experiment.folds.has_test else experiment.folds.numbers
        variants = {run.id: Variant.of(replace(experiment.job, is_nested=True), numbers)}
        for fold, fit in experiment.score_variants(variants, f"Refitting {run.tags.model}")[run.id].fits.items():
            members_by_fold.setdefault(fold, []).insert(0, fit.inner_predictions.reset_index(drop=True))

    inner_predictions = {fold: average_predictions(members) for fold, members in members_by_fold.items()}
    return add_covariate_answers(predictions, inner_predictions, experiment.covariates)


def _refit_folds(runs: Sequence[PastRun], spec: JointSpec, config: Config) -> tuple[pd.DataFrame, dict[int, Predictor]]:
    """Return the clips to stress, and the ensemble of each fold. No run keeps its folds' fits, so they are redone."""
    members_by_fold: dict[int, list[Predictor]] = {}
    for run in reversed(runs):  # to end with the first run's clips, whose names the predictions have
        experiment = _load_member(run, config)
        for fold, predictor in _refit_member(run, experiment).items():
            members_by_fold.setdefault(fold, []).insert(0, predictor)

    by_fold = {fold: make_ensemble(spec, members) for fold, members in members_by_fold.items()}
    return experiment.folds.headline_clips, by_fold


def _refit_member(run: PastRun, experiment: Experiment) -> dict[int, Predictor]:
    """Return a member's calibrated predictor for each fold. A test part is stressed alone, and needs none."""
    folds = [] if experiment.folds.has_test else experiment.folds.numbers
    temperatures = fit_fold_temperatures(run.predictions)

    predictors = {}
    with (
        open_pool(experiment.corpus.features, experiment.fit_workers.at_most(len(folds))) as pool,
        training_progress(f"Refitting {experiment.model.short_name}", len(folds)) as show,
    ):
        jobs = [replace(experiment.job, fold=fold).observed_by(partial(show, fold)) for fold in folds]
        for fold, fit in zip(folds, pool.run(jobs), strict=True):
            # A refit that answers differently would pass for the effect of a stress condition.
            columns = list(task_from_predictions(fit.predictions).columns) or ["predicted"]
            logged = run.predictions[run.predictions["fold"] == fold][columns].to_numpy()
            if np.abs(logged - fit.predictions[columns].to_numpy()).mean() > 0.1 * logged.std():
                raise InputError(f"Run {run.id} can't be fitted again as it was. Train it anew, or leave out --stress.")
            predictors[fold] = replace(fit.predictor, temperature=temperatures[fold])
    return predictors


def _compute_correction(runs: Sequence[PastRun]) -> Correction:
    """Return the correction for taking so many of the best runs as members.

    `judge` later adds the correction for preferring the ensemble to the other runs.
    """
    rivals = {rival.id: rival for run in runs for rival in run.runs_on_same_folds()}
    singles = [part_of(rival.predictions, "cv") for rival in rivals.values() if rival.tags.model != ENSEMBLE]
    _, correction = choose_members([[single.assign(**{UNIT: runs[0].unit})] for single in singles], len(runs))
    return correction


def _log_ensemble(
    members: Sequence[PastRun], pipeline: Pipeline, unjudged: Assessment, config: Config, workers: Workers
) -> Training:
    first = members[0]
    names = abbreviate((f"{member.name} ({member.score:.3f})" for member in members), len(members))
    run_name = f"{ENSEMBLE} of {len(members)} on {first.tags.corpus_name}"

    with new_run(run_name, "train", config.experiment).ending() as run:
        log_config(run, config)
        run.tag(RunTags(augmentation_version=max(member.tags.augmentation_version for member in members)))
        run.inherit_corpus(first.id)
        inherited = {name: first.artifact(name) for name in (MANIFEST_FILE, FLOW_FILE, "skipped.csv")}
        run.log_files({name: content for name, content in inherited.items() if content})
        assessment = judge_new_run(run, unjudged)
        notes = [f"It answers with the mean of {names}.", *assessment.notes()]
        libraries = tuple(pipeline.requirements)
        report = Report(ENSEMBLE, first.corpus_title, assessment, notes, config.to_yaml(), libraries=libraries)
        extra_metrics = {"fit_seconds": sum(member.metrics["fit_seconds"] for member in members)}
        return log_model_and_report(run, pipeline, report, unjudged, extra_metrics, workers)
