"""`cry reproduce`: the newborn cry study of Deleanu (2020) on a corpus, beside the defaults, as one report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from cry_experiments.common.progress import say
from cry_experiments.common.text import casefold, count_noun, format_csv
from cry_experiments.config import Config, match_name, resolve_config
from cry_experiments.data.corpus import read_labelled_clips
from cry_experiments.data.feature_spec import FeatureSpec
from cry_experiments.data.sources import locate
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.subjects import name_score, unit_of
from cry_experiments.models import load_model, with_settings
from cry_experiments.reports.description import format_range
from cry_experiments.reports.reproduction import BASELINE, PUBLISHED_ACCURACIES, GridPoint, Recipe, StudyReport
from cry_experiments.reports.run_record import RunTags
from cry_experiments.reports.terminal import Summary
from cry_experiments.tracking.history import find_run
from cry_experiments.tracking.runs import REPORT_FILE, Run, new_run
from cry_experiments.tracking.verdicts import judge_briefly
from cry_experiments.training.fold_jobs import FINAL, FoldJob, fit_fold
from cry_experiments.training.variants import Variant
from cry_experiments.tuning.search import Search
from cry_experiments.workflows.experiment import Experiment, require_from_scratch
from cry_experiments.workflows.pairwise import make_class_variants, pairwise_in_run
from cry_experiments.workflows.result import Result
from cry_experiments.workflows.sweep import open_parent_run, open_study, run_trials
from cry_experiments.workflows.train import Training, train_in_run

STUDY_CLASSES = ("colics", "discomfort", "eructation", "hunger", "pain", "tiredness")
_PAIRWISE_RECIPE = Recipe("linear_svc", "deleanu")
_PAIRWISE_SETTINGS = {"tol": 1e-4}
"""The study fitted its pairs of classes at this tolerance."""
_CONTINUED_RECIPE = Recipe("mlp", "deleanu-3layer")
"""The recipe that is stored, loaded and trained further."""
_OVERHEAD_SECONDS = 120
"""About what starting workers, drawing plots and logging add."""


@dataclass(frozen=True)
class Reproduction(Result):
    """The result of `cry reproduce`. `recipes` has each recipe's run, scores and verdict."""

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
    """Run the study's recipes, grids and pairs of classes, and log one report of them all.

    A setting goes to every recipe whose model has it, and is held fixed in the grids.
    """
    config = _keep_study_classes(require_from_scratch(config))
    experiments, grids = _prepare_recipes(config)
    base = experiments[BASELINE]
    pairs_model = experiments[_PAIRWISE_RECIPE].model.changed(_PAIRWISE_SETTINGS)
    pairs_experiment = experiments[_PAIRWISE_RECIPE].with_model(pairs_model)
    _announce_duration(experiments, grids, pairs_experiment)

    with new_run(f"reproduce {base.corpus.source.name}", "reproduce", config.experiment).ending() as run:
        run.log_params(base.config.model_dump(include={"data", "features", "classes", "split", "folds", "seed"}))
        run.log_corpus(base.corpus, "training")

        trained = {recipe: _train(run, experiment, recipe.preset) for recipe, experiment in experiments.items()}
        stored_uri = str(trained[_CONTINUED_RECIPE].model_uri)
        continued = _train(run, experiments[_CONTINUED_RECIPE].with_start(stored_uri), "further")
        grid_points = {recipe: _run_grid(run, recipe, experiments[recipe], search) for recipe, search in grids.items()}
        pairs_name = f"pairwise {pairs_experiment.run_name(_PAIRWISE_RECIPE.preset)}"
        with run.sibling(pairs_name, "pairwise").ending() as pairs_run:
            pairs = pairwise_in_run(pairs_run, pairs_experiment).scores

        notes = base.notes
        if config.settings:
            notes.append(f"Not as published: every recipe was given {config.settings}.")
        report = StudyReport(
            corpus=base.corpus.source.title,
            runs={recipe: _judge_again(training) for recipe, training in trained.items()},
            grids=grid_points,
            pairs=pairs,
            continued_recipe=_CONTINUED_RECIPE,
            continued_run=continued,
            notes=notes,
        )
        rows = report.rows()
        run.log_files({REPORT_FILE: report.html(), "recipes.csv": format_csv(pd.DataFrame(rows))})
        run.log_metrics({f"uar/{row['recipe'].replace(',', '')}": row["uar"] for row in rows})
        run.tag(RunTags(score=format_range("uar of the recipes", [row["uar"] for row in rows])))
        run.describe(report.sentence)
    return Reproduction(run.id, rows, [report.sentence, *report.all_notes], run.locate_artifact(REPORT_FILE))


def _keep_study_classes(config: Config) -> Config:
    """Limit the config to the study's six classes, if the corpus has them all and the user has chosen none."""
    labels = read_labelled_clips(locate(config.data), config, FeatureSpec.of(config)).clips["label"]
    if not config.classes and set(labels.map(casefold)) >= set(STUDY_CLASSES):
        return config.model_copy(update={"classes": STUDY_CLASSES})
    return config


def _prepare_recipes(config: Config) -> tuple[dict[Recipe, Experiment], dict[Recipe, Search]]:
    """Return each recipe's experiment, and the grids of the recipes that have one."""
    recipes = list(PUBLISHED_ACCURACIES)
    presets = [resolve_config(recipe.model, preset=recipe.preset) for recipe in recipes]
    models = with_settings([load_model(preset.model, preset.settings) for preset in presets], config.settings)

    with_defaults = Experiment.of(config, models[0]).require_classes("reproduce")
    unprocessed = {"hear": config.hear or "recording", "level": config.level or "keep"}
    as_published = Experiment.of(config.without_augmentation().model_copy(update=unprocessed), models[0])

    experiments = {}
    grids = {}
    for recipe, preset, model in zip(recipes, presets, models, strict=True):
        experiment = as_published if recipe.preset else with_defaults
        experiments[recipe] = experiment.with_model(model)
        if preset.grid:
            fixed = [name for name in config.settings if match_name(name, model.settings)]
            grids[recipe] = Search.of(model, preset.model_copy(update={"fixed_settings": fixed}))
    return experiments, grids


def _train(parent: Run, experiment: Experiment, qualifier: str | None) -> Training:
    with parent.sibling(experiment.run_name(qualifier), "train").ending() as run:
        return train_in_run(run, experiment)


def _judge_again(training: Training) -> Training:
    """Return a run's result with its present verdict, as the recipes that were trained later are its rivals too."""
    assessment = judge_briefly(find_run(training.run_id))
    return replace(training, verdict=assessment.verdict, report=replace(training.report, assessment=assessment))


def _run_grid(parent: Run, recipe: Recipe, experiment: Experiment, search: Search) -> list[GridPoint]:
    """Sweep a recipe's grid on the first fold, and score each point on the test part if there is one."""
    # The study scored its grids on one split, and five would take five times as long.
    experiment = replace(
        experiment,
        config=experiment.config.model_copy(update={"folds": 1}),
        folds=replace(experiment.folds, numbers=experiment.folds.numbers[:1]),
    )
    with (
        open_study(f"{recipe.model}-{recipe.preset}-{parent.id[:8]}", search, experiment.config) as study,
        open_parent_run(study, experiment, parent.experiment_name) as sweep,
    ):
        run_trials(study, sweep, experiment, len(search.grid))
        score_name = name_score("uar", unit_of(experiment.folds.clips))
        history = study.history().reset_index().rename(columns={"score": f"cv_{score_name}"})
        sweep.log_files({"trials.csv": format_csv(history)})
        trials = [find_run(trial.user_attrs["run_id"]) for trial in study.finished]
    completed = [(point, trial) for point, trial in zip(search.grid, trials, strict=True) if "cv_uar" in trial.metrics]

    variants = {}
    if experiment.folds.has_test:  # the study gives a test accuracy for every point, and trials never see that part
        for number, (point, _) in enumerate(completed):
            variants[number] = Variant([replace(experiment.job, model=experiment.model.changed(point))])
    tested = experiment.score_variants(variants, f"Testing the grid of {recipe}")

    points = []
    for number, (point, trial) in enumerate(completed):
        predictions = trial.predictions
        if number in tested:
            predictions = pd.concat([predictions, tested[number].fits[FINAL].predictions])
        converged = trial.metrics.get(f"fold{experiment.folds.numbers[0]}/converged")
        assessment = Assessment(predictions, experiment.folds.kind)
        points.append(GridPoint(point, assessment, trial.metrics["fold_seconds"], converged))
    return points


def _announce_duration(
    experiments: Mapping[Recipe, Experiment], grids: Mapping[Recipe, Search], pairs_experiment: Experiment
) -> None:
    """Say how long all the fits will take, judging from very short ones."""
    say("Timing a few epochs of each recipe.")
    total = np.zeros(2)
    for recipe, experiment in experiments.items():
        n_fits = len(experiment.folds.numbers) + 1
        if recipe == _CONTINUED_RECIPE:
            n_fits += 1
        jobs = [experiment.job] * n_fits
        if recipe in grids:
            fits_per_point = 2 if experiment.folds.has_test else 1
            for point in grids[recipe].grid:
                jobs += [replace(experiment.job, model=experiment.model.changed(point))] * fits_per_point
        if recipe == _PAIRWISE_RECIPE:
            for variant in make_class_variants(pairs_experiment).values():
                jobs += variant.jobs
        total += _estimate_seconds(experiment.job, jobs, experiment.corpus.features)

    likely, longest = total / pairs_experiment.fit_workers.count + _OVERHEAD_SECONDS
    say(
        f"This will take about {_format_estimate(likely)}, "
        f"or up to {_format_estimate(longest)} if no fit converges or stops early."
    )


def _estimate_seconds(sample: FoldJob, jobs: Sequence[FoldJob], features: np.ndarray) -> np.ndarray:
    """Return the likely and the longest time on one core for `jobs`, which differ from `sample` in epochs and rows."""

    def time_fit(epochs: int) -> float:
        return fit_fold(replace(sample, model=sample.model.with_iterations(epochs)), features).seconds

    one_epoch = min(time_fit(1), time_fit(1))  # a process's first fit is slow
    per_epoch = max(time_fit(3) - one_epoch, 0) / 2
    setup = max(one_epoch - per_epoch, 0)
    sample_rows = len(sample.folds.training(sample.fold))

    seconds = np.zeros(2)
    for job in jobs:
        rows = len(job.folds.training(job.fold))
        seconds += rows / sample_rows * (setup + per_epoch * np.array(job.model.expected_iterations(rows)))
    return seconds


def _format_estimate(seconds: float) -> str:
    if seconds < 2 * 3600:
        return count_noun(round(seconds / 60), "minute")
    return count_noun(round(seconds / 3600), "hour")
