"""`cry ensemble`: makes one run and one model of several runs on the same folds."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from cry_experiments.common.paths import open_feature_store
from cry_experiments.common.text import abbreviate
from cry_experiments.config import FINAL_MODEL_OPTIONS, Config
from cry_experiments.data.feature_spec import JointSpec
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.correction import Correction
from cry_experiments.evaluation.ensembles import average_predictions, choose_members, fit_fold_temperatures
from cry_experiments.evaluation.predictions import part_of
from cry_experiments.evaluation.screening import OperatingPoint
from cry_experiments.evaluation.task import apply_threshold, task_from_predictions
from cry_experiments.pipeline.ensemble import ENSEMBLE, make_ensemble
from cry_experiments.pipeline.pipeline import Pipeline
from cry_experiments.pipeline.predictor import Predictor
from cry_experiments.reports.run import Report
from cry_experiments.splitting.folds import TEST
from cry_experiments.tracking.history import PastRun, find_trained_run
from cry_experiments.tracking.models import load_pipeline
from cry_experiments.tracking.results import judge_new_run, log_config
from cry_experiments.tracking.runs import new_run
from cry_experiments.training.cross_validation import calibrate_predictor
from cry_experiments.training.pool import open_pool
from cry_experiments.training.stress import StressTest
from cry_experiments.workflows.experiment import Experiment
from cry_experiments.workflows.resources import make_workers
from cry_experiments.workflows.train import Training, log_model_and_report, training_progress
from feature_store.errors import InputError


def ensemble(run_ids: Sequence[str], asked: Config, correction: Correction | None = None) -> Training:
    """Without a `correction`, the members count as chosen from all runs on their folds."""
    runs = _members(run_ids)
    first, members = runs[0], [load_pipeline(f"models:/{run.tags.model_id}") for run in runs]
    if len({own.spec.segmentation for own in members}) > 1:
        raise InputError("These models cut recordings in different ways. Give runs with the same --segment options.")
    spec = JointSpec.from_members([own.spec for own in members])
    predictor = make_ensemble(spec, [own.predictor for own in members])
    positive = predictor.task.with_positive_class(asked.positive, asked.prevalence).recorded.get("positive")
    config = _config(runs, spec, asked.model_copy(update={"positive": positive}))
    peaks = {digest: own for member in members for digest, own in member.provenance.peaks.items()}
    cries = next(filter(None, (member.cries for member in members)), None)
    stress = StressTest.of(
        config, spec, pd.Series(peaks, dtype=object), open_feature_store(workers := make_workers(config))
    )

    assessment = replace(first.assessment_alone, doubt=next(filter(None, (run.tags.doubt for run in runs)), None))
    predictor, predictions, thresholds = _scored(predictor, runs, assessment, OperatingPoint.of(config))
    if stress:
        clips, by_fold = _refitted(runs, spec, asked)
        by_fold |= {
            fold: by_fold[fold].at_threshold(str(positive), thresholds[fold]) for fold in by_fold.keys() & thresholds
        }
        predictions = stress.add_answers(predictions, clips, by_fold | {TEST: predictor}, cries)
    predictions = predictions.assign(positive=positive) if positive else predictions
    correction = correction or _correction(runs)
    alone = replace(assessment, predictions=predictions, correction=correction, prevalence=config.prevalence)

    named = abbreviate((f"{run.name} ({run.score:.3f})" for run in runs), len(runs))
    pipeline = Pipeline(spec, predictor, replace(members[0].provenance, peaks=peaks), cries, members[0].novelty)
    with new_run(f"{ENSEMBLE} of {len(runs)} on {first.tags.corpus_name}", "train", config.experiment).ending() as run:
        log_config(run, config)
        run.inherit_corpus(first.id)
        judged = judge_new_run(run, alone)
        notes = [f"It answers with the mean of {named}.", *judged.notes()]
        libraries = tuple(pipeline.requirements)
        report = Report(ENSEMBLE, first.corpus_title, judged, notes, config.to_yaml(), libraries=libraries)
        extras = {"fit_seconds": sum(own.metrics["fit_seconds"] for own in runs)}
        return log_model_and_report(run, pipeline.with_positive_class(positive), report, alone, extras, workers)


def _members(run_ids: Sequence[str]) -> list[PastRun]:
    runs = list({run.id: run for run in map(find_trained_run, run_ids)}.values())
    if len(runs) < 2:
        raise InputError("An ensemble needs two runs or more. `cry compare` lists their ids.")
    for run in runs:
        if run.tags.model == ENSEMBLE:
            raise InputError(f"Run {run.id} is an ensemble itself. Give its members: {run.params['members']}.")
        if reason := run.tags.not_stored:
            raise InputError(f"Run {run.id} has no model, because {reason}.")
        if run.is_trained_further:
            raise InputError(f"Run {run.id} went on from a stored model, which knows other subjects. Leave it out.")
        require_several_folds(run.cv_scores.predictions["fold"].nunique())
        if run.takes_audio != runs[0].takes_audio:
            raise InputError(f"Of runs {runs[0].id} and {run.id}, one takes audio and one a table. Give one kind.")
        if not run.is_paired_with(runs[0]):
            raise InputError(
                f"Runs {runs[0].id} and {run.id} have different corpora or folds, so their answers can't be joined. "
                "Train them with the same --data and split options."
            )
    return runs


def require_several_folds(folds: int) -> None:
    if folds < 2:
        raise InputError("An ensemble's members are calibrated on the other folds, so it needs --folds 2 or more.")


def _config(runs: Sequence[PastRun], spec: JointSpec, asked: Config) -> Config:
    """Keeps the options on which all members agree."""
    first, *others = (run.config for run in runs)
    shared = [
        name for name, value in first.options().items() if all(own.options().get(name) == value for own in others)
    ]
    kept = {name: getattr(first, name) for name in shared if name not in FINAL_MODEL_OPTIONS}
    own = {
        "model": ENSEMBLE,
        "data": first.data,
        "seed": first.seed if "seed" in shared else None,
        "features": spec.features,
        "settings": {"members": [run.id for run in runs], "models": [run.tags.model for run in runs]},
    }
    return asked.model_copy(update=kept | own)


def _scored(
    predictor: Predictor, runs: Sequence[PastRun], of_a_member: Assessment, point: OperatingPoint | None
) -> tuple[Predictor, pd.DataFrame, dict[int, float]]:
    """Gives the predictor to store, the predictions, and each fold's threshold, which is set on the other folds."""
    table = average_predictions([run.predictions for run in runs])
    cv, thresholds = part_of(table, "cv"), {}
    if point:
        thresholds = {fold: point.threshold(cv[cv["fold"] != fold]) for fold in cv["fold"].unique()}
        cv = pd.concat([apply_threshold(own, point.positive, thresholds[fold]) for fold, own in cv.groupby("fold")])
    on_unseen_subjects = of_a_member.split == "subject" and not of_a_member.doubt
    predictor, own = calibrate_predictor(predictor, table.drop(cv.index), cv, on_unseen_subjects, point)
    return predictor, pd.concat([cv, own]).sort_index(), thresholds


def _refitted(runs: Sequence[PastRun], spec: JointSpec, config: Config) -> tuple[pd.DataFrame, dict[int, Predictor]]:
    """Gives the clips to stress, and the ensemble of each fold. No run keeps its folds' fits, so they are redone."""
    by_fold: dict[int, list[Predictor]] = {}
    for run in reversed(runs):  # the predictions name the clips as the first run does
        experiment = Experiment.of(
            run.config.with_runtime_of(config).model_copy(update=dict.fromkeys(FINAL_MODEL_OPTIONS))
        )
        if experiment.folds.fingerprint != run.tags.folds:
            raise InputError(f"The corpus has changed since run {run.id}. Train again, or leave out --stress.")
        folds, temperatures = (
            [] if experiment.folds.has_test else experiment.folds.numbers,
            fit_fold_temperatures(run.predictions),
        )
        with (
            open_pool(experiment.corpus.features, experiment.fit_workers.at_most(len(folds))) as pool,
            training_progress(f"Refitting {experiment.model.short_name}", len(folds)) as show,
        ):
            jobs = [replace(experiment.job, fold=fold).observed_by(partial(show, fold)) for fold in folds]
            for fold, fit in zip(folds, pool.run(jobs), strict=True):
                _require_its_answers(run, fit.predictions, fold)
                by_fold.setdefault(fold, []).insert(0, replace(fit.predictor, temperature=temperatures[fold]))
    return experiment.folds.headline_clips, {fold: make_ensemble(spec, own) for fold, own in by_fold.items()}


def _require_its_answers(run: PastRun, refitted: pd.DataFrame, fold: int) -> None:
    """Any difference of a refit would pass for the effect of a condition."""
    columns = list(task_from_predictions(refitted).columns) or ["predicted"]
    logged = run.predictions[run.predictions["fold"] == fold][columns]
    if np.abs(logged.to_numpy() - refitted[columns].to_numpy()).mean() > 0.1 * logged.to_numpy().std():
        raise InputError(f"Run {run.id} can't be fitted again as it was. Train it anew, or leave out --stress.")


def _correction(runs: Sequence[PastRun]) -> Correction:
    """For taking so many of the best runs as its members. `judge` adds that for preferring it to the other runs."""
    rivals = {rival.id: rival for run in runs for rival in run.runs_on_same_folds()}.values()
    singles = [part_of(rival.predictions, "cv") for rival in rivals if rival.tags.model != ENSEMBLE]
    _, correction = choose_members([[single] for single in singles], len(runs))
    return correction
