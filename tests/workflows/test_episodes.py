"""A cry model says `no cry` to other sounds, and gives a long recording as episodes."""

import json
from dataclasses import replace

import mlflow
import numpy as np
import pandas as pd
import pytest

import cry_experiments as cry
from cry_experiments.data.named.synthetic import write_wav
from cry_experiments.evaluation.calibration import Reliability
from cry_experiments.evaluation.task import Classification
from cry_experiments.pipeline.cry_check import TrainingCries
from cry_experiments.pipeline.episodes import Crying
from cry_experiments.tracking.models import load_pipeline
from cry_experiments.web.exported_folder import write_folder
from cry_experiments.web.wording import Card
from feature_store.audio import Span
from feature_store.errors import InputError
from tests.sounds import SOUNDS, adult, alarm, faded, harmonic, ward

TASK = Classification(("hunger", "pain"))
BOUTS = ["hunger", "pain", "hunger"]


def corpus(folder, sounds, seconds=4, seed=0):
    """Two clips of each class from each of four infants. `sounds` has the arguments of `ward` for each class."""
    folder.mkdir(exist_ok=True)
    rng = np.random.default_rng(seed)
    rows = [(f"{clip}-{label}.wav", label, f"{seed}-{clip // 2}") for clip in range(8) for label in sounds]
    for name, label, _ in rows:
        write_wav(folder / name, ward(rng, seconds, *sounds[label])[0])
    pd.DataFrame(rows, columns=["file", "label", "subject"]).to_csv(folder / "manifest.csv", index=False)
    return folder


def wavering(hertz):
    """Each has a melody of its own, or short clips would be taken for near-copies."""

    def sound(rng):
        along = np.linspace(0, 1, rng.integers(8000, 16000))
        melody = 0.15 * np.sin(np.pi * along) + 0.04 * np.sin(rng.uniform(10, 50) * along + rng.uniform(0, 6))
        return faded(harmonic(hertz * rng.uniform(0.9, 1.1) * (1 + melody)))

    return (sound,)


CRIES = {"hunger": (wavering(360), ()), "pain": (wavering(560), ())}


def train(data, **options):
    return cry.train("linear_svc", data=data, features="mfcc", folds=2, jobs=1, **options)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(corpus(tmp_path_factory.mktemp("clips"), CRIES))


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    """A folder with a long recording, a clip and two without a cry, and the true cries of each bout."""
    folder, rng = tmp_path_factory.mktemp("new"), np.random.default_rng(5)
    bouts = [ward(rng, 12, *CRIES[label]) for label in BOUTS]
    write_wav(folder / "long.wav", np.concatenate([np.r_[samples, ward(rng, 8, cries=())[0]] for samples, _ in bouts]))
    write_wav(folder / "pain.wav", ward(rng, 4, *CRIES["pain"])[0])
    write_wav(folder / "other.wav", ward(rng, 4, cries=())[0])
    write_wav(folder / "other-long.wav", ward(rng, 20, cries=())[0])
    return folder, [spans + 20 * number for number, (_, spans) in enumerate(bouts)]


@pytest.mark.slow
def test_a_long_recording_gets_an_episode_for_each_bout_unasked(run, new, tmp_path):
    folder, bouts = new
    result = cry.predict(run.model_uri, folder, out=tmp_path / "out", jobs=1)
    assert list(result.table["label"][1:]) == ["no cry", "no cry", "pain"]
    assert list(result.timeline["label"]) == BOUTS
    episodes, cries = np.array([(bout[0, 0] - 0.25, bout[-1, 1] + 0.5) for bout in bouts]), np.concatenate(bouts)
    np.testing.assert_allclose(result.timeline[["start", "end"]], episodes, atol=0.15)
    np.testing.assert_allclose(result.cries[["start", "end"]], cries, atol=0.15)
    answer = result.as_json()[0]
    assert answer["crying_seconds"] == pytest.approx(np.diff(episodes).sum(), rel=0.03)
    assert answer["cry_unit_seconds"] == pytest.approx(np.diff(cries).sum(), rel=0.1)
    written = {"answers.csv", "timeline.csv", "cries.csv", "by_hour.csv", "long.png", "other-long.png"}
    assert {path.name for path in result.folder.iterdir()} == written
    with pytest.raises(InputError, match="not empty"):
        cry.predict(run.model_uri, folder, out=result.folder)

    assert len(cry.predict(run.model_uri, folder, cries=True, jobs=1).timeline) == len(cries)
    assert cry.predict(run.model_uri, folder / "long.wav", segment="none").timeline is None
    assert set(cry.predict(run.model_uri, folder, any_sound=True, jobs=1).table["label"]) <= set(SOUNDS)
    windows = cry.predict(run.model_uri, folder / "long.wav", window=4).timeline
    assert list(windows["label"][[1, 4, 6]]) == ["hunger", "no cry", "pain"]


@pytest.mark.slow
def test_the_served_model_answers_as_predict_does_in_the_same_columns(run, new, client):
    files = [new[0] / name for name in ("long.wav", "other.wav", "pain.wav")]
    model = mlflow.pyfunc.load_model(run.model_uri)
    served = model.predict({"audio": [path.read_bytes() for path in files]})
    expected = cry.predict(run.model_uri, *files, jobs=1)
    assert list(served["label"]) == list(expected.table["label"])
    assert list(served["p_pain"]) == pytest.approx(list(expected.table["p_pain"].fillna(0)))
    assert [[episode["label"] for episode in json.loads(text)] for text in served["timeline"]] == [BOUTS, [], []]
    for row in (1, 2):
        alone = model.predict({"audio": [files[row].read_bytes()]})
        pd.testing.assert_frame_equal(alone, served[row : row + 1].reset_index(drop=True), check_dtype=False)
    assert client.get_run(run.run_id).data.tags["cry.checks_for_cry"] == "true"


@pytest.mark.slow
def test_evaluate_lists_the_clips_without_a_cry(run, new, client, tmp_path):
    data = corpus(tmp_path / "other", {"hunger": (wavering(290), ()), "pain": (wavering(700), ())}, seed=1)
    (data / "0-pain.wav").write_bytes((new[0] / "other.wav").read_bytes())
    result = cry.evaluate(run.model_uri, data=data, jobs=1)
    skipped = pd.read_csv(client.download_artifacts(result.run_id, "skipped.csv", tmp_path))
    assert skipped.to_numpy().tolist() == [["0-pain.wav", "no cry: none was found in it"]]
    assert "left out" not in " ".join(cry.evaluate(run.model_uri, data=data, any_sound=True, jobs=1).report.notes)


@pytest.mark.slow
def test_a_model_with_a_class_of_other_sounds_neither_checks_nor_cuts(new, client, tmp_path):
    run = train(corpus(tmp_path, {"pain": CRIES["pain"], "other": ((), (adult, alarm))}))
    result = cry.predict(run.model_uri, new[0], jobs=1)
    assert (result.timeline, set(result.table["label"])) == (None, {"other", "pain"})
    assert client.get_run(run.run_id).data.tags["cry.checks_for_cry"] == "false"


@pytest.mark.slow
def test_a_model_of_very_short_cries_answers_such_cries_and_cuts_at_single_ones(new, tmp_path):
    rng = np.random.default_rng(0)
    rows = [(f"{clip}-{label}.wav", label, f"infant{clip // 2}") for clip in range(8) for label in SOUNDS]
    for name, label, _ in rows:
        write_wav(tmp_path / name, 0.1 * SOUNDS[label][0](rng)[2000:5000])
    pd.DataFrame(rows, columns=["file", "label", "subject"]).to_csv(tmp_path / "manifest.csv", index=False)
    uri = train(tmp_path).model_uri
    assert load_pipeline(uri).cries.typical_seconds == pytest.approx(0.188)
    assert set(cry.predict(uri, tmp_path, jobs=1).table["label"]) == set(SOUNDS)
    result = cry.predict(uri, new[0], jobs=1)
    assert list(result.table["label"][1:3]) == ["no cry", "no cry"]
    assert list(result.timeline["label"]) == [*BOUTS, "pain"]


def episodes_of(p_pain):
    """Of continuous crying, with one cry and one piece for each three seconds."""
    cries = [Span(3.0 * number, 3.0 * number + 2) for number in range(len(p_pain))]
    answers = TASK.answers(np.log(np.c_[1 - np.array(p_pain), p_pain]))
    pieces = pd.DataFrame(cries).join(answers)
    return Crying(cries, 3.0 * len(cries)).episodes(pieces, TASK)[["start", "end", "label"]].to_numpy().tolist()


def test_only_a_lasting_change_of_class_starts_an_episode():
    assert episodes_of([0.1, 0.9, 0.2] * 30) == [[0, 269.5, "hunger"]]
    assert episodes_of([0.1] * 20 + [0.9] * 3 + [0.1] * 20) == [[0, 128.5, "hunger"]]
    lasting = [0.1] * 9 + [0.6] + [0.1] * 10 + [0.9] * 20 + [0.1] * 20
    assert episodes_of(lasting) == [[0, 60, "hunger"], [60, 120, "pain"], [120, 179.5, "hunger"]]


def test_a_bout_across_the_hour_counts_in_both_hours():
    hours = Crying([Span(3590, 3598), Span(3599, 3603), Span(7300, 7301)], 7400).by_hour()
    assert hours.to_numpy().tolist() == [[1, 3600, 10.25, 9], [2, 3600, 3.5, 3], [3, 200, 1.75, 1]]


def test_pieces_are_as_long_as_the_training_clips_and_stay_inside_the_crying():
    cries = Crying([Span(10, 14), Span(15, 20), Span(40, 41)], 41.2)
    assert TrainingCries(7, 9, 0.85).pieces(cries, windowed=False) == [(9.75, 16.75), (13.5, 20.5), (39.75, 41.2)]
    assert TrainingCries(2, 4, 0.85).pieces(cries, windowed=False) == [(10, 14), (15, 19), (16, 20), (40, 41)]


@pytest.mark.slow
def test_a_model_of_bouts_is_not_given_single_cries_and_warns_of_short_windows(run, new, tmp_path):
    # Four infants can't show how often it is right, so it is given such a record.
    pipeline, record = load_pipeline(run.model_uri), Reliability([[], []], [[[50, 2]], [[2, 50]]])
    predictor = replace(pipeline.predictor, task=replace(pipeline.predictor.task, reliability=record))
    write_folder(replace(pipeline, predictor=predictor, novelty=None), Card(verdict="above_chance"), tmp_path)
    unasked, asked = (cry.predict(tmp_path, new[0] / "long.wav", segment=way, jobs=1) for way in (None, "cries"))
    pd.testing.assert_frame_equal(asked.timeline, unasked.timeline)
    assert (asked.table["how_often_right"].isna().all(), asked.timeline["how_often_right"].notna().all()) == (
        True,
        True,
    )
    windows = cry.predict(tmp_path, new[0] / "pain.wav", window=1, jobs=1)
    assert ("far shorter" in windows.notes[0], "how_often_right" in windows.timeline) == (True, False)
