import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss

from cry_experiments.evaluation.risks import Risks, calibration_line, net_benefit, reweight_classes


def predictions_of(outcomes, risks):
    labels = np.where(outcomes, "ill", "well")
    table = pd.DataFrame({"label": labels, "p_ill": risks, "p_well": 1 - np.array(risks), "fold": None})
    return table.assign(group=table.index.astype(str))


def test_calibration_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, 400)
    outcomes = rng.random(400) < expit(0.5 * logits - 1)
    risks = Risks(predictions_of(outcomes, expit(logits)), "ill")

    reference = LogisticRegression(C=np.inf, tol=1e-10).fit(logits[:, None], outcomes)
    assert risks.slope.value == pytest.approx(reference.coef_[0, 0], abs=1e-6)
    assert risks.slope.low < 0.5 < risks.slope.high < 1
    assert expit(logits + risks.intercept.value).sum() == pytest.approx(outcomes.sum())
    assert risks.intercept.high < 0
    assert risks.brier_score.value == pytest.approx(brier_score_loss(outcomes, expit(logits)))


def test_calibration_of_a_worked_example():
    # Of ten at a risk of 0.1, two are ill. Of ten at 0.9, eight are.
    risks = Risks(predictions_of([1] * 2 + [0] * 8 + [1] * 8 + [0] * 2, [0.1] * 10 + [0.9] * 10), "ill")
    assert risks.slope.value == pytest.approx(logit(0.8) / logit(0.9))
    assert risks.intercept.value == pytest.approx(0, abs=1e-9)
    assert risks.brier_score.value == pytest.approx(0.2 * 0.81 + 0.8 * 0.01)


def test_risks_that_part_the_outcomes_have_no_slope():
    risks = Risks(predictions_of([0, 0, 1, 1], [0, 0.2, 0.7, 1]), "ill")
    assert np.isnan(risks.slope.value)
    assert np.isfinite(risks.intercept.value)


def test_net_benefit_of_a_worked_example():
    risks = Risks(predictions_of([1, 1, 1, 0, 0, 0, 0, 0, 0, 0], [0.9, 0.5, 0.1, 0.6, 0.3, 0.2, *[0.05] * 4]), "ill")
    thresholds = np.array([0.2, 0.5])
    assert risks.net_benefit(thresholds, 0.3) == pytest.approx([2 / 10 - 3 / 10 / 4, 2 / 10 - 1 / 10])
    assert net_benefit(1, 1, thresholds, 0.3) == pytest.approx([0.3 - 0.7 / 4, 0.3 - 0.7])


def test_even_odds_become_the_prevalence():
    shifted = reweight_classes(predictions_of([1, 0], [0.5, 0.9]), pd.Series({"ill": 0.1, "well": 0.9}))
    assert shifted["p_ill"].tolist() == pytest.approx([0.1, 0.5])


def test_a_regression_has_a_slope_and_a_mean_difference():
    answers = np.arange(10.0)
    table = pd.DataFrame({"label": 2 * answers, "predicted": answers, "group": answers, "fold": None})
    assert [estimate.value for estimate in calibration_line(table)] == pytest.approx([2, 4.5])
