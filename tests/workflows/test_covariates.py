import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import brier_score_loss, roc_auc_score

import cry_experiments as cry
from benchmarks.added_value import Design, draw_corpus, measure_gain
from cry_experiments.config import Config
from cry_experiments.data.covariates import parse_covariates
from cry_experiments.data.metadata import select_shareable_metadata
from cry_experiments.data.participants import count_flow
from cry_experiments.reports.latex import as_latex
from cry_experiments.training.covariates import add_covariate_answers
from cry_experiments.training.fold_jobs import fit_fold
from cry_experiments.workflows.experiment import Experiment
from feature_store.errors import InputError
from tests.support import artifact, list_clips, load_corpus, manifest_of, predictions_of

QUICK = {"folds": 3, "jobs": 1}


@pytest.fixture(scope="module")
def clinic():
    """A wide table of 60 infants, whose sound tells more than their age. Age and sex have gaps."""
    clips, features = draw_corpus(Design(60, "a line", hidden_cause=4), np.random.default_rng(0))
    noise = np.random.default_rng(1).normal(0, 0.01, (len(clips), 1))
    table = pd.DataFrame(np.hstack([features, *[features[:, :4] + noise] * 11])).add_prefix("measure")
    numbers = clips["subject"].astype(int)
    return table.assign(
        subject="infant" + clips["subject"],
        label=clips["label"].map({"0": "здоров", "1": "≥ mild"}).mask(numbers == 59),
        Age=(30 + 5 * clips["age"]).mask(numbers < 6),
        sex=clips["sex"].mask(numbers.isin([6, 7, 8])),
        birthdate_gap=100.5 + 7 * (numbers % 11),
    )


@pytest.fixture(scope="module")
def run(clinic):
    return cry.train("logistic", data=clinic, covariates="age,SEX,birthdate_gap", experiment="covariates", **QUICK)


@pytest.fixture(scope="module")
def paper(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    cry.report(run.run_id, positive="≥ mild", out=folder)
    return folder


def test_the_gain_is_by_subject_and_follows_from_the_predictions(run, client):
    subjects = predictions_of(client, run.run_id).query("part == 'cv'").groupby("subject").first()
    is_ill = subjects["label"] == "≥ mild"
    alone, both = (roc_auc_score(is_ill, subjects[f"{name}/p_≥ mild"]) for name in ("covariates", "combined"))
    assert run.metrics["covariates_auc"] == pytest.approx(alone)
    assert run.metrics["sound_auc"] == pytest.approx(run.metrics["cv_subject_auc"])
    assert run.metrics["added_auc"] == pytest.approx(both - alone)
    assert 0 < run.metrics["added_auc_low"] < run.metrics["added_auc"] < run.metrics["added_auc_high"]
    words = "The sound adds to age, sex and birthdate_gap: the AUC by subject"
    assert words in run.report.sentence
    assert words in artifact(client, run.run_id, "report.html").read_text("utf-8")


def test_covariates_are_no_features_no_shortcuts_and_stay_private(run, clinic, client):
    assert run.verdict == "above_chance"
    assert not predictions_of(client, run.run_id).filter(regex="shortcut/.*(age|sex)|metadata/birthdate").shape[1]
    assert len(cry.predict(run.model_uri, clinic.filter(like="measure")[:3]).table) == 3


def test_a_site_among_the_covariates_still_confounds(clinic):
    table = clinic.dropna(subset="label")
    table = table.assign(
        site=table["label"].map({"здоров": "a", "≥ mild": "b"}).mask(table["subject"] == "infant0", "c")
    )
    experiment = Experiment.of(Config.parse({"model": "logistic", "data": table, "covariates": "site", **QUICK}))
    assert "shortcut/column site" in experiment.folds.clips


def test_no_held_out_label_reaches_a_folds_answers(clinic):
    experiment = Experiment.of(Config.parse({"model": "logistic", "data": clinic, "covariates": "age", **QUICK}))
    clips = experiment.folds.clips
    swapped = clips["label"].mask(clips["fold"] == 1, clips["label"].map({"здоров": "≥ mild", "≥ mild": "здоров"}))

    def answer(labels):
        folds = replace(experiment.folds, clips=clips.assign(label=labels))
        fit = fit_fold(replace(experiment.job, folds=folds, fold=1, is_nested=True), experiment.corpus.features)
        assert set(fit.inner_predictions["clip"]) == set(folds.training(1)["clip"])
        table = add_covariate_answers(fit.predictions, {1: fit.inner_predictions}, experiment.covariates)
        return table.filter(regex="^(covariates|combined)/")

    pd.testing.assert_frame_equal(answer(clips["label"]), answer(swapped))


def test_a_sound_that_mirrors_a_curved_effect_of_age_adds_nothing():
    assert abs(measure_gain(Design(200, "a U"), seed=0).value) < 0.03
    assert measure_gain(Design(100, "a line", classes=0, hidden_cause=4), seed=0).low > 0


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("label", "is the label"),
        ("subject", "is an id"),
        ("record_id", "is an id"),
        ("outcome", "only restates the label"),
        ("initials", "12 different texts"),
        ("weeks", r"holds numbers, but also '38\+2'"),
        ("ward", "the same value"),
        ("agee", "column for --covariates"),
    ],
)
def test_an_unfit_covariate_is_refused(name, message):
    numbers = np.arange(12)
    table = pd.DataFrame({"subject": numbers, "label": numbers % 2, "measure": numbers**0.5, "record_id": numbers + 7})
    table = table.assign(outcome=["no", "yes"] * 6, initials=list("abcdefghijkl"), weeks=[*range(30, 41), "38+2"])
    with pytest.raises(InputError, match=message):
        list_clips(table.assign(ward="a"), covariates=name)


def test_codes_are_one_category_with_or_without_a_decimal_point_and_rare_ones_are_refused():
    numbers = np.arange(24)
    columns = {"site": ["1", "2.0", "2", "1.0"] * 6, "family": (numbers % 14).astype(str)}
    table = pd.DataFrame({"subject": numbers, "label": numbers % 2, "measure": numbers**0.5, **columns})
    clips = list_clips(table, covariates="site").clips.assign(**{"metadata/site": columns["site"]})
    assert set(parse_covariates(clips, Config.parse({"covariates": "site"}))["site"]) == {"1", "2"}
    with pytest.raises(InputError, match="has 14 different codes"):
        parse_covariates(clips, Config.parse({"covariates": "family"}))


def test_a_numbered_site_is_a_category_and_is_never_rounded_into_another():
    numbers = np.arange(32)
    columns = {"site": 1001 + numbers // 4, "weight": 1001 + numbers // 4}
    table = pd.DataFrame({"subject": numbers, "label": numbers % 2, "measure": numbers**0.5, **columns})
    clips = list_clips(table, covariates="site,weight").clips

    covariates = parse_covariates(clips, Config.parse({"covariates": "site,weight"}))
    assert (covariates["site"].iloc[0], covariates["weight"].iloc[0]) == ("1001", 1001)
    logged = select_shareable_metadata(clips.assign(group=clips["subject"]), [])
    assert "metadata/weight" in logged
    assert "metadata/site" not in logged


def test_the_flow_counts_subjects_that_are_left_out_wholly(cries, tmp_path):
    path = manifest_of(cries, tmp_path / "ward.csv")
    table = pd.read_csv(path)
    absent = pd.DataFrame({"file": ["a.wav", "b.wav"], "label": "pain", "subject": ["new", table["subject"][0]]})
    pd.concat([table, absent]).to_csv(path, index=False)
    corpus = load_corpus(path, features="mfcc", classes="hunger,pain")

    flow = count_flow(corpus, corpus.skipped)
    assert flow.excluded["missing"].clips == 2
    assert flow.excluded["of a class that was not studied"].clips == 18
    counts = [flow.used, *flow.excluded.values()]
    assert sum(count.clips for count in counts) == len(table) + 2
    assert sum(count.subjects for count in counts) == table["subject"].nunique() + 1


@pytest.mark.slow
def test_the_paper_has_what_tripod_asks_for(paper, clinic):
    flow = pd.read_csv(paper / "flow.csv").set_index("Step")
    assert flow.loc["In the corpus"].tolist() == [len(clinic), 60]
    assert flow["Subjects"][["Left out: unlabelled", "Scored in cross-validation"]].tolist() == [1, 59]

    characteristics = pd.read_csv(paper / "characteristics.csv").set_index("Characteristic")["All"]
    assert characteristics[["age: (missing)", "sex: (missing)"]].tolist() == ["6 (10%)", "3 (5%)"]
    assert "birthdate_gap: not logged; see --log-columns" in characteristics

    risks = pd.read_csv(paper / "risks.csv")
    is_ill = risks["label"] == "≥ mild"
    brier = pd.read_csv(paper / "calibration.csv").set_index("Model")["Brier score"]
    assert (len(risks), brier["Both"]) == (59, pytest.approx(brier_score_loss(is_ill, risks["Both: ≥ mild"])))
    flagged = is_ill[risks["Sound: ≥ mild"] >= 0.2]
    curve = pd.read_csv(paper / "decision_curve.csv").set_index("Threshold")
    assert curve["Sound"][0.2] == pytest.approx((flagged.sum() - (~flagged).sum() / 4) / 59)

    named = pd.read_csv(paper / "checklist.csv")["Answered by"].dropna().str.split(", ").explode()
    assert {"flow", "added_value"} < set(named) <= {path.stem for path in paper.iterdir()}
    assert "The sound adds to" in (paper / "methods.md").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.parametrize(("engine", "name"), [("pdflatex", "zdorov"), ("xelatex", "здоров")])
def test_the_document_compiles_whole_and_within_the_page(paper, tmp_path, engine, name):
    if not (shutil.which(engine) and shutil.which("pdftotext")):
        pytest.skip(f"{engine} or pdftotext is not installed")
    folder = shutil.copytree(paper, tmp_path / "paper")
    wide = pd.DataFrame(np.ones((60, 40))).add_prefix("column ").assign(text="μg 哭 ħ ș \a " + "W" * 90)
    (folder / "scores.tex").write_text(as_latex(wide), encoding="utf-8")
    subprocess.run([engine, "-halt-on-error", "report.tex"], cwd=folder, check=True, stdin=subprocess.DEVNULL)

    log = (folder / "report.log").read_text("latin-1")
    assert "Overfull" not in log
    assert "Missing character" not in log
    text = subprocess.run(["pdftotext", "report.pdf", "-"], cwd=folder, capture_output=True, encoding="utf-8").stdout
    assert f"Answered {name}" in text


@pytest.mark.slow
def test_the_winners_of_a_sweep_and_an_ensemble_are_set_against_the_covariates(clinic, experiment, tmp_path):
    path = tmp_path / "clinic.csv"
    clinic.to_csv(path, index=False)
    options = {"data": path, "covariates": "age", "test_size": 0.3, "experiment": experiment, **QUICK}
    sweep = cry.sweep("logistic", trials=2, **options)
    other = cry.train("linear_svc", **options)
    assert sweep.metrics["covariates_auc"] == other.metrics["covariates_auc"]

    joined = cry.ensemble(sweep.best_run_id, other.run_id, covariates="age", jobs=1)
    assert joined.metrics["covariates_auc"] == pytest.approx(other.metrics["covariates_auc"])
    assert joined.metrics["sound_auc"] == pytest.approx(joined.metrics["test_subject_auc"])
    assert "added_auc" not in cry.ensemble(sweep.best_run_id, other.run_id, jobs=1).metrics
    with pytest.raises(InputError, match="is a feature of the stored model"):
        cry.ensemble(sweep.best_run_id, other.run_id, covariates="measure1")
