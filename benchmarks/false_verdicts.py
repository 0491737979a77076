"""How often random labels get `above_chance`, how often the intervals cover the truth, and the power.

python -m benchmarks.false_verdicts [DRAWS [SHAPE ...]], where a shape is its position in the list below.
python -m benchmarks.false_verdicts permutations [DRAWS] does the same for the permutation test.
python -m benchmarks.false_verdicts classes [DRAWS], or numbers, does so for the scores by subject.

Folds, permutations and intervals are those of a real run. The model is a ridge classifier, which fits in no time.
"""

import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import repeat
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import softmax
from scipy.stats import rankdata
from threadpoolctl import threadpool_limits

from cry_experiments.config import Config
from cry_experiments.data.rows import Rows, subject_weights
from cry_experiments.evaluation.intervals import Estimate
from cry_experiments.evaluation.scores import ClassificationScores, RegressionScores
from cry_experiments.evaluation.screening import OperatingPoint, ScreeningScores
from cry_experiments.evaluation.subjects import pool_by_subject
from cry_experiments.models.linear_solvers import fit_ridge
from cry_experiments.splitting.folds import TEST, Folds, make_folds
from cry_experiments.training.cross_validation import permute_folds
from feature_store.errors import InputError
from feature_store.runtime.workers import Workers

TRUE_SCORES = (0.55, 0.72, 0.85, 0.95, 0.99)
PERMUTATIONS = 19
"""With so many, p is 0.05 when the real labels beat them all."""
_NEW_CLIPS = 6000
_NEW_SUBJECTS = 3000
_CLIP_NOISE = 0.3


@dataclass(frozen=True)
class Shape:
    """A kind of corpus. Voices are easy to tell apart, and have very unequal numbers of clips."""

    subjects: int
    class_shares: tuple[float, ...]
    test_size: float | None = None
    split: str = "subject"
    features: int = 8
    every_class: bool = False
    """Whether each subject has every class, and not just one."""
    one_clip: bool = False
    sites: int = 0
    """So many are held out whole. In every other one the two class shares are swapped."""
    site_share: float = 0
    """How much of the features' variance between subjects is their site's."""
    clip_spread: float = 0.8
    """The deviation of the logarithm of a subject's number of clips."""
    clip_noise: float = _CLIP_NOISE

    def __str__(self) -> str:
        shares = "/".join(f"{100 * share:.0f}" for share in self.class_shares)
        extras = {
            f"{self.features} features": self.features != Shape.features,
            f"{round(self.subjects * (self.test_size or 0))} in a test part": self.test_size,
            "every class in each": self.every_class,
            "one clip each": self.one_clip,
            f"{self.sites} sites with {self.site_share:.0%} of the variance": self.sites,
        }
        return ", ".join([f"{self.subjects} subjects", shares, *(text for text, applies in extras.items() if applies)])


TWO, THREE, SKEWED = (0.5, 0.5), (1 / 3,) * 3, (0.45, 0.3, 0.17, 0.05, 0.03)
LIKE_PAIN = Shape(22, (0.7, 0.3), every_class=True)
LOPSIDED_SITES = Shape(120, (0.95, 0.05), sites=6, site_share=1)
SHAPES = [
    Shape(8, TWO),
    Shape(12, THREE),
    Shape(20, TWO),
    Shape(30, SKEWED, features=200),
    Shape(60, TWO),
    Shape(100, THREE, test_size=0.25),
    Shape(200, TWO),
    Shape(200, SKEWED),
    Shape(10, (0.2,) * 5, features=30, every_class=True),
    LIKE_PAIN,
    Shape(60, TWO, every_class=True),
    Shape(22, TWO, one_clip=True),
    Shape(88, TWO, test_size=0.25, one_clip=True),
    LOPSIDED_SITES,
    Shape(120, (0.8, 0.2), sites=6, site_share=1),
    Shape(120, (0.65, 0.35), sites=6, site_share=0.5),
    Shape(120, TWO, sites=6, site_share=0.2),
    Shape(60, TWO, sites=3, site_share=0.2),
]
PERMUTED_SHAPES = [Shape(20, TWO, features=1000, one_clip=True), Shape(40, TWO), LIKE_PAIN, LOPSIDED_SITES]
# Of 100 such subjects, about 20 have one clip, and the largest has about 135. A clip says less than a voice does.
UNEQUAL_SHAPES = [
    replace(shape, clip_spread=1.5, clip_noise=1.5)
    for shape in (
        Shape(24, TWO),
        Shape(60, THREE),
        Shape(100, (0.8, 0.2)),
        Shape(120, TWO, test_size=0.25),
    )
]
UNEQUAL_SIGNALS = (0, 1, 2)


class Outcome(NamedTuple):
    above_chance: bool
    true_uar: float
    covers_uar: bool
    covers_recall: bool
    covers_auc: bool


def random_corpus(shape: Shape, rng: np.random.Generator) -> tuple[Folds, np.ndarray]:
    """Gives folds, and features that say nothing of the label. A corpus that a run would refuse is drawn again."""
    while True:
        subject, label, features = _random_clips(shape, rng)
        with suppress(InputError):
            return _split_clips(shape, subject, label.astype(str), rng), features


def _split_clips(shape: Shape, subject: np.ndarray, label: np.ndarray, rng: np.random.Generator) -> Folds:
    names = [rng.bytes(8).hex() for _ in subject]
    clips = pd.DataFrame({"clip": names, "audio": names, "recording": names, "subject": subject})
    if shape.sites:
        clips["outer_group"] = subject % shape.sites
    config = Config.parse({"test_size": shape.test_size, "split": shape.split})
    return make_folds(clips.astype("str").assign(label=label, partition="development", fold=""), config)


def _random_clips(shape: Shape, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Gives each clip's subject, label and features."""
    classes, voices = len(shape.class_shares), rng.normal(size=(shape.subjects, shape.features))
    labels = rng.choice(classes, shape.subjects, p=shape.class_shares)
    if shape.sites:
        place, site = np.divmod(np.arange(shape.subjects), shape.sites)
        labels = (place >= round(shape.class_shares[0] * shape.subjects / shape.sites)) ^ (site % 2)
        rooms = rng.normal(size=(shape.sites, shape.features))[site]
        voices = np.sqrt(1 - shape.site_share) * voices + np.sqrt(shape.site_share) * rooms
    if shape.every_class:  # each subject's clips of one class are from one session, with a sound of its own
        clips = np.ceil(rng.lognormal(1.2, 0.6, (shape.subjects, classes)) * shape.class_shares * classes).astype(int)
        session = np.repeat(np.arange(clips.size), clips.ravel())
        subject, label = np.divmod(session, classes)
        features = (voices[subject] + rng.normal(size=(clips.size, shape.features))[session]) / np.sqrt(2)
    else:
        clips = _draw_clip_counts(shape, shape.subjects, rng)
        subject = np.repeat(np.arange(shape.subjects), 1 if shape.one_clip else clips)
        label, features = labels[subject], voices[subject]
    return subject, label, features + shape.clip_noise * rng.normal(size=features.shape)


def _draw_clip_counts(shape: Shape, subjects: int, rng: np.random.Generator) -> np.ndarray:
    return np.ceil(rng.lognormal(1.2, shape.clip_spread, subjects)).astype(int)


class _Trial:
    """One corpus's folds, and clips of new subjects from new sites. A signal moves one feature for each class."""

    def __init__(self, folds: Folds, features: np.ndarray) -> None:
        self._features, self._fold = features[folds.clips.index], folds.clips["fold"].to_numpy()
        self._labels = folds.clips["label"].to_numpy().astype(int)
        self._numbers = [TEST] if folds.has_test else folds.numbers
        self._scored = np.isin(self._fold, self._numbers) & folds.clips["scored"].to_numpy()
        rows = folds.clips.filter(["subject", "group", "outer_group", "label", "fold"])[self._scored]
        self._rows = rows.assign(fold=np.nan) if folds.has_test else rows
        self._moves = np.eye(self._labels.max() + 1, features.shape[1])
        self.classes = np.unique(self._labels[self._scored])

    def fitted(self, signal: float) -> tuple[list[tuple[np.ndarray, np.ndarray]], ClassificationScores]:
        """Gives each fold's coefficients and intercepts, and the scores of the held-out clips."""
        features, classes = self._features + signal * self._moves[self._labels], len(self._moves)
        fits, outputs = [], np.zeros((len(features), classes))
        for number in self._numbers:
            held_out = self._fold == number
            labels = self._labels[~held_out]
            balanced = len(labels) / classes / np.bincount(labels)[labels]
            fits.append(fit_ridge(features[~held_out], np.eye(classes)[labels], features.shape[1], balanced))
            outputs[held_out] = features[held_out] @ fits[-1][0] + fits[-1][1]
        probabilities = softmax(outputs[self._scored], axis=1)
        answers = {f"p_{code}": probabilities[:, code] for code in range(classes)}
        return fits, ClassificationScores(self._rows.assign(**answers, predicted=probabilities.argmax(1).astype(str)))

    def outcome(self, signal: float, new_features: np.ndarray) -> Outcome:
        """The truth is what the same fits score on the new clips. Recall and AUC are those of the last class."""
        fits, scores = self.fitted(signal)
        labels, last = np.resize(self.classes, len(new_features)), self.classes[-1]
        parts = zip(*(np.array_split(values, len(fits)) for values in (new_features, labels)), fits, strict=True)
        outputs = np.vstack(
            [noise @ coef + signal * (self._moves @ coef)[part] + bias for noise, part, (coef, bias) in parts]
        )
        recalls = [np.mean(outputs[labels == code].argmax(axis=1) == code) for code in self.classes]
        uar = float(np.mean(recalls))
        # The other classes count in the AUC as they do in the corpus.
        others = np.bincount(self._labels[self._scored])[self.classes[:-1]]
        given = softmax(outputs, axis=1)[:, last]
        aucs = [_auc(given[labels == last], given[labels == code]) for code in self.classes[:-1]]
        estimates = (scores.score, scores.recall(str(last)), scores.auc([str(last)]))
        truths = (uar, recalls[-1], np.average(aucs, weights=others))
        covers = [bool(low <= truth <= high) for (_, low, high), truth in zip(estimates, truths, strict=True)]
        return Outcome(scores.score.low > scores.chance, uar, *covers)


def _auc(positives: np.ndarray, negatives: np.ndarray) -> float:
    ranks = rankdata(np.r_[positives, negatives])[: len(positives)]
    return float((ranks.mean() - (len(positives) + 1) / 2) / len(negatives))


def _trial(shape: Shape, seed: int) -> tuple[_Trial, np.ndarray]:
    rng = np.random.default_rng(seed)
    trial = _Trial(*random_corpus(shape, rng))
    return trial, np.hypot(1, _CLIP_NOISE) * rng.standard_normal((_NEW_CLIPS, shape.features), np.float32)


def one_draw(shape: Shape, seed: int, signals: Sequence[float] = (0,)) -> list[Outcome]:
    """Gives an outcome for each signal, on one corpus."""
    trial, new_features = _trial(shape, seed)
    return [trial.outcome(signal, new_features) for signal in signals]


def signal_for(shape: Shape, true_score: float) -> float:
    """Gives the signal at which the fits' true UAR is about that score."""
    trials = [_trial(shape, 10**6 + seed) for seed in range(8)]

    def excess(signal: float) -> float:
        return float(np.mean([trial.outcome(signal, new).true_uar for trial, new in trials])) - true_score

    return float(brentq(excess, 0, 30, xtol=0.02))


def beats_all_permutations(shape: Shape, seed: int, signal: float = 0) -> bool:
    rng = np.random.default_rng(seed)
    folds, features = random_corpus(shape, rng)
    features = features + signal * np.eye(shape.features)[folds.clips["label"].astype(int)]

    def score(folds: Folds) -> float:
        return _Trial(folds, features).fitted(0)[1].counts.score

    real = score(folds)
    return all(score(permute_folds(folds, rng)) < real - 1e-12 for _ in range(PERMUTATIONS))


def _many_draws(shape: Shape, seeds: range, signals: Sequence[float]) -> np.ndarray:
    with threadpool_limits(1):
        return np.array([one_draw(shape, seed, signals) for seed in seeds], float)


class _SubjectTrial:
    """One corpus of `UNEQUAL_SHAPES`, and new subjects with as unequal numbers of clips.

    The fits weight subjects as a run's do. The last class is screened for at a sensitivity of 0.9, by a threshold that
    each fit sets on its own training subjects' inner folds.
    """

    def __init__(self, shape: Shape, seed: int) -> None:
        rng = np.random.default_rng(seed)
        folds, features = random_corpus(shape, rng)
        self._features = features[folds.clips.index]
        self._clips = folds.clips.filter(["subject", "group", "label", "fold"]).reset_index(drop=True)
        self._subjects = self._clips["subject"].to_numpy().astype(int)
        self._fold = self._clips["fold"].to_numpy()
        self._numbers = [TEST] if folds.has_test else folds.numbers
        self._is_scored = np.isin(self._fold, self._numbers) & folds.clips["scored"].to_numpy()
        self._clips["fold"] = self._clips["fold"].mask(self._fold == TEST)

        self._new_subjects, self._new_features = _draw_new_subjects(shape, rng)

    def classify(self, signal: float) -> list[bool]:
        """Gives whether UAR clears chance, and whether UAR, AUC, sensitivity and specificity cover their truths."""
        labels = self._clips["label"].to_numpy().astype(int)
        moves = signal * np.eye(labels.max() + 1, self._features.shape[1])
        features = self._features + moves[labels]
        last = len(moves) - 1
        columns = [f"p_{code}" for code in range(len(moves))]
        new_labels = np.resize(np.unique(labels[self._is_scored]), _NEW_SUBJECTS)
        new_features = self._new_features + moves[new_labels[self._new_subjects]]
        new_folds = np.resize(np.repeat(self._numbers, len(moves)), _NEW_SUBJECTS)

        def predict(training: np.ndarray, inputs: np.ndarray) -> np.ndarray:
            rows = Rows(features, labels, self._subjects, tuple(columns), subjects=self._subjects)[training]
            counts = rows.weighted_counts()
            weights = rows.sample_weight(counts.mean() / counts.clip(min=1e-9))
            coef, bias = fit_ridge(rows.features, np.eye(len(moves))[rows.labels], features.shape[1], weights)
            return softmax(inputs @ coef + bias, axis=1)

        probabilities = np.zeros((len(labels), len(moves)))
        thresholds = np.zeros(len(labels))
        new = np.zeros((_NEW_SUBJECTS, len(moves)))
        new_is_flagged = np.zeros(_NEW_SUBJECTS, bool)
        for number in self._numbers:
            training = self._fold != number
            inner = np.zeros(len(labels))
            for other in np.unique(self._fold[training]):
                is_other = self._fold == other
                inner[is_other] = predict(training & ~is_other, features[is_other])[:, last]
            by_subject = pd.DataFrame({"label": labels, columns[last]: inner})[training].groupby(
                self._subjects[training]
            )
            means = by_subject.mean().astype({"label": int}).astype({"label": "str"})
            thresholds[~training] = OperatingPoint(str(last), 0.9, None).threshold(means)
            probabilities[~training] = predict(training, features[~training])

            answered = new_folds[self._new_subjects] == number
            by_clip = pd.DataFrame(predict(training, new_features[answered]))
            new[new_folds == number] = by_clip.groupby(self._new_subjects[answered]).mean()
            new_is_flagged[new_folds == number] = new[new_folds == number, last] >= thresholds[~training][0]

        table = self._clips.assign(**dict(zip(columns, probabilities.T, strict=True)))[self._is_scored]
        scores = ClassificationScores(pool_by_subject(table))
        table = table.assign(positive=str(last), threshold=thresholds[self._is_scored])
        screening = ScreeningScores(ClassificationScores(pool_by_subject(table)), str(last))

        # The other classes count in the AUC and the specificity as they do in the corpus.
        others = scores.predictions["label"].astype(int).value_counts().drop(last)
        aucs = [_auc(new[new_labels == last, last], new[new_labels == code, last]) for code in others.index]
        cleared = [np.mean(~new_is_flagged[new_labels == code]) for code in others.index]
        recalls = pd.Series(new.argmax(axis=1) == new_labels).groupby(new_labels).mean()
        return [
            scores.above_chance,
            _covers(scores.score, recalls.mean()),
            _covers(scores.auc([str(last)]), np.average(aucs, weights=others)),
            _covers(screening.sensitivity, new_is_flagged[new_labels == last].mean()),
            _covers(screening.specificity, np.average(cleared, weights=others)),
        ]


def _draw_new_subjects(shape: Shape, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Gives each new clip's subject, and its features."""
    subjects = np.repeat(np.arange(_NEW_SUBJECTS), _draw_clip_counts(shape, _NEW_SUBJECTS, rng))
    noise = shape.clip_noise * rng.standard_normal((len(subjects), shape.features), np.float32)
    return subjects, rng.normal(size=(_NEW_SUBJECTS, shape.features))[subjects] + noise


def _covers(estimate: Estimate, truth: float) -> bool:
    return bool(estimate.low <= truth <= estimate.high)


def draw_classes(shape: Shape, seed: int) -> list[list[bool]]:
    """Gives the outcomes of `_SubjectTrial.classify` for each signal, on one corpus."""
    trial = _SubjectTrial(shape, seed)
    return [trial.classify(signal) for signal in UNEQUAL_SIGNALS]


def draw_numbers(shape: Shape, seed: int) -> list[list[bool]]:
    """Gives, for each signal on one corpus, whether R² clears chance, and whether it and the mean error cover."""
    rng = np.random.default_rng(seed)
    subjects, _, noise = _random_clips(shape, rng)
    values = rng.normal(size=shape.subjects)[subjects]
    folds = _split_clips(shape, subjects, values, rng)
    fold = folds.clips["fold"].to_numpy()
    numbers = [TEST] if folds.has_test else folds.numbers
    table = folds.clips.filter(["subject", "group", "label"]).assign(fold=np.where(fold == TEST, np.nan, fold))

    new_subjects, new_clips = _draw_new_subjects(shape, rng)
    new_noise = pd.DataFrame(new_clips).groupby(new_subjects).mean().to_numpy()
    new_values = rng.normal(size=_NEW_SUBJECTS)

    outcomes = []
    for signal in UNEQUAL_SIGNALS:
        move = signal * np.eye(shape.features)[0]
        features = noise + np.outer(values, move)
        predicted, baseline = np.zeros((2, len(values)))
        errors = []
        for number in numbers:
            training = fold != number
            weights = subject_weights(subjects[training])
            coef, bias = fit_ridge(features[training], values[training, None], shape.features, weights)
            predicted[~training] = features[~training] @ coef[:, 0] + bias
            baseline[~training] = np.average(values[training], weights=weights)
            errors.append((new_noise + np.outer(new_values, move)) @ coef[:, 0] + bias - new_values)

        held_out = table.assign(predicted=predicted, baseline=baseline)[np.isin(fold, numbers)]
        scores = RegressionScores(pool_by_subject(held_out))
        covers_r2 = _covers(scores.score, 1 - np.square(errors).mean() / new_values.var())
        outcomes.append([scores.above_chance, covers_r2, _covers(scores.mae, np.abs(errors).mean())])
    return outcomes


def by_subject(kind: str, draws: int = 1000) -> None:
    """`kind` is `classes` or `numbers`. Cover is the lowest of that at each signal, and then their mean."""
    draw = draw_classes if kind == "classes" else draw_numbers
    scores = ["UAR", "AUC", "sensitivity", "specificity"] if kind == "classes" else ["R²", "mean error"]
    print(f"| Corpus | False verdicts | Cover of {' | Of '.join(scores)} |\n{'|---' * (len(scores) + 2)}|")
    with Workers.of(None).start() as executor:
        for shape in UNEQUAL_SHAPES:
            rates = np.mean(list(executor.map(draw, repeat(shape), range(draws))), axis=0)
            covers = [f"{cover.min():.1%}, {cover.mean():.1%}" for cover in rates[:, 1:].T]
            print(f"| {shape} | {rates[0, 0]:.1%} | {' | '.join(covers)} |", flush=True)


def intervals(draws: int = 1000, *chosen: int) -> None:
    """Cover is the lowest of that with random labels and at each true score, and then their mean."""
    powers = " | ".join(f"Power at {score}" for score in TRUE_SCORES)
    print(f"| Corpus | False verdicts | Cover of UAR | Of recall | Of AUC | {powers} |\n{'|---' * 10}|")
    with Workers.of(None).start() as executor:
        for shape in [SHAPES[number] for number in chosen] or SHAPES:
            signals = [0, *executor.map(signal_for, repeat(shape), TRUE_SCORES)]
            batches = [range(start, min(start + 25, draws)) for start in range(0, draws, 25)]
            rates = np.vstack(list(executor.map(_many_draws, repeat(shape), batches, repeat(signals)))).mean(axis=0)
            covers = [f"{cover.min():.1%}, {cover.mean():.1%}" for cover in rates[:, 2:].T]
            cells = [shape, f"{rates[0, 0]:.1%}", *covers, *(f"{power:.0%}" for power in rates[1:, 0])]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


def permutations(draws: int = 1000) -> None:
    """A draw with a signal takes all its permutations, so there are a tenth as many."""
    print("| Corpus | p ≤ 0.05 with random labels | Power at 0.72 |\n|---|---|---|")
    with Workers.of(None).start() as executor:
        for shape in PERMUTED_SHAPES:
            false = executor.map(beats_all_permutations, repeat(shape), range(draws))
            signal = signal_for(shape, 0.72)
            found = executor.map(beats_all_permutations, repeat(shape), range(draws // 10), repeat(signal))
            print(f"| {shape} | {np.mean(list(false)):.1%} | {np.mean(list(found)):.0%} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["permutations"]:
        permutations(*map(int, sys.argv[2:]))
    elif sys.argv[1:2] in (["classes"], ["numbers"]):
        by_subject(sys.argv[1], *map(int, sys.argv[2:]))
    else:
        intervals(*map(int, sys.argv[1:]))
