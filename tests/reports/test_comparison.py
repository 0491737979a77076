import numpy as np
import pandas as pd

from cry_experiments.reports import comparison
from cry_experiments.reports.comparison import ScoredRun, render_comparison
from cry_experiments.reports.run_record import RunRecord, RunTags


class Regression(RunRecord):
    """A run that logged only its predictions."""

    tuning = None

    def artifact(self, name):
        return None

    def curves(self, names):
        return pd.DataFrame()

    @property
    def predictions(self):
        labels, subjects = np.linspace(0, 10, 60), [f"s{row % 12}" for row in range(60)]
        predicted = labels + np.random.default_rng(0).normal(scale=float(self.params["noise"]), size=60)
        columns = {"subject": subjects, "group": subjects, "part": "cv", "fold": 1, "baseline": 5.0}
        return pd.DataFrame({"label": labels, "predicted": predicted, **columns})


def regression_run(name, noise):
    run = Regression("", name, 0, "FINISHED", RunTags(), {"noise": str(noise), "seed": "0"}, {"fit_seconds": 1})
    return ScoredRun(run, run.assessment_alone, run.cv_scores, run.cv_scores.counts)


def test_runs_of_one_name_without_classes_or_losses_each_keep_their_column(monkeypatch):
    monkeypatch.setattr(comparison, "MAX_RUNS_DRAWN", 2)
    page = render_comparison("", "", [], [regression_run("<same>", noise) for noise in (1, 2, 3)], b"")
    assert "<td>noise</td><td>1</td><td>2</td><td>3</td>" in page
    assert page.count('alt="Answers against labels"') == 2
    assert all(text in page for text in ("Only the best 2 of 3 runs", "2. &lt;same&gt;", "No loss was logged"))
    assert not any(text in page for text in ("<same>", "Class weights", "seed"))
