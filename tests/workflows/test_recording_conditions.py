"""What a model hears, the matched test, and inputs that are unlike the training data."""

import mlflow
import numpy as np
import pandas as pd
import pytest
import soundfile

import cry_experiments as cry
from cry_experiments.config import PRESETS, resolve_config
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.tracking.models import load_pipeline
from cry_experiments.web.uploads import PageModel
from cry_experiments.web.wording import Card
from feature_store.audio import decode, find_audio
from feature_store.augmentation import add_reverberation
from tests.sounds import rustle
from tests.support import artifact, class_folders, load_corpus

QUICK = {"features": "mfcc", "jobs": 1, "folds": 3, "augment": "none"}


def answers(share_right, labels, seed):
    """Right for this share of each class."""
    wrong = pd.Series(np.random.default_rng(seed).random(len(labels))).groupby(labels).rank(pct=True) > share_right
    return np.where(wrong, np.where(labels == "a", "b", "a"), labels)


def assessed(model, **others):
    labels, subjects = np.tile(["a", "b"], 200), (np.arange(400) // 10).astype(str)
    table = pd.DataFrame({"label": labels, "subject": subjects, "group": subjects, "part": "cv", "fold": 1})
    columns = {name: answers(share, labels, seed) for seed, (name, share) in enumerate(others.items(), start=1)}
    predicted = answers(model, labels, 0)
    return Assessment(
        table.assign(predicted=predicted, p_a=1.0 * (predicted == "a"), p_b=1.0 * (predicted == "b"), **columns),
        "subject",
    )


@pytest.mark.parametrize(
    ("others", "verdict", "words"),
    [
        ({"shortcut/background": 0.87}, "confounded", "from the background"),
        ({"shortcut/background": 0.87, "matched/predicted": 0.76}, "above_chance", "the finding survives"),
        ({"shortcut/background": 0.65, "matched/predicted": 0.52}, "confounded", "no finding clearly survives"),
        ({"shortcut/background": 0.87, "matched/predicted": 0.63}, "confounded", "no finding clearly survives"),
        ({"shortcut/background": 0.99, "matched/predicted": 0.76}, "confounded", "can't hide the background"),
        ({"shortcut/decay": 0.87, "matched/predicted": 0.76}, "confounded", "can't hide the decay"),
        (
            {"shortcut/decay": 0.74, "matched/predicted": 0.76, "matched/shortcut/decay": 0.76},
            "confounded",
            "can't hide the decay",
        ),
        ({"shortcut/decay": 0.83, "matched/predicted": 0.84}, "above_chance", "the finding survives"),
        ({"shortcut/codec": 0.7, "shortcut/duration": 0.85, "matched/predicted": 0.8}, "confounded", "the duration"),
    ],
)
def test_a_finding_must_clearly_survive_what_matching_can_hide(others, verdict, words):
    assessment = assessed(0.84, **others)
    assert (assessment.verdict, words in assessment.sentence("it", "them")) == (verdict, True)


@pytest.fixture(scope="module")
def humming(cries, tmp_path_factory):
    """A real finding, with a hum in one of its three classes."""
    folder = class_folders(cries, tmp_path_factory.mktemp("humming") / "folders")
    for path in find_audio(folder / "pain"):
        samples = decode(path)
        soundfile.write(path, samples + 0.01 * np.sin(2 * np.pi * 100 * np.arange(len(samples)) / 16000), 16000)
    return {"data": folder, "subject_pattern": "^([^_]+)_", "jobs": 1}


def test_a_finding_that_survives_has_both_figures_everywhere(humming, client, experiment, tmp_path):
    run = cry.train("linear_svc", **QUICK | humming, experiment=experiment)
    assert (run.verdict, run.metrics["matched_uar_low"] > 0.5) == ("above_chance", True), run.report.sentence
    cry.report(run.run_id, out=tmp_path)
    texts = [
        run.report.sentence,
        artifact(client, run.run_id, "report.html").read_text(encoding="utf-8"),
        client.get_model_version(experiment, cry.register(run.run_id, name=experiment).version).description,
        (tmp_path / "methods.md").read_text(encoding="utf-8"),
    ]
    for text in texts:
        assert all(part in text for part in (f"is {run.metrics['matched_uar']:.3f}", "from the background"))
    other = cry.train("logistic", **QUICK | humming, experiment=experiment)
    assert cry.ensemble(run.run_id, other.run_id, experiment=experiment).metrics["matched_uar_low"] > 0.5
    audit = cry.audit(**humming, features="mfcc", experiment=experiment)
    assert (audit.metrics["matched_uar_low"] > 0.5, "can support a claim" in audit.report.sentence) == (True, True)


def test_only_a_corpus_of_cries_is_trimmed_unasked(cries, tmp_path):
    folder = class_folders(cries, tmp_path / "folders")
    for number, path in enumerate(find_audio(folder / "tiredness")):
        soundfile.write(path, 0.1 * rustle(np.random.default_rng(number)), 16000)
    asked = [(cries, None), (cries, "Recording"), (folder, None), (folder, "cries")]
    resolved = [load_corpus(data, features="mfcc", hear=hear).spec.hear for data, hear in asked]
    assert resolved == ["cries", "recording", "recording", "cries"]


def test_published_presets_hear_the_whole_recording():
    presets = [(path.parent.name.replace("any", "knn"), path.stem) for path in PRESETS.glob("*/*.yaml")]
    assert {resolve_config(model, preset=preset).hear for model, preset in presets} == {"recording"}


@pytest.mark.slow
def test_quiet_around_a_cry_changes_an_answer_only_if_the_whole_recording_is_heard(cries, tmp_path):
    clips = find_audio(cries)[::9]
    for clip in clips:
        soundfile.write(tmp_path / clip.name, np.pad(decode(clip), 8000), 16000)
    changes = {}
    for hear in (None, "recording"):
        uri = cry.train("linear_svc", data=cries, hear=hear, **QUICK).model_uri
        plain, padded = (cry.predict(uri, paths).table for paths in (clips, [tmp_path / clip.name for clip in clips]))
        changes[hear] = (plain["p_pain"] - padded["p_pain"]).abs().mean()
    assert changes[None] < 0.02 < 0.1 < changes["recording"]


def test_a_cry_from_another_kind_of_place_is_unlike_the_training_data_everywhere(cries, tmp_path):
    uri, clip = cry.train("linear_svc", data=cries, **QUICK).model_uri, find_audio(cries)[0]
    far = add_reverberation(np.pad(decode(clip), (0, 8000)), 16000, 1, 0, np.random.default_rng(0))
    soundfile.write(tmp_path / "phone.wav", far[::2], 8000)
    paths = [clip, tmp_path / "phone.wav"]
    predicted = cry.predict(uri, paths)
    served = mlflow.pyfunc.load_model(uri).predict({"audio": [path.read_bytes() for path in paths]})
    for table in (predicted.table, served):
        assert list(table["unlike_training"]) == [False, True]
        assert (table["unsure"][1], pd.isna(table["how_often_right"][1])) == (True, True)
    assert "unlike the training data" in repr(next(iter(predicted.summary())).iloc[1]["Label"])
    statement = PageModel(load_pipeline(uri), Card()).answer(paths[1]).facts["statement"]
    assert (statement["headline"], statement["how_often_right"]) == ("Unlike the training data", None)


@pytest.mark.parametrize("factor", [100, 0.01])
def test_one_feature_in_other_units_is_said_and_named(factor):
    rng, labels = np.random.default_rng(0), np.arange(3300) % 2
    table = pd.DataFrame(rng.normal(size=(3300, 20)) + 0.5 * labels[:, None]).add_prefix("measure")
    table = table.assign(jitter=rng.lognormal(-5 + labels / 2, 0.5), label=labels, subject=np.arange(3300) // 5)
    uri = cry.train("linear_svc", data=table[:300], jobs=1).model_uri
    unseen = table[300:]
    assert cry.predict(uri, unseen).table["unlike_training"].mean() <= 0.05
    shifted = unseen.assign(jitter=unseen["jitter"] * factor)
    assert cry.predict(uri, shifted).table["unlike_training"].all()
    notes = cry.evaluate(uri, data=shifted, jobs=1).report.notes
    assert any("shifted most" in note and "jitter" in note and "measure" not in note for note in notes)
