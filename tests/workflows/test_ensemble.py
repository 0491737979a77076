import base64

import mlflow
import numpy as np
import pandas as pd
import pytest

import cry_experiments as cry
from feature_store.errors import InputError
from tests.support import predictions_of

COLUMNS = ["p_hunger", "p_pain", "p_tiredness"]


@pytest.fixture(scope="module")
def members(cries):
    options = {"data": cries, "folds": 3, "test_size": 0.25, "augment": "none", "experiment": "ensembles", "jobs": 1}
    return [
        cry.train("linear_svc", **options),
        cry.train("gmm_ubm", level="keep", settings={"gaussians": 4, "background_iterations": 3}, **options),
    ]


@pytest.fixture(scope="module")
def joined(members):
    return cry.ensemble(*(run.run_id for run in members), experiment="ensembles")


def test_one_stored_model_answers_with_the_mean_of_its_members(members, joined, cries, client, tmp_path):
    test = predictions_of(client, joined.run_id).query("part == 'test'")
    (tmp_path / "broken.wav").write_text("no sound")
    files = [*(cries / name for name in test["clip"]), tmp_path / "broken.wav"]
    *of_members, whole = (cry.predict(run.model_uri, files, any_sound=True, jobs=1).table for run in (*members, joined))
    np.testing.assert_allclose(np.mean([each[COLUMNS][:-1] for each in of_members], axis=0), test[COLUMNS], atol=1e-4)
    assert whole["label"][:-1].tolist() == test["predicted"].tolist()
    assert whole["error"].notna().tolist() == [False] * len(test) + [True]

    audio = pd.DataFrame({"audio": [base64.b64encode(files[0].read_bytes()).decode()]})
    served = mlflow.pyfunc.load_model(joined.model_uri).predict(audio)
    np.testing.assert_allclose(served[COLUMNS].astype(float), whole[COLUMNS][:1], atol=1e-5)


def test_it_is_a_run_like_any_other(joined, cries, cueless_cries, tmp_path):
    assert joined.run_id in [run["run_id"] for run in cry.compare(experiment="ensembles").runs]
    assert cry.register(joined.run_id, name="ensembles").metrics["corrected_uar"] <= joined.metrics["corrected_uar"]
    cry.report(joined.run_id, out=tmp_path / "paper")
    assert "gmm_ubm" in (tmp_path / "paper" / "methods.md").read_text("utf-8")
    elsewhere = cry.evaluate(joined.model_uri, data=cueless_cries, distinct_subjects=True, experiment="ensembles")
    assert elsewhere.verdict == "chance"


@pytest.mark.slow
def test_it_takes_a_threshold_and_a_stress_test(cries, client, experiment):
    options = {"data": cries, "folds": 3, "augment": "none", "experiment": experiment}
    runs = [cry.train("linear_svc", features=name, **options).run_id for name in ("compare13", "mfcc")]
    run = cry.ensemble(*runs, positive="pain", sensitivity=0.95, stress=True, experiment=experiment)
    cv = predictions_of(client, run.run_id).query("part == 'cv'")
    assert ((cv["p_pain"] >= cv["threshold"]) == (cv["predicted"] == "pain")).all()
    assert run.metrics["cv_sensitivity"] > 0.85
    assert cv.filter(like="stress/").notna().sum().tolist() == [len(cv)] * 5


@pytest.mark.slow
def test_its_methods_claim_no_copies_that_a_member_lacks(members, cries, tmp_path, experiment):
    options = {"data": cries, "folds": 3, "test_size": 0.25, "experiment": experiment, "jobs": 1}
    augmented = cry.train("linear_svc", features="mfcc", copies=1, **options)
    mixed = cry.ensemble(members[0].run_id, augmented.run_id, experiment=experiment)
    cry.report(mixed.run_id, out=tmp_path / "paper")
    assert "members differed in the altered copies" in (tmp_path / "paper" / "methods.md").read_text("utf-8")


def test_numbers_in_a_table_are_averaged(experiment):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(120, 3)), columns=["x", "y", "z"])
    table = table.assign(label=table["x"] + table["y"] + table["z"], subject=[f"s{row // 3}" for row in range(120)])
    runs = [cry.train(name, data=table, experiment=experiment, jobs=1) for name in ("linear_svc", "rbf_svc")]
    whole = cry.ensemble(*(run.run_id for run in runs), experiment=experiment)
    *of_members, mean = (cry.predict(run.model_uri, table[["z", "x", "y"]]).table["label"] for run in (*runs, whole))
    np.testing.assert_allclose(mean, np.mean(of_members, axis=0), atol=1e-5)
    assert whole.metrics["cv_r2"] > 0.8


def test_runs_that_cannot_be_joined_are_refused(members, joined, cries):
    other = cry.train("majority", data=cries, folds=2, augment="none", experiment="other folds", jobs=1).run_id
    first = members[0].run_id
    for runs, message in {
        (first, first): "two runs or more",
        (first, other): "different corpora or folds",
        (first, joined.run_id): "is an ensemble itself",
    }.items():
        with pytest.raises(InputError, match=message):
            cry.ensemble(*runs)
