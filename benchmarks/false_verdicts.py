"""How often random labels get `above_chance`, how often the interval covers the truth, and its power.

python -m benchmarks.false_verdicts [DRAWS [SHAPE ...]], where a shape is its position in the list below.
"""

import sys
from contextlib import suppress
from dataclasses import dataclass
from itertools import repeat

import numpy as np
import pandas as pd

from cry_experiments.config import Config
from cry_experiments.evaluation.task import scores_of
from cry_experiments.models import load_model
from cry_experiments.splitting.folds import make_folds
from cry_experiments.training.fold_jobs import FINAL, FoldJob, fit_fold
from feature_store.errors import InputError
from feature_store.runtime.workers import Workers

SIGNAL = 1.0
"""In the draws that have one: how far a class moves one feature, in about its deviation between subjects."""


@dataclass(frozen=True)
class Shape:
    subjects: int
    class_shares: tuple[float, ...]
    test_size: float | None = None
    split: str = "subject"
    features: int = 8
    every_class: bool = False
    """Whether each subject has every class, and not just one."""

    def __str__(self) -> str:
        shares = "/".join(f"{100 * share:.0f}" for share in self.class_shares)
        extras = ", test part" * bool(self.test_size) + ", every class in each" * self.every_class
        return f"{self.subjects} subjects, classes {shares}, {self.features} features{extras}"


TWO, THREE, SKEWED = (0.5, 0.5), (1 / 3,) * 3, (0.45, 0.3, 0.17, 0.05, 0.03)
SHAPES = [
    Shape(6, TWO),
    Shape(12, THREE),
    Shape(20, TWO),
    Shape(30, SKEWED, features=200),
    Shape(60, TWO),
    Shape(100, THREE, test_size=0.25),
    Shape(200, TWO),
    Shape(200, SKEWED),
    Shape(10, (0.2,) * 5, features=30, every_class=True),
    Shape(22, (0.7, 0.3), every_class=True),
    Shape(60, TWO, every_class=True),
]


def random_clips(shape: Shape, subjects: int, signal: float, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Gives subjects, labels and features. Voices are easy to tell apart, and have very unequal numbers of clips."""
    classes, voices = len(shape.class_shares), rng.normal(size=(subjects, shape.features))
    if shape.every_class:  # each subject's clips of one class are from one session, with a sound of its own
        clips = np.ceil(rng.lognormal(1.2, 0.6, (subjects, classes)) * shape.class_shares * classes).astype(int)
        session = np.repeat(np.arange(clips.size), clips.ravel())
        subject, label = np.divmod(session, classes)
        features = 0.7 * (voices[subject] + rng.normal(size=(clips.size, shape.features))[session])
    else:
        subject = np.repeat(np.arange(subjects), np.ceil(rng.lognormal(1.2, 0.8, subjects)).astype(int))
        label, features = rng.choice(classes, subjects, p=shape.class_shares)[subject], voices[subject]
    features = features + 0.3 * rng.normal(size=features.shape) + signal * np.eye(shape.features)[label]
    return subject, label, features.astype(np.float32)


def one_draw(shape: Shape, seed: int, signal: float = 0) -> tuple[bool, bool]:
    """Gives whether the interval clears chance, and whether it covers the fits' mean UAR on 2,000 new subjects.

    It goes through the folds, fits and interval of a real run. A corpus that a run would refuse is drawn again.
    """
    rng = np.random.default_rng(seed)
    while True:
        subject, label, features = random_clips(shape, shape.subjects, signal, rng)
        names = [rng.bytes(8).hex() for _ in subject]
        clips = pd.DataFrame({"clip": names, "audio": names, "recording": names, "subject": subject, "label": label})
        config = Config.parse({"test_size": shape.test_size, "split": shape.split})
        with suppress(InputError):
            folds = make_folds(clips.astype("str").assign(partition="development", fold=""), config)
            break
    jobs = [
        FoldJob(load_model("linear_svc", {}), folds, fold) for fold in ([FINAL] if shape.test_size else folds.numbers)
    ]
    fits = [fit_fold(job, features) for job in jobs]
    predictions = pd.concat([fit.predictions for fit in fits], ignore_index=True).query("part in ('cv', 'test')")
    scores, truth = scores_of(predictions), 0.0
    _, new_labels, new_features = random_clips(shape, 2000, signal, rng)
    for fit in fits:
        answers = np.array(fit.predictor.task.classes, int)[fit.predictor.probabilities(new_features).argmax(axis=1)]
        recalls = np.bincount(new_labels, answers == new_labels) / np.bincount(new_labels)
        truth += recalls[predictions["label"].unique().astype(int)].mean() / len(fits)
    return scores.score.low > scores.chance, scores.score.low <= truth <= scores.score.high


def main(draws: int = 1000, *chosen: int) -> None:
    print("| Corpus | False verdicts | Coverage | With a signal: power | Coverage |\n|---|---|---|---|---|")
    with Workers.of(None).start() as executor:
        for shape in [SHAPES[number] for number in chosen] or SHAPES:
            draws_by_signal = (executor.map(one_draw, repeat(shape), range(draws), repeat(own)) for own in (0, SIGNAL))
            rates = np.concatenate([np.mean(list(own), axis=0) for own in draws_by_signal])
            print(f"| {shape} | {' | '.join(f'{rate:.1%}' for rate in rates)} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
