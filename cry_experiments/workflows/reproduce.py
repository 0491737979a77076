"""`cry reproduce`: the newborn cry study of Deleanu (2020) on a corpus, beside the defaults, as one report."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from cry_experiments.config import Config, resolve_config
from cry_experiments.corpus.loading import list_clips
from cry_experiments.corpus.sources import locate
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.study_report import PUBLISHED, GridPoint, Recipe, StudyReport
from cry_experiments.models import changed_alike, load_model
from cry_experiments.terminal import results, say, table
from cry_experiments.text import folded, spreadsheet_csv
from cry_experiments.tracking.history import past_run
from cry_experiments.tracking.models import load_classifier
from cry_experiments.tracking.runs import Run, new_run
from cry_experiments.training.pool import open_pool
from cry_experiments.training.rehearsal import duration, estimate_seconds
from cry_experiments.training.search import Search
from cry_experiments.workflows._outcome import Outcome
from cry_experiments.workflows._setup import Setup
from cry_experiments.workflows._study import open_study, parent_run, run_trials
from cry_experiments.workflows._workers import workers_for
from cry_experiments.workflows.pairwise import pairwise_in, subset_plans
from cry_experiments.workflows.train import Training, train_in
from feature_store.workers import Workers

STUDY_CLASSES = ("colics", "discomfort", "eructation", "hunger", "pain", "tiredness")
_PAIRWISE = Recipe("linear_svc", "deleanu")
_TRAINED_FURTHER = Recipe("mlp", "deleanu-3layer")
_SECONDS_FOR_RECORDS = 120
"""About what starting workers, drawing plots and logging add."""


@dataclass(frozen=True)
class Reproduction(Outcome):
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
    experiment: str | None = None,
    **options: Any,
) -> Reproduction:
    """A setting goes to every recipe whose model has it, and is held fixed in the grids."""
    config = _with_study_classes(resolve_config("majority", **options))
    setups, grids = _recipes(config, workers_for(jobs, cluster), device)
    base = setups[Recipe("majority")]
    by_pair = setups[_PAIRWISE]
    by_pair = by_pair.with_model(by_pair.model.changed({"tol": 1e-4}))
    _announce(setups, grids, by_pair)

    with new_run(f"reproduce {base.corpus.source.name}", "reproduce", experiment).ending() as run:
        run.log_params(base.config.model_dump(include={"data", "features", "classes", "split", "folds", "seed"}))
        run.log_corpus(base.corpus, "training")
        trained = {recipe: _train(run, setup, recipe.preset) for recipe, setup in setups.items()}
        continuing = _continuing(setups[_TRAINED_FURTHER], trained[_TRAINED_FURTHER])
        further = _TRAINED_FURTHER, _train(run, continuing, "further")
        grid_results = {recipe: _run_grid(run, recipe, setups[recipe], search) for recipe, search in grids.items()}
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


def _recipes(config: Config, workers: Workers, device: str) -> tuple[dict[Recipe, Setup], dict[Recipe, Search]]:
    published = [resolve_config(model, preset=preset) for model, preset in PUBLISHED]
    models = changed_alike([load_model(recipe.model, recipe.settings) for recipe in published], config.settings)
    base = Setup.of(config.model_copy(update={"settings": {}}), workers, device)
    as_published = Setup.of(
        config.model_copy(update={"settings": {}, "level": config.level or "keep"}), workers, device
    )
    setups = {
        recipe: (as_published if recipe.preset else base).with_model(model)
        for recipe, model in zip(PUBLISHED, models, strict=True)
    }
    grids = {
        recipe: Search.of(model, preset, [key for key in config.settings if model.field_named(key)])
        for recipe, model, preset in zip(PUBLISHED, models, published, strict=True)
        if preset.grid
    }
    return setups, grids


def _on_first_fold(setup: Setup) -> Setup:
    """The study scored its grids on one split, and five would take five times as long."""
    config, split = setup.config.model_copy(update={"folds": 1}), replace(setup.split, folds=setup.split.folds[:1])
    return replace(setup, config=config, split=split)


def _announce(setups: Mapping[Recipe, Setup], grids: Mapping[Recipe, Search], by_pair: Setup) -> None:
    say("Timing a few epochs of each recipe.")
    features, seconds = by_pair.corpus.features, []
    for recipe, setup in setups.items():
        plans = [setup.plan] * (len(setup.split.folds) + 1 + (recipe == _TRAINED_FURTHER))
        for point in grids[recipe].grid if recipe in grids else []:
            plans += [replace(setup.plan, model=setup.model.changed(point))] * (1 + setup.split.has_test)
        plans += [plan for subset in subset_plans(by_pair).values() for plan in subset] if recipe == _PAIRWISE else []
        seconds.append(estimate_seconds(setup.plan, plans, features))
    least, most = (sum(ends) / by_pair.fitters.count + _SECONDS_FOR_RECORDS for ends in zip(*seconds, strict=True))
    say(f"This will take about {duration(least)}, or up to {duration(most)} if no fit converges or stops early.")


def _train(parent: Run, setup: Setup, variant: str | None) -> Training:
    with parent.sibling(setup.run_name(variant), "train").ending() as run:
        return train_in(run, setup)


def _continuing(setup: Setup, earlier: Training) -> Setup:
    config = setup.config.model_copy(update={"from_model": earlier.model_uri})
    return Setup.on(
        setup.corpus, config, setup.model, load_classifier(earlier.model_uri), setup.asked_device, setup.workers
    )


def _run_grid(parent: Run, recipe: Recipe, setup: Setup, search: Search) -> list[GridPoint]:
    setup = _on_first_fold(setup)
    name = f"{recipe.model}-{recipe.preset}-{parent.id[:8]}"
    with open_study(name, setup, search) as study, parent_run(study, setup, parent.experiment_name) as sweep:
        run_trials(study, sweep, setup, len(search.grid))
        sweep.log_files({"trials.csv": spreadsheet_csv(study.history().reset_index())})
        trials = [past_run(trial.user_attrs["run_id"]) for trial in study.finished]
    scored = [(point, trial) for point, trial in zip(search.grid, trials, strict=True) if "cv_uar" in trial.metrics]
    predictions = [trial.predictions for _, trial in scored]
    if setup.split.has_test and scored:  # the study gives a test accuracy for every point, and trials never see it
        with open_pool(setup.corpus.features, setup.fitters.at_most(len(scored))) as pool:
            fits = pool.run([replace(setup.plan, model=setup.model.changed(point)) for point, _ in scored])
            predictions = [pd.concat([own, fit.predictions]) for own, fit in zip(predictions, fits, strict=True)]
    converged = f"fold{setup.split.folds[0]}/converged"
    return [
        GridPoint(
            point, Assessment(table, setup.split.kind), trial.metrics["fold_seconds"], trial.metrics.get(converged)
        )
        for (point, trial), table in zip(scored, predictions, strict=True)
    ]
