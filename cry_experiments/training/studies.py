"""An Optuna study that outlasts its process."""

import socket
import warnings
from collections.abc import Mapping
from typing import Any

import optuna
import pandas as pd
from optuna.trial import FrozenTrial, Trial, TrialState
from sqlalchemy.exc import SQLAlchemyError

from cry_experiments.training.search import Search
from feature_store.errors import InputError, require_format

FORMAT_VERSION = 1


class Study:
    def __init__(self, url: str, name: str, search: Search, identity: Mapping[str, str], seed: int) -> None:
        """Creates the study, or resumes it if its `identity` and search are unchanged.

        The caller holds the study's lock for this machine.
        """
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.name, self.search = name, search
        # A file is one machine's, even if that machine's name has changed since.
        self._host = "local" if url.startswith("sqlite") else socket.gethostname()
        try:
            self._storage = optuna.storages.RDBStorage(url)
        except (SQLAlchemyError, ImportError) as error:
            # The error's own text may hold the address, and with it a password.
            raise InputError(f"Can't open the studies ({type(error).__name__}). Check CRY_OPTUNA_STORAGE.") from error
        pruner = optuna.pruners.NopPruner() if search.grid else optuna.pruners.MedianPruner(n_warmup_steps=2)
        self._study = optuna.create_study(
            storage=self._storage, study_name=name, direction="maximize", pruner=pruner, load_if_exists=True
        )
        self._check({**identity, **search.describe()})
        self.requeue_running()
        for point in search.first_points[len(self.trials) :]:
            self._study.enqueue_trial(point)
        # With the same seed, a resumed study would draw its first trials again.
        self._study.sampler = optuna.samplers.TPESampler(seed=(seed + len(self.trials)) % 2**32, n_startup_trials=8)

    @property
    def trials(self) -> list[FrozenTrial]:
        return self._study.get_trials(deepcopy=False)

    @property
    def finished(self) -> list[FrozenTrial]:
        return [trial for trial in self.trials if trial.state.is_finished()]

    @property
    def runs_in_progress(self) -> set[str]:
        return {trial.user_attrs.get("run_id", "") for trial in self.trials if trial.state == TrialState.RUNNING}

    @property
    def best(self) -> FrozenTrial | None:
        complete = [trial for trial in self.trials if trial.state == TrialState.COMPLETE]
        return max(complete, key=lambda trial: trial.value or 0, default=None)

    def recall(self, key: str) -> Any:
        return self._study.user_attrs.get(key)

    def remember(self, key: str, value: object) -> None:
        self._study.set_user_attr(key, value)

    def ask(self) -> Trial:
        trial = self._study.ask()
        trial.set_user_attr("host", self._host)
        first = self.search.first_points
        for name in first[trial.number] if trial.number < len(first) else self.search.space:
            _suggest(trial, name, self.search.space[name])
        return trial

    def tell(self, trial: Trial, state: TrialState, value: float | None = None) -> None:
        self._study.tell(trial, value if state == TrialState.COMPLETE else None, state)

    def requeue_running(self) -> None:
        """Trials that this machine left unfinished run again, under their own numbers and parameters."""
        study_id = self._storage.get_study_id_from_name(self.name)
        for trial in self._study.get_trials(states=[TrialState.RUNNING]):
            if trial.user_attrs.get("host", self._host) == self._host:
                trial_id = self._storage.get_trial_id_from_study_id_trial_number(study_id, trial.number)
                self._storage.set_trial_state_values(trial_id, TrialState.WAITING)

    def history(self) -> pd.DataFrame:
        """A row for each finished trial: its `state`, its `cv_uar` so far, and its parameters."""
        rows = {
            trial.number: {"state": trial.state.name, "cv_uar": trial.value, **trial.params} for trial in self.finished
        }
        table = pd.DataFrame.from_dict(rows, orient="index").reindex(columns=["state", "cv_uar", *self.search.space])
        return table.astype({"cv_uar": float}).rename_axis("trial")

    def importances(self) -> dict[str, float]:
        """Empty until there are different scores to explain."""
        scores = self.history().dropna().query("state == 'COMPLETE'")["cv_uar"]
        if scores.nunique() < 2:
            return {}
        with warnings.catch_warnings(action="ignore"):
            return optuna.importance.get_param_importances(self._study, params=list(self.search.space))

    def _check(self, identity: dict[str, str]) -> None:
        stored = self.recall("cry")
        if stored is None and not self.trials:
            self.remember("cry", {"format_version": FORMAT_VERSION, "identity": identity})
            return
        if stored is None:
            raise InputError(f"The study '{self.name}' was made by another program. Choose another name with --study.")
        require_format(f"The study '{self.name}'", stored["format_version"], FORMAT_VERSION)
        before = stored["identity"]
        # A setting that a later release adds has no earlier value to differ from.
        names = [name for name in before | identity if name in before or not name.startswith("setting ")]
        differences = [
            f"\n  {name}: was {before.get(name, 'not given')}, is now {identity.get(name, 'not given')}"
            for name in names
            if before.get(name) != identity.get(name)
        ]
        if differences:
            raise InputError(
                f"The study '{self.name}' began differently:{''.join(differences[:8])}\n"
                "Repeat its first command to resume it, or start another with --study NAME."
            )


def _suggest(trial: Trial, name: str, distribution: Any) -> None:
    if isinstance(distribution, optuna.distributions.CategoricalDistribution):
        trial.suggest_categorical(name, distribution.choices)
    elif isinstance(distribution, optuna.distributions.IntDistribution):
        trial.suggest_int(name, distribution.low, distribution.high, log=distribution.log)
    else:
        trial.suggest_float(name, distribution.low, distribution.high, log=distribution.log)
