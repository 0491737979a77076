"""`cry reproduce`: the newborn cry study of Deleanu (2020) on a corpus, beside the defaults, as one report."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from cry_experiments.config import Config, resolve_config
from cry_experiments.corpus.loading import list_clips
from cry_experiments.corpus.sources import locate
from cry_experiments.evaluation.assessment import MEANINGS, Assessment
from cry_experiments.evaluation.pages import Section, sectioned_page
from cry_experiments.evaluation.plots import curves_plot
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
from cry_experiments.workflows.pairwise import pairwise_in, subset_plans
from cry_experiments.workflows.train import Training, train_in

STUDY_CLASSES = ("colics", "discomfort", "eructation", "hunger", "pain", "tiredness")
RECIPES = {
    ("majority", None): "43.45%",
    ("mlp", "deleanu-4layer"): "43.45%",
    ("mlp", "deleanu-3layer"): "38.77%",
    ("mlp", None): "",
    ("linear_svc", "deleanu"): "about 39%, on five classes",
    ("linear_svc", None): "",
    ("tabnet", "deleanu"): "47%",
    ("tabnet", "deleanu-9step"): "not reported",
    ("tabnet", None): "",
}
"""Each model and preset, with the test accuracy that the study reports on SPLANN."""
_PAIRWISE = ("linear_svc", "deleanu")
_TRAINED_FURTHER = ("mlp", "deleanu-3layer")

Recipe = tuple[str, str | None]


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
    *, jobs: int | None = None, device: str = "auto", experiment: str | None = None, **options: Any
) -> Reproduction:
    """A setting goes to every recipe whose model has it, and is held fixed in the grids."""
    config = _with_study_classes(resolve_config("majority", **options))
    setups, grids = _recipes(config, jobs, device)
    base = setups["majority", None]
    by_pair = setups[_PAIRWISE]
    by_pair = by_pair.with_model(by_pair.model.changed({"tol": 1e-4}))
    _announce(setups, grids, by_pair)

    with new_run(f"reproduce {base.corpus.source.name}", "reproduce", experiment).ending() as run:
        run.log_params(base.config.model_dump(include={"data", "features", "classes", "split", "folds", "seed"}))
        run.log_corpus(base.corpus, "training")
        trained = {recipe: _train(run, setup, recipe[1]) for recipe, setup in setups.items()}
        further = _train(run, _continuing(setups[_TRAINED_FURTHER], trained[_TRAINED_FURTHER]), "further")
        grid_sections = [_run_grid(run, recipe, setups[recipe], search) for recipe, search in grids.items()]
        with run.sibling(f"pairwise {by_pair.run_name(_PAIRWISE[1])}", "pairwise").ending() as pairs_run:
            pairs = pairwise_in(pairs_run, by_pair).scores

        sections = [
            _overview(trained),
            *grid_sections,
            *pairs.sections(),
            _further_section(trained[_TRAINED_FURTHER], further),
            *(_details(recipe, training) for recipe, training in trained.items() if recipe[0] != "majority"),
        ]
        changed = [f"Not as published: every recipe was given {config.settings}."] if config.settings else []
        return _conclude(run, base, trained, sections, base.notes + changed)


def _with_study_classes(config: Config) -> Config:
    present = set(list_clips(locate(config.data), config).clips["label"].map(folded))
    has_them = not config.classes and present >= set(STUDY_CLASSES)
    return config.model_copy(update={"classes": STUDY_CLASSES}) if has_them else config


def _recipes(config: Config, jobs: int | None, device: str) -> tuple[dict[Recipe, Setup], dict[Recipe, Search]]:
    published = [resolve_config(model, preset=preset) for model, preset in RECIPES]
    models = changed_alike([load_model(recipe.model, recipe.settings) for recipe in published], config.settings)
    base = Setup.of(config.model_copy(update={"settings": {}}), jobs, device)
    setups = {recipe: base.with_model(model) for recipe, model in zip(RECIPES, models, strict=True)}
    grids = {
        recipe: Search.of(model, preset, [key for key in config.settings if model.field_named(key)])
        for recipe, model, preset in zip(RECIPES, models, published, strict=True)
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
    least, most = (sum(ends) / by_pair.parallel_fits + 120 for ends in zip(*seconds, strict=True))
    say(f"This will take about {duration(least)}, or up to {duration(most)} if no fit converges or stops early.")


def _train(parent: Run, setup: Setup, variant: str | None) -> Training:
    with parent.sibling(setup.run_name(variant), "train").ending() as run:
        return train_in(run, setup)


def _continuing(setup: Setup, earlier: Training) -> Setup:
    config = setup.config.model_copy(update={"from_model": earlier.model_uri})
    return Setup.on(
        setup.corpus, config, setup.model, load_classifier(earlier.model_uri), setup.asked_device, setup.jobs
    )


def _name(recipe: Recipe) -> str:
    return f"{recipe[0]}, {recipe[1] or 'default'}"


def _run_grid(parent: Run, recipe: Recipe, setup: Setup, search: Search) -> Section:
    setup = _on_first_fold(setup)
    name = f"{recipe[0]}-{recipe[1]}-{parent.id[:8]}"
    with open_study(name, setup, search) as study, parent_run(study, setup, parent.experiment_name) as sweep:
        run_trials(study, sweep, setup, len(search.grid))
        sweep.log_files({"trials.csv": spreadsheet_csv(study.history().reset_index())})
        trials = [past_run(trial.user_attrs["run_id"]) for trial in study.finished]
    rows: list[dict[str, Any]] = [{name: str(value) for name, value in point.items()} for point in search.grid]
    for row, trial in zip(rows, trials, strict=True):
        row |= Assessment(trial.predictions, setup.split.kind).summary() if "cv_uar" in trial.metrics else {}
        row["Fit (s)"] = f"{trial.metrics['fold_seconds']:.1f}" if "cv_uar" in trial.metrics else "failed"
        if (converged := trial.metrics.get(f"fold{setup.split.folds[0]}/converged")) is not None:
            row["Converged"] = "yes" if converged else "no"
    text = "Scored on the first fold."
    if setup.split.has_test:
        text += " The test columns are for comparison with the study: nothing is chosen by them."
        with open_pool(setup.corpus.features, min(setup.parallel_fits, len(rows))) as pool:
            scored = [(row, point) for row, point in zip(rows, search.grid, strict=True) if "UAR" in row]
            fits = pool.run([replace(setup.plan, model=setup.model.changed(point)) for _, point in scored])
            for (row, _), fit in zip(scored, fits, strict=True):
                parts = Assessment(fit.predictions, setup.split.kind).parts
                row |= {"Test UAR": parts["test"].uar.value, "Test accuracy": parts["test"].accuracy}
                row["Train accuracy"] = parts["train"].accuracy
    return Section(f"Grid: {_name(recipe)}", text, pd.DataFrame(rows).astype(object).fillna(""))


def _overview(trained: Mapping[Recipe, Training]) -> Section:
    rows = [
        {
            "Recipe": _name(recipe),
            **training.report.assessment.summary(),
            "Fit (s)": f"{training.metrics['fit_seconds']:.1f}",
            "Verdict": training.verdict,
            "Published accuracy on SPLANN": RECIPES[recipe],
        }
        for recipe, training in trained.items()
    ]
    text = "The published recipes keep their settings, and are scored by this project's protocol."
    return Section("Published recipes, defaults and the majority baseline", text, pd.DataFrame(rows))


def _further_section(before: Training, after: Training) -> Section:
    text = (
        f"{_name(_TRAINED_FURTHER)} was stored, loaded and trained again. Its log loss on the training rows was "
        f"{before.metrics['train_log_loss']:.4g} when stored, {after.metrics['start_log_loss']:.4g} when loaded, and "
        f"{after.metrics['train_log_loss']:.4g} afterwards. {after.report.sentence}"
    )
    return Section("Training further", text, images=[curves_plot(after.report.curves, {})])


def _details(recipe: Recipe, training: Training) -> Section:
    report = training.report
    images = [report.confusion_plots[report.assessment.headline_part]]
    images += [curves_plot(report.curves, report.fold_curves)] if len(report.curves) > 1 else []
    text = " ".join([report.sentence, *report.assessment.notes(), f"Run {training.run_id}."])
    return Section(_name(recipe), text, report.assessment.headline.per_class.reset_index(names="class"), images)


def _conclude(
    run: Run, base: Setup, trained: Mapping[Recipe, Training], sections: list[Section], notes: list[str]
) -> Reproduction:
    headlines = {recipe: training.report.assessment.headline for recipe, training in trained.items()}
    rows = [
        {"recipe": _name(recipe), "run_id": training.run_id, "verdict": training.verdict}
        | {**headlines[recipe].uar.metrics("uar"), "accuracy": headlines[recipe].accuracy}
        for recipe, training in trained.items()
    ]
    published, defaults = (
        [
            scores.uar.value
            for (model, preset), scores in headlines.items()
            if bool(preset) == is_preset and model != "majority"
        ]
        for is_preset in (True, False)
    )
    sentence = (
        f"On {base.corpus.source.title}, the published recipes have UARs from {min(published):.3f} to "
        f"{max(published):.3f}, and the defaults from {min(defaults):.3f} to {max(defaults):.3f}; "
        f"chance is {headlines['majority', None].chance:.3f}."
    )
    verdict = trained["majority", None].verdict
    notes = [*notes, f"These scores are {MEANINGS[verdict]}."] if verdict in ("leaky", "unverified") else notes
    page = sectioned_page(f"The 2020 cry study on {base.corpus.source.title}", sentence, notes, sections)
    run.log_files({"report.html": page, "recipes.csv": spreadsheet_csv(pd.DataFrame(rows))})
    run.log_metrics({f"uar/{' '.join(filter(None, recipe))}": scores.uar.value for recipe, scores in headlines.items()})
    run.describe(sentence)
    return Reproduction(run.id, rows, [sentence, *notes])
