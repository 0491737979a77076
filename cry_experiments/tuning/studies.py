"""An Optuna study that outlasts its process."""

import uuid
import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import pandas as pd
from optuna.exceptions import StorageInternalError, UpdateFinishedTrialError
from optuna.trial import FrozenTrial, Trial, TrialState
from sqlalchemy import make_url
from sqlalchemy.exc import OperationalError, SQLAlchemyError

from cry_experiments.common.waiting import with_retried_methods, without_retries
from cry_experiments.config import Config
from cry_experiments.tuning.locks import DATABASE, Locks, open_locks
from cry_experiments.tuning.search import Search
from feature_store.errors import InputError, require_extra, require_format

FORMAT_VERSION = 3
_SECONDS_TO_CONNECT = "5"
_RANDOM_TRIALS = 8
_ODDS_OF_THE_BEST_TRIALS = (4, 2, 1)


@with_retried_methods(DATABASE)
class _Storage(optuna.storages.RDBStorage):
    """Outlasts a restart of its database, and a paused worker that has locked it."""


@contextmanager
def join_study(address: str, folder: Path, name: str, search: Search, seed: int) -> Iterator["Study"]:
    """This process as one of a study's workers. `folder` is for lock files, where the database has no locks."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with ExitStack() as held:
        try:
            url = make_url(address)
            if url.get_backend_name() == "postgresql":
                require_extra(url.get_driver_name(), "lab", "PostgreSQL")
                url = url.update_query_dict({"connect_timeout": _SECONDS_TO_CONNECT})
            locks = held.enter_context(open_locks(url, folder))
            with locks.holding("tables"):  # processes that race to create them die
                storage = _Storage(url.render_as_string(False), {"pool_pre_ping": True})
                study = Study(storage, locks, name, search, seed)
            held.enter_context(study.presence).enter_context(locks.holding(study.worker))
        except InputError:
            raise
        except (SQLAlchemyError, ImportError, ValueError) as error:
            # Any other error's text may hold the address, and with it a password.
            cause = str(error.orig).splitlines()[0] if isinstance(error, OperationalError) else type(error).__name__
            raise InputError(f"Can't open the studies ({cause}). Check CRY_OPTUNA_STORAGE.") from None
        yield study


class Study:
    def __init__(self, storage: optuna.storages.RDBStorage, locks: Locks, name: str, search: Search, seed: int) -> None:
        self.name, self.search, self.worker = name, search, uuid.uuid4().hex
        self._storage, self._locks, self._seed = storage, locks, seed
        self.presence = ExitStack()
        """Holds the lock by which other workers know that this one is alive."""
        self._trials_last_seen = -1
        pruner = optuna.pruners.NopPruner() if search.grid else optuna.pruners.MedianPruner(n_warmup_steps=2)
        self._study = optuna.create_study(
            storage=storage, study_name=name, direction="maximize", pruner=pruner, load_if_exists=True
        )

    def turn(self) -> AbstractContextManager[object]:
        """One worker at a time, on whichever machine."""
        return self._locks.holding(f"study {self.name}")

    def begin(self, identity: Mapping[str, str]) -> None:
        """Starts the study, or resumes it if its `identity` and search are unchanged."""
        with self.turn():
            self._check({**identity, **self.search.describe()})
            self.set_attribute("workers", self._other_workers() | {self.worker: self._locks.host})
            self.requeue()
            for point in self.search.first_points[len(self.trials) :]:
                self._study.enqueue_trial(point)

    def leave(self) -> bool:
        """Returns whether other workers go on. Of two that leave together, at least one finds itself the last."""
        self.presence.close()
        with suppress(SQLAlchemyError, StorageInternalError), without_retries():
            unwatched = sum(trial.state == TrialState.RUNNING for trial in self.trials) > len(self.watched)
            return bool(self._other_workers()) or unwatched
        return False

    def _other_workers(self) -> dict[str, str]:
        """Returns the hosts of those that are alive, by their ids."""
        known = (self.get_attribute("workers") or {}).items()
        return {worker: host for worker, host in known if self._locks.sees(host) and not self._locks.is_free(worker)}

    @property
    def trials(self) -> list[FrozenTrial]:
        return self._study.get_trials(deepcopy=False)

    @property
    def finished(self) -> list[FrozenTrial]:
        return [trial for trial in self.trials if trial.state.is_finished()]

    @property
    def watched(self) -> list[FrozenTrial]:
        """The running trials of which this worker would know if theirs died."""
        running = self._study.get_trials(deepcopy=False, states=[TrialState.RUNNING])
        return [trial for trial in running if self._locks.sees(trial.user_attrs.get("host", self._locks.host))]

    def awaits(self, total: int) -> bool:
        """Whether there are trials to run or to watch before `total` are finished."""
        with self.turn():
            return sum(trial.state != TrialState.WAITING for trial in self.trials) - len(self.watched) < total

    @property
    def runs_in_progress(self) -> set[str]:
        return {trial.user_attrs.get("run_id", "") for trial in self.trials if trial.state == TrialState.RUNNING}

    @property
    def _complete(self) -> list[FrozenTrial]:
        return [trial for trial in self.trials if trial.state == TrialState.COMPLETE]

    @property
    def best(self) -> FrozenTrial | None:
        return max(self._complete, key=lambda trial: trial.value or 0, default=None)

    @property
    def identity(self) -> dict[str, str]:
        """What the study began with, or nothing if it is new. Earlier formats knew fewer ways to alter a clip."""
        unaltered = {"hear": "recording", "level": "keep", "augment": "none", "copies": "0", "noise": "none"}
        return unaltered | stored.get("identity", {}) if (stored := self.get_attribute("cry")) else {}

    def restore_old_defaults(self, config: Config) -> None:
        """A study of an earlier release goes on with the default settings and search space that it began with."""
        stored = self.get_attribute("cry")
        # Format 3 changed only the models that have starting points.
        changed_in = 3 if self.search.start.starting_points else 2
        if stored and stored["format_version"] < changed_in:
            self.search = self.search.as_described(self.identity, config)

    def get_attribute(self, key: str) -> Any:
        return self._study.user_attrs.get(key)

    def set_attribute(self, key: str, value: object) -> None:
        self._study.set_user_attr(key, value)

    def ask(self, total: int) -> Trial | None:
        """In this worker's turn. None if `total` trials are finished or running."""
        self.requeue()
        trials = self.trials
        if sum(trial.state != TrialState.WAITING for trial in trials) >= total:
            return None
        seed = (self._seed + len(trials)) % 2**32  # with one seed, each worker would draw the same trials
        if self.search.starts:
            self._study.sampler = self._sampler_near_the_best(seed)
        elif len(trials) != self._trials_last_seen:
            self._study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)
        try:
            trial = self._study.ask()
            trial.set_user_attr("host", self._locks.host)
            trial.set_user_attr("worker", self.worker)
        except KeyboardInterrupt:  # a trial that has no worker yet wouldn't be handed back
            with suppress(SQLAlchemyError, StorageInternalError), without_retries():
                self.requeue()
            raise
        self._trials_last_seen = max(len(trials), trial.number + 1)
        for name in self.search.first_points[0] if trial.number == 0 else self.search.space:
            _suggest(trial, name, self.search.space[name])
        return trial

    def _sampler_near_the_best(self, seed: int) -> optuna.samplers.BaseSampler:
        """TPE for a few settings of one of the best trials. Left to choose them all, it rarely finds a good trial."""
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=len(self.search.starts))
        best = sorted(self._complete, key=lambda trial: -(trial.value or 0))[: len(_ODDS_OF_THE_BEST_TRIALS)]
        if not best:
            return sampler
        random, odds = np.random.default_rng(seed), np.array(_ODDS_OF_THE_BEST_TRIALS[: len(best)])
        parent = best[random.choice(len(best), p=odds / odds.sum())]
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            return optuna.samplers.PartialFixedSampler(self.search.held_near(self.settings_of(parent), random), sampler)

    def owns(self, trial: Trial) -> bool:
        """False if this worker was taken for dead, and the trial handed out again."""
        now = self.trials[trial.number]
        return now.state == TrialState.RUNNING and now.user_attrs.get("worker") == self.worker

    def tell(self, trial: Trial, state: TrialState, value: float | None = None) -> None:
        with self.turn(), suppress(UpdateFinishedTrialError):  # a repeated request may find its first one done
            if self.owns(trial):
                self._study.tell(trial, value if state == TrialState.COMPLETE else None, state)

    def requeue(self, own: bool = False) -> list[FrozenTrial]:
        """The trials of dead workers, or this one's `own`, run again under their numbers and parameters."""
        study_id, requeued = self._storage.get_study_id_from_name(self.name), []
        for trial in self.watched:
            worker = trial.user_attrs.get("worker", "")
            if worker == self.worker if own else self._locks.is_abandoned(worker):
                trial_id = self._storage.get_trial_id_from_study_id_trial_number(study_id, trial.number)
                self._storage.set_trial_state_values(trial_id, TrialState.WAITING)
                requeued.append(trial)
        return requeued

    def hand_back(self) -> list[str]:
        """Requeues this worker's trials and returns their runs. If the database is away, others will find them."""
        with suppress(SQLAlchemyError, StorageInternalError), without_retries():
            return [trial.user_attrs["run_id"] for trial in self.requeue(own=True) if "run_id" in trial.user_attrs]
        return []

    def history(self) -> pd.DataFrame:
        """A row for each finished trial: its `state`, whether it `won`, its `score` so far, and its settings."""
        winner = self.best.number if self.best else None
        rows = {
            trial.number: {"state": trial.state.name, "won": trial.number == winner, "score": trial.value}
            | {name: "None" if value is None else value for name, value in self.settings_of(trial).items()}
            for trial in self.finished
        }
        columns = ["state", "won", "score", *self.search.space]
        table = pd.DataFrame.from_dict(rows, orient="index").reindex(columns=columns)
        return table.astype({"score": float}).rename_axis("trial")

    def settings_of(self, trial: FrozenTrial) -> dict[str, Any]:
        """Gives every searched setting as the trial used it, also one that was `auto` or outside the space."""
        used = self.search.starting_point | trial.params | trial.user_attrs.get("resolved", {})
        return {name: used[name] for name in self.search.space}

    def importances(self) -> dict[str, float]:
        """Empty until there are different scores to explain."""
        if len({trial.value for trial in self._complete if trial.params.keys() >= self.search.space.keys()}) < 2:
            return {}
        with warnings.catch_warnings(action="ignore"):
            return optuna.importance.get_param_importances(self._study, params=list(self.search.space))

    def _check(self, identity: dict[str, str]) -> None:
        stored = self.get_attribute("cry")
        if stored is None and not self.trials:
            self.set_attribute("cry", {"format_version": FORMAT_VERSION, "identity": identity})
            return
        if stored is None:
            raise InputError(f"The study '{self.name}' was made by another program. Choose another name with --study.")
        require_format(f"The study '{self.name}'", stored["format_version"], FORMAT_VERSION)
        before = self.identity
        # A setting that a later release adds has no earlier value to differ from.
        names = [name for name in before | identity if name in before or not name.startswith("setting ")]
        differences = [
            f"\n  {name}: was {before.get(name, 'not given')}, is now {identity.get(name, 'not given')}"
            for name in names
            if not _is_same(before.get(name), identity.get(name))
        ]
        if differences:
            raise InputError(
                f"The study '{self.name}' began differently:{''.join(differences[:8])}\n"
                "Repeat its first command to resume it, or start another with --study NAME."
            )


def _is_same(before: str | None, now: str | None) -> bool:
    """A whole number is written as 1 where it is a default, and as 1.0 where it was given."""
    return before == now or before == f"{now}.0" or now == f"{before}.0"


def _suggest(trial: Trial, name: str, distribution: Any) -> None:
    if isinstance(distribution, optuna.distributions.CategoricalDistribution):
        trial.suggest_categorical(name, distribution.choices)
    elif isinstance(distribution, optuna.distributions.IntDistribution):
        trial.suggest_int(name, distribution.low, distribution.high, log=distribution.log)
    else:
        trial.suggest_float(name, distribution.low, distribution.high, log=distribution.log)
