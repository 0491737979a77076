"""Runs a study's trials side by side, each one fold at a time so that it can be pruned."""

import time
import warnings
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from operator import itemgetter
from statistics import fmean, median_low, mode
from typing import Any, Protocol, cast

import pandas as pd
from optuna.trial import FrozenTrial, Trial, TrialState

from cry_experiments.common.progress import ProgressEvent
from cry_experiments.evaluation.task import score_predictions
from cry_experiments.models.base import Model
from cry_experiments.pipeline.predictor import Predictor
from cry_experiments.training.fitting import Fit
from cry_experiments.training.fold_jobs import FoldJob
from cry_experiments.training.pool import Pool
from cry_experiments.tuning.pruning import EpochPruner, PrunedError, is_far_behind
from cry_experiments.tuning.studies import Study


@dataclass
class TrialRun:
    trial: Trial
    model: Model | None = None
    fits: dict[int, Fit] = field(default_factory=dict)
    ahead: dict[int, Future[Fit]] = field(default_factory=dict)
    """Later folds, which idle workers have begun before their turn."""
    state: TrialState = TrialState.RUNNING
    error: str = ""
    pruned: str = ""
    """When and why it was pruned."""
    last_epochs: list[ProgressEvent] = field(default_factory=list)
    """Those of a fit that was pruned before its end."""

    @property
    def predictions(self) -> pd.DataFrame:
        return pd.concat([fit.predictions for fit in self.fits.values()], ignore_index=True)

    @property
    def score(self) -> float:
        return (
            score_predictions(self.predictions).counts.score
            if any(len(own.predictions) for own in self.fits.values())
            else 0
        )

    @property
    def fold_seconds(self) -> float:
        return fmean(fit.seconds for fit in self.fits.values())

    @property
    def resolved(self) -> dict[str, Any]:
        """The settings that may be `auto`, as they were used: the median over the folds, or the commonest word."""
        of_folds = [fit.resolved_settings for fit in self.fits.values()]
        resolved = {}
        for name in next(iter(of_folds), {}):
            values = [settings[name] for settings in of_folds]
            resolved[name] = mode(values) if any(isinstance(value, str) for value in values) else median_low(values)
        return resolved

    def mean_curves(self) -> pd.DataFrame:
        """By epoch, over the folds so far."""
        return pd.concat([fit.curves for fit in self.fits.values()]).groupby(level=0).mean()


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
                for future in self.pool.wait([*self._running, *self._run_ahead()]):
                    if future in self._running:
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
        if isinstance(error, PrunedError):
            trial_run.pruned = f"in fold {self.job.folds.numbers[len(trial_run.fits)]} {error.reason}"
            trial_run.last_epochs = error.epochs
        elif error:
            trial_run.error = f"{type(error).__name__}: {error}"
        else:
            fold, predictor = self.job.folds.numbers[len(trial_run.fits)], future.result().predictor
            trial_run.fits[fold] = future.result()
            reusable = predictor if predictor.model.convex else replace(predictor, weights={})
            self._earlier[fold, predictor.model.preprocessing_key] = reusable
            with warnings.catch_warnings(action="ignore"):  # a resumed trial reports its first folds again
                trial_run.trial.report(trial_run.score, len(trial_run.fits))
            trial_run.pruned = self._why_to_prune(trial_run)
        self._advance(trial_run)

    def _why_to_prune(self, trial_run: TrialRun) -> str:
        """Give the reason to leave out a trial's further folds, or an empty text."""
        done, total, score = len(trial_run.fits), len(self.job.folds.numbers), trial_run.score
        if done == total:
            return ""
        below = f"after {done} of {total} folds, because its score of {score:.3f} was"
        if (best := self._best_to_keep_up_with(trial_run)) and is_far_behind(score, done, best):
            return f"{below} far below that of trial {best.number} at that point"
        if trial_run.trial.should_prune():
            return f"{below} below the median of the complete trials at that point"
        return ""

    def _best_to_keep_up_with(self, trial_run: TrialRun) -> FrozenTrial | None:
        """Only a search with starting points prunes against its best trial, and it spares the defaults."""
        return self.study.best if self.study.search.starts and trial_run.trial.number else None

    def _advance(self, trial_run: TrialRun) -> None:
        if trial_run.error or trial_run.model is None:
            self._end(trial_run, TrialState.FAIL)
        elif len(trial_run.fits) == len(self.job.folds.numbers):
            self._end(trial_run, TrialState.COMPLETE)
        elif trial_run.pruned:
            self._end(trial_run, TrialState.PRUNED)
        else:
            fold = self.job.folds.numbers[len(trial_run.fits)]
            future = trial_run.ahead.pop(fold) if fold in trial_run.ahead else self._submit(trial_run, fold)
            self._running[future] = trial_run

    def _run_ahead(self) -> list[Future[Fit]]:
        """Gives workers that have no trial the later folds of the others. Returns all such fits that are under way."""
        trial_runs, numbers = self._running.values(), self.job.folds.numbers
        under_way = [future for own in trial_runs for future in own.ahead.values() if not future.done()]
        later = [(fold, own) for own in trial_runs for fold in numbers[len(own.fits) + 1 :] if fold not in own.ahead]
        idle = max(self.pool.size - len(trial_runs) - len(under_way), 0)
        for fold, trial_run in sorted(later, key=itemgetter(0))[:idle]:
            trial_run.ahead[fold] = self._submit(trial_run, fold)
            under_way.append(trial_run.ahead[fold])
        return under_way

    def _submit(self, trial_run: TrialRun, fold: int) -> Future[Fit]:
        model, context = cast(Model, trial_run.model), self.job.context
        if best := self._best_to_keep_up_with(trial_run):
            is_starting_point = trial_run.trial.number <= len(self.study.search.starts)
            context = replace(context, pruner=EpochPruner.against(best, is_starting_point))
        development = replace(self.job.folds, clips=self.job.folds.development)
        earlier = self._earlier.get((fold, model.preprocessing_key))
        return self.pool.submit(FoldJob(model, development, fold, context, earlier))

    def _end(self, trial_run: TrialRun, state: TrialState) -> None:
        trial_run.state = state
        trial_run.trial.set_user_attr("resolved", trial_run.resolved)
        if state == TrialState.COMPLETE and self.study.search.starts:
            trial_run.trial.set_user_attr("fold_seconds", trial_run.fold_seconds)
            trial_run.trial.set_user_attr("chance", score_predictions(trial_run.predictions).chance)
        self.observer.ended(trial_run)
        self.study.tell(trial_run.trial, state, trial_run.score)
