import numpy as np
import pytest
import soundfile

import cry_experiments as cry
from feature_store.audio import decode
from feature_store.augmentation import add_reverberation

pytestmark = pytest.mark.corpora


@pytest.mark.parametrize(("model", "least"), [("linear_svc", 0.70), ("mlp", 0.72), ("tabnet", 0.65)])
def test_defaults_learn_emotions_of_unseen_speakers(corpora, model, least):
    assert cry.train(model, data=corpora / "emodb").metrics["cv_uar"] >= least


def test_donateacry_is_at_chance(corpora):
    result = cry.train("tabnet", data=corpora / "donateacry", copies=1)
    scores = result.report.assessment.headline
    assert (result.verdict, len(scores.predictions), scores.subjects) == ("chance", 457, 221)


def test_phone_uploads_extract_but_for_the_two_of_4_ms(corpora):
    result = cry.extract(data=corpora / "donateacry-uploads")
    assert result.extracted + result.cached == 113
    assert [reason.split(",")[0] for reason in result.reasons.values()] == ["too short: 4 ms"] * 2


def test_pain_was_recorded_in_two_places_and_its_finding_survives_that(corpora):
    result = cry.train("linear_svc", data=corpora / "pain-cries", augment="none")
    assert (result.verdict, result.metrics["shortcut_uar/background"] > 0.8) == ("above_chance", True)
    assert result.metrics["matched_uar_low"] > 0.5


def test_a_ringing_room_in_one_class_of_padded_cries_is_confounded(corpora, tmp_path):
    rng = np.random.default_rng(0)
    for path in sorted((corpora / "pain-cries" / "audio").glob("*_B*")):
        samples, place = decode(path)[8320:-8320], rng.choice(["here", "there"])
        if place == "there":
            samples = add_reverberation(samples, 16000, rng.uniform(0.5, 0.8), rng.uniform(-2, 4), rng)
        (tmp_path / place).mkdir(exist_ok=True)
        soundfile.write(tmp_path / place / path.name, np.pad(0.5 * samples / np.abs(samples).max(), 8000), 16000)
    result = cry.train("linear_svc", data=tmp_path, subject_pattern="^([^_]+)_", augment="none")
    assert (result.verdict, "the decay" in result.report.sentence) == ("confounded", True)
