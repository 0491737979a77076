"""A result is described once, and each renderer reads that description."""

from types import SimpleNamespace

import pytest

from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.correction import Correction
from cry_experiments.evaluation.intervals import Estimate
from cry_experiments.evaluation.scores import ClassificationScores, Metric
from cry_experiments.reports.description import score_table
from cry_experiments.reports.model_card import render_model_card, without_usage
from cry_experiments.reports.pages import as_csv
from cry_experiments.reports.pairs import fit_columns
from cry_experiments.reports.run import Report
from cry_experiments.reports.run_record import RunTags
from cry_experiments.reports.terminal import summary_html
from tests.reports.test_findings import predictions

RUN = SimpleNamespace(
    tags=RunTags(), params={"features": "mfcc"}, is_augmented=False, takes_audio=True, operating_point=None
)


@pytest.fixture
def assessment():
    table = predictions().drop(columns="positive")
    return Assessment(table.assign(part="cv", fold=table["group"] % 3), "subject", Correction(0, 1))


def test_a_metric_that_is_named_once_is_logged_and_shown_everywhere(assessment, monkeypatch):
    built_in = ClassificationScores.reported.func
    kappa = Metric("kappa", "Kappa", Estimate(0.987, 0.9, 1))
    monkeypatch.setattr(ClassificationScores, "reported", property(lambda scores: [*built_in(scores), kappa]))
    assert assessment.metrics().items() >= {"cv_kappa": 0.987, "cv_kappa_low": 0.9, "cv_kappa_high": 1}.items()
    assert fit_columns(assessment, seconds=1)["Kappa"] == 0.987

    report = Report("m", "c", assessment, [], "")
    paper_table = as_csv(score_table(assessment, held_out_only=True))
    for text in (summary_html(report.summary()), report.html(), render_model_card(RUN, assessment, 1), paper_table):
        assert "Kappa" in text
        assert "0.987" in text


def test_a_stored_card_without_its_examples_is_the_card_that_never_had_any(assessment):
    stored = render_model_card(RUN, assessment, 1, "models:/ward/1")
    assert "models:/ward/1" in stored
    assert without_usage(stored) == render_model_card(RUN, assessment, 1)
