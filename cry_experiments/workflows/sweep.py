"""`cry sweep`: tunes a model with Optuna, and refits the winner. `cry reproduce` runs its studies in the same way."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd
from optuna.trial import FrozenTrial, TrialState

from cry_experiments.common.paths import home
from cry_experiments.common.progress import progress_bar, say
from cry_experiments.common.text import count_noun, format_csv
from cry_experiments.config import Config
from cry_experiments.data.augmentation import NONE
from cry_experiments.data.labels import UNIT
from cry_experiments.data.sources import locate
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.correction import COMPARISONS_METRIC, Correction
from cry_experiments.evaluation.scores import Verdict
from cry_experiments.reports.description import format_headline
from cry_experiments.reports.run_record import RunTags
from cry_experiments.reports.sweep_plots import plot_history, plot_parallel_coordinates, plot_setting_importances
from cry_experiments.reports.terminal import Headline, Summary
from cry_experiments.tracking.client import (
    DEFAULT_EXPERIMENT,
    check_store,
    find_local_database,
    resolve_experiment_name,
)
from cry_experiments.tracking.history import PastRun, find_run
from cry_experiments.tracking.restating import judge_and_restate
from cry_experiments.tracking.runs import REPORT_FILE, Run, new_run
from cry_experiments.tracking.trials import TrialLog, end_unfinished_runs
from cry_experiments.training.cross_validation import cv_scores
from cry_experiments.training.pool import open_pool
from cry_experiments.tuning.importance import compute_importances, describe_importances
from cry_experiments.tuning.search import Search
from cry_experiments.tuning.studies import Study, join_study
from cry_experiments.tuning.trials import TrialRun, TrialRunner
from cry_experiments.workflows.experiment import Experiment, load_configured_model, require_from_scratch
from cry_experiments.workflows.resources import launched_by_mlflow
from cry_experiments.workflows.result import Result
from cry_experiments.workflows.resuming import Identity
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
    what_mattered: str = field(default="", repr=False, kw_only=True)

    def summary(self) -> Summary:
        yield from self.notes
        yield Headline(f"\n{self.sentence}\n")
        yield _describe_best_trial(self.best_trial, self.trials, self.best_settings)
        yield self.what_mattered
        yield f"Verdict: {self.verdict}"
        yield f"Study run {self.run_id}, winner {self.best_run_id}. Next: cry register"


def sweep(config: Config, trials: int | None, study: str | None, timeout: float | None) -> Sweep:
    """Start or resume a study, run its remaining trials, and refit the best."""
    model = load_configured_model(require_from_scratch(config))
    search = Search.of(model, config)
    grid_size = len(search.grid)
    total = trials or grid_size or DEFAULT_TRIALS
    if grid_size:
        total = min(total, grid_size)
    check_store()
    name = study or _default_study_name(model.short_name, config)

    with open_study(name, search, config) as opened:
        experiment = _load_experiment(opened, config)
        with open_parent_run(opened, experiment, config.experiment) as parent:
            run_trials(opened, parent, experiment, total, timeout)
            with opened.turn():  # the first worker refits the winner, and the others find it
                return _conclude(opened, parent, experiment)


def open_study(name: str, search: Search, config: Config) -> AbstractContextManager[Study]:
    """Create or join a study."""
    return join_study(*locate_studies(), name, search, config.seed)


def locate_studies() -> tuple[str, Path]:
    """Return the studies' URL, and a folder for locks: CRY_OPTUNA_STORAGE, beside a local store, or in CRY_HOME."""
    database = find_local_database()
    folder = database.parent if database else home()
    return os.environ.get("CRY_OPTUNA_STORAGE") or f"sqlite:///{(folder / 'optuna.db').as_posix()}", folder


@contextmanager
def open_parent_run(study: Study, experiment: Experiment, mlflow_experiment: str | None) -> Iterator[Run]:
    """Start or resume a study, and yield the run that its trials go under.

    Several workers may share the study. If this one fails, it hands its trials back, and leaves the run open for them.
    """
    _begin_study(study, experiment)
    handed_back: list[str] = []

    def hand_back_on_failure(exception_type: object, *_: object) -> None:
        if exception_type:
            handed_back.extend(study.hand_back())

    def leave_after_failure() -> bool:
        """End the runs that this worker leaves behind, and tell whether the parent run is left to other workers."""
        for run_id in handed_back:
            Run(parent.client, run_id).end_if_abandoned()
        if study.leave():
            return True
        end_unfinished_runs(parent)
        return not parent.running  # another worker has concluded the study

    with ExitStack() as stack:
        with study.turn():
            earlier_id = study.get_attribute("run_id")
            if earlier_id:
                parent = _reopen_parent_run(study, earlier_id, mlflow_experiment)
                end_unfinished_runs(parent, study.runs_in_progress)
                if launched_by_mlflow():
                    launcher = new_run(f"resume {study.name}", "resume", mlflow_experiment, RunTags(sweep=parent.id))
                    stack.enter_context(launcher.ending())
                    launcher.describe(f"Resumes the study in run {parent.id}.")
            else:
                tags = RunTags(model=experiment.model.short_name)
                parent = new_run(f"sweep {study.name}", "sweep", mlflow_experiment, tags)
                study.set_attribute("run_id", parent.id)

            stack.enter_context(parent.ending(leave_after_failure))
            stack.push(hand_back_on_failure)

            space = {f"space/{name}": text for name, text in study.search.describe_space().items()}
            parent.log_params({"study": study.name, "data": experiment.config.data} | space)
            parent.log_corpus(experiment.corpus, "tuning", experiment.skipped)
        yield parent


def run_trials(study: Study, parent: Run, experiment: Experiment, total: int, timeout: float | None = None) -> None:
    """Run trials until the study has `total` of them, or `timeout` seconds have passed. Each is logged as a run."""
    if study.is_of_earlier_release:  # its trials weighted and scored clips, and new ones are ranked with those
        clips = experiment.folds.clips.assign(**{UNIT: "clip"})
        experiment = replace(experiment, folds=replace(experiment.folds, clips=clips))
    remaining = total - len(study.finished)
    with (
        open_pool(experiment.corpus.features, experiment.fit_workers.at_most(remaining)) as pool,
        progress_bar(f"Sweeping {experiment.model.short_name}") as advance,
    ):
        log = TrialLog(parent, study.name, experiment.config, experiment.folds)
        observer = _TrialObserver(log, study, total, advance)
        TrialRunner(study, experiment.job, pool, observer).run(total, timeout)
        observer.show_progress()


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

    if study.is_of_earlier_release:
        options |= config.as_in_earlier_releases()
        if options["augment"] != NONE:
            say("This study began with another kind of altered copies. Its old and new trials may score differently.")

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
    what_mattered = _log_importances(parent, study, history, assessment)
    parent.tag(RunTags(verdict=assessment.verdict, split=assessment.split, winner=winner.id, best_trial=best.number))
    parent.tag(RunTags(score=format_headline(assessment)))
    lines = [
        _describe_best_trial(best.number, len(history), settings),
        what_mattered,
        f"Verdict: {assessment.verdict}. {sentence}",
    ]
    links = {
        "Report": Run(winner.client, winner.id).page(REPORT_FILE),
        f"The winner: trial {best.number}, refitted": winner.page,
        "All trials": parent.page("trials.csv"),
    }
    parent.describe("\n".join(lines), links=links)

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
        what_mattered=what_mattered,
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
    correction = assessment.correction or Correction()
    metrics = {f"best_{name}": score for name, score in cv_scores(assessment).items()}
    for level in (assessment, assessment.by_clip):
        metrics |= correction.interval(level.verdict_parts["cv"].counts).metrics(f"corrected_{level.score_name}")

    as_tuned = assessment.by_clip if study.is_of_earlier_release else assessment
    cv_metric = f"cv_{as_tuned.score_name}"
    corrected = correction.interval(as_tuned.verdict_parts["cv"].counts)

    parent.log_files(
        {
            "best_config.yaml": best_config.to_yaml(),
            "trials.csv": format_csv(history.reset_index().rename(columns={"score": cv_metric})),
            "history.png": plot_history(history, corrected, assessment.parts["cv"].chance, cv_metric),
            "parallel_coordinates.png": plot_parallel_coordinates(history, cv_metric),
        }
    )
    metrics |= {f"best_{cv_metric}": best_score, COMPARISONS_METRIC: correction.comparisons}
    parent.log_metrics(metrics, step=len(history))


def _log_importances(parent: Run, study: Study, history: pd.DataFrame, assessment: Assessment) -> str:
    """Log the plot of how much each setting mattered, and return that in a sentence."""
    differences = study.differences_from_best()
    score = assessment.parts["cv"].score
    settings = history.loc[differences.index, list(study.search.space)]
    importances = compute_importances(settings, differences, margin=(score.high - score.low) / 2)
    parent.log_files({"importances.png": plot_setting_importances(importances, f"cv_{assessment.score_name}")})
    return describe_importances(importances, len(differences))


def _describe_best_trial(number: int | None, trials: int, settings: dict[str, Any]) -> str:
    pairs = [
        f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}" for name, value in settings.items()
    ]
    return f"Trial {number} is the best of {count_noun(trials, 'trial')}: {' '.join(pairs)}"


def _begin_study(study: Study, experiment: Experiment) -> None:
    """Record what decides the study's fits or, on resuming, check that it is the same."""
    recorded = study.identity
    fits = Identity.of(experiment).fits
    if recorded:  # a study of an earlier release can't differ in what it didn't record
        fits = {name: text for name, text in fits.items() if name in recorded}
    study.begin(fits)


def _reopen_parent_run(study: Study, run_id: str, mlflow_experiment: str | None) -> Run:
    try:
        earlier = find_run(run_id)
    except InputError:
        earlier = None
    if earlier is None or earlier.status == "DELETED":
        raise InputError(
            f"The run of the study '{study.name}', {run_id}, is deleted or in another tracking store. "
            "Restore it, or start another study with --study NAME."
        )

    parent = Run(earlier.client, run_id)
    if parent.experiment_name != resolve_experiment_name(mlflow_experiment):
        raise InputError(
            f"The study '{study.name}' is in the experiment '{parent.experiment_name}'. "
            "Resume it there, or start another study with --study NAME."
        )
    say(f"Joining the study '{study.name}' after {count_noun(len(study.finished), 'trial')}.")
    return parent.reopen()


@dataclass(frozen=True)
class _TrialObserver:
    """Logs each trial as it starts and ends, and moves the progress bar."""

    log: TrialLog
    study: Study
    total: int
    advance: Callable[..., None]

    def started(self, trial_run: TrialRun) -> None:
        self.log.started(trial_run)
        self.show_progress()

    def ended(self, trial_run: TrialRun) -> None:
        self.log.ended(trial_run)
        if trial_run.state == TrialState.FAIL:
            say(f"Trial {trial_run.trial.number} failed: {trial_run.error}")

    def show_progress(self) -> None:
        done = len(self.study.finished)
        best = self.study.best
        status = f"{done}/{self.total}"
        if best:
            status += f", best cv_{self.log.score_name} {best.value:.3f}"
        self.advance(done, self.total, status)
