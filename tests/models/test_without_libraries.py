"""What is computed in NumPy to save an import, against the library that it stands in for."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_curve

from cry_experiments.evaluation.scores import ClassificationScores
from cry_experiments.models import load_model
from cry_experiments.models.base import save_arrays
from cry_experiments.models.linear_solvers import fit_ridge


def untrained(model, width):
    network = model.build(width, 3).eval()
    return network, {name: value.numpy() for name, value in network.state_dict().items()}


@pytest.mark.parametrize("width", [5, 90], ids=["tall", "wide"])
def test_ridge_is_that_of_scikit_learn(width):
    rng = np.random.default_rng(0)
    features, targets, weights = 3 + rng.normal(size=(40, width)), rng.normal(size=(40, 2)), rng.uniform(size=40)
    stock = Ridge(2.5).fit(features, targets, weights)
    coef, intercept = fit_ridge(features, targets, 2.5, weights)
    np.testing.assert_allclose(coef.T, stock.coef_)
    np.testing.assert_allclose(intercept, stock.intercept_)


def test_the_roc_curve_is_that_of_scikit_learn_even_with_ties():
    rng = np.random.default_rng(0)
    labels, chance = rng.choice(["a", "b"], 60), rng.uniform(size=60).round(1)
    table = pd.DataFrame({"label": labels, "predicted": labels, "p_a": chance, "p_b": 1 - chance})
    expected = roc_curve(labels == "a", chance, drop_intermediate=False)[:2]
    np.testing.assert_allclose(ClassificationScores(table).roc("a"), expected)


@pytest.mark.parametrize("hidden", ["7", "9,8,7,6"])
def test_an_mlp_predicts_what_its_torch_network_does(hidden):
    model, features = load_model("mlp", {"hidden": hidden}), torch.randn(20, 12)
    network, weights = untrained(model, 12)
    np.testing.assert_allclose(model.logits(weights, features.numpy()), network(features).detach(), atol=1e-6)


def test_predicting_imports_neither_torch_nor_scikit_learn(tmp_path):
    for name in ("tabnet", "mlp"):
        save_arrays(untrained(load_model(name, {}), 12)[1], tmp_path / name / "weights.safetensors")
    script = """
import pathlib, sys, numpy, cry_experiments.pipeline.storage, cry_experiments.training.checks
from cry_experiments.models import load_model
load_model("linear_svc", {}), load_model("ivector", {})
for folder in pathlib.Path(sys.argv[1]).iterdir():
    model = load_model(folder.name, {})
    assert model.logits(model.load_weights(folder), numpy.ones((2, 12), "f")).shape == (2, 3)
print(*sys.modules)
"""
    imported = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True).split()
    assert not {"torch", "sklearn", "scipy.stats"} & set(imported)
