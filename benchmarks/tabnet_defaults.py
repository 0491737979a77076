"""python -m benchmarks.tabnet_defaults CORPORA [TASK ...]: the default TabNet's score and time, at every size.

It is compared with its own recipe for small corpora, with pytorch-tabnet's defaults, and with the default MLP.
CORPORA is the folder that the tests take as CRY_TEST_CORPORA. Every fit has one thread.
A task such as `syn4@1` has another seed for its fits, and a synthetic one also for its rows.

A task with a test part is scored on that, and `age` on one fold. Any other is scored on all folds, but the library only
on the first, and times are those of the first.

The library gets the same rows, standardised, and validates on a tenth of the subjects. On ComParE it takes many
minutes. So it is stopped at ten times our time, or after 90 s, and its score is then no final one. Its patience makes
it train for 11 epochs at least, and the table gives the time that those would take at its pace.
"""

import os
import sys
import tempfile
import time
import warnings
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pytorch_tabnet.callbacks import Callback
from pytorch_tabnet.tab_model import TabNetClassifier
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from threadpoolctl import threadpool_limits

from benchmarks.syn import FEATURES_THAT_MATTER, syn_table
from cry_experiments.common.progress import FitContext
from cry_experiments.config import resolve_config
from cry_experiments.data.rows import Rows
from cry_experiments.models import load_model
from cry_experiments.models.base import Model
from cry_experiments.training.fitting import Fit, prepare_training_data
from cry_experiments.training.fold_jobs import FINAL, fit_fold
from cry_experiments.training.masks import compute_mean_masks
from cry_experiments.workflows.experiment import Experiment

SYNTHETIC = {f"syn{number}": number for number in FEATURES_THAT_MATTER}
REAL: dict[str, dict[str, Any]] = {
    "optdigits": {"data": "optdigits.csv"},
    "pain": {"data": "pain-cries"},
    "emodb": {"data": "emodb"},
    "esc10": {"data": "esc10"},
    "age": {"data": "donateacry", "label": "age", "window": 1, "hop": 0.25, "augment": "none", "folds": 1},
}
TIMES_OUR_TIME = 10
MOST_SECONDS = 90
FEWEST_EPOCHS = 11
HEADER = (
    "| Task | Score | Default | Small recipe | MLP | Default, first fit | Library | Our time | Its time | Note |\n"
    "|---|---|---|---|---|---|---|---|---|---|"
)


class OutOfTimeError(Exception):
    """The library has had its time."""


@dataclass
class TimeLimit(Callback):
    """Stops the library after the batch in which the time is up."""

    deadline: float
    batches: int = 0
    seconds_in_batches: float = 0
    _batch_began: float = 0

    def on_batch_begin(self, batch: int, logs: object = None) -> None:
        self._batch_began = time.perf_counter()

    def on_batch_end(self, batch: int, logs: object = None) -> None:
        self.batches += 1
        self.seconds_in_batches += time.perf_counter() - self._batch_began
        if time.perf_counter() > self.deadline:
            raise OutOfTimeError


@dataclass(frozen=True)
class Task:
    """A corpus, and how it is scored."""

    name: str
    experiment: Experiment

    @property
    def metric(self) -> str:
        return "AUC" if self.name in SYNTHETIC else "UAR"

    @property
    def folds(self) -> list[int]:
        return [FINAL] if self.experiment.folds.has_test else self.experiment.folds.numbers

    def fits(self, model: Model) -> list[Fit]:
        job = self.experiment.with_model(model).job
        return [fit_fold(replace(job, fold=fold), self.experiment.corpus.features) for fold in self.folds]

    def rows(self, clips: pd.DataFrame) -> Rows:
        features, classes = self.experiment.corpus.features, tuple(self.experiment.folds.classes)
        return Rows.of(features[clips.index], clips["label"].to_numpy(), clips["split_group"].to_numpy(), classes)

    def score(self, labels: np.ndarray, probabilities: np.ndarray) -> float:
        if self.metric == "AUC":
            return roc_auc_score(labels, probabilities[:, 1])
        return balanced_accuracy_score(labels, probabilities.argmax(axis=1))

    def score_of(self, fits: list[Fit]) -> float:
        table = pd.concat([fit.predictions for fit in fits]).query("part in ('cv', 'test')")
        classes = self.experiment.folds.classes
        return self.score(table["label"].map(classes.index), table[[f"p_{name}" for name in classes]].to_numpy())


def load_task(title: str, corpora: Path) -> Task:
    name, _, number = title.partition("@")
    seed = int(number or 0)
    if name in SYNTHETIC:
        options = {"data": syn_table(SYNTHETIC[name], seed=seed)}
    else:
        options = REAL[name] | {"data": str(corpora / REAL[name]["data"])}
    return Task(name, Experiment.of(resolve_config("tabnet", device="cpu", seed=seed, **options)))


def library_fit(task: Task, most_seconds: float) -> tuple[str, str]:
    """Give the library's score on the first fold and its time, as text."""
    folds = task.experiment.folds
    clips = folds.training(task.folds[0])
    with_copies = pd.concat([clips, folds.augmented_clips(clips)])
    rows = replace(task.rows(with_copies), augmented=~with_copies.index.isin(clips.index))
    library = TabNetClassifier(verbose=0, device_name="cpu", seed=task.experiment.config.seed)
    finished = False
    started = time.perf_counter()
    limit = TimeLimit(started + most_seconds)
    preprocessor, data, _ = prepare_training_data(load_model("mlp", {"validation_share": 0.1}), rows, FitContext())
    with suppress(OutOfTimeError), redirect_stdout(sys.stderr):
        watched = [(data.validation.features, data.validation.labels)]
        library.fit(data.train.features, data.train.labels, watched, callbacks=[limit])
        finished = True
    seconds = time.perf_counter() - started
    held_out = task.rows(folds.held_out(task.folds[0]))
    score = task.score(held_out.labels, library.predict_proba(preprocessor.transform(held_out.features)))
    if finished:
        return f"{score:.3f}", f"{seconds:.1f} s"
    least = FEWEST_EPOCHS * (len(data.train) // library.batch_size) * limit.seconds_in_batches / limit.batches
    return f"{score:.3f} when stopped", f"stopped at {seconds:.0f} s; {FEWEST_EPOCHS} epochs would take {least:.0f} s"


def note(task: Task, fits: list[Fit]) -> str:
    learnt = sum(fit.predictor.model.learns_masks for fit in fits)
    text = f"Learnt masks in {learnt} of {len(fits)} fits"
    if task.name in SYNTHETIC and learnt:
        corpus, tested = task.experiment.corpus, task.experiment.folds.held_out(FINAL)
        masks = compute_mean_masks(fits[0].predictor, corpus.features, tested["label"], corpus.feature_names)
        matter = masks["feature"].isin([f"x{column}" for column in FEATURES_THAT_MATTER[SYNTHETIC[task.name]]])
        text += f", {masks['share'][matter].sum() / masks['share'].sum():.0%} on the features that matter"
    return text


def row(task: Task) -> str:
    tabnet = load_model("tabnet", {})
    small = task.fits(tabnet.with_recipe())  # first, as a process's first fit pays for imports
    ours, mlp = task.fits(tabnet), task.fits(load_model("mlp", {}))
    its_score, its_time = library_fit(task, min(TIMES_OUR_TIME * ours[0].seconds, MOST_SECONDS))
    cells = [
        f"{task.name}@{task.experiment.config.seed}",
        task.metric,
        *(f"{task.score_of(fits):.3f}" for fits in (ours, small, mlp, ours[:1])),
        its_score,
        f"{ours[0].seconds:.1f} s",
        its_time,
        note(task, ours),
    ]
    return f"| {' | '.join(cells)} |"


def main(corpora: str, *names: str) -> None:
    print(HEADER)
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{scratch}/mlflow.db"
        for name in names or (*SYNTHETIC, *REAL):
            task = load_task(name, Path(corpora))
            with threadpool_limits(1):
                print(row(task), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
