"""An Optuna study that outlasts its process, and that several workers on several machines can share.

It is an ordinary study, with these user attributes:

    The study  cry                   `format_version`, and what a resumed sweep must match
               run_id                Its parent run
    A trial    run_id, host, worker  Its child run, and who ran it
               resolved              What `auto` stood for
               fold_seconds, chance  What later trials of a network are pruned against
"""

import uuid
import warnings
from collections.abc import Collection, Container, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import pandas as pd
from optuna.distributions import CategoricalDistribution, IntDistribution
from optuna.exceptions import ExperimentalWarning, StorageInternalError, UpdateFinishedTrialError
from optuna.samplers import BaseSampler, PartialFixedSampler, TPESampler
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial, Trial, TrialState
from sqlalchemy import URL, make_url
from sqlalchemy.exc import OperationalError, SQLAlchemyError

from cry_experiments.common.waiting import with_retried_methods, without_retries
from cry_experiments.config import Config
from cry_experiments.tuning.locks import DATABASE, Locks, open_locks
from cry_experiments.tuning.search import SETTING_KEY, Search, restore_old_search
from feature_store.errors import InputError, require_extra, require_format

FORMAT_VERSION = 3
_IMPLIED_BY_OLD_FORMATS = {"hear": "recording", "level": "keep", "augment": "none", "copies": "0", "noise": "none"}
"""Earlier formats knew fewer ways to alter a clip, and so didn't store these options."""
_SECONDS_TO_CONNECT = 5
_RANDOM_TRIALS = 8
_ODDS_OF_THE_BEST_TRIALS = (4, 2, 1)
"""How often the best, the second and the third trial are chosen to be varied."""
_MAX_DIFFERENCES_SHOWN = 8


@with_retried_methods(DATABASE)
class _RetryingStorage(RDBStorage):
    """A storage that outlasts a restart of its database, and a paused worker that has locked it."""


@contextmanager
def join_study(address: str, folder: Path, name: str, search: Search, seed: int) -> Iterator["Study"]:
    """Open or create a study, with this process as one of its workers during the block.

    `address` is the database's URL. `folder` is for lock files, where the database has no locks.
    """
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with ExitStack() as stack:
        with _explaining_errors():
            url = _parse_address(address)
            locks = stack.enter_context(open_locks(url, folder))
            with locks.holding("tables"):  # processes that race to create them die
                storage = _RetryingStorage(url.render_as_string(hide_password=False), {"pool_pre_ping": True})
                study = Study(storage, locks, name, search, seed)
            stack.enter_context(study.presence)
            study.presence.enter_context(locks.holding(study.worker))
        yield study


def find_studies(address: str, run_ids: Container[str], corpora: Collection[str]) -> list[str]:
    """Return the names of the studies with one of these parent runs, or on a corpus of one of these fingerprints."""
    with _explaining_errors():
        storage = _RetryingStorage(_parse_address(address).render_as_string(hide_password=False))
    names = []
    for study in storage.get_all_studies():
        data = study.user_attrs.get("cry", {}).get("identity", {}).get("data", "")
        if study.user_attrs.get("run_id") in run_ids or any(corpus in data for corpus in corpora):
            names.append(study.study_name)
    return names


def _parse_address(address: str) -> URL:
    url = make_url(address)
    if url.get_backend_name() != "postgresql":
        return url
    require_extra(url.get_driver_name(), "lab", "PostgreSQL")
    return url.update_query_dict({"connect_timeout": str(_SECONDS_TO_CONNECT)})


@contextmanager
def _explaining_errors() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (SQLAlchemyError, ImportError, ValueError) as error:
        # Any other error's text may hold the address, and with it a password.
        cause = str(error.orig).splitlines()[0] if isinstance(error, OperationalError) else type(error).__name__
        raise InputError(f"Can't open the studies ({cause}). Check CRY_OPTUNA_STORAGE.") from None


class Study:
    """A study, as one of its workers sees it. The worker calls `begin`, and then `ask` and `tell` for each trial.

    Attributes:
        worker: This worker's id, with which it marks its trials.
        presence: Holds the lock named `worker`, by which the other workers know that this one is alive.
    """

    def __init__(self, storage: RDBStorage, locks: Locks, name: str, search: Search, seed: int) -> None:
        self.name = name
        self.search = search
        self.worker = uuid.uuid4().hex
        self.presence = ExitStack()
        self._storage = storage
        self._locks = locks
        self._seed = seed
        self._trials_last_seen = -1
        pruner = optuna.pruners.NopPruner() if search.grid else optuna.pruners.MedianPruner(n_warmup_steps=2)
        self._study = optuna.create_study(
            storage=storage, study_name=name, direction="maximize", pruner=pruner, load_if_exists=True
        )

    @property
    def trials(self) -> list[FrozenTrial]:
        return self._study.get_trials(deepcopy=False)

    @property
    def finished(self) -> list[FrozenTrial]:
        """The trials that are complete, pruned or failed."""
        return [trial for trial in self.trials if trial.state.is_finished()]

    @property
    def best(self) -> FrozenTrial | None:
        """The complete trial with the highest score, if there is one."""
        return max(self._trials_in(TrialState.COMPLETE), key=_trial_score, default=None)

    @property
    def runs_in_progress(self) -> set[str]:
        """The ids of the MLflow runs of the running trials."""
        return {trial.user_attrs.get("run_id", "") for trial in self._trials_in(TrialState.RUNNING)}

    @property
    def identity(self) -> dict[str, str]:
        """The data, options and search that the study began with, or nothing if it is new."""
        stored = self.get_attribute("cry")
        if not stored:
            return {}
        return _IMPLIED_BY_OLD_FORMATS | stored.get("identity", {})

    @property
    def is_of_earlier_release(self) -> bool:
        """Whether a release up to 0.3.0 began it."""
        stored = self.get_attribute("cry")
        return bool(stored) and stored["format_version"] < 3

    def get_attribute(self, key: str) -> Any:
        return self._study.user_attrs.get(key)

    def set_attribute(self, key: str, value: object) -> None:
        self._study.set_user_attr(key, value)

    def turn(self) -> AbstractContextManager[object]:
        """Return the lock that admits one worker at a time, on whichever machine."""
        return self._locks.holding(f"study {self.name}")

    def restore_old_defaults(self, config: Config) -> None:
        """Let a study of an earlier release go on with the default settings and search space that it began with."""
        stored = self.get_attribute("cry")
        # Format 3 changed only the models that have starting points.
        last_changed_in = 3 if self.search.start.starting_points else 2
        if stored and stored["format_version"] < last_changed_in:
            self.search = restore_old_search(self.search, self.identity, config)

    def begin(self, identity: Mapping[str, str]) -> None:
        """Start the study, or resume it if its `identity` and its search are unchanged."""
        with self.turn():
            self._store_or_check({**identity, **self.search.describe()})
            self.set_attribute("workers", self._find_other_workers() | {self.worker: self._locks.host})
            self._requeue_abandoned()
            for point in self.search.first_points[len(self.trials) :]:
                self._study.enqueue_trial(point)

    def ask(self, total: int) -> Trial | None:
        """Return the next trial, or None if `total` trials are finished or running. Call it in this worker's turn."""
        self._requeue_abandoned()
        trials = self.trials
        if _count_started(trials) >= total:
            return None

        seed = (self._seed + len(trials)) % 2**32  # with one seed, each worker would draw the same trials
        if self.search.starts:
            self._study.sampler = self._make_sampler_near_best(seed)
        elif len(trials) != self._trials_last_seen:
            self._study.sampler = TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)
        try:
            trial = self._study.ask()
            trial.set_user_attr("host", self._locks.host)
            trial.set_user_attr("worker", self.worker)
        except KeyboardInterrupt:  # a trial that has no worker yet wouldn't be handed back
            with _unless_database_is_away():
                self._requeue_abandoned()
            raise
        self._trials_last_seen = max(len(trials), trial.number + 1)

        # The first trial keeps those of the model's defaults that lie outside the space.
        names = self.search.first_points[0] if trial.number == 0 else self.search.space
        for name in names:
            _suggest(trial, name, self.search.space[name])
        return trial

    def tell(self, trial: Trial, state: TrialState, value: float | None = None) -> None:
        """Finish a trial, if it is still this worker's. Only a complete trial gets its `value`."""
        with self.turn(), suppress(UpdateFinishedTrialError):  # a repeated request may find its first one done
            if self.owns(trial):
                self._study.tell(trial, value if state == TrialState.COMPLETE else None, state)

    def owns(self, trial: Trial) -> bool:
        """Return whether a trial is still this worker's. If the worker was taken for dead, it was handed out again."""
        stored = self.trials[trial.number]
        return stored.state == TrialState.RUNNING and stored.user_attrs.get("worker") == self.worker

    def has_trials_left(self, total: int) -> bool:
        """Return whether there are trials to run or to watch before `total` are finished."""
        with self.turn():
            return _count_started(self.trials) - len(self._find_watched_trials()) < total

    def hand_back(self) -> list[str]:
        """Requeue this worker's trials, and return the ids of their runs.

        If the database is away, other workers will find the trials abandoned.
        """
        with _unless_database_is_away():
            trials = [trial for trial in self._find_watched_trials() if trial.user_attrs.get("worker") == self.worker]
            for trial in trials:
                self._requeue(trial)
            return [trial.user_attrs["run_id"] for trial in trials if "run_id" in trial.user_attrs]
        return []

    def leave(self) -> bool:
        """Stop being a worker, and return whether others go on.

        Of two workers that leave together, at least one finds itself the last.
        """
        self.presence.close()
        with _unless_database_is_away():
            has_unwatched_trials = len(self._trials_in(TrialState.RUNNING)) > len(self._find_watched_trials())
            return bool(self._find_other_workers()) or has_unwatched_trials
        return False

    def history(self) -> pd.DataFrame:
        """Return a row for each finished trial: its `state`, whether it `won`, its `score` so far, and its settings."""
        best = self.best
        winner = best.number if best else None
        rows = {}
        for trial in self.finished:
            row: dict[str, Any] = {"state": trial.state.name, "won": trial.number == winner, "score": trial.value}
            for name, value in self.settings_of(trial).items():
                row[name] = "None" if value is None else value
            rows[trial.number] = row
        columns = ["state", "won", "score", *self.search.space]
        table = pd.DataFrame.from_dict(rows, orient="index").reindex(columns=columns)
        return table.astype({"score": float}).rename_axis("trial")

    def settings_of(self, trial: FrozenTrial) -> dict[str, Any]:
        """Return every searched setting as the trial used it, also one that was `auto` or outside the space."""
        used = self.search.default_point | trial.params | trial.user_attrs.get("resolved", {})
        return {name: used[name] for name in self.search.space}

    def differences_from_best(self) -> pd.Series:
        """Return each trial's score less the best one's on the same folds, by number, if it has finished any fold."""
        best = self.best.intermediate_values if self.best else {}
        differences = {}
        for trial in self.finished:
            if trial.state != TrialState.FAIL and trial.last_step in best:
                differences[trial.number] = trial.intermediate_values[trial.last_step] - best[trial.last_step]
        return pd.Series(differences, dtype=float)

    def _trials_in(self, state: TrialState) -> list[FrozenTrial]:
        return self._study.get_trials(deepcopy=False, states=[state])

    def _find_watched_trials(self) -> list[FrozenTrial]:
        """Return the running trials whose workers' locks are seen from here, so that a death would be noticed."""
        running = self._trials_in(TrialState.RUNNING)
        return [trial for trial in running if self._locks.sees(trial.user_attrs.get("host", self._locks.host))]

    def _find_other_workers(self) -> dict[str, str]:
        """Return the hosts of the workers that are known to be alive, by their ids."""
        known = (self.get_attribute("workers") or {}).items()
        return {worker: host for worker, host in known if self._locks.sees(host) and not self._locks.is_free(worker)}

    def _requeue_abandoned(self) -> None:
        for trial in self._find_watched_trials():
            if self._locks.is_abandoned(trial.user_attrs.get("worker", "")):
                self._requeue(trial)

    def _requeue(self, trial: FrozenTrial) -> None:
        """Make a running trial wait again, under its number and with its parameters.

        Optuna's studies offer no way to do so. This is the one place that changes a trial in the storage itself.
        """
        study_id = self._storage.get_study_id_from_name(self.name)
        trial_id = self._storage.get_trial_id_from_study_id_trial_number(study_id, trial.number)
        self._storage.set_trial_state_values(trial_id, TrialState.WAITING)

    def _make_sampler_near_best(self, seed: int) -> BaseSampler:
        """Return TPE for a few settings of one of the best trials. Left to choose all, it rarely finds a good trial."""
        sampler = TPESampler(seed=seed, n_startup_trials=len(self.search.starts))
        ranked = sorted(self._trials_in(TrialState.COMPLETE), key=_trial_score, reverse=True)
        best = ranked[: len(_ODDS_OF_THE_BEST_TRIALS)]
        if not best:
            return sampler

        random = np.random.default_rng(seed)
        odds = np.array(_ODDS_OF_THE_BEST_TRIALS[: len(best)])
        chosen = best[random.choice(len(best), p=odds / odds.sum())]
        kept = self.search.choose_settings_to_keep(self.settings_of(chosen), random)
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            return PartialFixedSampler(kept, sampler)

    def _store_or_check(self, identity: dict[str, str]) -> None:
        """Store a new study's identity, or refuse to resume a study that began with another."""
        stored = self.get_attribute("cry")
        if stored is None and not self.trials:
            self.set_attribute("cry", {"format_version": FORMAT_VERSION, "identity": identity})
            return
        if stored is None:
            raise InputError(f"The study '{self.name}' was made by another program. Choose another name with --study.")
        require_format(f"The study '{self.name}'", stored["format_version"], FORMAT_VERSION)

        differences = _describe_differences(self.identity, identity)
        if differences:
            lines = "".join(f"\n  {difference}" for difference in differences[:_MAX_DIFFERENCES_SHOWN])
            raise InputError(
                f"The study '{self.name}' began differently:{lines}\n"
                "Repeat its first command to resume it, or start another with --study NAME."
            )


@contextmanager
def _unless_database_is_away() -> Iterator[None]:
    """Give up the block at the database's first error, for a worker that is ending and must not wait."""
    with suppress(SQLAlchemyError, StorageInternalError), without_retries():
        yield


def _trial_score(trial: FrozenTrial) -> float:
    return trial.value or 0


def _count_started(trials: list[FrozenTrial]) -> int:
    return sum(trial.state != TrialState.WAITING for trial in trials)


def _describe_differences(before: dict[str, str], now: dict[str, str]) -> list[str]:
    differences = []
    for key in before | now:
        if key not in before and key.startswith(SETTING_KEY):
            continue  # a setting that a later release adds has no earlier value to differ from
        if not _is_same(before.get(key), now.get(key)):
            differences.append(f"{key}: was {before.get(key, 'not given')}, is now {now.get(key, 'not given')}")
    return differences


def _is_same(before: str | None, now: str | None) -> bool:
    # A whole number is written as 1 where it is a default, and as 1.0 where it was given.
    return before == now or before == f"{now}.0" or now == f"{before}.0"


def _suggest(trial: Trial, name: str, distribution: Any) -> None:
    if isinstance(distribution, CategoricalDistribution):
        trial.suggest_categorical(name, distribution.choices)
    elif isinstance(distribution, IntDistribution):
        trial.suggest_int(name, distribution.low, distribution.high, log=distribution.log)
    else:
        trial.suggest_float(name, distribution.low, distribution.high, log=distribution.log)
