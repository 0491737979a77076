"""`cry sweep`: tunes a model with Optuna, and refits the winner."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from optuna.trial import FrozenTrial

from cry_experiments.common.text import count_noun, format_csv
from cry_experiments.config import Config
from cry_experiments.data.augmentation import NONE
from cry_experiments.data.sources import locate
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.correction import COMPARISONS_METRIC, Correction
from cry_experiments.evaluation.scores import Verdict
from cry_experiments.reports.run_record import RunTags
from cry_experiments.reports.sweep_plots import plot_history, plot_parallel_coordinates, plot_setting_importances
from cry_experiments.reports.terminal import Headline, Summary
from cry_experiments.tracking.client import DEFAULT_EXPERIMENT, connect, resolve_experiment_name
from cry_experiments.tracking.history import PastRun, find_run
from cry_experiments.tracking.restating import judge_and_restate
from cry_experiments.tracking.runs import Run
from cry_experiments.tuning.search import Search
from cry_experiments.tuning.studies import Study
from cry_experiments.workflows.experiment import Experiment, load_configured_model, require_from_scratch
from cry_experiments.workflows.result import Result
from cry_experiments.workflows.resuming import Identity
from cry_experiments.workflows.studies import open_parent_run, open_study, run_trials
from cry_experiments.workflows.train import train_in_run
from feature_store.errors import InputError

DEFAULT_TRIALS = 30


@dataclass(frozen=True)
class Sweep(Result):
    """A finished sweep, with the verdict and the metrics of its winner."""

    run_id: str
    """The study's parent run."""
    best_run_id: str
    """The run in which the best trial was refitted. It has the model."""
    study: str
    trials: int
    verdict: Verdict
    metrics: dict[str, float]
    best_settings: dict[str, Any]
    """The settings that were searched, with `auto` as the number that it stood for."""
    best_trial: int | None
    sentence: str = field(repr=False)
    notes: list[str] = field(repr=False)

    def summary(self) -> Summary:
        yield from self.notes
        yield Headline(f"\n{self.sentence}\n")
        yield _describe_best_trial(self.best_trial, self.trials, self.best_settings)
        yield f"Verdict: {self.verdict}"
        yield f"Study run {self.run_id}, winner {self.best_run_id}. Next: cry register"


def sweep(config: Config, trials: int | None, study: str | None, timeout: float | None) -> Sweep:
    """Start or resume a study, run its remaining trials, and refit the best."""
    model = load_configured_model(require_from_scratch(config))
    search = Search.of(model, config)
    connect()
    name = study or _default_study_name(model.short_name, config)

    with open_study(name, search, config) as opened:
        experiment = _load_experiment(opened, config)
        with open_parent_run(opened, experiment, config.experiment) as parent:
            run_trials(opened, parent, experiment, _count_trials(trials, len(search.grid)), timeout)
            with opened.turn():  # the first worker refits the winner, and the others find it
                return _conclude(opened, parent, experiment)


def _count_trials(requested: int | None, grid_size: int) -> int:
    if grid_size:
        return min(requested or grid_size, grid_size)
    return requested or DEFAULT_TRIALS


def _default_study_name(model_name: str, config: Config) -> str:
    mlflow_experiment = resolve_experiment_name(config.experiment)
    words = [model_name, config.preset, locate(config.data).name]
    if mlflow_experiment != DEFAULT_EXPERIMENT:
        words += ["in", mlflow_experiment]
    return "-".join(word for word in words if word).replace(" ", "-")


def _load_experiment(study: Study, config: Config) -> Experiment:
    """Load the study's experiment. Where a default may have changed, a resumed study keeps what it began with."""
    study.restore_old_defaults(config)
    options = {name: getattr(config, name) or study.identity.get(name) for name in ("hear", "level", "augment")}
    if options["augment"] != NONE:
        options["copies"] = config.copies or int(study.identity.get("copies", 0)) or None

    experiment = Experiment.of(config.model_copy(update=options), study.search.start)
    experiment.make_stress_test()  # so that a mistake in its options stops the sweep before the trials
    return experiment


def _conclude(study: Study, parent: Run, experiment: Experiment) -> Sweep:
    """Refit the best trial, and log the outcome to the parent run."""
    best = study.best
    if best is None:
        raise InputError(f"Every trial of '{study.name}' failed. The last: {study.finished[-1].user_attrs['error']}")
    experiment = experiment.with_model(experiment.model.changed(best.params))
    winner = _refit_best(study, parent, experiment, best)
    assessment = judge_and_restate(winner)
    sentence = assessment.sentence(f"the best {experiment.model.short_name}", experiment.corpus.source.title)

    history = study.history()
    settings = study.settings_of(best)
    _log_history(parent, study, history, assessment, experiment.config, best.value or 0)
    parent.tag(RunTags(verdict=assessment.verdict, split=assessment.split, winner=winner.id, best_trial=best.number))
    parent.describe(
        f"Verdict: {assessment.verdict}. {sentence}",
        [_describe_best_trial(best.number, len(history), settings)],
        {f"The winner: trial {best.number}, refitted": winner.page, "All trials": parent.page("trials.csv")},
    )

    return Sweep(
        run_id=parent.id,
        best_run_id=winner.id,
        study=study.name,
        trials=len(history),
        verdict=assessment.verdict,
        metrics=assessment.metrics(),
        best_settings=settings,
        best_trial=best.number,
        sentence=sentence,
        notes=experiment.notes + assessment.notes(),
    )


def _refit_best(study: Study, parent: Run, experiment: Experiment, best: FrozenTrial) -> PastRun:
    """Return the winner's run. A study keeps its winner while it has no new trials and the experiment is the same."""
    state = {"trials": len(study.finished), "identity": Identity.of(experiment).fingerprint}
    earlier = study.get_attribute("winner") or {}
    if all(earlier.get(key) == value for key, value in state.items()):
        winner = find_run(earlier["run_id"])
        if winner.status == "FINISHED":
            return winner

    tags = RunTags(sweep=parent.id, best_trial=best.number)
    with parent.sibling(experiment.run_name("tuned"), "train", tags).ending() as run:
        train_in_run(run, experiment, Correction())
    study.set_attribute("winner", state | {"run_id": run.id})
    return find_run(run.id)


def _log_history(
    parent: Run, study: Study, history: pd.DataFrame, assessment: Assessment, best_config: Config, best_score: float
) -> None:
    """Log the table and the plots of all trials, and the best score before and after its correction."""
    metric = assessment.task.metric
    cv_metric = f"cv_{metric}"
    correction = assessment.correction or Correction()
    corrected = correction.interval(assessment.verdict_parts["cv"].counts)

    parent.log_files(
        {
            "best_config.yaml": best_config.to_yaml(),
            "trials.csv": format_csv(history.reset_index().rename(columns={"score": cv_metric})),
            "history.png": plot_history(history, corrected, assessment.parts["cv"].chance, cv_metric),
            "importances.png": plot_setting_importances(study.importances(), cv_metric),
            "parallel_coordinates.png": plot_parallel_coordinates(history, cv_metric),
        }
    )
    metrics = {f"best_{cv_metric}": best_score, COMPARISONS_METRIC: correction.comparisons}
    parent.log_metrics(corrected.metrics(f"corrected_{metric}") | metrics, step=len(history))


def _describe_best_trial(number: int | None, trials: int, settings: dict[str, Any]) -> str:
    pairs = [
        f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}" for name, value in settings.items()
    ]
    return f"Trial {number} is the best of {count_noun(trials, 'trial')}: {' '.join(pairs)}"
