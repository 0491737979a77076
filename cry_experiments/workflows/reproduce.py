"""`cry reproduce`: the newborn cry study of Deleanu (2020) on a corpus, beside the defaults, as one report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from cry_experiments.common.progress import say
from cry_experiments.common.text import casefold, count_noun, format_csv
from cry_experiments.config import Config, match_name, resolve_config
from cry_experiments.data.feature_spec import FeatureSpec
from cry_experiments.data.loading import read_labelled_clips
from cry_experiments.data.sources import locate
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.models import load_model, with_settings
from cry_experiments.reports.reproduction import PUBLISHED, GridPoint, Recipe, StudyReport
from cry_experiments.reports.terminal import Summary
from cry_experiments.tracking.history import find_run
from cry_experiments.tracking.runs import Run, new_run
from cry_experiments.tracking.verdicts import judge_briefly
from cry_experiments.training.fold_jobs import FoldJob, fit_fold
from cry_experiments.training.pool import open_pool
from cry_experiments.tuning.search import Search
from cry_experiments.workflows.experiment import Experiment, require_from_scratch
from cry_experiments.workflows.pairwise import pairwise_in, subset_jobs
from cry_experiments.workflows.result import Result
from cry_experiments.workflows.studies import open_parent_run, open_study, run_trials
from cry_experiments.workflows.train import Training, train_in_run

STUDY_CLASSES = ("colics", "discomfort", "eructation", "hunger", "pain", "tiredness")
_PAIRWISE = Recipe("linear_svc", "deleanu")
_TRAINED_FURTHER = Recipe("mlp", "deleanu-3layer")
_SECONDS_FOR_RECORDS = 120
"""About what starting workers, drawing plots and logging add."""


@dataclass(frozen=True)
class Reproduction(Result):
    run_id: str
    recipes: list[dict[str, Any]]
    notes: list[str] = field(repr=False)
    report_path: str = field(repr=False)

    def summary(self) -> Summary:
        rows = [[recipe[name] for name in ("recipe", "uar", "accuracy", "verdict")] for recipe in self.recipes]
        yield pd.DataFrame(rows, columns=["Recipe", "UAR", "Accuracy", "Verdict"])
        yield from self.notes
        yield f"Run {self.run_id}. Every table is in {self.report_path}"


def reproduce(config: Config) -> Reproduction:
    """A setting goes to every recipe whose model has it, and is held fixed in the grids."""
    config = _with_study_classes(require_from_scratch(config))
    experiments, grids = _recipes(config)
    base = experiments[Recipe("majority")]
    by_pair = experiments[_PAIRWISE]
    by_pair = by_pair.with_model(by_pair.model.changed({"tol": 1e-4}))
    _announce(experiments, grids, by_pair)

    with new_run(f"reproduce {base.corpus.source.name}", "reproduce", config.experiment).ending() as run:
        run.log_params(base.config.model_dump(include={"data", "features", "classes", "split", "folds", "seed"}))
        run.log_corpus(base.corpus, "training")
        trained = {recipe: _train(run, experiment, recipe.preset) for recipe, experiment in experiments.items()}
        continuing = experiments[_TRAINED_FURTHER].continuing(str(trained[_TRAINED_FURTHER].model_uri))
        further = _TRAINED_FURTHER, _train(run, continuing, "further")
        grid_results = {recipe: _run_grid(run, recipe, experiments[recipe], search) for recipe, search in grids.items()}
        with run.sibling(f"pairwise {by_pair.run_name(_PAIRWISE.preset)}", "pairwise").ending() as pairs_run:
            pairs = pairwise_in(pairs_run, by_pair).scores

        trained = {recipe: _judged_again(training) for recipe, training in trained.items()}
        changed = [f"Not as published: every recipe was given {config.settings}."] if config.settings else []
        report = StudyReport(base.corpus.source.title, trained, grid_results, pairs, further, base.notes + changed)
        rows = report.rows()
        run.log_files({"report.html": report.html(), "recipes.csv": format_csv(pd.DataFrame(rows))})
        run.log_metrics({f"uar/{row['recipe'].replace(',', '')}": row["uar"] for row in rows})
        run.describe(report.sentence)
    return Reproduction(run.id, rows, [report.sentence, *report.all_notes], run.locate_artifact("report.html"))


def _with_study_classes(config: Config) -> Config:
    present = set(read_labelled_clips(locate(config.data), config, FeatureSpec.of(config)).clips["label"].map(casefold))
    has_them = not config.classes and present >= set(STUDY_CLASSES)
    return config.model_copy(update={"classes": STUDY_CLASSES}) if has_them else config


def _recipes(config: Config) -> tuple[dict[Recipe, Experiment], dict[Recipe, Search]]:
    published = [resolve_config(model, preset=preset) for model, preset in PUBLISHED]
    models = with_settings([load_model(recipe.model, recipe.settings) for recipe in published], config.settings)
    base = Experiment.of(config, models[0]).of_classes("reproduce")
    unprocessed = {"hear": config.hear or "recording", "level": config.level or "keep"}
    as_published = Experiment.of(config.without_augmentation().model_copy(update=unprocessed), models[0])
    experiments = {
        recipe: (as_published if recipe.preset else base).with_model(model)
        for recipe, model in zip(PUBLISHED, models, strict=True)
    }
    grids = {
        recipe: Search.of(
            model,
            preset.model_copy(
                update={"fixed_settings": [key for key in config.settings if match_name(key, model.settings)]}
            ),
        )
        for recipe, model, preset in zip(PUBLISHED, models, published, strict=True)
        if preset.grid
    }
    return experiments, grids


def _on_first_fold(experiment: Experiment) -> Experiment:
    """The study scored its grids on one split, and five would take five times as long."""
    config, folds = (
        experiment.config.model_copy(update={"folds": 1}),
        replace(experiment.folds, numbers=experiment.folds.numbers[:1]),
    )
    return replace(experiment, config=config, folds=folds)


def _announce(experiments: Mapping[Recipe, Experiment], grids: Mapping[Recipe, Search], by_pair: Experiment) -> None:
    say("Timing a few epochs of each recipe.")
    seconds = []
    for recipe, experiment in experiments.items():
        jobs = [experiment.job] * (len(experiment.folds.numbers) + 1 + (recipe == _TRAINED_FURTHER))
        for point in grids[recipe].grid if recipe in grids else []:
            jobs += [replace(experiment.job, model=experiment.model.changed(point))] * (1 + experiment.folds.has_test)
        jobs += [job for subset in subset_jobs(by_pair).values() for job in subset] if recipe == _PAIRWISE else []
        seconds.append(estimate_seconds(experiment.job, jobs, experiment.corpus.features))
    least, most = (sum(ends) / by_pair.fit_workers.count + _SECONDS_FOR_RECORDS for ends in zip(*seconds, strict=True))
    say(f"This will take about {duration(least)}, or up to {duration(most)} if no fit converges or stops early.")


def _train(parent: Run, experiment: Experiment, variant: str | None) -> Training:
    with parent.sibling(experiment.run_name(variant), "train").ending() as run:
        return train_in_run(run, experiment)


def _judged_again(training: Training) -> Training:
    """The later recipes are its rivals too."""
    assessment = judge_briefly(find_run(training.run_id))
    return replace(training, verdict=assessment.verdict, report=replace(training.report, assessment=assessment))


def _run_grid(parent: Run, recipe: Recipe, experiment: Experiment, search: Search) -> list[GridPoint]:
    experiment = _on_first_fold(experiment)
    name = f"{recipe.model}-{recipe.preset}-{parent.id[:8]}"
    with (
        open_study(name, search, experiment.config) as study,
        open_parent_run(study, experiment, parent.experiment_name) as sweep,
    ):
        run_trials(study, sweep, experiment, len(search.grid))
        sweep.log_files({"trials.csv": format_csv(study.history().reset_index().rename(columns={"score": "cv_uar"}))})
        trials = [find_run(trial.user_attrs["run_id"]) for trial in study.finished]
    scored = [(point, trial) for point, trial in zip(search.grid, trials, strict=True) if "cv_uar" in trial.metrics]
    predictions = [trial.predictions for _, trial in scored]
    if experiment.folds.has_test and scored:  # the study gives a test accuracy for every point, and trials never see it
        with open_pool(experiment.corpus.features, experiment.fit_workers.at_most(len(scored))) as pool:
            fits = pool.run([replace(experiment.job, model=experiment.model.changed(point)) for point, _ in scored])
            predictions = [pd.concat([own, fit.predictions]) for own, fit in zip(predictions, fits, strict=True)]
    converged = f"fold{experiment.folds.numbers[0]}/converged"
    return [
        GridPoint(
            point, Assessment(table, experiment.folds.kind), trial.metrics["fold_seconds"], trial.metrics.get(converged)
        )
        for (point, trial), table in zip(scored, predictions, strict=True)
    ]


def estimate_seconds(sample: FoldJob, jobs: Sequence[FoldJob], features: np.ndarray) -> tuple[float, float]:
    """The likely and the longest time on one core for `plans`, which differ from `sample` in length and rows."""

    def timed(length: int) -> float:
        return fit_fold(replace(sample, model=sample.model.with_iterations(length)), features).seconds

    one, three = min(timed(1), timed(1)), timed(3)  # a process's first fit is slow
    each = max(three - one, 0) / 2
    seconds = np.zeros(2)
    for job in jobs:
        rows = len(job.folds.training(job.fold))
        share = rows / len(sample.folds.training(sample.fold))
        seconds += share * (max(one - each, 0) + each * np.array(job.model.expected_iterations(rows)))
    return seconds[0], seconds[1]


def duration(seconds: float) -> str:
    return (
        count_noun(round(seconds / 60), "minute") if seconds < 2 * 3600 else count_noun(round(seconds / 3600), "hour")
    )
