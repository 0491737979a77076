"""Open an Optuna study with its parent run, and run its trials. `sweep` and `reproduce` share this."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass

from optuna.trial import TrialState

from cry_experiments.common.paths import home
from cry_experiments.common.progress import progress_bar, say
from cry_experiments.common.text import count_noun
from cry_experiments.config import Config
from cry_experiments.reports.run_record import RunTags
from cry_experiments.tracking.client import find_local_database, resolve_experiment_name
from cry_experiments.tracking.history import find_run
from cry_experiments.tracking.results import log_skipped
from cry_experiments.tracking.runs import Run, launched_by_mlflow, new_run
from cry_experiments.tracking.trials import TrialLog, end_unfinished_runs
from cry_experiments.training.pool import open_pool
from cry_experiments.tuning.search import Search
from cry_experiments.tuning.studies import Study, join_study
from cry_experiments.tuning.trials import TrialRun, TrialRunner
from cry_experiments.workflows.experiment import Experiment
from cry_experiments.workflows.resuming import Identity
from feature_store.errors import InputError


def open_study(name: str, search: Search, config: Config) -> AbstractContextManager[Study]:
    """Create or join a study: in CRY_OPTUNA_STORAGE, or else beside a local tracking store, or else in CRY_HOME."""
    database = find_local_database()
    folder = database.parent if database else home()
    url = os.environ.get("CRY_OPTUNA_STORAGE") or f"sqlite:///{(folder / 'optuna.db').as_posix()}"
    return join_study(url, folder, name, search, config.seed)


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
            _log_inputs(parent, study, experiment)
        yield parent


def run_trials(study: Study, parent: Run, experiment: Experiment, total: int, timeout: float | None = None) -> None:
    """Run trials until the study has `total` of them, or `timeout` seconds have passed. Each is logged as a run."""
    remaining = total - len(study.finished)
    with (
        open_pool(experiment.corpus.features, experiment.fit_workers.at_most(remaining)) as pool,
        progress_bar(f"Sweeping {experiment.model.short_name}") as advance,
    ):
        log = TrialLog(parent, study.name, experiment.config, experiment.folds)
        observer = _TrialObserver(log, study, total, advance)
        TrialRunner(study, experiment.job, pool, observer).run(total, timeout)
        observer.show_progress()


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


def _log_inputs(parent: Run, study: Study, experiment: Experiment) -> None:
    space = {f"space/{name}": text for name, text in study.search.describe_space().items()}
    parent.log_params({"study": study.name, "data": experiment.config.data} | space)
    parent.log_corpus(experiment.corpus, "tuning")
    log_skipped(parent, experiment.skipped)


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
            status += f", best cv_{self.log.metric} {best.value:.3f}"
        self.advance(done, self.total, status)
