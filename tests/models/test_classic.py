"""The classic classifiers against scikit-learn's own answers, and the pattern network."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import check_grad, rosen, rosen_der
from sklearn.datasets import load_iris
from sklearn.ensemble import BaggingClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

import cry_experiments as cry
from cry_experiments.common.progress import FitContext
from cry_experiments.data.rows import Rows
from cry_experiments.evaluation.scores import ClassificationScores
from cry_experiments.models import load_model
from cry_experiments.models.classic import _estimators
from cry_experiments.models.neural.patternnet import error_and_gradient, scaled_conjugate_gradient
from cry_experiments.pipeline.predictor import Predictor
from feature_store.runtime import user_code
from tests.rows import blobs, fitted
from tests.support import artifact

TREE = {"criterion": "entropy", "min_samples_leaf": 2, "random_state": 0}


def overlapping(rows, seed):
    rng, labels = np.random.default_rng(seed), np.arange(rows) % 3
    return Rows.of((rng.normal(size=(rows, 16)) + np.eye(16)[labels]).astype("f"), labels.astype(str), np.arange(rows))


@pytest.mark.parametrize(
    ("name", "estimator", "temperature"),
    [
        ("knn", KNeighborsClassifier(7), 1),
        ("naive_bayes", GaussianNB(var_smoothing=0.01), 16**-0.5),
        ("tree", DecisionTreeClassifier(ccp_alpha=0.02, **TREE), 1),
        (
            "random_subspace",
            BaggingClassifier(DecisionTreeClassifier(**TREE), 50, max_features=8, bootstrap=False, random_state=0),
            1,
        ),
    ],
)
def test_stored_arrays_answer_as_the_estimator_does(name, estimator, temperature):
    rows, unseen = overlapping(150, 0), overlapping(90, 1).features
    predictor = replace(fitted(load_model(name, {"scale": "none"}), rows), temperature=temperature)
    expected = estimator.fit(rows.features, rows.labels).predict_proba(unseen)
    np.testing.assert_allclose(predictor.probabilities(unseen), expected, atol=3e-3)


def test_pruning_makes_a_smaller_tree():
    nodes = [
        len(fitted(load_model("tree", settings), overlapping(300, 0)).weights["left"])
        for settings in ({}, {"ccp_alpha": 0})
    ]
    assert 1 < nodes[0] < 0.7 * nodes[1]


def test_scaled_conjugate_gradient_only_descends_and_ends_at_the_minimum():
    points, errors = zip(
        *islice(scaled_conjugate_gradient(lambda x: (rosen(x), rosen_der(x)), np.array([-1.2, 1, 0.5])), 2000),
        strict=True,
    )
    assert len(points) < 2000
    assert (np.diff(errors) <= 0).all()
    np.testing.assert_allclose(points[-1], 1, atol=1e-6)


def test_the_gradient_of_the_pattern_network_is_that_of_its_error():
    rows = overlapping(20, 0)

    def objective(point):
        layers = [point[:68].reshape(17, 4), point[68:78].reshape(5, 2), point[78:].reshape(3, 3)]
        return error_and_gradient(layers, rows, np.array([0.5, 1, 2]))

    point = np.random.default_rng(0).normal(scale=0.3, size=87)
    assert check_grad(lambda x: objective(x)[0], lambda x: objective(x)[1], point) < 1e-6


def test_the_pattern_network_stops_on_validation_failures_and_keeps_its_best_epoch():
    epochs, rows = [], overlapping(200, 0)
    predictor = fitted(load_model("patternnet", {"patience": 6}), rows, FitContext(observer=epochs.append))
    best = int(np.argmin([epoch.metrics["val_loss"] for epoch in epochs])) + 1
    assert (len(epochs), epochs[-1].metrics["best_epoch"]) == (best + 6, best)
    np.testing.assert_equal(predictor.weights, fitted(load_model("patternnet", {"epochs": best}), rows).weights)


def test_the_four_rates_are_those_of_the_course_texts_example():
    pairs = [("a", "a")] * 383 + [("b", "a")] * 7 + [("a", "b")] * 6 + [("b", "b")] * (3823 - 396)
    rates = ClassificationScores(pd.DataFrame(pairs, columns=["label", "predicted"]).assign(p_a=0, p_b=0)).rates
    assert list((100 * rates.loc["a"]).round(2)) == [98.21, 1.79, 99.83, 0.17]


def test_the_iris_preset_reaches_94_percent_and_reports_every_part(tmp_path, client):
    load_iris(as_frame=True).frame.to_csv(tmp_path / "iris.csv", index=False)
    run = cry.train("patternnet", data=tmp_path / "iris.csv", preset="iris", split="clip", jobs=1)
    assert run.metrics["cv_accuracy"] >= 0.94
    tables = run.report.confusion_tables()
    clips = {title: counts["Clips"].iloc[-2] for title, (counts, _) in tables.items()}
    assert clips["Training rows"] + clips["Validation rows"] == clips["All rows, by the final fit"] == 150
    assert tables["Cross-validation"][0].iloc[-1, -1] == f"{run.metrics['cv_accuracy']:.2%} right"
    assert artifact(client, run.run_id, "report.html").read_text(encoding="utf-8").count("false omission rate") == 4


@pytest.mark.corpora
def test_the_digits_preset_reaches_the_published_accuracy(corpora):
    run = cry.train("patternnet", data=corpora / "optdigits.csv", preset="digits", folds=1, jobs=1)
    assert run.metrics["test_accuracy"] >= 0.941


def test_a_gaussian_kernel_on_long_rows_is_libsvms_and_opens_in_a_new_process(tmp_path, monkeypatch):
    rows, model = blobs(60, width=1200), load_model("rbf_svc", {})
    predictor = fitted(model, rows)
    predictor.save(tmp_path)
    monkeypatch.setattr(user_code, "GIVEN", {})
    stored = Predictor.load(tmp_path, model, predictor.task)
    monkeypatch.setattr(_estimators, "_MANY_FEATURES", 2000)
    expected = fitted(model, rows).probabilities(rows.features)
    np.testing.assert_allclose(stored.probabilities(rows.features), expected, atol=1e-3)
