import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.svm import LinearSVC

from benchmarks.linear_svc import objective
from cry_experiments.models.classic._squared_hinge import SquaredHingeSVC


def correlated(rows, width, classes):
    rng = np.random.default_rng(0)
    labels = np.minimum(rng.geometric(0.5, rows) - 1, classes - 1)
    causes = rng.normal(size=(rows, 6)) + np.eye(6)[labels]
    return (causes @ rng.normal(size=(6, width)) + rng.normal(size=(rows, width))).astype("f"), labels


@pytest.mark.parametrize("strength", [1e-4, 1e-2, 1])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("shape", [(400, 30, 2), (300, 150, 4), (60, 500, 3), (50, 1, 3)], ids=str)
def test_it_reaches_the_solution_of_linear_svc(shape, class_weight, strength):
    features, labels = correlated(*shape)
    ours = SquaredHingeSVC(strength, class_weight).fit(features, labels)
    stock = LinearSVC(C=strength, class_weight=class_weight, dual=False, tol=1e-8, max_iter=10_000).fit(
        features, labels
    )
    assert ours.converged_
    assert objective(ours, features, labels) == pytest.approx(objective(stock, features, labels), rel=1e-3)
    assert (ours.predict(features) == stock.predict(features)).mean() > 0.97


def test_it_says_when_it_has_not_converged_and_a_start_saves_iterations():
    features, labels = correlated(300, 150, 4)
    assert not SquaredHingeSVC(max_iter=3).fit(features, labels).converged_
    near = SquaredHingeSVC(C=0.9).fit(features, labels)
    warm = SquaredHingeSVC().fit(features, labels, np.column_stack([near.coef_, near.intercept_]))
    assert warm.n_iter_ < 0.7 * SquaredHingeSVC().fit(features, labels).n_iter_


def test_it_is_a_scikit_learn_estimator():
    features, labels = correlated(300, 20, 3)
    names = np.array(["x", "y", "z"])[labels]
    assert cross_val_score(clone(SquaredHingeSVC(C=0.1)), features, names).mean() > 0.6
