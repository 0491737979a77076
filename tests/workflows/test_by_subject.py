"""A label that belongs to the infant: its scores, its weights, its threshold, and a second site."""

import uuid
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import balanced_accuracy_score, f1_score, roc_auc_score

import cry_experiments as cry
from cry_experiments.common.progress import FitContext
from cry_experiments.data.rows import Rows
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.task import Regression
from cry_experiments.models import load_model
from cry_experiments.models.user_estimator import UserEstimator
from cry_experiments.tracking.history import find_run
from cry_experiments.tracking.registry import read_card
from cry_experiments.training.fitting import fit_predictor
from feature_store.errors import InputError
from tests.rows import fitted


def clinic(subjects, seed, labels=("well", "ill")):
    """A table in which subjects have from one row to dozens, and a row alone says little."""
    rng = np.random.default_rng(seed)
    subject = np.repeat(np.arange(subjects), np.ceil(rng.lognormal(1.5, 0.9, subjects)).astype(int))
    is_ill = subject % 3 == 0
    voices = 0.4 * rng.normal(size=(subjects, 6))[subject] + 0.8 * is_ill[:, None]
    table = pd.DataFrame(voices + 1.3 * rng.normal(size=voices.shape)).add_prefix("measure")
    return table.assign(subject=[f"site{seed}-{number}" for number in subject], label=np.take(labels, is_ill * 1))


@pytest.fixture(scope="module")
def options():
    return {"data": clinic(90, 0), "folds": 3, "test_size": 0.3, "jobs": 1, "experiment": uuid.uuid4().hex}


@pytest.fixture(scope="module")
def run(options):
    return cry.train("linear_svc", positive="ill", sensitivity=0.9, **options)


def test_every_score_has_its_like_by_subject_and_the_run_leads_with_those(run):
    by_clip = [name for name in run.metrics if name.startswith(("cv_", "test_")) and "_subject_" not in name]
    for name in (name.replace("_", "_subject_", 1) for name in by_clip):
        score, slash, label = name.partition("/")
        assert name in run.metrics
        if not score.endswith(("_low", "_high", "p_value")):
            assert (
                run.metrics[f"{score}_low{slash}{label}"]
                <= run.metrics[name]
                <= run.metrics[f"{score}_high{slash}{label}"]
            )

    clips = find_run(run.run_id).predictions.query("part == 'cv'")
    subjects = clips.groupby(["subject", "label"], as_index=False)[["p_ill", "subject_threshold"]].mean()
    answers = np.where(subjects["p_ill"] >= subjects["subject_threshold"], "ill", "well")
    assert run.metrics["cv_uar"] == pytest.approx(balanced_accuracy_score(clips["label"], clips["predicted"]))
    assert run.metrics["cv_subject_uar"] == pytest.approx(balanced_accuracy_score(subjects["label"], answers))
    assert run.metrics["cv_subject_macro_f1"] == pytest.approx(f1_score(subjects["label"], answers, average="macro"))
    assert run.metrics["cv_subject_auc"] == pytest.approx(roc_auc_score(subjects["label"] == "ill", subjects["p_ill"]))
    assert run.metrics["cv_subject_specificity"] > run.metrics["cv_specificity"] + 0.1
    assert f"a UAR by subject of {run.metrics['test_subject_uar']:.3f}" in run.report.sentence


def test_the_score_grows_with_the_clips_to_that_of_the_verdict(run):
    scores = run.report.clip_counts.scores["score"]
    assert (
        scores.iloc[0] + 0.05 < scores.iloc[-1] == pytest.approx(run.report.assessment.verdict_parts["test"].score[0])
    )


def test_the_stored_model_answers_subjects_and_clips_as_they_were_scored(run, options):
    assessment = run.report.assessment
    scored = assessment.calibrated
    table = options["data"][options["data"]["subject"].isin(scored["subject"])]
    answers = cry.predict(run.model_uri, table, by_subject=True)

    subjects = answers.by_subject.set_index("subject").loc[scored["subject"]]
    assert list(subjects["label"]) == list(scored["predicted"])
    np.testing.assert_allclose(subjects["p_ill"], scored["p_ill"], atol=1e-5)
    assert list(subjects["label"] == "ill") == list(subjects["p_ill"] >= run.metrics["subject_threshold"])
    assert list(answers.table["label"] == "ill") == list(answers.table["p_ill"] >= run.metrics["threshold"])


def test_a_second_site_is_mapped_scored_and_listed_on_the_card(run, options, tmp_path):
    name = options["experiment"]
    assert cry.register(run.run_id, name=name).metrics["cv_subject_uar"] == run.metrics["cv_subject_uar"]
    site = clinic(30, 1, labels=("Control", "PD"))
    site.to_csv(tmp_path / "north.csv", index=False)
    asked = {"data": tmp_path / "north.csv", "experiment": name, "jobs": 1}
    mistakes = {None: "--map-labels theirs=ours", "PD": "has 'PD'", "PD=sick": "'sick'", "AD=ill": "'AD'.*Control"}
    for mapping, message in mistakes.items():
        with pytest.raises(InputError, match=message):
            cry.evaluate(run.model_uri, map_labels=mapping, **asked)

    both = cry.evaluate(run.model_uri, map_labels="pd=ILL, control=well", **asked)
    answers = cry.predict(run.model_uri, site, by_subject=True).by_subject.set_index("subject")["label"]
    assert answers.to_dict() == both.report.assessment.headline.predictions["predicted"].to_dict()

    one = cry.evaluate(f"models:/{name}/1", classes="Control", map_labels={"Control": "well"}, **asked)
    assert one.verdict == "unverified"
    assert "a specificity by subject of" in one.report.sentence
    for end in ("", "_low", "_high"):
        assert one.metrics[f"test_subject_specificity{end}"] == both.metrics[f"test_subject_specificity{end}"]
    assert not [metric for metric in one.metrics if any(word in metric for word in ("uar", "p_value", "sensitivity"))]
    assert read_card(f"models:/{name}/1").text.count("looked at 2 times, 2 by this model") == 2


@pytest.mark.slow
def test_an_exported_card_lists_the_evaluations_and_its_folder_adds_to_them(options, tmp_path):
    run = cry.train("logistic", **options | {"experiment": uuid.uuid4().hex})
    healthy = clinic(30, 2).query("label == 'well'")
    cry.export(run.model_uri, tmp_path / "first")
    evaluation = cry.evaluate(tmp_path / "first", data=healthy, jobs=1)
    cry.export(run.model_uri, tmp_path / "second")
    card = (tmp_path / "second" / "model_card.md").read_text()
    assert f"a recall by subject of {evaluation.metrics['test_subject_recall/well']:.3f}" in card
    assert "looked at 1 time, 1 by this model" in card


@pytest.mark.slow
def test_sweeps_comparisons_and_ensembles_go_by_subject(options):
    options = options | {"test_size": None, "experiment": uuid.uuid4().hex}
    sweep = cry.sweep("linear_svc", trials=2, **options)
    assert find_run(sweep.run_id).metrics["best_cv_subject_uar"] == sweep.metrics["cv_subject_uar"]
    other = cry.train("naive_bayes", permutations=2, **options)
    assert other.metrics["cv_subject_permutation_p_value"] == pytest.approx(1 / 3)
    joined = cry.ensemble(
        sweep.best_run_id, other.run_id, positive="ill", specificity=0.8, experiment=options["experiment"]
    )
    assert joined.metrics["corrected_subject_uar_low"] > joined.metrics["chance_subject_uar"]

    scores = [row["cv_subject_uar"] for row in cry.compare(experiment=options["experiment"]).runs]
    assert scores == sorted((result.metrics["cv_subject_uar"] for result in (sweep, other, joined)), reverse=True)


def test_a_shortcut_that_tells_most_subjects_confounds_although_it_misses_most_clips():
    subject = np.repeat(np.arange(40), [200, 200, *[3] * 38])
    labels = np.where(subject % 2, "ill", "well")
    ward = np.where(subject < 2, np.where(subject % 2, "well", "ill"), labels)
    names = subject.astype(str)
    columns = {"subject": names, "group": names, "part": "cv", "fold": 1, "label": labels, "predicted": labels}
    table = pd.DataFrame(columns).assign(p_ill=subject % 2, p_well=1 - subject % 2, **{"shortcut/column ward": ward})
    assessment = Assessment(table, "subject")
    assert assessment.verdict == "confounded"
    assert (
        assessment.metrics()["shortcut_uar/column ward"]
        < 0.5
        < assessment.metrics()["shortcut_subject_uar/column ward"]
    )

    table.loc[0, "label"] = "ill"
    assert Assessment(table, "subject").unit == "clip"


def lopsided_rows():
    """Forty subjects whose one feature tells their class, and one with most rows, in whom it tells the opposite."""
    rng = np.random.default_rng(0)
    subjects = np.repeat(np.arange(41), [*[4] * 40, 600])
    features = np.where(subjects % 2 | (subjects == 40), 1, -1)[:, None] + 0.3 * rng.normal(size=(len(subjects), 2))
    return Rows(features.astype(np.float32), subjects % 2, subjects, ("a", "b"), subjects=subjects)


@pytest.mark.parametrize(
    "name",
    [
        *("linear_svc", "logistic", "rbf_svc", "kernel_ridge", "knn", "naive_bayes", "tree", "random_subspace", "lda"),
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("random_forest", "boosting", "mlp")),
    ],
)
def test_a_subject_with_many_clips_does_not_outvote_twenty(name):
    model = UserEstimator.of(LinearDiscriminantAnalysis()) if name == "lda" else load_model(name, {})
    model = model.changed({"class_weight": "none"})
    rows = lopsided_rows()
    new = np.random.default_rng(1).normal(1, 0.2, (50, 2)).astype(np.float32)
    by_subject = fitted(model, rows).probabilities(new).argmax(axis=1).mean()
    by_clip = fitted(model, replace(rows, subjects=None)).probabilities(new).argmax(axis=1).mean()
    assert by_clip < 0.3 < 0.7 < by_subject


def test_class_weights_scaling_and_a_regression_count_subjects():
    rows = lopsided_rows()
    assert rows.weighted_counts() / 4 == pytest.approx([21, 20])
    assert len(set(np.bincount(rows.resampled().subjects))) == 1
    subject_means = pd.DataFrame(rows.features).groupby(rows.subjects).mean()
    centre = fitted(load_model("linear_svc", {}), rows).preprocessor.centre
    np.testing.assert_allclose(centre, subject_means.mean(), atol=1e-5)

    for name in ("linear_svc", "rbf_svc"):
        numbers = replace(lopsided_rows(), values=rows.labels * 1.0)
        predictor = fit_predictor(load_model(name, {}), Regression(0.5), numbers, FitContext()).predictor
        assert predictor.answers(np.ones((1, 2)), np.arange(1))["label"][0] > 0.7
