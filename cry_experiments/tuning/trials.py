"""Runs a study's trials side by side, each one fold at a time so that it can be pruned."""

import time
import warnings
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from statistics import median_low
from typing import Protocol

import pandas as pd
from optuna.trial import Trial, TrialState

from cry_experiments.evaluation.task import scores_of
from cry_experiments.models.base import Model
from cry_experiments.pipeline.predictor import Predictor
from cry_experiments.training.fitting import Fit
from cry_experiments.training.fold_jobs import FoldJob
from cry_experiments.training.pool import Pool
from cry_experiments.tuning.studies import Study


@dataclass
class TrialRun:
    trial: Trial
    model: Model | None = None
    fits: dict[int, Fit] = field(default_factory=dict)
    state: TrialState = TrialState.RUNNING
    error: str = ""

    @property
    def predictions(self) -> pd.DataFrame:
        return pd.concat([fit.predictions for fit in self.fits.values()], ignore_index=True)

    @property
    def score(self) -> float:
        return (
            scores_of(self.predictions).counts.score if any(len(own.predictions) for own in self.fits.values()) else 0
        )

    @property
    def resolved(self) -> dict[str, float]:
        """The settings that may be `auto`, as the numbers that were used. Where folds differ, that is the median."""
        of_folds = [fit.resolved_settings for fit in self.fits.values()]
        return {name: median_low(own[name] for own in of_folds) for name in next(iter(of_folds), {})}

    def mean_loss(self) -> pd.Series:
        """By epoch, over the folds so far."""
        losses = {fold: fit.curves["train_loss"] for fold, fit in self.fits.items() if "train_loss" in fit.curves}
        return pd.DataFrame(losses).mean(axis=1)


class TrialObserver(Protocol):
    def started(self, trial_run: TrialRun) -> None: ...

    def ended(self, trial_run: TrialRun) -> None:
        """Called before the study is told, so that a trial which counts as finished always has its records."""


@dataclass
class TrialRunner:
    study: Study
    job: FoldJob
    pool: Pool
    observer: TrialObserver
    _earlier: dict[tuple[object, ...], Predictor] = field(default_factory=dict)
    """By fold and preprocessing settings: what a later trial need not learn again."""
    _running: dict[Future[Fit], TrialRun] = field(default_factory=dict)

    def run(self, total: int, timeout: float | None) -> None:
        """Until the study has `total` finished trials. After `timeout` seconds no new one starts."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while True:
            in_time = time.monotonic() < deadline or not (self._running or self.study.finished)
            if in_time and len(self._running) < self.pool.size and (trial_run := self._claim(total)):
                self._advance(trial_run)
            elif self._running:
                for future in self.pool.wait(self._running):
                    self._take(self._running.pop(future), future)
            elif in_time and self.study.awaits(total):
                time.sleep(1)  # other workers have the last trials, and this one takes over if they die
            else:
                return

    def _claim(self, total: int) -> TrialRun | None:
        with self.study.turn():
            if (trial := self.study.ask(total)) is None:
                return None
            trial_run = TrialRun(trial)
            try:
                trial_run.model = self.study.search.start.changed(trial.params)
            except ValueError as error:
                trial_run.error = str(error)
            self.observer.started(trial_run)
        return trial_run

    def _take(self, trial_run: TrialRun, future: Future[Fit]) -> None:
        if not self.study.owns(trial_run.trial):
            return
        if isinstance(error := future.exception(), OSError):  # a full disk says nothing of these settings
            raise error
        if error:
            trial_run.error = f"{type(error).__name__}: {error}"
        else:
            fold, predictor = self.job.folds.numbers[len(trial_run.fits)], future.result().predictor
            trial_run.fits[fold] = future.result()
            reusable = predictor if predictor.model.convex else replace(predictor, weights={})
            self._earlier[fold, predictor.model.preparation] = reusable
            with warnings.catch_warnings(action="ignore"):  # a resumed trial reports its first folds again
                trial_run.trial.report(trial_run.score, len(trial_run.fits))
        self._advance(trial_run)

    def _advance(self, trial_run: TrialRun) -> None:
        if trial_run.error or trial_run.model is None:
            self._end(trial_run, TrialState.FAIL)
        elif len(trial_run.fits) == len(self.job.folds.numbers):
            self._end(trial_run, TrialState.COMPLETE)
        elif trial_run.fits and trial_run.trial.should_prune():
            self._end(trial_run, TrialState.PRUNED)
        else:
            development = replace(self.job.folds, clips=self.job.folds.development)
            fold = self.job.folds.numbers[len(trial_run.fits)]
            earlier = self._earlier.get((fold, trial_run.model.preparation))
            self._running[self.pool.submit(FoldJob(trial_run.model, development, fold, self.job.context, earlier))] = (
                trial_run
            )

    def _end(self, trial_run: TrialRun, state: TrialState) -> None:
        trial_run.state = state
        trial_run.trial.set_user_attr("resolved", trial_run.resolved)
        self.observer.ended(trial_run)
        self.study.tell(trial_run.trial, state, trial_run.score)
