import numpy as np
import pytest
from scipy.signal import welch

from cry_experiments.data.named.synthetic import write_wav
from feature_store.augmentation import (
    CONDITIONS,
    KINDS,
    USER_NOISE,
    StressCondition,
    TrainingAugmentation,
)
from feature_store.errors import InputError, UnusableAudioError
from feature_store.noises import RecordedNoise
from tests.sounds import demo_cry

ALTERATIONS = [TrainingAugmentation((kind,), 0) for kind in KINDS] + [
    TrainingAugmentation(KINDS, number) for number in range(3)
]
ALTERATIONS += [StressCondition(name) for name in CONDITIONS if name != USER_NOISE]


@pytest.fixture(scope="module")
def cry():
    return (0.05 * demo_cry(np.random.default_rng(0))).astype(np.float32)


@pytest.mark.parametrize("rate", [16_000, 22_050])
@pytest.mark.parametrize("alteration", ALTERATIONS, ids=str)
def test_a_copy_is_another_sound_of_the_same_length_and_always_the_same(cry, alteration, rate):
    for samples in (cry, cry[: rate // 10], cry / np.abs(cry).max()):
        copy = alteration(samples, rate)
        assert (copy.shape, copy.dtype) == (samples.shape, np.float32)
        assert 0 < np.abs(copy).max() < 1
        assert not np.allclose(copy, samples, atol=1e-5)
        alteration(samples[1:], rate)  # or the last copy would only be handed out again
        np.testing.assert_array_equal(copy, alteration(samples.copy(), rate))


def test_a_default_copy_has_a_background_where_the_clip_is_silent(cry):
    for length in range(8000, 8010):
        copy = TrainingAugmentation(KINDS, 0)(np.pad(cry[:length], (32_000, 0)), 16_000)
        assert -45 < 20 * np.log10(copy[:30_000].std() / copy.std()) < -5


def test_each_alteration_has_its_own_place_in_the_store():
    assert len({alteration.settings["alteration"] for alteration in ALTERATIONS}) == len(ALTERATIONS)


@pytest.mark.parametrize("name", ["rain", "speech"])
def test_a_noise_is_20_db_below_the_clip(cry, name):
    noise = StressCondition(name)(cry, 16_000) - cry
    assert 20 * np.log10(cry.std() / noise.std()) == pytest.approx(20, abs=0.01)


@pytest.mark.parametrize("name", ["8 kHz", "phone"])
def test_a_line_keeps_the_band_below_4_khz_and_nothing_above(name):
    hiss = np.random.default_rng(0).normal(0, 0.1, 32_000).astype(np.float32)
    hertz, gain = welch(StressCondition(name)(hiss, 16_000), 16_000)
    decibels = 10 * np.log10(gain / welch(hiss, 16_000)[1])
    assert decibels[(hertz > 300) & (hertz < 3000)].mean() > -8
    assert decibels[hertz > 5000].max() < -40


def test_own_noise_is_taken_from_where_it_sounds_and_must_be_readable(cry, tmp_path):
    write_wav(tmp_path / "bang.wav", np.pad(np.random.default_rng(0).normal(0, 0.1, 4000), 300_000))
    condition = StressCondition(USER_NOISE, recordings=RecordedNoise((tmp_path / "bang.wav",), ("bang",)))
    for clip in (cry, cry[1:], cry[2:]):
        assert 20 * np.log10(clip.std() / (condition(clip, 16_000) - clip).std()) == pytest.approx(20, abs=0.01)
    with pytest.raises(InputError, match="can't read the noise") as error:
        StressCondition(USER_NOISE, recordings=RecordedNoise((tmp_path / "gone.wav",), ("gone",)))(cry, 16_000)
    assert not isinstance(error.value, UnusableAudioError)
