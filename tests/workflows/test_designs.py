"""Screening, other ways to hold subjects out, permutations, and numeric targets."""

import mlflow
import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_absolute_error, r2_score

import cry_experiments as cry
from cry_experiments.common.progress import FitContext
from cry_experiments.config import Config
from cry_experiments.data.metadata import find_possible_confounds, get_metadata
from cry_experiments.data.named.synthetic import write_wav
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.calibration import apply_temperature, fit_temperature
from cry_experiments.evaluation.scores import ClassificationScores
from cry_experiments.evaluation.screening import OperatingPoint
from cry_experiments.evaluation.task import task_from_labels
from cry_experiments.models import load_model
from cry_experiments.splitting.folds import make_folds
from cry_experiments.tracking.history import find_run
from cry_experiments.training.cross_validation import permute_labels
from cry_experiments.training.fitting import fit_predictor
from cry_experiments.training.fold_jobs import FoldJob, fit_fold
from feature_store.audio import find_audio
from feature_store.errors import InputError
from tests.rows import blobs
from tests.support import clip_table, load_corpus, manifest_of, predictions_of

QUICK = {"features": "mfcc", "jobs": 1}


def table_of(label, subjects=40, clips=6, signal=1.0, seed=0):
    """`label` gives each subject's number from its first feature, which its clips share."""
    rng = np.random.default_rng(seed)
    voices = rng.normal(size=(subjects, 6))
    values = np.repeat(label(signal * voices[:, 0] + 0.3 * rng.normal(size=subjects)), clips)
    features = np.repeat(voices, clips, axis=0) + 0.3 * rng.normal(size=(subjects * clips, 6))
    features[:, :3] = features[:, :3] @ np.array([[1, 1, 1], [1, -1, 0], [1, 1, -2]])  # no one column tells it
    return pd.DataFrame(features, columns=list("abcdef")).assign(label=values, subject=np.arange(len(values)) // clips)


def weeks(values):
    return (20 + 5 * values).round(1)


@pytest.fixture(scope="module")
def screened(cries):
    options = {"positive": "Pain", "sensitivity": 0.9, "prevalence": 0.1, "settings": {"select": "anova", "keep": 4}}
    return cry.train("linear_svc", data=cries, classes="hunger,pain", **QUICK, **options)


def test_a_threshold_reaches_its_sensitivity_and_is_the_stored_models(screened, cries):
    metrics = screened.metrics
    assert metrics["cv_sensitivity_low"] < 0.8 < metrics["cv_sensitivity"] == metrics["cv_recall/pain"]
    true, false = 0.1 * metrics["cv_sensitivity"], 0.9 * (1 - metrics["cv_specificity"])
    assert metrics["cv_ppv"] == pytest.approx(true / (true + false))
    clips = find_audio(cries / "hunger")
    answers = cry.predict(screened.model_uri, clips, jobs=1).table
    served = mlflow.pyfunc.load_model(screened.model_uri).predict({"audio": [clip.read_bytes() for clip in clips]})
    assert list(served["label"]) == list(answers["label"])


def test_the_served_model_answers_by_its_threshold_and_not_by_the_likeliest_class():
    table = table_of(lambda values: np.where(values > 0, "ill", "well"), signal=0.3)
    run = cry.train("linear_svc", data=table, positive="ill", sensitivity=0.95, jobs=1)
    served = mlflow.pyfunc.load_model(run.model_uri).predict(table)
    assert list(served["label"] == "ill") == list(served["p_ill"] >= run.metrics["threshold"])
    assert (served["label"] == "ill").sum() > (served["p_ill"] > 0.5).sum() + 20
    others = table_of(lambda values: np.where(values > 0, "ill", "well"), signal=0.3, seed=1)
    scored = cry.evaluate(run.model_uri, data=others, distinct_subjects=True).metrics
    assert scored["test_sensitivity"] > 0.8 > scored["test_specificity"]


def test_a_folds_threshold_owes_nothing_to_its_own_clips():
    rows = blobs(120, classes=2)
    folds = make_folds(
        clip_table(list(zip(map(str, rows.groups), np.array(rows.classes)[rows.labels], strict=True))), Config()
    )
    job = FoldJob(load_model("linear_svc", {}), folds, 1, operating_point=OperatingPoint("a", 0.9, None))

    def threshold(spoilt_fold):
        features = np.where((folds.clips["fold"] == spoilt_fold).to_numpy()[:, None], -rows.features, rows.features)
        return fit_fold(job, features).predictions["threshold"].iloc[0]

    assert threshold(1) == threshold(None) != threshold(2)


def test_answers_say_how_often_their_like_were_right_at_any_prevalence(client):
    table = table_of(lambda values: np.where(values > 0, "ill", "well"), subjects=80, signal=0.4)
    run = cry.train("linear_svc", data=table, positive="ill", jobs=1)
    clear = "label == 'ill' and p_ill > 0.8 and not unlike_training"
    usual = cry.predict(run.model_uri, table).table.query(clear)
    rare = cry.predict(run.model_uri, table, prevalence=0.01).table.query(clear)
    cv = predictions_of(client, run.run_id).query("part == 'cv'")
    cv = apply_temperature(cv, fit_temperature(cv)).assign(weight=1 / cv.groupby("subject")["clip"].transform("size"))
    alike = cv.query("predicted == 'ill' and p_ill > 0.8")
    assert usual["how_often_right"].mean() == pytest.approx(
        np.average(alike["label"] == "ill", weights=alike["weight"])
    )
    assert rare["how_often_right"].mean() < usual["how_often_right"].mean() / 2
    served = mlflow.pyfunc.load_model(run.model_uri).predict(table, params={"prevalence": 0.01})
    assert served["how_often_right"][rare.index[0]] == pytest.approx(rare["how_often_right"].iloc[0])


def test_one_subject_or_one_site_is_left_out_and_subjects_are_scored(cries):
    table = table_of(lambda values: np.where(values > 0, "ill", "well"), subjects=12)
    alone = cry.train("linear_svc", data=table, folds="loo", jobs=1).report.assessment
    cv = alone.parts["cv"].predictions
    assert (cv["fold"].nunique(), cv.groupby("fold")["subject"].nunique().max()) == (12, 1)
    pooled = cv.groupby("subject").agg({"p_ill": "mean", "label": "first"})
    assert alone.metrics()["cv_subject_accuracy"] == ((pooled["p_ill"] > 0.5) == (pooled["label"] == "ill")).mean()
    by_site = cry.train("linear_svc", data=table.assign(Site=table["subject"] % 3), group="site", jobs=1)
    cv = by_site.report.assessment.parts["cv"].predictions
    assert list(cv.filter(like="metadata/")) == ["metadata/site"]
    assert (cv["fold"].nunique(), cv.groupby("fold")["metadata/site"].nunique().max()) == (3, 1)
    answers = cry.predict(by_site.model_uri, table, by_subject=True).by_subject
    assert list(answers["subject"]) == list(map(str, range(12)))
    assert (answers["label"].to_numpy() == table["label"][::6]).mean() > 0.7


def test_permutations_keep_the_design_and_give_a_p_value():
    clips = clip_table(
        [*((f"s{n}", "ab"[n % 2]) for n in range(20) for _ in range(3)), *[("both", "a")] * 3, ("both", "b")]
    )
    permuted = clips.assign(new=permute_labels(clips.assign(group=clips["subject"]), np.random.default_rng(0)))
    assert permuted.groupby(["subject", "label"])["new"].nunique().max() == 1
    assert (set(permuted["new"][-4:]), permuted["new"][:60].value_counts()["a"]) == ({"a", "b"}, 30)
    table = table_of(lambda values: np.where(values > 0, "ill", "well"))
    assert cry.train("linear_svc", data=table, permutations=9, folds=2, jobs=1).metrics["cv_permutation_p_value"] == 0.1


@pytest.mark.parametrize(
    "model", ["linear_svc", "mlp", "tabnet", "random_forest", "rbf_svc", "kernel_ridge", "boosting", Ridge()], ids=str
)
def test_a_numeric_target_is_recovered(model):
    rows = table_of(weeks, subjects=100, clips=2)
    features, labels = rows[list("abcdef")].to_numpy("f"), rows["label"]
    task = task_from_labels(labels)
    fit = fit_predictor(
        load_model(model, {}),
        task,
        task.rows(features[:150].copy(), labels[:150].to_numpy(), np.arange(150)),
        FitContext(),
    )
    assert r2_score(labels[150:], fit.predictor.answers(features, np.arange(150, 200))["label"]) > 0.6


def test_a_numeric_target_is_swept_compared_registered_and_served(experiment):
    table, options = table_of(weeks), {"experiment": experiment, "folds": 3, "jobs": 1}
    mean = cry.train("majority", data=table, **options)
    swept = cry.sweep("linear_svc", data=table, trials=2, study=experiment, **options)
    cv = find_run(swept.best_run_id).cv_scores.predictions
    expected = [
        score(cv["label"], cv["predicted"])
        for score in (r2_score, mean_absolute_error, lambda *pair: spearmanr(*pair)[0])
    ]
    assert [swept.metrics[f"cv_subject_{name}"] for name in ("r2", "mae", "spearman")] == pytest.approx(expected)
    assert (swept.verdict, mean.verdict, mean.metrics["cv_r2"]) == (
        "above_chance",
        "chance",
        pytest.approx(mean.metrics["chance_r2"]),
    )
    assert [run["run_id"] for run in cry.compare(experiment=experiment).runs] == [swept.best_run_id, mean.run_id]
    assert cry.register(name=experiment, experiment=experiment).aliases == ["champion"]
    served = mlflow.pyfunc.load_model(f"models:/{experiment}@champion").predict(table)
    assert r2_score(table["label"], served["label"]) > 0.7
    scored = cry.evaluate(f"models:/{experiment}@champion", data=table_of(weeks, seed=1), distinct_subjects=True)
    assert (scored.verdict, scored.metrics["test_r2"] > 0.6) == ("above_chance", True)


def test_a_number_that_is_random_for_each_subject_is_chance_however_well_clips_are_told():
    table = table_of(weeks, signal=0)
    by_subject, by_clip = (
        cry.train("rbf_svc", data=table, split=by, jobs=1, settings={"gamma": 5}) for by in ("subject", "clip")
    )
    assert (by_subject.verdict, by_subject.metrics["cv_p_value"] > 0.05, by_clip.metrics["cv_r2"] > 0.5) == (
        "chance",
        True,
        True,
    )


def test_a_short_scale_in_a_manifest_is_regression_when_asked_and_takes_audio(cries, tmp_path):
    scale = {"hunger": "1,5", "pain": "7", "tiredness": "0"}
    manifest = manifest_of(cries, tmp_path / "m.csv", lambda rows: rows.assign(label=rows["label"].map(scale)))
    assert "add --task regression" in load_corpus(manifest).notes[0]
    run = cry.train("linear_svc", data=manifest, task="regression", **QUICK)
    assert cry.predict(run.model_uri, cries / "pain").table["label"].mean() > 5
    write_wav(tmp_path / "hum.wav", 0.1 * np.sin(np.arange(16000) / 20))
    audio = [path.read_bytes() for path in (tmp_path / "hum.wav", find_audio(cries / "pain")[0])]
    served = mlflow.pyfunc.load_model(run.model_uri).predict({"audio": audio})["label"]
    assert (served[0], served[1] > 4) == (None, True)
    by_subject = cry.predict(run.model_uri, manifest, tmp_path / "hum.wav", by_subject=True, subject_pattern="^(.)")
    by_subject.show()
    assert by_subject.by_subject["recordings"].sum() == len(by_subject.table) - 1
    with pytest.raises(InputError, match="knn can't do regression"):
        cry.train("knn", data=manifest, task="regression", **QUICK)


def test_a_word_among_numbers_is_named():
    table = table_of(weeks).astype({"label": object})
    table.loc[3, "label"] = "about 20"
    with pytest.raises(InputError, match="row 4 has 'about 20'"):
        cry.train("linear_svc", data=table)


@pytest.mark.parametrize("name", ["RecordingSite", "DeviceModel", "birth_hospital", "sites", "Ward Name"])
def test_a_site_is_a_confound_and_reaches_the_run_however_its_header_is_spelt(name):
    corpus = load_corpus(table_of(weeks).assign(**{name: "north"}))
    assert list(find_possible_confounds(corpus.metadata, "label", ())) == [name.lower()]
    assert list(get_metadata(corpus.clips)) == [name.lower()]


def test_what_may_name_a_person_stays_out_of_the_run():
    private = ["PatientName", "DateOfBirth", "hospital_mrn", "mother_phone", "nurse_name", "source_path", "DOB"]
    corpus = load_corpus(table_of(weeks).assign(**dict.fromkeys([*private, "pathology", "sex", "phone"], "x")))
    assert list(get_metadata(corpus.clips)) == ["pathology", "phone", "sex"]


def test_two_spellings_of_an_id_count_as_one_subject():
    table = table_of(weeks, subjects=8)
    respelled = table.assign(subject=[f"W3{'-_'[row % 2]}{subject}" for row, subject in table["subject"].items()])
    assert load_corpus(respelled).clips["subject"].nunique() == 8


def test_a_constant_is_chance_on_a_corpus_with_another_mean():
    clips = table_of(weeks).assign(
        subject=lambda rows: rows["subject"].astype("str"), group=lambda rows: rows["subject"]
    )
    rows = clips.assign(part="test", fold=pd.NA, baseline=5.0, predicted=18.0)
    assert Assessment(rows, "subject").verdict == "chance"


def test_a_perfect_model_has_not_collapsed_when_each_fold_is_one_subject():
    rows = pd.DataFrame({"fold": [1, 1, 2, 2], "label": list("aabb"), "predicted": list("aabb")})
    assert ClassificationScores(rows).only_answer is None


@pytest.mark.slow
def test_a_finished_sweep_takes_a_threshold_and_register_then_asks(experiment):
    table = table_of(lambda values: np.where(values > 0, "ill", "well"), signal=0.3)
    options = {"data": table, "trials": 1, "study": experiment, "experiment": experiment, "folds": 2, "jobs": 1}
    plain = cry.sweep("linear_svc", **options)
    screening = cry.sweep("linear_svc", **options, positive="ill", sensitivity=0.95)
    assert "threshold" in find_run(screening.best_run_id).metrics.keys() - find_run(plain.best_run_id).metrics.keys()
    with pytest.raises(InputError, match=r"with a sensitivity of 0\.95 for ill"):
        cry.register(experiment=experiment)


@pytest.mark.slow
def test_an_exported_table_is_confounded_by_its_corpus_site(cries, tmp_path):
    def with_site(rows):
        return rows.assign(
            site=rows["label"].map({"pain": 1, "hunger": 2, "tiredness": 3}), subject="x" + rows["subject"]
        )

    cry.store_export(tmp_path / "t.csv", data=manifest_of(cries, tmp_path / "m.csv", with_site), **QUICK)
    run = cry.train("linear_svc", data=tmp_path / "t.csv", jobs=1)
    assert (run.verdict, run.metrics["shortcut_uar/column site"]) == ("confounded", 1)
