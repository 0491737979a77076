import json
import re
from importlib.metadata import version
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import cry_experiments as cry
from cry_experiments.reports.risks import RiskReport
from feature_store.errors import InputError
from tests.support import artifact, manifest_of, run_cry

pytestmark = pytest.mark.slow
QUICK = {"features": "egemaps", "folds": 3, "jobs": 1}


@pytest.fixture(scope="module")
def manifest(cries, tmp_path_factory):
    def with_sex(table):
        return table.assign(Sex=np.where(table["subject"].str[-1].astype(int) % 2, "f", "m"))

    return manifest_of(cries, tmp_path_factory.mktemp("report") / "ward.csv", with_sex)


@pytest.fixture(scope="module")
def screened(manifest):
    return cry.train("linear_svc", data=manifest, positive="pain", sensitivity=0.9, experiment="report", **QUICK)


def test_a_run_logs_its_subjects_errors_and_cues(screened, client):
    held_out = screened.report.assessment.headline.predictions
    subjects, errors, cues = (
        pd.read_csv(artifact(client, screened.run_id, f"{name}.csv")) for name in ("subjects", "errors", "cues")
    )
    assert set(subjects["subject"]) == set(held_out["subject"])
    assert set(errors["clip"]) == set(held_out["clip"][held_out["label"] != held_out["predicted"]])
    assert len(cues) == 3 * 88
    page = artifact(client, screened.run_id, "report.html").read_text("utf-8")
    assert {"Screening for pain", "By subject", "How the cries differ"} <= set(re.findall("<h2>(.*)</h2>", page))


def test_the_files_for_a_paper_follow_from_the_run(screened, tmp_path):
    report = cry.report(screened.run_id[:4], by="sex", prevalence=0.05, out=tmp_path)
    assert report.metrics["cv_uar_low"] == screened.metrics["cv_uar_low"]
    assert report.subgroups["Clips"].sum() == 102
    found, cleared, ppv = pd.read_csv(tmp_path / "screening.csv")["Value"][:3]
    assert found == pytest.approx(screened.metrics["cv_sensitivity"])
    assert ppv == pytest.approx(0.05 * found / (0.05 * found + 0.95 * (1 - cleared)))
    assert {path.stem for path in tmp_path.glob("*.csv")} ^ {path.stem for path in tmp_path.glob("*.tex")} == {
        "risks",
        "report",
    }
    assert "Sensitivity for pain" in ElementTree.parse(tmp_path / "roc.svg").getroot().itertext()
    methods = (tmp_path / "methods.md").read_text("utf-8")
    for words in ("102 clips from 18 subjects", "3-fold", "sensitivity of 0.9", "- Eyben, F.", version("opensmile")):
        assert words in methods
    assert "Optuna" not in methods
    with pytest.raises(InputError, match="The threshold is for 'pain'"):
        cry.report(screened.run_id, positive="hunger")


def test_only_force_replaces_files_and_only_those_of_a_report(screened, tmp_path):
    cry.report(screened.run_id, by="sex", out=tmp_path)
    for name in ("methods.md", "notes.csv"):
        (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="--force"):
        cry.report(screened.run_id, out=tmp_path)
    assert (tmp_path / "methods.md").read_text() == "mine"
    written = cry.report(screened.run_id, out=tmp_path, force=True).files
    assert set(tmp_path.glob("[a-z]*")) == {*written, tmp_path / "notes.csv"}
    assert not (tmp_path / "subgroups.svg").exists()
    with pytest.raises(InputError, match="takes a folder"):
        cry.report(screened.run_id, out=tmp_path / "notes.csv")


def test_the_command_prints_json(screened):
    printed = json.loads(run_cry("report", screened.run_id, "--by", "SEX", "--json").stdout)
    assert [row["Subgroup"] for row in printed["subgroups"]] == ["f", "m"]
    assert len(printed["subjects"]) == 18


def test_a_sweep_is_reported_by_its_winner_with_its_correction(manifest, experiment, tmp_path):
    sweep = cry.sweep("linear_svc", data=manifest, trials=3, experiment=experiment, **QUICK)
    report = cry.report(sweep.run_id, positive="PAIN", out=tmp_path)
    assert report.run_id == sweep.best_run_id
    assert report.metrics["corrected_uar_low"] == pytest.approx(sweep.metrics["corrected_uar_low"])
    assert report.metrics["cv_sensitivity"] == sweep.metrics["cv_recall/pain"]
    assert re.search(r"best of 3 trials of .*\bC\b.*- Tsamardinos", (tmp_path / "methods.md").read_text("utf-8"), re.S)


def test_an_evaluation_is_reported(screened, cueless_cries, tmp_path):
    run = cry.evaluate(screened.model_uri, data=cueless_cries, distinct_subjects=True, jobs=1)
    assert cry.report(run.run_id, positive="pain", out=tmp_path).metrics["test_uar"] == run.metrics["test_uar"]
    methods = (tmp_path / "methods.md").read_text("utf-8")
    assert screened.model_uri in methods
    assert "cross-validat" not in methods
    assert "shares in the model's training data" in methods


def test_an_evaluations_intercept_shows_that_the_class_is_rarer_there():
    rng = np.random.default_rng(0)

    def cohort(name, ill, healthy):
        is_ill = np.arange(ill + healthy) < ill
        table = pd.DataFrame(rng.normal(size=(len(is_ill), 2)) + is_ill[:, None]).add_prefix("measure_")
        return table.assign(subject=name + table.index.astype(str), label=np.where(is_ill, "ill", "healthy"))

    run = cry.train("logistic", data=cohort("a", 40, 40), distinct_subjects=True, folds=2, jobs=1)
    evaluation = cry.evaluate(run.model_uri, data=cohort("b", 20, 180), distinct_subjects=True, jobs=1)
    calibration = RiskReport(evaluation.report.assessment, is_balanced=True).calibration_table()
    intercept = calibration.set_index(["Class", "Model"])["Intercept"]["ill", "Sound"]
    assert intercept.value == pytest.approx(np.log(20 / 180), abs=0.5)


def test_a_numeric_target_has_its_largest_errors_and_subgroups(tmp_path):
    rng, subjects = np.random.default_rng(0), np.repeat(np.arange(30), 3)
    measure = rng.normal(size=90)
    table = pd.DataFrame({"subject": subjects, "age": subjects + 1, "measure": measure})
    table["label"] = 3 * measure + rng.normal(size=90) + 20 * (subjects == 7)
    run = cry.train("linear_svc", data=table, jobs=1)
    report = cry.report(run.run_id, by="age", out=tmp_path)
    assert report.subjects["subject"][0] == "7"
    assert list(pd.read_csv(tmp_path / "errors.csv")["subject"][:3]) == [7, 7, 7]
    assert list(report.subgroups["Subgroup"]) == ["1 to 10", "11 to 20", "21 to 30"]
    assert report.subgroups["Mean error"].idxmax() == 0
    with pytest.raises(InputError, match="this label is a number"):
        cry.report(run.run_id, positive="7")
