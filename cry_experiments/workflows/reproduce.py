"""`cry reproduce`: the newborn cry study of Deleanu (2020) on a corpus, beside the defaults, as one report."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from cry_experiments.config import Config, resolve_config
from cry_experiments.data.loading import list_clips
from cry_experiments.data.sources import locate
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.models import load_model, with_settings
from cry_experiments.progress import results, say, table
from cry_experiments.reports.reproduction import PUBLISHED, GridPoint, Recipe, StudyReport
from cry_experiments.text import folded, spreadsheet_csv
from cry_experiments.tracking.history import past_run
from cry_experiments.tracking.models import load_pipeline
from cry_experiments.tracking.runs import Run, new_run
from cry_experiments.training.pool import open_pool
from cry_experiments.training.runtime_estimate import duration, estimate_seconds
from cry_experiments.tuning.search import Search
from cry_experiments.workflows.experiment import Experiment
from cry_experiments.workflows.pairwise import pairwise_in, subset_jobs
from cry_experiments.workflows.result import Result
from cry_experiments.workflows.studies import open_study, parent_run, run_trials
from cry_experiments.workflows.train import Training, train_in
from cry_experiments.workflows.workers import workers_for
from feature_store.runtime.workers import Workers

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

    def show(self) -> None:
        rows = [[recipe[name] for name in ("recipe", "uar", "accuracy", "verdict")] for recipe in self.recipes]
        results.print(table(["Recipe", "UAR", "Accuracy", "Verdict"], rows))
        for note in self.notes:
            results.print(note)
        results.print(f"Every table is in report.html of run {self.run_id}. Next: cry ui", soft_wrap=True)


def reproduce(
    *,
    jobs: int | None = None,
    cluster: str | None = None,
    device: str = "auto",
    experiment_name_: str | None = None,
    **options: Any,
) -> Reproduction:
    """A setting goes to every recipe whose model has it, and is held fixed in the grids."""
    config = _with_study_classes(resolve_config("majority", **options))
    experiments, grids = _recipes(config, workers_for(jobs, cluster), device)
    base = experiments[Recipe("majority")]
    by_pair = experiments[_PAIRWISE]
    by_pair = by_pair.with_model(by_pair.model.changed({"tol": 1e-4}))
    _announce(experiments, grids, by_pair)

    with new_run(f"reproduce {base.corpus.source.name}", "reproduce", experiment_name_).ending() as run:
        run.log_params(base.config.model_dump(include={"data", "features", "classes", "split", "folds", "seed"}))
        run.log_corpus(base.corpus, "training")
        trained = {recipe: _train(run, experiment, recipe.preset) for recipe, experiment in experiments.items()}
        continuing = _continuing(experiments[_TRAINED_FURTHER], trained[_TRAINED_FURTHER])
        further = _TRAINED_FURTHER, _train(run, continuing, "further")
        grid_results = {recipe: _run_grid(run, recipe, experiments[recipe], search) for recipe, search in grids.items()}
        with run.sibling(f"pairwise {by_pair.run_name(_PAIRWISE.preset)}", "pairwise").ending() as pairs_run:
            pairs = pairwise_in(pairs_run, by_pair).scores

        changed = [f"Not as published: every recipe was given {config.settings}."] if config.settings else []
        report = StudyReport(base.corpus.source.title, trained, grid_results, pairs, further, base.notes + changed)
        rows = report.rows()
        run.log_files({"report.html": report.html(), "recipes.csv": spreadsheet_csv(pd.DataFrame(rows))})
        run.log_metrics({f"uar/{row['recipe'].replace(',', '')}": row["uar"] for row in rows})
        run.describe(report.sentence)
    return Reproduction(run.id, rows, [report.sentence, *report.all_notes])


def _with_study_classes(config: Config) -> Config:
    present = set(list_clips(locate(config.data), config).clips["label"].map(folded))
    has_them = not config.classes and present >= set(STUDY_CLASSES)
    return config.model_copy(update={"classes": STUDY_CLASSES}) if has_them else config


def _recipes(config: Config, workers: Workers, device: str) -> tuple[dict[Recipe, Experiment], dict[Recipe, Search]]:
    published = [resolve_config(model, preset=preset) for model, preset in PUBLISHED]
    models = with_settings([load_model(recipe.model, recipe.settings) for recipe in published], config.settings)
    base = Experiment.of(config.model_copy(update={"settings": {}}), workers, device)
    as_published = Experiment.of(
        config.model_copy(update={"settings": {}, "level": config.level or "keep"}), workers, device
    )
    experiments = {
        recipe: (as_published if recipe.preset else base).with_model(model)
        for recipe, model in zip(PUBLISHED, models, strict=True)
    }
    grids = {
        recipe: Search.of(model, preset, [key for key in config.settings if model.field_named(key)])
        for recipe, model, preset in zip(PUBLISHED, models, published, strict=True)
        if preset.grid
    }
    return experiments, grids


def _on_first_fold(experiment: Experiment) -> Experiment:
    """The study scored its grids on one split, and five would take five times as long."""
    config, split = (
        experiment.config.model_copy(update={"folds": 1}),
        replace(experiment.split, folds=experiment.split.folds[:1]),
    )
    return replace(experiment, config=config, split=split)


def _announce(experiments: Mapping[Recipe, Experiment], grids: Mapping[Recipe, Search], by_pair: Experiment) -> None:
    say("Timing a few epochs of each recipe.")
    features, seconds = by_pair.corpus.features, []
    for recipe, experiment in experiments.items():
        jobs = [experiment.job] * (len(experiment.split.folds) + 1 + (recipe == _TRAINED_FURTHER))
        for point in grids[recipe].grid if recipe in grids else []:
            jobs += [replace(experiment.job, model=experiment.model.changed(point))] * (1 + experiment.split.has_test)
        jobs += [job for subset in subset_jobs(by_pair).values() for job in subset] if recipe == _PAIRWISE else []
        seconds.append(estimate_seconds(experiment.job, jobs, features))
    least, most = (sum(ends) / by_pair.fit_workers.count + _SECONDS_FOR_RECORDS for ends in zip(*seconds, strict=True))
    say(f"This will take about {duration(least)}, or up to {duration(most)} if no fit converges or stops early.")


def _train(parent: Run, experiment: Experiment, variant: str | None) -> Training:
    with parent.sibling(experiment.run_name(variant), "train").ending() as run:
        return train_in(run, experiment)


def _continuing(experiment: Experiment, earlier: Training) -> Experiment:
    config = experiment.config.model_copy(update={"from_model": earlier.model_uri})
    return Experiment.on(
        experiment.corpus,
        config,
        experiment.model,
        load_pipeline(earlier.model_uri),
        experiment.asked_device,
        experiment.workers,
    )


def _run_grid(parent: Run, recipe: Recipe, experiment: Experiment, search: Search) -> list[GridPoint]:
    experiment = _on_first_fold(experiment)
    name = f"{recipe.model}-{recipe.preset}-{parent.id[:8]}"
    with open_study(name, experiment, search) as study, parent_run(study, experiment, parent.experiment_name) as sweep:
        run_trials(study, sweep, experiment, len(search.grid))
        sweep.log_files({"trials.csv": spreadsheet_csv(study.history().reset_index())})
        trials = [past_run(trial.user_attrs["run_id"]) for trial in study.finished]
    scored = [(point, trial) for point, trial in zip(search.grid, trials, strict=True) if "cv_uar" in trial.metrics]
    predictions = [trial.predictions for _, trial in scored]
    if experiment.split.has_test and scored:  # the study gives a test accuracy for every point, and trials never see it
        with open_pool(experiment.corpus.features, experiment.fit_workers.at_most(len(scored))) as pool:
            fits = pool.run([replace(experiment.job, model=experiment.model.changed(point)) for point, _ in scored])
            predictions = [pd.concat([own, fit.predictions]) for own, fit in zip(predictions, fits, strict=True)]
    converged = f"fold{experiment.split.folds[0]}/converged"
    return [
        GridPoint(
            point, Assessment(table, experiment.split.kind), trial.metrics["fold_seconds"], trial.metrics.get(converged)
        )
        for (point, trial), table in zip(scored, predictions, strict=True)
    ]
