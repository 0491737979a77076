import numpy as np
import pytest

from benchmarks.linear_svc import Problem
from cry_experiments.common.progress import FitContext
from cry_experiments.data.rows import Rows
from cry_experiments.models import load_model
from cry_experiments.models.base import TrainingData


def correlated(rows, width, classes):
    rng = np.random.default_rng(0)
    labels = np.minimum(rng.geometric(0.5, rows) - 1, classes - 1)
    causes = rng.normal(size=(rows, 6)) + np.eye(6)[labels]
    return (causes @ rng.normal(size=(6, width)) + rng.normal(size=(rows, width))).astype("f"), labels


def fit(settings, start=None):
    features, labels = correlated(300, 150, 4)
    data, events = TrainingData(Rows(features, labels, np.arange(300), tuple("abcd")), None, np.ones(4)), []
    return load_model("linear_svc", settings).fit(data, FitContext(observer=events.append), start), events


@pytest.mark.parametrize("strength", [1e-4, 1e-2, 1])
@pytest.mark.parametrize("balanced", [False, True])
@pytest.mark.parametrize("shape", [(400, 30, 2), (300, 150, 4), (60, 500, 3), (50, 1, 3)], ids=str)
def test_it_reaches_the_solution_of_linear_svc(shape, balanced, strength):
    features, labels = correlated(*shape)
    counts = np.bincount(labels)
    problem = Problem(features, labels, counts.mean() / counts if balanced else np.ones(len(counts)), strength)
    ours, stock = problem.ours(), problem.stock(dual=False, tol=1e-8, max_iter=10_000)
    assert problem.objective(ours) == pytest.approx(problem.objective(stock), rel=1e-3)
    ours, stock = (features @ weights[:, :-1].T + weights[:, -1] > 0 for weights in (ours, stock))
    assert (ours == stock).mean() > 0.97


def test_it_reports_its_loss_by_iteration_and_at_last_whether_it_has_converged():
    _, (*earlier, last) = fit({})
    assert [event.number for event in earlier] == list(range(1, last.number))
    assert last.metrics["train_loss"] < earlier[0].metrics["train_loss"]
    assert (last.of, last.metrics["iterations"], last.metrics["converged"]) == (last.number, last.number, 1)
    _, events = fit({"max_iter": 3})
    assert (len(events), events[-1].metrics["converged"]) == (3, 0)


def test_both_solvers_report_the_same_loss():
    ours, liblinear = (fit({"solver": solver})[1][-1].metrics["train_loss"] for solver in ("lbfgs", "liblinear"))
    assert ours == pytest.approx(liblinear, rel=0.02)


def test_a_start_saves_iterations():
    near, _ = fit({"C": 0.9})
    assert len(fit({"C": 1}, near)[1]) < 0.7 * len(fit({"C": 1})[1])
