"""The user's own estimators, tables and feature functions, and our models in the user's own code."""

import inspect
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_estimator

import cry_experiments as cry
from cry_experiments.config import Config
from cry_experiments.data.rows import Rows
from cry_experiments.models import load_model
from feature_store.audio import find_audio
from feature_store.errors import InputError
from tests.rows import fitted
from tests.support import manifest_of, run_cry

QUICK = {"features": "mfcc", "folds": 2, "jobs": 1}
OWN_CODE = """
import numpy as np
from sklearn.linear_model import LogisticRegression

BANDS = 12

class Stubborn(LogisticRegression):
    pass

def make():
    return Stubborn(C=0.1)

def bands(samples, rate):
    return [np.log(band.mean()) for band in np.array_split(np.abs(np.fft.rfft(samples)), BANDS)]
"""


@pytest.mark.slow
def test_a_pipeline_is_swept_from_a_data_frame_registered_and_served_in_a_new_process(cries, experiment):
    frame = pd.read_csv(cries / "manifest.csv").assign(file=lambda table: [cries / name for name in table["file"]])
    space = {"pca__n_components": {"low": 3, "high": 20}}
    estimator = make_pipeline(PCA(10), LinearDiscriminantAnalysis())
    swept = cry.sweep(estimator, data=frame, search_space=space, trials=2, experiment=experiment, **QUICK)
    assert (swept.verdict, type(swept.best_settings["pca__n_components"])) == ("above_chance", int)
    assert cry.register(name=experiment, experiment=experiment).aliases == ["champion"]
    script = f"""
import pathlib, mlflow
audio = pathlib.Path(r"{frame["file"][0]}").read_bytes()
answer = mlflow.pyfunc.load_model("models:/{experiment}@champion").predict({{"audio": [audio]}})
import cry_experiments
print(answer["p_pain"][0], cry_experiments.train.__name__, cry_experiments.__file__)
"""
    probability, function, place = subprocess.check_output([sys.executable, "-c", script], text=True).split(maxsplit=2)
    assert float(probability) == pytest.approx(
        cry.predict(f"models:/{experiment}@champion", frame["file"][0]).table["p_pain"][0]
    )
    assert (function, place.strip()) == ("train", cry.__file__)


@pytest.mark.parametrize(
    "estimator",
    [LogisticRegression(), GradientBoostingClassifier(max_depth=1, n_estimators=10), LinearDiscriminantAnalysis()],
)
def test_class_weights_reach_any_estimator(estimator):
    features = np.random.default_rng(0).normal(size=(400, 2)).astype("f")
    rows = Rows.of(features, np.array(["rare"] * 30 + ["usual"] * 370), np.arange(400))
    unweighted, balanced = (
        fitted(load_model(make_pipeline(estimator), {"class_weight": weight}), rows)
        .probabilities(features)[:, 0]
        .mean()
        for weight in ("none", "balanced")
    )
    assert unweighted < 0.25 < 0.4 < balanced


def test_what_cannot_be_stored_is_scored_with_the_reason(cries):
    run = cry.train(make_pipeline(FunctionTransformer(lambda rows: rows), LogisticRegression()), data=cries, **QUICK)
    assert (run.model_uri, run.verdict, "<lambda>" in run.report.notes[-1]) == (None, "above_chance", True)
    with pytest.raises(InputError, match="has no model, because"):
        cry.register(run.run_id)


@pytest.mark.slow
def test_a_stored_model_runs_the_users_code_only_once_it_is_trusted(cries, tmp_path):
    (tmp_path / "mine.py").write_text(f"{OWN_CODE}\nopen(__file__ + '.ran', 'w').close()")
    file, clip = tmp_path / "mine.py", find_audio(cries)[0]
    run = cry.train(f"{file}:make", data=cries, **QUICK | {"features": f"{file}:bands"}, settings={"c": "0.5"})
    assert "C: 0.5" in run.report.config
    (tmp_path / "mine.py.ran").unlink()
    refused = run_cry("predict", run.model_uri, clip)
    assert (refused.returncode, "CRY_TRUST=mine.py" in refused.stderr, (tmp_path / "mine.py.ran").exists()) == (
        2,
        True,
        False,
    )
    trusted = run_cry("predict", run.model_uri, clip, "--json", env=os.environ | {"CRY_TRUST": str(file)})
    assert json.loads(trusted.stdout)[0]["probabilities"]["pain"] == pytest.approx(
        cry.predict(run.model_uri, clip).table["p_pain"][0]
    )


def test_a_function_is_cached_until_it_or_what_it_refers_to_changes(cries):
    def extracted(source):
        exec(source, scope := {"__name__": "notebook"})
        return cry.extract(data=cries / "tiredness", features=scope["bands"], jobs=1).extracted

    source = OWN_CODE.replace("12", "7")
    versions = [source, f"# moved\n{source}", source.replace("7", "8"), source.replace("mean", "max")]
    assert list(map(extracted, versions)) == [18, 0, 18, 18]


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda samples: samples[::1000], "same for every clip"), (lambda samples: 1 / 0, "ZeroDivisionError")],
)
def test_a_faulty_function_gets_a_message(cries, function, message):
    with pytest.raises(InputError, match=message):
        cry.extract(data=cries, features=function, jobs=1)


@pytest.mark.slow
def test_an_installed_package_adds_a_model_and_an_extractor(cries, tmp_path):
    (tmp_path / "lab_tools.py").write_text(OWN_CODE)
    (tmp_path / "lab_tools-1.dist-info").mkdir()
    (tmp_path / "lab_tools-1.dist-info/METADATA").write_text("Name: lab-tools\nVersion: 1")
    points = (
        "[cry_experiments.models]\nstubborn = lab_tools:make\n[cry_experiments.extractors]\nbands = lab_tools:bands"
    )
    (tmp_path / "lab_tools-1.dist-info/entry_points.txt").write_text(points)
    options = ["--data", cries, "--features=bands", "--folds=2", "--jobs=1"]
    done = run_cry("train", "stubborn", *options, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert ("12 features (bands)" in done.stderr, "stubborn has a UAR" in done.stdout) == (True, True)


def test_our_model_on_our_folds_scores_in_scikit_learn_as_it_does_in_a_run(cries):
    features, labels, subjects, splitter = cry.load(data=cries, **QUICK)
    estimator = clone(make_pipeline(cry.estimator("mlp", epochs=5, hidden=8)))
    answers = cross_val_predict(estimator, features, labels, cv=splitter)
    run = cry.train("mlp", data=cries, augment="none", settings={"epochs": 5, "hidden": 8}, **QUICK)
    assert balanced_accuracy_score(labels, answers) == pytest.approx(run.metrics["cv_uar"])
    assert all(set(subjects.iloc[train]).isdisjoint(subjects.iloc[test]) for train, test in splitter.split(features))
    search = GridSearchCV(cry.estimator("linear_svc", select="anova"), {"keep": [1, 50]}, cv=splitter)
    assert search.fit(features, labels).best_params_ == {"keep": 50}


def test_an_estimator_passes_scikit_learns_own_checks():
    excused = {
        "check_do_not_raise_errors_in_init_or_set_params": "its settings depend on its model, which must exist",
        "check_class_weight_classifiers": "class_weight is `balanced` or `none`",
    }
    check_estimator(cry.estimator("naive_bayes"), expected_failed_checks=excused, on_skip=None)


def test_an_exported_table_has_the_folds_of_its_audio_and_any_table_of_its_clips_can_be_compared(cries, tmp_path):
    audio = cry.train("linear_svc", data=cries, augment="none", **QUICK)
    cry.store_export(tmp_path / "t.csv", data=cries, features="mfcc", jobs=1)
    exported = cry.train("linear_svc", data=tmp_path / "t.csv", folds=2, jobs=1)
    assert exported.metrics["cv_uar"] == audio.metrics["cv_uar"]
    foreign = cry.train(
        "linear_svc", data=pd.read_csv(tmp_path / "t.csv").drop(columns="audio_sha256"), folds=2, jobs=1
    )
    comparison = cry.compare(audio.run_id, exported.run_id, foreign.run_id)
    assert (len(comparison.runs), "other folds" in comparison.notes[-1]) == (3, True)


def test_a_function_prints_nothing_and_its_result_shows_itself_as_text(cries, tmp_path, capfd):
    frame = pd.read_csv(manifest_of(cries, tmp_path / "m.csv")).replace("pain", "<b>pain")
    run = cry.train("linear_svc", data=frame, **QUICK)
    assert tuple(capfd.readouterr()) == ("", "")
    assert ("&lt;b&gt;pain" in run._repr_html_(), "<b>" in run._repr_html_(), "mcgp" in run.report.config) == (
        True,
        False,
        False,
    )
    run.show()
    assert Path(run.report_path).is_file()
    assert run.report_path in capfd.readouterr().out


def test_where_no_label_is_needed_two_columns_for_it_do_no_harm(cries, tmp_path):
    manifest = manifest_of(
        cries, tmp_path / "m.csv", lambda clips: clips[:3].rename(columns={"label": "target"}).assign(category="x")
    )
    assert cry.extract(data=manifest, jobs=1).skipped == 0
    assert cry.predict(cry.train("majority", data=cries, **QUICK).model_uri, manifest).table["label"].notna().all()


def test_every_option_of_a_config_file_is_a_parameter():
    parameters = {*inspect.signature(cry.train).parameters, *inspect.signature(cry.sweep).parameters}
    no_options = {"format_version", "fixed_settings", "config_file", "corpus_fingerprint", "overrides_corpus"}
    assert set(Config.names()) - parameters == no_options
    with pytest.raises(InputError, match="Did you mean 'folds'"):
        cry.train(fold=3)
