from collections import Counter

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.metrics import balanced_accuracy_score

import cry_experiments as cry
from cry_experiments.common.progress import FitContext
from cry_experiments.config import PRESETS, resolve_config
from cry_experiments.data import augmentation
from cry_experiments.data.named.synthetic import write_wav
from cry_experiments.data.rows import Rows
from cry_experiments.models import load_model
from cry_experiments.training.fitting import prepare_training_data
from cry_experiments.workflows.experiment import Experiment
from feature_store.errors import InputError
from tests.sounds import rustle
from tests.support import artifact, predictions_of

SHORTEST = 3200
FITS = []


def length_and_brightness(samples, sample_rate):
    """No alteration changes a clip's length, so that tells which clip a row is of."""
    return {"length": len(samples), "brightness": np.diff(samples).std() / samples.std()}


class Witness(DummyClassifier):
    def fit(self, features, labels, sample_weight=None):
        FITS.append(features.copy())
        return super().fit(features, labels, sample_weight)


@pytest.fixture(scope="module")
def tones(tmp_path_factory):
    """Clip number N has SHORTEST + N samples. The classes differ above 4 kHz alone."""
    folder, rng, rows = tmp_path_factory.mktemp("tones"), np.random.default_rng(0), []
    for number in range(48):
        times, bright = np.arange(SHORTEST + number) / 16_000, number // 12 % 2
        sound = np.sin(2 * np.pi * rng.uniform(400, 600) * times) + bright * np.sin(2 * np.pi * 6000 * times)
        write_wav(folder / f"{number}.wav", 0.2 * sound + rng.normal(0, 0.01, len(times)))
        rows.append({"file": f"{number}.wav", "label": ("dull", "bright")[bright], "subject": f"infant{number % 12}"})
    pd.DataFrame(rows).to_csv(folder / "manifest.csv", index=False)
    return {"data": folder, "features": length_and_brightness, "jobs": 1}


@pytest.fixture
def noise(tmp_path):
    def made(name, seed):
        (tmp_path / name).mkdir()
        write_wav(tmp_path / name / "ward.wav", 0.1 * rustle(np.random.default_rng(seed)))
        return tmp_path / name

    return made


def test_no_altered_copy_of_a_held_out_clip_reaches_a_fit(tones, client, experiment):
    FITS.clear()
    run = cry.train(
        Witness(), **tones, folds=3, test_size=0.25, stress=True, settings={"scale": "none"}, experiment=experiment
    )
    table = predictions_of(client, run.run_id).assign(length=lambda rows: SHORTEST + rows["clip"].str[:-4].astype(int))
    cv = table[table["part"] == "cv"]
    assert len(cv) == 36
    allowed = [cv, *(cv[cv["fold"] != fold] for fold in (1, 2, 3))]
    with_copies, matched = FITS[:4], FITS[4:]
    without_copies = [*allowed[1:], cv] if run.report.assessment.predictive_conditions else []
    for features, clips in zip(matched, without_copies, strict=True):
        assert Counter(features[:, 0]) == dict.fromkeys(clips["length"], 1)
    for features, clips in zip(with_copies, allowed, strict=True):
        assert Counter(features[:, 0]) == dict.fromkeys(clips["length"], 1 + augmentation.DEFAULT_AUGMENTED_PER_CLIP)
        assert len(np.unique(features, axis=0)) == len(features)


def test_a_fit_validates_on_no_copy():
    altered = np.arange(80) >= 20
    rows = Rows(altered[:, None].astype("f"), np.arange(80) % 2, np.arange(80) % 20, ("a", "b"), augmented=altered)
    _, data, _ = prepare_training_data(
        load_model("mlp", {"validation_share": 0.2, "scale": "none"}), rows, FitContext()
    )
    assert data.validation.features.ravel().tolist() == [0] * 4
    assert data.train.features.sum() == 3 * 16
    assert not set(data.train.groups) & set(data.validation.groups)


def test_copies_change_no_fold_and_a_large_corpus_gets_fewer(tones, monkeypatch):
    plain = Experiment.of(resolve_config("linear_svc", **tones, augment="None"))
    monkeypatch.setattr(augmentation, "MAX_AUGMENTED_CLIPS", 60)
    few = Experiment.of(resolve_config("linear_svc", **tones, copies=4))
    assert (len(plain.corpus.features), len(few.corpus.features)) == (48, 48 + 60)
    assert few.folds.fingerprint == plain.folds.fingerprint
    assert sorted(few.folds.augmented_rows.value_counts()) == [1] * 36 + [2] * 12
    assert (
        few.corpus.features[few.folds.augmented_rows.index, 0] == few.corpus.features[few.folds.augmented_rows, 0]
    ).all()


def test_more_copies_begin_with_the_usual_ones_and_a_run_repeats_them(tones):
    usual, three = (Experiment.of(resolve_config("linear_svc", **tones, copies=copies)) for copies in (None, 3))
    np.testing.assert_array_equal(usual.corpus.features, three.corpus.features[: 3 * 48])
    assert len(Experiment.of(three.config).folds.augmented_rows) == 3 * 48
    assert three.notes == usual.notes
    with pytest.raises(InputError, match="--copies has no use"):
        Experiment.of(resolve_config("linear_svc", **tones, copies=1, augment="none"))


def test_a_run_with_copies_can_be_repeated_without_them(tones, tmp_path):
    (file := tmp_path / "config.yaml").write_text(Experiment.of(resolve_config("linear_svc", **tones)).config.to_yaml())
    assert resolve_config(config=file).copies == 2
    assert Experiment.of(resolve_config(config=file, augment="None")).folds.augmented_rows.empty


def test_a_resumed_study_keeps_its_number_of_copies(tones, client, experiment):
    options = tones | {"study": experiment, "experiment": experiment}
    cry.sweep("linear_svc", trials=1, copies=2, **options)
    resumed = cry.sweep("linear_svc", trials=2, **options)
    assert (resumed.trials, client.get_run(resumed.best_run_id).data.params["copies"]) == (2, "2")
    with pytest.raises(InputError, match="copies"):
        cry.sweep("linear_svc", trials=3, copies=1, **options)


def test_a_model_of_frames_gets_copies_only_if_they_are_asked_for(tones):
    options = tones | {"features": "mfcc"}
    assert Experiment.of(resolve_config("ivector", **options)).folds.augmented_rows.empty
    assert len(Experiment.of(resolve_config("ivector", **options, augment="noise")).folds.augmented_rows) == 2 * 48


def test_published_recipes_and_released_config_files_have_none(tmp_path):
    for preset in PRESETS.glob("*/*.yaml"):
        assert resolve_config(preset.parent.name.replace("any", "knn"), preset=preset.stem).augment == "none"
    (tmp_path / "config.yaml").write_text("format_version: 1\nmodel: mlp\n")
    assert resolve_config(config=tmp_path / "config.yaml").augment == "none"


def test_a_stress_test_shows_what_a_model_rests_on(tones, noise, client, experiment):
    options = {"augment": "none", "stress_noise": noise("ward", 0), "folds": 3, "experiment": experiment}
    run = cry.train("linear_svc", **tones, **options)
    cv = predictions_of(client, run.run_id).query("part == 'cv'")
    assert run.metrics["cv_uar"] == run.metrics["stress_uar/speech"] == 1
    assert run.metrics["stress_uar/8 kHz"] == balanced_accuracy_score(cv["label"], cv["stress/8 kHz"]) == 0.5
    assert "stress_uar/own noise" in run.metrics
    version = cry.register(run.run_id, name=experiment).version
    for text in (
        artifact(client, run.run_id, "report.html").read_text("utf-8"),
        client.get_model_version(experiment, str(version)).description.replace("\\", ""),
    ):
        assert "a sample rate of 8 kHz" in text
        assert "-0.500" in text


def test_a_stored_model_is_stressed_with_noise_that_it_has_not_heard(tones, noise, tmp_path, client, experiment):
    manifest = pd.read_csv(tones["data"] / "manifest.csv").assign(file=lambda rows: tones["data"] / rows["file"])
    for name, rows in manifest.groupby(np.where(manifest.index % 12 < 8, "here.csv", "there.csv")):
        rows.to_csv(tmp_path / name, index=False)
    training_noise = noise("heard", 0)
    options = {"experiment": experiment}
    run = cry.train("linear_svc", **tones | {"data": tmp_path / "here.csv"}, noise=training_noise, folds=2, **options)
    options |= {"data": tmp_path / "there.csv", "any_sound": True}
    with pytest.raises(InputError, match="audio that training has too: ward"):
        cry.evaluate(run.model_uri, stress_noise=training_noise, **options)
    elsewhere = cry.evaluate(run.model_uri, stress=True, **options)
    table = predictions_of(client, elsewhere.run_id)
    assert elsewhere.metrics["stress_uar/phone"] == balanced_accuracy_score(table["label"], table["stress/phone"])


def test_noise_that_is_the_corpus_or_no_audio_is_refused(tones, tmp_path):
    def refusal(**options):
        with pytest.raises(InputError) as error:
            Experiment.of(resolve_config("linear_svc", **tones | options))
        return str(error.value)

    assert "there is no audio" in refusal(noise=tmp_path)
    (tmp_path / "borrowed.wav").write_bytes((tones["data"] / "7.wav").read_bytes())
    assert "audio of the corpus itself: borrowed.wav" in refusal(noise=tmp_path)
    (tmp_path / "broken.wav").write_text("no sound")
    assert "broken.wav" in refusal(noise=tmp_path)
    assert "Did you mean" in refusal(augment="noise,reverberaton")
