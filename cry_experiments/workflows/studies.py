"""Opening a study with its parent run, and running its trials."""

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
    database = find_local_database()
    folder = database.parent if database else home()
    url = os.environ.get("CRY_OPTUNA_STORAGE") or f"sqlite:///{(folder / 'optuna.db').as_posix()}"
    return join_study(url, folder, name, search, config.seed)


@contextmanager
def open_parent_run(study: Study, experiment: Experiment, place: str | None) -> Iterator[Run]:
    """Starts or resumes the study, in the MLflow experiment that `place` names."""

    def left_to_others() -> bool:
        """After a failure: ends the runs that this worker leaves behind, and tells whether the study goes on."""
        for run_id in handed_back:
            Run(parent.client, run_id).end_if_abandoned()
        if study.leave():
            return True
        end_unfinished_runs(parent)
        return not parent.running  # another worker has concluded the study

    def hand_back(failure: object, *_: object) -> None:
        if failure:
            handed_back.extend(study.hand_back())

    began, fits = study.identity, Identity.of(experiment).fits
    # A study of an earlier release can't differ in what it didn't record.
    study.begin({name: text for name, text in fits.items() if name in began or not began})
    handed_back: list[str] = []
    with ExitStack() as runs:
        with study.turn():
            if earlier_id := study.get_attribute("run_id"):
                parent = _reopen(study, earlier_id, place)
                end_unfinished_runs(parent, study.runs_in_progress)
                if launched_by_mlflow():
                    launcher = new_run(f"resume {study.name}", "resume", place, RunTags(sweep=parent.id))
                    runs.enter_context(launcher.ending()).describe(f"Resumes the study in run {parent.id}.")
            else:
                parent = new_run(f"sweep {study.name}", "sweep", place, RunTags(model=experiment.model.short_name))
                study.set_attribute("run_id", parent.id)
            runs.enter_context(parent.ending(left_to_others))
            runs.push(hand_back)
            space = {f"space/{name}": text for name, text in study.search.describe_space().items()}
            parent.log_params({"study": study.name, "data": experiment.config.data} | space)
            parent.log_corpus(experiment.corpus, "tuning")
            log_skipped(parent, experiment.skipped)
        yield parent


def _reopen(study: Study, run_id: str, place: str | None) -> Run:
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
    if parent.experiment_name != resolve_experiment_name(place):
        raise InputError(
            f"The study '{study.name}' is in the experiment '{parent.experiment_name}'. "
            "Resume it there, or start another study with --study NAME."
        )
    say(f"Joining the study '{study.name}' after {count_noun(len(study.finished), 'trial')}.")
    return parent.reopen()


def run_trials(study: Study, parent: Run, experiment: Experiment, total: int, timeout: float | None = None) -> None:
    remaining = total - len(study.finished)
    with (
        open_pool(experiment.corpus.features, experiment.fit_workers.at_most(remaining)) as pool,
        progress_bar(f"Sweeping {experiment.model.short_name}") as advance,
    ):
        watcher = _Watcher(TrialLog(parent, study.name, experiment.config, experiment.folds), study, total, advance)
        TrialRunner(study, experiment.job, pool, watcher).run(total, timeout)
        watcher.show()


@dataclass(frozen=True)
class _Watcher:
    log: TrialLog
    study: Study
    total: int
    advance: Callable[..., None]

    def started(self, trial_run: TrialRun) -> None:
        self.log.started(trial_run)
        self.show()

    def ended(self, trial_run: TrialRun) -> None:
        self.log.ended(trial_run)
        if trial_run.state == TrialState.FAIL:
            say(f"Trial {trial_run.trial.number} failed: {trial_run.error}")

    def show(self) -> None:
        done, best = len(self.study.finished), self.study.best
        self.advance(
            done, self.total, f"{done}/{self.total}" + (f", best cv_{self.log.metric} {best.value:.3f}" if best else "")
        )
