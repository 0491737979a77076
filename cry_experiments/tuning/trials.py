"""Running a study's trials side by side, each one fold at a time so that it can be pruned."""

import math
import time
import warnings
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from statistics import fmean, median_low, mode
from typing import Any, Protocol, cast

import pandas as pd
from optuna.trial import FrozenTrial, Trial, TrialState

from cry_experiments.common.progress import ProgressEvent
from cry_experiments.evaluation.subjects import score_by_unit
from cry_experiments.models.base import Model
from cry_experiments.pipeline.predictor import Predictor
from cry_experiments.training.fitting import Fit
from cry_experiments.training.fold_jobs import FoldJob
from cry_experiments.training.pool import Pool
from cry_experiments.tuning.pruning import EpochPruner, PrunedError, is_far_behind
from cry_experiments.tuning.studies import Study


@dataclass
class TrialRun:
    """One of Optuna's trials, with what has been fitted for it so far."""

    trial: Trial
    model: Model | None = None
    """None if the model refuses the trial's settings."""
    fits: dict[int, Fit] = field(default_factory=dict)
    """The finished fits, by fold."""
    started_early: dict[int, Future[Fit]] = field(default_factory=dict)
    """Later folds, which idle workers have begun before their turn."""
    state: TrialState = TrialState.RUNNING
    error: str = ""
    why_pruned: str = ""
    """When and why it was pruned, if it was."""
    pruned_epochs: list[ProgressEvent] = field(default_factory=list)
    """The epochs of a fit that was pruned before its end."""

    @property
    def predictions(self) -> pd.DataFrame:
        return pd.concat([fit.predictions for fit in self.fits.values()], ignore_index=True)

    @property
    def score(self) -> float:
        """The score on the folds so far, or 0 while there are no predictions."""
        if not any(len(fit.predictions) for fit in self.fits.values()):
            return 0
        return score_by_unit(self.predictions).counts.score

    @property
    def fold_seconds(self) -> float:
        """The mean time of its fits."""
        return fmean(fit.seconds for fit in self.fits.values())

    @property
    def resolved(self) -> dict[str, Any]:
        """The settings that may be `auto`, as they were used: the median over the folds, or the commonest word."""
        by_fold = [fit.resolved_settings for fit in self.fits.values()]
        if not by_fold:
            return {}
        resolved = {}
        for name in by_fold[0]:
            values = [settings[name] for settings in by_fold]
            has_words = any(isinstance(value, str) for value in values)
            resolved[name] = mode(values) if has_words else median_low(values)
        return resolved

    def mean_curves(self) -> pd.DataFrame:
        """Return the metrics of each epoch, as means over the folds so far."""
        return pd.concat([fit.curves for fit in self.fits.values()]).groupby(level=0).mean()


class TrialObserver(Protocol):
    """What a `TrialRunner` tells of its trials."""

    def started(self, trial_run: TrialRun) -> None:
        """Take note of a trial, before its first fit."""

    def ended(self, trial_run: TrialRun) -> None:
        """Take note of its end. This comes before the study is told, so a finished trial always has its records."""


@dataclass
class TrialRunner:
    """Asks a study for trials, fits their folds in a pool, and tells the study how each trial ended.

    Every fit takes its folds and its context from `job`.
    """

    study: Study
    job: FoldJob
    pool: Pool
    observer: TrialObserver
    _reusable: dict[tuple[object, ...], Predictor] = field(default_factory=dict)
    """What a later trial need not learn again, by fold and preprocessing settings."""
    _running: dict[Future[Fit], TrialRun] = field(default_factory=dict)
    """The running trials, by the fit that each waits for."""

    def run(self, total: int, timeout: float | None) -> None:
        """Run trials until the study has `total` finished ones. After `timeout` seconds no new one starts."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while True:
            # A study gets its first trial however late it is.
            may_start = time.monotonic() < deadline or not (self._running or self.study.finished)
            has_room = len(self._running) < self.pool.size
            trial_run = self._start_trial(total) if may_start and has_room else None
            if trial_run:
                self._advance(trial_run)
            elif self._running:
                self._wait_for_fits()
            elif may_start and self.study.has_trials_left(total):
                time.sleep(1)  # other workers have the last trials, and this one takes over if they die
            else:
                return

    def _start_trial(self, total: int) -> TrialRun | None:
        with self.study.turn():
            trial = self.study.ask(total)
            if trial is None:
                return None
            trial_run = TrialRun(trial)
            try:
                trial_run.model = self.study.search.start.changed(trial.params)
            except ValueError as error:
                trial_run.error = str(error)
            self.observer.started(trial_run)
        return trial_run

    def _advance(self, trial_run: TrialRun) -> None:
        """End a trial, or go on to its next fold."""
        if trial_run.error or trial_run.model is None:
            self._end(trial_run, TrialState.FAIL)
        elif len(trial_run.fits) == len(self.job.folds.numbers):
            self._end(trial_run, TrialState.COMPLETE)
        elif trial_run.why_pruned:
            self._end(trial_run, TrialState.PRUNED)
        else:
            fold = self._current_fold(trial_run)
            future = trial_run.started_early.pop(fold, None) or self._submit(trial_run, fold)
            self._running[future] = trial_run

    def _current_fold(self, trial_run: TrialRun) -> int:
        return self.job.folds.numbers[len(trial_run.fits)]

    def _wait_for_fits(self) -> None:
        early_fits = self._start_later_folds()
        for future in self.pool.wait([*self._running, *early_fits]):
            trial_run = self._running.pop(future, None)  # a fit that was started early waits for its turn
            if trial_run and self.study.owns(trial_run.trial):
                self._record_outcome(trial_run, future)
                self._advance(trial_run)

    def _start_later_folds(self) -> list[Future[Fit]]:
        """Give idle workers the later folds of the running trials. Return all such fits that are under way."""
        under_way = []
        waiting = []
        for trial_run in self._running.values():
            under_way += [future for future in trial_run.started_early.values() if not future.done()]
            for fold in self.job.folds.numbers[len(trial_run.fits) + 1 :]:
                if fold not in trial_run.started_early:
                    waiting.append((fold, trial_run))
        waiting.sort(key=lambda pair: pair[0])

        idle_workers = max(self.pool.size - len(self._running) - len(under_way), 0)
        for fold, trial_run in waiting[:idle_workers]:
            future = self._submit(trial_run, fold)
            trial_run.started_early[fold] = future
            under_way.append(future)
        return under_way

    def _submit(self, trial_run: TrialRun, fold: int) -> Future[Fit]:
        model = cast(Model, trial_run.model)
        context = self.job.context
        best = self._best_to_keep_up_with(trial_run)
        if best:
            is_starting_point = trial_run.trial.number <= len(self.study.search.starts)
            context = replace(context, pruner=EpochPruner.against(best, is_starting_point))
        development = replace(self.job.folds, clips=self.job.folds.development)
        earlier = self._reusable.get((fold, model.preprocessing_key))
        return self.pool.submit(FoldJob(model, development, fold, context, earlier))

    def _record_outcome(self, trial_run: TrialRun, future: Future[Fit]) -> None:
        fold = self._current_fold(trial_run)
        error = future.exception()
        if isinstance(error, OSError):  # a full disk says nothing of these settings
            raise error
        if isinstance(error, PrunedError):
            trial_run.why_pruned = f"in fold {fold} {error.reason}"
            trial_run.pruned_epochs = error.epochs
            return
        if error:
            trial_run.error = f"{type(error).__name__}: {error}"
            return

        trial_run.fits[fold] = future.result()
        predictor = trial_run.fits[fold].predictor
        if not predictor.model.convex:  # only a convex fit ends the same from another fit's weights
            predictor = replace(predictor, weights={})
        self._reusable[fold, predictor.model.preprocessing_key] = predictor
        with warnings.catch_warnings(action="ignore"):  # a resumed trial reports its first folds again
            trial_run.trial.report(trial_run.score, len(trial_run.fits))
        trial_run.why_pruned = self._why_to_prune(trial_run)

    def _why_to_prune(self, trial_run: TrialRun) -> str:
        """Return the reason to leave out a trial's further folds, or an empty text."""
        done = len(trial_run.fits)
        total = len(self.job.folds.numbers)
        if done == total:
            return ""
        score = trial_run.score
        opening = f"after {done} of {total} folds, because its score of {score:.3f} was"
        best = self._best_to_keep_up_with(trial_run)
        if best and is_far_behind(score, done, best):
            return f"{opening} far below that of trial {best.number} at that point"
        if trial_run.trial.should_prune():
            return f"{opening} below the median of the complete trials at that point"
        return ""

    def _best_to_keep_up_with(self, trial_run: TrialRun) -> FrozenTrial | None:
        """Return the trial to prune against. Only a search with starting points has one, and it spares the defaults."""
        if not self.study.search.starts or trial_run.trial.number == 0:
            return None
        return self.study.best

    def _end(self, trial_run: TrialRun, state: TrialState) -> None:
        trial_run.state = state
        trial_run.trial.set_user_attr("resolved", trial_run.resolved)
        if state == TrialState.COMPLETE and self.study.search.starts:
            trial_run.trial.set_user_attr("fold_seconds", trial_run.fold_seconds)
            trial_run.trial.set_user_attr("chance", score_by_unit(trial_run.predictions).chance)
        self.observer.ended(trial_run)
        self.study.tell(trial_run.trial, state, trial_run.score)
