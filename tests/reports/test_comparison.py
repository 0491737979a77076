import numpy as np
import pandas as pd
import pytest

from cry_experiments.reports import comparison
from cry_experiments.reports.comparison import ScoredRun, compute_standings, describe_lead, render_comparison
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


def test_many_runs_are_all_on_the_leaderboard_and_share_out_their_columns():
    page = render_comparison("", "", [], [regression_run(f"run{noise}", noise) for noise in range(1, 8)], b"")
    assert all(f"<td>{rank}. run{rank}</td>" in page.partition("<h2>Scores")[0] for rank in range(1, 8))
    for noises in ("1</td><td>2</td><td>3", "4</td><td>5", "6</td><td>7"):
        assert f"<tr><td>noise</td><td>{noises}</td></tr>" in page


@pytest.mark.parametrize(
    ("noises", "sentence"),
    [
        ([1], ""),
        ([1, 5], "Its lead over every other run is beyond luck."),
        ([1, 1, 5], "Its lead over run1 may be luck."),
    ],
)
def test_the_headline_says_when_a_lead_may_be_luck(noises, sentence):
    runs = [regression_run(f"run{rank}", noise) for rank, noise in enumerate(noises)]
    assert describe_lead(compute_standings([run.run.name for run in runs], [run.counts for run in runs])) == sentence
