"""Ordinary mistakes that make labels which say nothing of the cries seem learnable."""

import json

import mlflow
import numpy as np
import pandas as pd
import pytest
import soundfile

import cry_experiments as cry
from feature_store.audio import decode, find_audio
from feature_store.errors import InputError
from tests.support import artifact, class_folders, manifest_of

QUICK = {"features": "mfcc", "jobs": 1, "folds": 3}
INFANT = "^([^_]+)_"


def apart(table, prefix):
    """With other ids it is another corpus, so what is found in it doesn't hold for other tests' runs."""
    return table.assign(subject=prefix + table["subject"])


def hum(samples):
    return samples + 0.01 * np.sin(2 * np.pi * 100 * np.arange(len(samples)) / 16000)


@pytest.mark.slow
def test_a_hum_in_one_class_is_confounded_and_not_promoted(cueless_cries, client, experiment, tmp_path):
    folder = class_folders(cueless_cries, tmp_path / "folders")
    for path in find_audio(folder / "pain"):
        soundfile.write(path, hum(decode(path)), 16000)
    run = cry.train("linear_svc", data=folder, classes="hunger,pain", subject_pattern=INFANT, **QUICK)
    assert (run.verdict, "from the background" in run.report.sentence) == ("confounded", True)
    registered = cry.register(run.run_id, name=experiment)
    assert (registered.aliases, "the background" in registered.objection) == ([], True)
    assert cry.register(run.run_id, name=experiment, force=True).aliases == ["champion"]


def dates(table):
    days = pd.factorize(table["label"])[0] * 60 + np.arange(len(table)) % 50
    return (pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")).strftime("%d.%m.%Y")


@pytest.mark.parametrize(
    ("columns", "options", "verdict"),
    [
        ({"Recording Site": lambda table: "site of " + table["label"]}, {}, "confounded"),
        ({"ward": lambda table: pd.factorize(table["label"])[0]}, {}, "confounded"),
        ({"date": dates}, {}, "confounded"),
        ({"blanket": lambda table: "for " + table["label"]}, {"confounds": "Blanket"}, "confounded"),
        ({"code": lambda table: pd.factorize(table["label"])[0], "site": np.arange(102) % 2}, {}, "above_chance"),
    ],
)
def test_a_column_that_describes_the_recording_must_not_tell_the_label(
    cries, tmp_path, experiment, columns, options, verdict
):
    manifest = manifest_of(cries, tmp_path / "m.csv", lambda table: apart(table, experiment).assign(**columns))
    run = cry.train("linear_svc", data=manifest, **QUICK, **options)
    assert (run.verdict, f"column {next(iter(columns)).lower()}" in run.report.sentence) == (
        verdict,
        verdict == "confounded",
    )


def test_a_shortcut_that_the_model_clearly_beats_is_a_line_in_the_report_and_the_card(cries, client, tmp_path):
    manifest = manifest_of(
        cries, tmp_path / "m.csv", lambda clips: apart(clips, "room").assign(room=clips["label"] == "pain")
    )
    run = cry.train("linear_svc", data=manifest, jobs=1)
    card = client.get_model_version("beaten", cry.register(run.run_id, name="beaten").version).description
    assert run.verdict == "above_chance"
    for text in (card, artifact(client, run.run_id, "report.html").read_text(encoding="utf-8")):
        assert "the column room gives a UAR of 0.6" in text


def test_one_column_of_a_table_that_gives_the_label_away(tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(120) % 2
    table = pd.DataFrame(rng.normal(size=(120, 4)), columns=list("abcd"))
    table.assign(label=labels, subject=np.arange(120) // 6, nips=rng.integers(4, size=120) + 4 * labels).to_csv(
        tmp_path / "t.csv"
    )
    assert "from the column nips" in cry.train("linear_svc", data=tmp_path / "t.csv", jobs=1).report.sentence
    assert cry.train("linear_svc", data=tmp_path / "t.csv", ignore_columns="nips", jobs=1).verdict == "chance"


@pytest.mark.parametrize(
    ("pattern", "cause"), [(r"(\d)\.wav", "don't describe voices"), (r"(.+/.+)", "id of their own")]
)
def test_ids_that_are_no_infants_are_unverified(cries, experiment, pattern, cause):
    run = cry.train("linear_svc", data=cries, subject_pattern=pattern, **QUICK)
    assert (run.verdict, cause in run.report.sentence) == ("unverified", True)
    assert cause in cry.register(run.run_id, name=experiment).objection


def test_a_split_by_clip_with_some_subjects_is_unverified(cries, tmp_path):
    manifest = manifest_of(cries, tmp_path / "m.csv", lambda table: table.assign(subject=table["subject"][:50]))
    assert cry.train("linear_svc", data=manifest, split="clip", **QUICK).verdict == "unverified"


@pytest.mark.slow
def test_volume_changes_an_answer_only_if_the_level_is_kept(cries, tmp_path):
    clip = find_audio(cries)[0]
    soundfile.write(tmp_path / "quiet.wav", decode(clip) / 16, 16000, "FLOAT")
    for level, same in {None: True, "keep": False}.items():
        uri = cry.train("linear_svc", data=cries, level=level, augment="none", **QUICK).model_uri
        loud, quiet = cry.predict(uri, clip, tmp_path / "quiet.wav").table["p_pain"]
        served = mlflow.pyfunc.load_model(uri).predict({"audio": [(tmp_path / "quiet.wav").read_bytes()]})
        assert (quiet == pytest.approx(loud, rel=1e-3), served["p_pain"][0]) == (same, pytest.approx(quiet, rel=1e-3))


def test_a_stored_model_names_no_infant(cries, tmp_path):
    mlflow.artifacts.download_artifacts(cry.train("majority", data=cries, **QUICK).model_uri, dst_path=str(tmp_path))
    description = (tmp_path / "data/classifier/classifier.json").read_text()
    assert (len(json.loads(description)["seen_subjects"]), "infant" in description) == (18, False)


def test_a_misspelt_confound_is_refused(cries, tmp_path):
    with pytest.raises(InputError, match="Did you mean 'room'"):
        cry.train(data=manifest_of(cries, tmp_path / "m.csv", lambda clips: clips.assign(room="a")), confounds="rom")
