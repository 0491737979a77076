"""Runs a study's trials side by side, each one fold at a time so that it can be pruned."""

import time
import warnings
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import Protocol

import pandas as pd
from optuna.trial import Trial, TrialState

from cry_experiments.evaluation.intervals import Tally
from cry_experiments.models import Model
from cry_experiments.training.folds import Fit, Plan
from cry_experiments.training.pool import Pool
from cry_experiments.training.predictor import Predictor
from cry_experiments.training.studies import Study


@dataclass
class Attempt:
    trial: Trial
    model: Model | None = None
    fits: dict[int, Fit] = field(default_factory=dict)
    state: TrialState = TrialState.RUNNING
    error: str = ""

    @property
    def predictions(self) -> pd.DataFrame:
        return pd.concat([fit.predictions for fit in self.fits.values()], ignore_index=True)

    @property
    def uar(self) -> float:
        return Tally.of(self.predictions).uar if any(len(fit.predictions) for fit in self.fits.values()) else 0.0

    def mean_loss(self) -> pd.Series:
        """By epoch, over the folds so far."""
        losses = {fold: fit.curves["train_loss"] for fold, fit in self.fits.items() if "train_loss" in fit.curves}
        return pd.DataFrame(losses).mean(axis=1)


class TrialObserver(Protocol):
    def started(self, attempt: Attempt) -> None: ...

    def ended(self, attempt: Attempt) -> None:
        """Called before the study is told, so that a trial which counts as finished always has its records."""


@dataclass
class TrialRunner:
    study: Study
    plan: Plan
    pool: Pool
    observer: TrialObserver
    _earlier: dict[tuple[object, ...], Predictor] = field(default_factory=dict)
    """By fold and preprocessing settings: what a later trial need not learn again."""
    _running: dict[Future[Fit], Attempt] = field(default_factory=dict)

    def run(self, total: int, timeout: float | None) -> None:
        """Until the study has `total` finished trials. After `timeout` seconds no new one starts."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while True:
            in_time = time.monotonic() < deadline or not (self._running or self.study.finished)
            if in_time and len(self._running) < self.pool.size and (attempt := self._claim(total)):
                self._advance(attempt)
            elif self._running:
                for future in self.pool.wait(self._running):
                    self._take(self._running.pop(future), future)
            elif in_time and self.study.awaits(total):
                time.sleep(1)  # other workers have the last trials, and this one takes over if they die
            else:
                return

    def _claim(self, total: int) -> Attempt | None:
        with self.study.turn():
            if (trial := self.study.ask(total)) is None:
                return None
            attempt = Attempt(trial)
            try:
                attempt.model = self.study.search.start.changed(trial.params)
            except ValueError as error:
                attempt.error = str(error)
            self.observer.started(attempt)
        return attempt

    def _take(self, attempt: Attempt, future: Future[Fit]) -> None:
        if not self.study.owns(attempt.trial):
            return
        if isinstance(error := future.exception(), OSError):  # a full disk says nothing of these settings
            raise error
        if error:
            attempt.error = f"{type(error).__name__}: {error}"
        else:
            fold, predictor = self.plan.split.folds[len(attempt.fits)], future.result().predictor
            attempt.fits[fold] = future.result()
            reusable = predictor if predictor.model.convex else replace(predictor, weights={})
            self._earlier[fold, predictor.model.preparation] = reusable
            with warnings.catch_warnings(action="ignore"):  # a resumed trial reports its first folds again
                attempt.trial.report(attempt.uar, len(attempt.fits))
        self._advance(attempt)

    def _advance(self, attempt: Attempt) -> None:
        if attempt.error or attempt.model is None:
            self._end(attempt, TrialState.FAIL)
        elif len(attempt.fits) == len(self.plan.split.folds):
            self._end(attempt, TrialState.COMPLETE)
        elif attempt.fits and attempt.trial.should_prune():
            self._end(attempt, TrialState.PRUNED)
        else:
            development = replace(self.plan.split, clips=self.plan.split.development)
            fold = self.plan.split.folds[len(attempt.fits)]
            earlier = self._earlier.get((fold, attempt.model.preparation))
            self._running[self.pool.submit(Plan(attempt.model, development, fold, self.plan.job, earlier))] = attempt

    def _end(self, attempt: Attempt, state: TrialState) -> None:
        attempt.state = state
        self.observer.ended(attempt)
        self.study.tell(attempt.trial, state, attempt.uar)
