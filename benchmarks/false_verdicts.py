"""How often a corpus whose labels are random per subject gets the verdict `above_chance`. The limit is 5%.

python -m benchmarks.false_verdicts [DRAWS]
"""

import sys
from dataclasses import dataclass
from itertools import repeat

import numpy as np
import pandas as pd

from cry_experiments.config import Config
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.intervals import WIDENING
from cry_experiments.models import load_model
from cry_experiments.reports.terminal import print_summary
from cry_experiments.splitting.folds import make_folds
from cry_experiments.training.fold_jobs import FINAL, FoldJob, fit_fold
from feature_store.errors import InputError
from feature_store.runtime.workers import Workers


@dataclass(frozen=True)
class Shape:
    subjects: int
    class_shares: tuple[float, ...]
    test_size: float | None = None
    split: str = "subject"
    features: int = 8

    def __str__(self) -> str:
        shares = "/".join(f"{100 * share:.0f}" for share in self.class_shares)
        return f"{self.subjects} subjects, classes {shares}, {self.features} features" + (
            ", test part" if self.test_size else ""
        )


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
]


def random_corpus(shape: Shape, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """Subjects with voices that are easy to tell apart, very unequal numbers of clips, and one random label each."""
    subject = np.repeat(np.arange(shape.subjects), np.ceil(rng.lognormal(1.2, 0.8, shape.subjects)).astype(int))
    label = rng.choice(len(shape.class_shares), shape.subjects, p=shape.class_shares)[subject]
    voices = rng.normal(size=(shape.subjects, shape.features))[subject]
    features = voices + 0.3 * rng.normal(size=voices.shape)
    names = [rng.bytes(8).hex() for _ in subject]
    clips = {
        "clip": names,
        "audio": names,
        "recording": names,
        "subject": subject.astype(str),
        "label": label.astype(str),
    }
    return pd.DataFrame(clips).assign(partition="development", fold=""), features.astype(np.float32)


def above_chance(shape: Shape, seed: int) -> tuple[bool, bool]:
    """With the interval as it is, and as it would be without its widening.

    Goes through the splits, fits and interval of a real run. A corpus that a run would refuse is drawn again.
    """
    rng = np.random.default_rng(seed)
    while True:
        clips, features = random_corpus(shape, rng)
        try:
            split = make_folds(clips, Config.parse({"test_size": shape.test_size, "split": shape.split}))
        except InputError:
            continue
        model = load_model("linear_svc", {})
        fits = [
            fit_fold(FoldJob(model, split, fold), features) for fold in ([FINAL] if shape.test_size else split.numbers)
        ]
        scores = Assessment(pd.concat([fit.predictions for fit in fits], ignore_index=True), split.kind).headline
        uar, low, _ = scores.uar
        return low > scores.chance, uar - (uar - low) / WIDENING > scores.chance


def main(draws: int = 1000) -> None:
    with Workers.of(None).start() as executor:
        rates = [np.mean(list(executor.map(above_chance, repeat(shape), range(draws))), axis=0) for shape in SHAPES]
    rows = [(shape, f"{rate:.1%}", f"{narrow:.1%}") for shape, (rate, narrow) in zip(SHAPES, rates, strict=True)]
    print_summary([pd.DataFrame(rows, columns=["Corpus", "above_chance", "Without widening"])])
    sys.exit(int(max(rate for rate, _ in rates) > 0.05))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
