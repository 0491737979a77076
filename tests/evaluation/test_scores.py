import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn import metrics

from benchmarks.false_verdicts import SKEWED, TWO, Shape, one_draw
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.calibration import fit_temperature
from cry_experiments.evaluation.intervals import SubjectCounts, difference_interval
from cry_experiments.evaluation.predictions import make_predictions_table
from cry_experiments.evaluation.scores import ClassificationScores

CLASSES = ["a", "b", "c"]


def predictions(labels, probabilities, subjects=None):
    subjects = np.arange(len(labels)).astype(str) if subjects is None else subjects
    clips = pd.DataFrame({"clip": "", "subject": subjects, "group": subjects, "label": np.array(CLASSES)[labels]})
    answers = pd.DataFrame(probabilities, columns=CLASSES)
    answers = answers.add_prefix("p_").assign(label=answers.idxmax(axis=1))
    return make_predictions_table(clips.assign(fold=1), "cv", answers, [f"p_{name}" for name in CLASSES])


def noisy(rows, seed=0, sharpness=1.0):
    """Labels of unequal frequency, and probabilities that are exactly right for equal frequencies at sharpness 1."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, rows, p=[0.7, 0.2, 0.1])
    return labels, softmax(sharpness * (np.eye(3)[labels] + rng.normal(size=(rows, 3))), axis=1)


def test_scores_are_those_of_scikit_learn():
    labels, probabilities = noisy(300)
    probabilities = probabilities.round(1)
    found, answers = ClassificationScores(predictions(labels, probabilities)).metrics(), probabilities.argmax(axis=1)
    expected = {
        "uar": metrics.balanced_accuracy_score(labels, answers),
        "accuracy": metrics.accuracy_score(labels, answers),
        "macro_f1": metrics.f1_score(labels, answers, average="macro"),
        "auc": metrics.roc_auc_score(np.eye(3)[labels], probabilities),
        "precision/b": metrics.precision_score(labels, answers, average=None)[1],
        "recall/c": metrics.recall_score(labels, answers, average=None)[2],
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_more_clips_of_the_same_subjects_do_not_narrow_the_interval():
    table = predictions(*noisy(60))
    assert ClassificationScores(pd.concat([table] * 20)).score == pytest.approx(ClassificationScores(table).score)


def test_the_interval_covers_the_truth_and_narrows_with_subjects():
    truth = ClassificationScores(predictions(*noisy(20_000))).score
    intervals = [ClassificationScores(predictions(*noisy(80, seed))).score for seed in range(60)]
    assert np.mean([low <= truth.value <= high for _, low, high in intervals]) >= 0.95
    assert truth.high - truth.low < 0.04


def test_answering_an_unscored_class_is_wrong_and_does_not_change_chance():
    scores = ClassificationScores(predictions([0, 0, 1, 1], np.eye(3)[[0, 2, 1, 1]]))
    assert (scores.score.value, scores.chance, scores.confusion.shape) == (0.75, 0.5, (2, 3))


@pytest.mark.parametrize("shape", [Shape(6, TWO), Shape(40, SKEWED)], ids=str)
@pytest.mark.slow
def test_random_labels_are_rarely_above_chance(shape):
    assert np.mean([one_draw(shape, seed)[0].above_chance for seed in range(40)]) <= 0.05


def test_the_same_corpora_look_above_chance_when_split_by_clip():
    shape = Shape(30, TWO, split="clip", features=99)
    assert np.mean([one_draw(shape, seed)[0].above_chance for seed in range(6)]) > 0.5


def test_a_single_answer_is_said():
    assessment = Assessment(predictions([0, 1, 2], np.eye(3)[[1, 1, 1]]), "subject")
    assert assessment.verdict == "chance"
    assert "single class for every subject: 'b'" in assessment.notes()[0]
    by_fold = predictions([0, 1, 0, 1], np.eye(3)[[1, 1, 2, 2]]).assign(fold=[1, 1, 2, 2])
    assert "'b' or 'c'" in Assessment(by_fold, "subject").notes()[0]


@pytest.mark.parametrize("sharpness", [0.2, 1, 5])
def test_the_temperature_undoes_too_much_or_too_little_confidence(sharpness):
    assert fit_temperature(predictions(*noisy(5000, sharpness=sharpness))) == pytest.approx(sharpness, rel=0.08)


def rivals(rng, subjects, skills):
    """Tallies of candidates that answer each subject's clips all rightly or all wrongly."""
    clips = np.eye(3)[np.arange(subjects) % 3] * rng.integers(1, 9, (subjects, 1))
    return [SubjectCounts(clips, clips * (rng.random((subjects, 1)) < skill)) for skill in skills]


@pytest.mark.parametrize("subjects", [9, 60])
def test_the_paired_interval_of_equally_good_runs_includes_zero(subjects):
    rng = np.random.default_rng(0)
    intervals = [difference_interval(*rivals(rng, subjects, [0.6, 0.6])) for _ in range(200)]
    assert np.mean([low <= 0 <= high for _, low, high in intervals]) >= 0.95
