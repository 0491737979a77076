"""Kernel ridge regression, against scikit-learn's refits."""

import numpy as np
import pandas as pd
import pytest
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline

from cry_experiments.common.progress import FitContext
from cry_experiments.data.rows import Rows
from cry_experiments.evaluation.task import task_from_labels
from cry_experiments.models import load_model
from cry_experiments.models.classic.kernel_ridge import ALPHAS, fit_ridge_by_group
from cry_experiments.training.fitting import fit_predictor
from tests.rows import blobs, fitted


@pytest.mark.parametrize("width", [5, 80])
def test_left_out_scores_and_the_penalty_are_those_of_refitting_without_each_group(width):
    rng = np.random.default_rng(0)
    features, groups, weights = (
        rng.normal(size=(60, width)) / width**0.5,
        rng.integers(7, size=60),
        rng.uniform(1, 3, 60),
    )
    targets = features[:, :2] * width**0.5 + rng.normal(size=(60, 2))
    refits = {
        alpha: cross_val_predict(
            Ridge(alpha), features, targets, groups=groups, cv=LeaveOneGroupOut(), params={"sample_weight": weights}
        )
        for alpha in ALPHAS
    }
    found = fit_ridge_by_group(features, targets, weights, groups)
    assert found.alpha == min(ALPHAS, key=lambda alpha: (weights @ (refits[alpha] - targets) ** 2).sum())
    np.testing.assert_allclose(found.left_out, refits[found.alpha], atol=1e-8)
    expected = Ridge(found.alpha).fit(features, targets, weights).predict(features)
    np.testing.assert_allclose(features @ found.coef + found.intercept, expected, atol=1e-8)


def test_a_regression_answers_as_scikit_learn_does():
    rng, events = np.random.default_rng(0), []
    features, unseen = rng.normal(size=(2, 80, 30)).astype("f")
    values = np.sin(features[:, 0]) + features[:, 1]
    task, model = task_from_labels(pd.Series(values)), load_model("kernel_ridge", {"scale": "none"})
    rows = task.rows(features.copy(), values, np.arange(80) // 4)
    predictor = fit_predictor(model, task, rows, FitContext(observer=events.append)).predictor
    kernel = Nystroem(gamma=0.5 / features.var(axis=0).sum(), n_components=80)
    expected = make_pipeline(kernel, Ridge(events[-1].metrics["alpha"])).fit(features, values).predict(unseen)
    np.testing.assert_allclose(predictor.answers(unseen, np.arange(80))["label"], expected, atol=2e-3)


def test_it_keeps_no_more_rows_than_it_is_allowed_and_still_learns():
    predictor, unseen = fitted(load_model("kernel_ridge", {"n_components": 60}), blobs(300)), blobs(300, seed=1)
    assert len(predictor.weights["rows"]) == 60
    assert (predictor.probabilities(unseen.features).argmax(axis=1) == unseen.labels).mean() > 0.9


@pytest.mark.parametrize("groups", [np.zeros(60), np.arange(60) % 3, np.where(np.arange(60) % 3, np.arange(60), 0)])
def test_a_class_that_one_subject_has_is_still_answered(groups):
    rows, unseen = blobs(60), blobs(300, seed=1)
    predictor = fitted(
        load_model("kernel_ridge", {}), Rows.of(rows.features, np.array(list("abc"))[rows.labels], groups)
    )
    answers = predictor.probabilities(unseen.features).argmax(axis=1)
    assert (answers[unseen.labels == 0] == 0).mean() > 0.7
