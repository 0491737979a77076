import numpy as np
import pandas as pd
import pytest

from cry_experiments.reports.sweep_plots import plot_setting_importances
from cry_experiments.tuning.importance import compute_importances, describe_importances

MARGIN = 0.05


def describe(settings, scores):
    return describe_importances(compute_importances(pd.DataFrame(settings), pd.Series(scores), MARGIN), len(scores))


@pytest.mark.parametrize(
    ("values", "scores", "sentence"),
    [
        ([0.01, 0.1, 1], [0.70, 0.71, 0.72], "No setting clearly mattered in 3 trials."),
        ([0.01, 0.1, 1], [0.7, 0.7, 0.7], "No setting clearly mattered in 3 trials."),
        ([1], [0.7], "No setting clearly mattered in 1 trial."),
        ([0.01, 0.1, 1], [0.5, 0.7, 0.7], "What mattered: C of 0.01 or less scored 0.20 lower."),
        (["auto", 0.1, 1], [0.7, 0.4, 0.4], "What mattered: C other than auto scored 0.30 lower."),
        ([True, False], [0.7, 0.4], "What mattered: C of False scored 0.30 lower."),
    ],
)
def test_a_single_setting_matters_only_if_it_moves_the_score(values, scores, sentence):
    assert describe({"C": values}, scores) == sentence


def test_a_setting_gets_no_credit_for_going_with_one_that_matters():
    rng = np.random.default_rng(0)
    depth = np.arange(30)
    settings = {"width": depth + rng.normal(0, 4, 30), "depth": depth, "loss": ["focal", "plain"] * 15}
    scores = 0.7 - 0.3 * (depth >= 20) - 0.1 * (depth % 2) + rng.normal(0, 0.005, 30)
    expected = "What mattered: depth of 20 or more scored 0.30 lower; loss of plain scored 0.10 lower."
    assert describe(settings, scores) == expected


def test_scores_that_scatter_by_luck_are_seldom_put_down_to_a_setting():
    rng = np.random.default_rng(0)
    sentences = [describe(rng.random((20, 4)), rng.normal(0.6, 0.1, 20)) for _ in range(60)]
    assert sum(sentence.startswith("What mattered") for sentence in sentences) <= 3


def test_a_sweep_without_importances_still_has_its_plot():
    assert plot_setting_importances([], "cv_uar").startswith(b"\x89PNG")
