"""Cover near a perfect score, and with whole sites held out."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

from benchmarks.false_verdicts import LIKE_PAIN, LOPSIDED_SITES, TWO, Shape, one_draw, random_corpus
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.intervals import SubjectCounts, difference_interval
from cry_experiments.evaluation.scores import ClassificationScores, RegressionScores
from cry_experiments.evaluation.screening import ScreeningScores, roc_band
from cry_experiments.reports.curve import CurvePoint, CurveReport
from cry_experiments.reports.subgroups import subgroup_table


def answered(is_pain, p_pain, subjects=None, **columns):
    """A test part. Without `subjects`, each clip is another's."""
    subjects = np.arange(len(is_pain)) if subjects is None else subjects
    table = pd.DataFrame({"subject": subjects.astype(str), "group": subjects, "part": "test", "fold": np.nan})
    return table.assign(
        label=np.where(is_pain, "pain", "bath"),
        predicted=np.where(p_pain > 0.5, "pain", "bath"),
        p_bath=1 - p_pain,
        p_pain=p_pain,
        **columns,
    )


def test_a_perfect_score_counts_each_subject_once_wherever_it_is_shown():
    is_pain = np.arange(22) % 2 == 0
    table = answered(is_pain, 0.1 + 0.8 * is_pain, **{"metadata/sex": "f"})
    scores = ClassificationScores(table)
    screening = ScreeningScores(scores, "pain")
    of_22, of_11 = (stats.binomtest(size, size).proportion_ci(method="wilson").low for size in (22, 11))
    subgroup = subgroup_table(Assessment(table, "subject"), ["sex"])["UAR"][0]
    for estimate in (scores.score, scores.auc(["pain"]), subgroup):
        assert of_22 - 0.05 < estimate.low < of_22
    for estimate in (screening.sensitivity, screening.specificity, screening.positive_predictive_value):
        assert of_11 - 0.1 < estimate.low < of_11
    assert roc_band(screening)["low"].max() < of_11
    assert ClassificationScores(pd.concat([table] * 20)).score == pytest.approx(scores.score)


@pytest.mark.parametrize("subjects", [8, 11, 22, 60, 200])
def test_the_exact_cover_of_a_share_is_93_percent_up_to_a_true_score_of_099(subjects):
    clips, right = np.ones((subjects, 1)), np.arange(subjects + 1)
    intervals = [SubjectCounts(clips, clips * (clips.cumsum(axis=0) <= hits), False).interval() for hits in right]
    _, lows, highs = np.transpose(intervals)
    for truth in np.linspace(0.55, 0.99, 45):
        assert stats.binom.pmf(right, subjects, truth)[(lows <= truth) & (truth <= highs)].sum() >= 0.93


def test_many_right_clips_do_not_hide_that_a_rare_subject_is_all_wrong():
    rng, clips = np.random.default_rng(0), np.full((22, 2), 8)
    draws = [rng.binomial(clips, 0.99) * (rng.random((22, 1)) > 0.03) for _ in range(400)]
    intervals = [SubjectCounts(clips, hits, False).interval() for hits in draws]
    assert np.mean([low <= 0.99 * 0.97 <= high for _, low, high in intervals]) >= 0.93


def test_auc_predictive_values_and_the_band_cover_a_nearly_perfect_model():
    rng, is_pain, distance = np.random.default_rng(0), np.arange(22) % 2 == 0, 3.3
    covered = []
    for _ in range(30):
        scores = ClassificationScores(answered(is_pain, expit(distance * (is_pain - 0.5) + rng.normal(size=22))))
        screening = ScreeningScores(scores, "pain")
        estimates = [scores.auc(["pain"]), screening.positive_predictive_value, roc_band(screening).iloc[10, :3]]
        truths = stats.norm.cdf([distance / 2**0.5, distance / 2, distance + stats.norm.ppf(0.1)])
        covered.append([low <= truth <= high for (_, low, high), truth in zip(estimates, truths, strict=True)])
    assert np.mean(covered, axis=0).min() >= 0.93


@pytest.mark.slow
def test_a_corpus_like_pain_usually_clears_chance_at_a_true_072():
    outcomes = pd.DataFrame([one_draw(LIKE_PAIN, seed, [1.08])[0] for seed in range(200)])
    assert outcomes["true_uar"].mean() == pytest.approx(0.72, abs=0.01)
    assert outcomes["above_chance"].mean() > 0.5


@pytest.mark.parametrize("shape", [LOPSIDED_SITES, Shape(120, (0.8, 0.2), sites=6, site_share=1)], ids=str)
def test_sites_that_lean_to_a_class_and_sound_different_are_not_above_chance(shape):
    assert np.mean([one_draw(shape, seed)[0].above_chance for seed in range(40)]) <= 0.025


def test_sites_with_both_classes_keep_their_subjects_and_their_power():
    shape = Shape(60, TWO, sites=3, site_share=0.2)
    assert random_corpus(shape, np.random.default_rng(0))[0].clips["group"].nunique() == 60
    assert random_corpus(LOPSIDED_SITES, np.random.default_rng(0))[0].clips["group"].nunique() == 6
    assert np.mean([one_draw(shape, seed, [2.5])[0].above_chance for seed in range(10)]) >= 0.8


def test_every_interval_is_wider_where_errors_go_by_site():
    rng, site, is_pain = np.random.default_rng(0), np.arange(120) // 20, np.arange(120) % 2 == 0
    skill, numbers = np.where(site < 2, -1, 3), rng.normal(size=120)
    table = answered(is_pain, expit(skill * (is_pain - 0.5) + 0.3 * rng.normal(size=120)), outer_group=site)

    def widths(rows):
        scores = ClassificationScores(rows)
        guesses = ClassificationScores(rows.assign(predicted="pain"))
        regression = RegressionScores(rows.assign(label=numbers, predicted=numbers + 0.1 + (site < 2), baseline=0.0))
        estimates = [
            *(scores.score, scores.recall("pain"), scores.auc(["pain"]), regression.score, regression.mae),
            difference_interval(scores.counts, guesses.counts),
            roc_band(ScreeningScores(scores, "pain")).iloc[50, :3],
        ]
        return np.array([high - low for _, low, high in estimates])

    assert (widths(table) > 2 * widths(table.drop(columns="outer_group"))).all()


@pytest.mark.parametrize("numeric", [False, True])
def test_the_subjects_needed_give_the_width_that_is_aimed_for(numeric):
    def report(subjects, seed=0):
        rng, subject = np.random.default_rng(seed), np.repeat(np.arange(subjects), 8)
        is_pain, noise = np.arange(len(subject)) % 2 == 0, rng.normal(size=len(subject))
        table = answered(is_pain, expit((1 + rng.normal(size=subjects)[subject]) * (2 * is_pain - 1) + noise), subject)
        if numeric:
            table = table.assign(label=noise, predicted=noise + 0.6 * rng.normal(size=len(noise)), baseline=0.0)
        return CurveReport("", [CurvePoint(subjects, len(table), [Assessment(table, "subject")])], "subject", 0.1)

    needed = round(np.median([report(8, seed).needed for seed in range(30)]))
    assert np.mean([report(needed, seed).width for seed in range(5)]) == pytest.approx(0.1, rel=0.12)
