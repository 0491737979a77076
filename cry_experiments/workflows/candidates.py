"""The search of `cry auto`: trains each model family, then augments and tunes the promising ones while time lasts.

A model family is a feature set with the models that are tried on it. A step is one attempt at a run, such as
"linear_svc on mfcc". Its name is a tag of that run, by which a resumed search knows that the step is done.
"""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from cry_experiments.common.deadline import OutOfTime, check_time, seconds_left, time_share
from cry_experiments.common.progress import say
from cry_experiments.config import Config
from cry_experiments.data.augmentation import ALL, NONE
from cry_experiments.evaluation.ensembles import is_near_best
from cry_experiments.models import load_model
from cry_experiments.models.base import Model
from cry_experiments.reports.run_record import RunTags
from cry_experiments.tracking.history import PastRun, find_tagged_runs
from cry_experiments.tracking.runs import Run
from cry_experiments.tuning.families import ModelFamily
from cry_experiments.workflows.experiment import Experiment
from cry_experiments.workflows.sweep import sweep
from cry_experiments.workflows.train import train_in_run
from feature_store.errors import InputError

_TRIALS = 12
_FAMILIES_TO_TUNE = 2
_MIN_FEATURES_TO_SELECT = 2000
_AUGMENTED_PER_CLIP = 1
"""Fewer than a single run's, because each copy takes minutes with pretrained features."""
_STEP_SHARE = 0.6
"""A step's share of the time that is left, so that one slow step doesn't shut out all later ones."""


@dataclass
class Candidates:
    """The runs that a search has made, and the steps that make more."""

    parent: Run
    config: Config
    reference: Experiment
    """Every candidate must have its clips and its folds."""
    passed_over: dict[str, str] = field(default_factory=dict)
    """For each step that gave no run, the reason."""

    @property
    def children(self) -> list[PastRun]:
        """All runs under the search, of any kind and status."""
        return find_tagged_runs(self.config.experiment, RunTags(search=self.parent.id))

    @property
    def runs(self) -> list[PastRun]:
        """The finished candidates, from this command or from one that it resumes. The oldest comes first."""
        return [run for run in self.children if run.tags.step and run.status == "FINISHED"]

    def runs_by_model_family(self) -> dict[str, list[PastRun]]:
        """Return the runs of each family that may win.

        Good augmented runs replace the plain ones. They hold in another room, which a clean score doesn't show.
        """
        model_families: dict[str, list[PastRun]] = {}
        for run in self.runs:
            model_families.setdefault(run.tags.family, []).append(run)

        eligible = {}
        for name, runs in model_families.items():
            prefer_augmented = any(run.is_augmented for run in _good_runs(runs))
            preferred = [run for run in runs if run.is_augmented == prefer_augmented]
            eligible[name] = preferred or runs
        return eligible

    def train(self, model_family: ModelFamily, augmented: bool = False) -> None:
        """Train each of a family's models that has no run yet.

        Unless `augmented`, the clips are augmented only if the user has asked for that.
        """
        if augmented or (self.config.sets_augmentation and self.config.augment != NONE):
            options = {"augment": self.config.augment or ALL, "copies": self.config.copies or _AUGMENTED_PER_CLIP}
            config = self.config.model_copy(update=options)
        else:
            config = self.config.without_augmentation()

        experiment = None  # the first step loads it, and the others share it
        for step, model in self._remaining_steps(model_family, augmented).items():
            # A family's first step extracts for all its models, and the later families are slower or less promising.
            may_take_all_time = experiment is None or not self.runs
            with self._attempt(step, 1 if may_take_all_time else _STEP_SHARE):
                check_time()
                say(f"Trying {step}.")
                model = model.with_pinned_weights()
                if experiment is None:
                    options = {"model": model.name, "features": model_family.features}
                    experiment = self._load(config.model_copy(update=options))
                experiment = experiment.with_model(model)
                with self.parent.sibling(experiment.run_name(model_family.features), "train").ending() as run:
                    train_in_run(run, experiment)
                    run.tag(RunTags(family=model_family.name, step=step, width=len(experiment.corpus.feature_names)))
            if experiment is None:  # the family's features can't be had
                return

    def augment(self, model_families: Sequence[ModelFamily]) -> None:
        """Train the promising families' good models again with augmentation, which may make others promising."""
        if self.reference.corpus.kind == "table" or self.config.sets_augmentation:
            return
        waiting = {model_family.name: model_family for model_family in model_families}
        while True:
            promising = [run.tags.family for run in self._promising_runs() if run.tags.family in waiting]
            if not promising:
                return
            model_family = waiting.pop(promising[0])
            model_of_step = {_step_name(model, model_family): model for model in model_family.models}
            good_runs = _good_runs([run for run in self.runs if run.tags.step in model_of_step])
            good_models = tuple(model_of_step[run.tags.step] for run in good_runs)
            self.train(replace(model_family, models=good_models), augmented=True)

    def tune(self, seconds_per_study: float) -> None:
        """Sweep the best model of each of the most promising families."""
        done = {run.tags.step for run in self.runs}
        for run in self._promising_runs()[:_FAMILIES_TO_TUNE]:
            step = f"tuned {run.tags.step}"
            if step in done:
                continue
            with self._attempt(step, _STEP_SHARE):
                check_time()
                timeout = min(seconds_per_study, seconds_left() / 3)
                swept = sweep(_tuning_config(run).with_runtime_of(self.config), _TRIALS, f"auto-{run.id[:8]}", timeout)
                Run(self.parent.client, swept.best_run_id).tag(RunTags(family=run.tags.family, step=step))

    def _remaining_steps(self, model_family: ModelFamily, augmented: bool) -> dict[str, Model]:
        """Return the family's models that suit the task and have no run yet, by the names of their steps."""
        done = {run.tags.step for run in self.runs}
        steps = {}
        for model_name in model_family.models:
            step = _step_name(model_name, model_family, augmented)
            if step in done:
                continue
            model = load_model(model_name, {})
            if model.supports(str(self.reference.config.task)):
                steps[step] = model
        return steps

    def _promising_runs(self) -> list[PastRun]:
        """Return each family's best untuned run, if it is a good one."""
        best_runs = []
        for runs in self.runs_by_model_family().values():
            untuned = [run for run in runs if not run.tags.sweep]
            best_runs.append(max(untuned, key=lambda run: run.score))
        return _good_runs(best_runs)

    def _load(self, config: Config) -> Experiment:
        experiment = Experiment.of(config.without_augmentation())
        if (
            experiment.corpus.fingerprint != self.reference.corpus.fingerprint
            or experiment.folds.fingerprint != self.reference.folds.fingerprint
        ):
            raise InputError("These features can't be had of the same clips as the others.")
        return experiment if config.augment == NONE else experiment.augmented(config)

    @contextmanager
    def _attempt(self, step: str, share: float) -> Iterator[None]:
        """Give a step a share of the time that is left. If it fails, note the reason and go on."""
        try:
            with time_share(share):
                yield
        except OutOfTime:
            self.passed_over[step] = "There was no time for it. See --minutes."
        except InputError as error:
            self.passed_over[step] = str(error)
        except (MemoryError, BrokenExecutor) as error:
            # A large model may run out of memory, and take its worker with it.
            first_line = str(error).partition(os.linesep)[0]
            self.passed_over[step] = f"It failed with {type(error).__name__}: {first_line}"
        if step in self.passed_over:
            say(f"Going on without {step}. {self.passed_over[step]}")


def _step_name(model_name: str, model_family: ModelFamily, augmented: bool = False) -> str:
    name = f"{model_name} on {model_family.name}"
    return f"{name}, augmented" if augmented else name


def _good_runs(runs: Sequence[PastRun]) -> list[PastRun]:
    """Return the runs that beat chance and are near the best, the best first."""
    if not runs:
        return []
    ranked = sorted(runs, key=lambda run: -run.score)
    chance = ranked[0].cv_scores.chance
    near = is_near_best(np.array([run.score for run in ranked]), chance)
    return [run for run, is_near in zip(ranked, near, strict=True) if is_near and run.cv_scores.score.low > chance]


def _tuning_config(run: PastRun) -> Config:
    """Return the config to sweep a run with.

    Among thousands of features, how many to keep is tuned too. The first trial keeps them all, as the run did.
    """
    config = run.config
    width = run.tags.width
    if width < _MIN_FEATURES_TO_SELECT or config.settings.get("select") != "none":
        return config
    settings = config.settings | {"select": "anova", "keep": width}
    space = {"keep": {"low": width // 10, "high": width, "log": True}}
    return config.model_copy(update={"settings": settings, "search_space": space})
