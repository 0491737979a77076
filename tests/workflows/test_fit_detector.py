"""The detector against a user's own marks: its scores, fitting it further, and using what was fitted."""

import json

import mlflow
import numpy as np
import pandas as pd
import pytest
import yaml

import cry_experiments as cry
from cry_experiments.data.named.synthetic import write_wav
from cry_experiments.evaluation.detection import frame_f1_difference
from cry_experiments.tracking.models import load_pipeline, load_run_detector
from feature_store.errors import InputError
from feature_store.segmenters.detector import Detector, shipped_detector
from feature_store.segmenters.network import split_networks
from tests.sounds import SOUNDS, labelled_wards, ward


@pytest.fixture
def marked(tmp_path):
    """Two recordings with label files, in a folder with one that has none. Gives the cries of each."""
    (tmp_path / "ward").mkdir()
    cries = {}
    for number, name in enumerate(["a_1", "b_1", "c_1"]):
        samples, cries[name] = ward(np.random.default_rng(number), 8, SOUNDS["pain"], others=())
        write_wav(tmp_path / "ward" / f"{name}.wav", samples)
    for name in ("a_1", "b_1"):
        mark(tmp_path / "ward" / f"{name}.txt", cries[name], "cry")
    return cries


def mark(path, spans, text):
    path.write_text("".join(f"{start}\t{end}\t{text}\n" for start, end in spans))


def segment(folder, **options):
    out = folder.parent / f"out{len(list(folder.parent.iterdir()))}"
    return cry.segment(folder, out=out, pictures=False, jobs=1, **options)


@pytest.mark.slow
def test_it_is_scored_where_there_are_marks_and_other_texts_are_no_cries(marked, tmp_path):
    folder = tmp_path / "ward"
    result = segment(folder)
    assert (result.marked_recordings, result.scores.loc["shipped", "event_f1"]) == (2, 1)
    assert result.scores.loc["shipped", "frame_f1"] > 0.9

    right, wrong = len(marked["a_1"]) + len(marked["b_1"]), len(marked["c_1"])
    for spans in (marked["c_1"], []):
        mark(folder / "c_1.txt", spans, "nurse")
        assert segment(folder).scores.loc["shipped", "event_f1"] == 2 * right / (2 * right + wrong)


def test_a_manifests_times_are_marks_unless_they_lie_past_the_end(marked, tmp_path):
    manifest = tmp_path / "times.csv"
    rows = pd.DataFrame(marked["c_1"], columns=["start", "end"]).assign(file="ward/c_1.wav", label="pain")
    rows.to_csv(manifest, index=False)
    assert segment(manifest).scores.loc["shipped", "event_f1"] == 1
    rows.assign(start=rows["start"] + 60, end=rows["end"] + 60).to_csv(manifest, index=False)
    assert segment(manifest).scores is None


def test_a_difference_is_given_an_interval_over_subjects():
    marks, half = pd.Series([[(0, 2)]] * 6), pd.Series([[(0, 1)]] * 6)
    assert frame_f1_difference(marks, marks, half, pd.Series(range(6))) == pytest.approx([1 / 3] * 3)
    mixed = frame_f1_difference(
        marks, pd.concat([marks[:3], half[3:]]), pd.concat([half[:3], marks[3:]]), marks.index.to_series()
    )
    assert mixed.low < mixed.value == 0 < mixed.high


@pytest.mark.slow
def test_fitting_needs_subjects_and_two_bouts(marked, tmp_path):
    folder = tmp_path / "ward"
    with pytest.raises(InputError, match="no subject for 2 recordings"):
        segment(folder, fit=True)
    mark(folder / "a_1.txt", [(1, 2), (2.5, 3)], "cry")
    with pytest.raises(InputError, match="are one bout"):
        segment(folder / "a_1.wav", fit=True)
    with pytest.raises(InputError, match="needs marked cries"):
        segment(folder / "c_1.wav", fit=True)
    with pytest.raises(InputError, match="neither a file nor a run"):
        segment(folder, detector="0" * 32)


@pytest.mark.slow
def test_one_infant_is_scored_across_its_recordings_or_their_time(marked, client, tmp_path, monkeypatch):
    fitted_to = []

    def fit_nothing(recordings, start, **_):
        fitted_to.append([recording.blocks for recording in recordings])
        return start

    monkeypatch.setattr("cry_experiments.workflows.fit_detector.fit_detector", fit_nothing)
    folder = tmp_path / "ward"
    result = segment(folder, fit=True, subject_pattern="_(1)")
    assert "on 2 unseen recordings" in result.verdict
    assert list(map(len, fitted_to)) == [1, 1, 2]

    fitted_to.clear()
    mark(folder / "a_1.txt", [(1, 2), (2.5, 3), (5, 7)], "cry")
    (folder / "b_1.wav").write_bytes((folder / "a_1.wav").read_bytes())
    mark(folder / "b_1.txt", [(1, 2)], "cry")
    result = segment(folder, fit=True, subject_pattern="_(1)")
    assert "on 2 unseen time spans" in result.verdict
    assert "this home alone" in result.verdict
    assert np.ravel(sorted(excerpt.span for (excerpt,) in fitted_to[:2])) == pytest.approx([0, 4, 4, 8])
    assert result.scores["frame_f1"].iloc[1] == pytest.approx(result.scores["frame_f1"].iloc[0], abs=0.02)


@pytest.mark.slow
def test_a_fitted_detector_is_a_run_that_other_commands_use(marked, client, tmp_path, monkeypatch):
    monkeypatch.setattr("cry_experiments.workflows.fit_detector.STEPS", 4)
    mark(tmp_path / "ward" / "c_1.txt", marked["c_1"], "cry")
    result = segment(tmp_path / "ward", fit=True, folds=2, subject_pattern="^(.)_")
    assert (result.scores > 0.9).all(axis=None)
    assert list(result.scores.index) == ["shipped", "fitted, out of fold"]
    assert "is better" not in result.verdict
    assert client.get_run(result.run_id).data.metrics["cv_frame_f1"] == result.scores["frame_f1"].iloc[1]
    folds = pd.read_csv(client.download_artifacts(result.run_id, "folds.csv", tmp_path))
    assert (folds["fold"].nunique(), folds["subject"].nunique()) == (2, 3)
    fitted = load_run_detector(result.run_id)
    assert fitted != shipped_detector()
    np.testing.assert_equal(*(split_networks(each.weights)[1] for each in (fitted, shipped_detector())))
    assert list(segment(tmp_path / "ward", detector=result.run_id).scores.index) == ["shipped", "given"]

    data = labelled_wards(tmp_path / "corpus")
    run = cry.train(
        "linear_svc", data=data, segment="cries", detector=result.run_id[:4], features="mfcc", folds=2, jobs=1
    )
    assert yaml.safe_load(run.report.config)["detector"] == result.run_id
    assert load_pipeline(run.model_uri).spec.detector == fitted


@pytest.mark.slow
def test_a_model_carries_its_detector_wherever_it_is_served(marked, tmp_path):
    weights, file = shipped_detector().weights, tmp_path / "eager.safetensors"
    Detector(weights | {name: weights[name] + 100 for name in ("output.bias", "verifier.output.bias")}).save(file)
    data = labelled_wards(tmp_path / "corpus")
    run = cry.train("linear_svc", data=data, window=4, detector=file, features="mfcc", folds=2, jobs=1)
    file.unlink()
    write_wav(tmp_path / "other.wav", ward(np.random.default_rng(0), 20, cries=())[0])
    served = mlflow.pyfunc.load_model(run.model_uri).predict({"audio": [(tmp_path / "other.wav").read_bytes()]})
    assert [(episode["start"], episode["end"]) for episode in json.loads(served["timeline"][0])] == [(0, 20)]
    shipped_detector().save(file)
    assert list(cry.predict(run.model_uri, tmp_path / "other.wav", detector=file).table["label"]) == ["no cry"]
