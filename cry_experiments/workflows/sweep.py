"""`cry sweep`: tunes a model with Optuna, and refits the winner."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from filelock import FileLock, Timeout
from optuna.trial import FrozenTrial, TrialState

from cry_experiments.config import resolve_config
from cry_experiments.evaluation.assessment import Assessment, Verdict
from cry_experiments.evaluation.intervals import Estimate
from cry_experiments.evaluation.sweep_plots import history_plot, importances_plot, parallel_coordinates_plot
from cry_experiments.home import home
from cry_experiments.terminal import progress_bar, results, say
from cry_experiments.text import count, spreadsheet_csv
from cry_experiments.tracking.client import local_database
from cry_experiments.tracking.history import past_run
from cry_experiments.tracking.results import log_skipped
from cry_experiments.tracking.runs import Run, launched_by_mlflow, new_run
from cry_experiments.tracking.trials import SWEEP_TAG, TrialLog, end_unfinished_runs
from cry_experiments.training.pool import open_pool
from cry_experiments.training.search import Search
from cry_experiments.training.studies import Study
from cry_experiments.training.trials import Attempt, TrialRunner
from cry_experiments.workflows._outcome import Outcome
from cry_experiments.workflows._setup import Setup
from cry_experiments.workflows.train import train_in
from feature_store.errors import InputError
from feature_store.files import fingerprint

DEFAULT_TRIALS = 30


@dataclass(frozen=True)
class Sweep(Outcome):
    run_id: str
    best_run_id: str
    study: str
    trials: int
    verdict: Verdict
    metrics: dict[str, float]
    best_settings: dict[str, Any]
    sentence: str = field(repr=False)

    def show(self) -> None:
        results.print(f"\n{self.sentence}\n", style="bold")
        settings = (
            f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in self.best_settings.items()
        )
        results.print(f"Best of {count(self.trials, 'trial')}: {' '.join(settings)}")
        results.print(f"Verdict: {self.verdict}")
        results.print(f"Study run {self.run_id}, winner {self.best_run_id}. Next: cry register", soft_wrap=True)


def sweep(
    model: str | None = None,
    *,
    trials: int | None = None,
    study: str | None = None,
    timeout: float | None = None,
    jobs: int | None = None,
    device: str = "auto",
    experiment: str | None = None,
    **options: Any,
) -> Sweep:
    """Settings given here are held fixed. Those of a preset or a config file are where the search starts."""
    setup = Setup.of(resolve_config(model, **options), jobs, device)
    fixed = [*(options.get("settings") or {}), *(["select"] if options.get("select") else [])]
    search = Search.of(setup.model, setup.config, fixed)
    total = min(trials or len(search.grid), len(search.grid)) or trials or DEFAULT_TRIALS
    name = study or f"{setup.model.name}-{setup.corpus.source.name}"
    with open_study(name, setup, search) as opened, parent_run(opened, setup, experiment) as parent:
        run_trials(opened, parent, setup, total, timeout)
        return _conclude(opened, parent, setup)


@contextmanager
def open_study(name: str, setup: Setup, search: Search) -> Iterator[Study]:
    database = local_database()
    folder = database.parent if database else home()
    url = os.environ.get("CRY_OPTUNA_STORAGE") or f"sqlite:///{(folder / 'optuna.db').as_posix()}"
    identity = {
        "model": setup.model.name,
        "data": f"{count(len(setup.corpus.clips), 'clip')} with the fingerprint {setup.corpus.fingerprint}",
        "folds": f"{len(setup.split.folds)} by {setup.split.kind} with the fingerprint {setup.split.fingerprint}",
        "features": setup.corpus.feature_set,
        "seed": str(setup.config.seed),
    }
    with ExitStack() as held:
        try:
            held.enter_context(FileLock(folder / f"optuna.db.{fingerprint(name)}.lock", timeout=0))
        except Timeout as error:
            raise InputError(
                f"The study '{name}' is already running here. Use --jobs for more trials at once."
            ) from error
        with FileLock(folder / "optuna.db.lock"):  # processes that race to create the tables die
            study = Study(url, name, search, identity, setup.config.seed)
        yield study


@contextmanager
def parent_run(study: Study, setup: Setup, experiment: str | None) -> Iterator[Run]:
    with ExitStack() as runs:
        if earlier_id := study.recall("run_id"):
            parent = _reopen(study, earlier_id)
            end_unfinished_runs(parent)
            if launched_by_mlflow():
                launcher = new_run(f"resume {study.name}", "resume", experiment, {SWEEP_TAG: parent.id})
                runs.enter_context(launcher.ending()).describe(f"Resumes the study in run {parent.id}.")
        else:
            parent = new_run(f"sweep {study.name}", "sweep", experiment, {"cry.model": setup.model.name})
            study.remember("run_id", parent.id)
        runs.enter_context(parent.ending())
        runs.push(lambda failure, *_: end_unfinished_runs(parent) if failure else None)
        space = {name.split()[-1]: text for name, text in study.search.describe().items() if name.startswith("search")}
        parent.log_params(
            {"study": study.name, "data": setup.config.data} | {f"space/{key}": text for key, text in space.items()}
        )
        parent.log_corpus(setup.corpus, "tuning")
        log_skipped(parent, setup.skipped)
        yield parent


def _reopen(study: Study, run_id: str) -> Run:
    try:
        earlier = past_run(run_id)
    except InputError:
        earlier = None
    if earlier is None or earlier.status == "DELETED":
        raise InputError(
            f"The run of the study '{study.name}', {run_id}, is deleted or in another tracking store. "
            "Restore it, or start another study with --study NAME."
        )
    say(f"Resuming the study '{study.name}' after {count(len(study.finished), 'trial')}.")
    return Run(earlier.client, run_id).reopen()


def run_trials(study: Study, parent: Run, setup: Setup, total: int, timeout: float | None = None) -> None:
    remaining = total - len(study.finished)
    with (
        open_pool(setup.corpus.features, max(1, min(setup.parallel_fits, remaining))) as pool,
        progress_bar(f"Sweeping {setup.model.name}") as advance,
    ):
        watcher = _Watcher(TrialLog(parent, study.name, setup.config, setup.split), study, total, advance)
        TrialRunner(study, setup.split, pool, setup.job, watcher).run(total, timeout)
        watcher.show()


@dataclass(frozen=True)
class _Watcher:
    log: TrialLog
    study: Study
    total: int
    advance: Callable[..., None]

    def started(self, attempt: Attempt) -> None:
        self.log.started(attempt)
        self.show()

    def ended(self, attempt: Attempt) -> None:
        self.log.ended(attempt)
        if attempt.state == TrialState.FAIL:
            say(f"Trial {attempt.trial.number} failed: {attempt.error}")

    def show(self) -> None:
        done, best = len(self.study.finished), self.study.best
        self.advance(done, self.total, f"{done}/{self.total}" + (f", best cv_uar {best.value:.3f}" if best else ""))


def _conclude(study: Study, parent: Run, setup: Setup) -> Sweep:
    best = study.best
    if best is None:
        raise InputError(f"Every trial of '{study.name}' failed. The last: {study.finished[-1].user_attrs['error']}")
    corrected, _ = past_run(best.user_attrs["run_id"]).corrected()
    setup = setup.with_model(setup.model.changed(best.params))
    winner = past_run(_refit(study, parent, setup, best, corrected))
    assessment = Assessment(winner.predictions, setup.split.kind, corrected)
    sentence = assessment.sentence(f"the best {setup.model.name}", setup.corpus.source.title)

    history = study.history()
    files: dict[str, str | bytes] = {
        "best_config.yaml": setup.config.to_yaml(),
        "trials.csv": spreadsheet_csv(history.reset_index()),
        "history.png": history_plot(history, corrected, assessment.parts["cv"].chance),
        "importances.png": importances_plot(study.importances()),
        "parallel_coordinates.png": parallel_coordinates_plot(history),
    }
    parent.log_files(files)
    parent.log_metrics({**corrected.metrics("corrected_uar"), "best_cv_uar": best.value or 0}, step=len(history))
    parent.set_tags({"cry.verdict": assessment.verdict, "cry.split": setup.split.kind, "cry.winner": winner.id})
    parent.describe(sentence)
    metrics = assessment.metrics()
    return Sweep(parent.id, winner.id, study.name, len(history), assessment.verdict, metrics, best.params, sentence)


def _refit(study: Study, parent: Run, setup: Setup, best: FrozenTrial, corrected: Estimate) -> str:
    """The winner's run id. A study with no new trials keeps its winner."""
    earlier = study.recall("winner")
    if earlier and earlier["trials"] == len(study.finished) and past_run(earlier["run_id"]).status == "FINISHED":
        return earlier["run_id"]
    tags = {SWEEP_TAG: parent.id, "cry.best_trial": str(best.number)}
    with parent.sibling(setup.run_name("tuned"), "train", tags).ending() as run:
        train_in(run, setup, corrected)
    study.remember("winner", {"run_id": run.id, "trials": len(study.finished)})
    return run.id
