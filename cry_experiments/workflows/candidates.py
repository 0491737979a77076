"""The search of `cry auto`: trains each family, then augments and tunes the promising ones, while there is time."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from cry_experiments.common.deadline import OutOfTime, check_time, seconds_left, time_share
from cry_experiments.common.progress import say
from cry_experiments.config import Config
from cry_experiments.data.augmentation import NONE
from cry_experiments.evaluation.ensembles import is_near_best
from cry_experiments.models import load_model
from cry_experiments.reports.run_record import RunTags
from cry_experiments.tracking.history import PastRun, find_tagged_runs
from cry_experiments.tracking.runs import Run
from cry_experiments.tuning.families import ModelFamily
from cry_experiments.workflows.experiment import Experiment
from cry_experiments.workflows.sweep import sweep
from cry_experiments.workflows.train import train_in_run
from feature_store.errors import InputError

_TRIALS, _FAMILIES_TO_TUNE = 12, 2
_FEATURES_WORTH_SELECTING = 2000
_COPIES_IN_A_SEARCH = 1
"""Each costs as much as the features did, and the first gains most."""
_TIME_FOR_A_STEP = 0.6
"""Of the time that is left, so that one slow step doesn't shut out all later ones."""


@dataclass
class Candidates:
    parent: Run
    config: Config
    first: Experiment
    """All others must have its clips and its folds."""
    passed_over: dict[str, str] = field(default_factory=dict)
    """For each step that gave no run, the reason."""

    @property
    def children(self) -> list[PastRun]:
        return find_tagged_runs(self.config.experiment, RunTags(search=self.parent.id))

    @property
    def runs(self) -> list[PastRun]:
        """Those that are finished, from this command or from one that it resumes. The oldest comes first."""
        return [run for run in self.children if run.tags.step and run.status == "FINISHED"]

    def by_family(self) -> dict[str, list[PastRun]]:
        """Good augmented runs replace the plain ones. They hold in another room, which a clean score doesn't show."""
        families: dict[str, list[PastRun]] = {}
        for run in self.runs:
            families.setdefault(run.tags.family, []).append(run)
        robust = {name for name, runs in families.items() if any(run.is_augmented for run in _good(runs))}
        return {
            name: [run for run in runs if run.is_augmented == (name in robust)] or runs
            for name, runs in families.items()
        }

    def train(self, family: ModelFamily, augmented: bool = False) -> None:
        """Unless `augmented`, it makes only the altered copies that the user has asked for."""
        done, suffix = {run.tags.step for run in self.runs}, ", augmented" * augmented
        steps = {f"{model} on {family.name}{suffix}": model for model in family.models}
        models = {step: load_model(model, {}) for step, model in steps.items() if step not in done}
        models = {step: model for step, model in models.items() if model.supports(str(self.first.config.task))}
        config, experiment = self.config.without_augmentation(), None
        if augmented or (self.config.sets_augmentation and self.config.augment != NONE):
            config = self.config.model_copy(update={"copies": self.config.copies or _COPIES_IN_A_SEARCH})
        for step, model in models.items():
            # Families get their copies in the order of their worth, so the making of them may have all the time.
            with self._step(step, 1 if (augmented and not experiment) or not self.runs else _TIME_FOR_A_STEP):
                check_time()
                say(f"Trying {step}.")
                model = model.with_pinned_weights()
                config = config.model_copy(update={"model": model.name, "features": family.features})
                experiment = (experiment or self._load(config)).with_model(model)
                with self.parent.sibling(experiment.run_name(family.features), "train").ending() as run:
                    train_in_run(run, experiment)
                    width = len(experiment.corpus.feature_names)
                    run.tag(RunTags(family=family.name, step=step, width=width))
            if experiment is None:
                return

    def augment(self, families: Sequence[ModelFamily]) -> None:
        """Trains the promising families' good models again with altered copies, which may make others promising."""
        if self.first.corpus.kind == "table" or self.config.sets_augmentation:
            return
        waiting = {family.name: family for family in families}
        while names := [run.tags.family for run in self._promising() if run.tags.family in waiting]:
            family = waiting.pop(names[0])
            steps = {f"{model} on {family.name}": model for model in family.models}
            good = _good([run for run in self.runs if run.tags.step in steps])
            self.train(replace(family, models=tuple(steps[run.tags.step] for run in good)), augmented=True)

    def tune(self, seconds_of_trials: float) -> None:
        done = {run.tags.step for run in self.runs}
        for run in self._promising()[:_FAMILIES_TO_TUNE]:
            if (step := f"tuned {run.tags.step}") not in done:
                with self._step(step):
                    check_time()
                    study, timeout = f"auto-{run.id[:8]}", min(seconds_of_trials, seconds_left() / 3)
                    winner = sweep(
                        _with_selection(run).with_runtime_of(self.config), _TRIALS, study, timeout
                    ).best_run_id
                    Run(self.parent.client, winner).tag(RunTags(family=run.tags.family, step=step))

    def _promising(self) -> list[PastRun]:
        """Gives each family's best untuned run, if it is a good one."""
        untuned = ([run for run in family if not run.tags.sweep] for family in self.by_family().values())
        return _good([max(own, key=lambda run: run.score) for own in untuned])

    def _load(self, config: Config) -> Experiment:
        plain = Experiment.of(config.without_augmentation())
        if any(
            getattr(plain, part).fingerprint != getattr(self.first, part).fingerprint for part in ("corpus", "folds")
        ):
            raise InputError("These features can't be had of the same clips as the others.")
        return plain if config.augment == NONE else plain.augmented(config)

    @contextmanager
    def _step(self, name: str, share: float = _TIME_FOR_A_STEP) -> Iterator[None]:
        try:
            with time_share(share):
                yield
        except OutOfTime:
            self.passed_over[name] = "There was no time for it. See --minutes."
        except InputError as error:
            self.passed_over[name] = str(error)
        except (
            MemoryError,
            BrokenExecutor,
        ) as error:  # a large model may run out of memory, and take its worker with it
            self.passed_over[name] = f"It failed with {type(error).__name__}: {str(error).partition(os.linesep)[0]}"
        if name in self.passed_over:
            say(f"Going on without {name}. {self.passed_over[name]}")


def _good(runs: Sequence[PastRun]) -> list[PastRun]:
    """Gives those that beat chance and are near the best. That one comes first."""
    ranked = sorted(runs, key=lambda run: -run.score)
    if not ranked:
        return []
    near = is_near_best(np.array([run.score for run in ranked]), chance := ranked[0].cv_scores.chance)
    return [run for run in compress(ranked, near) if run.cv_scores.score.low > chance]


def _with_selection(run: PastRun) -> Config:
    """Among thousands of features, how many to keep is tuned too. The first trial keeps them all, as the run did."""
    config, width = run.config, run.tags.width
    if width < _FEATURES_WORTH_SELECTING or config.settings.get("select") != "none":
        return config
    space = {"keep": {"low": width // 10, "high": width, "log": True}}
    return config.model_copy(
        update={"settings": config.settings | {"select": "anova", "keep": width}, "search_space": space}
    )
