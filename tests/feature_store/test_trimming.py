"""Cutting the quiet short, and measuring the room that padding would hide."""

import numpy as np
import pytest
from scipy.signal import lfilter

from feature_store.audio import SAMPLE_RATE
from feature_store.augmentation import MatchedConditions, add_reverberation, equalise
from feature_store.preprocessing import MAX_PAUSE_SECONDS, trim
from feature_store.recording_statistics import BACKGROUND, DECAY, LOW_BANDS, MEAN, ClipStatistics
from tests.sounds import faded, harmonic

STATISTICS = ClipStatistics()


def cry(seconds=0.8, hertz=450):
    return 0.1 * faded(harmonic(np.full(int(seconds * SAMPLE_RATE), float(hertz))))


def noise(seconds, below_db):
    return 0.1 * 10 ** (-below_db / 20) * np.random.default_rng(0).normal(size=int(seconds * SAMPLE_RATE))


def joined(*parts):
    return np.concatenate(parts).astype(np.float32)


def seconds_kept(samples, **options):
    return len(trim(samples, SAMPLE_RATE, **options)) / SAMPLE_RATE


def bout(background_db=45):
    sound = joined(*[cry(), np.zeros(4000)] * 3, cry())
    return joined(sound + noise(len(sound) / SAMPLE_RATE, background_db))


@pytest.mark.parametrize("below_db", [25, 50, np.inf])
@pytest.mark.parametrize(("before", "between", "after"), [(0, 1, 0), (1, 3, 0.5), (10, 0.6, 10)])
def test_quiet_of_any_length_and_level_becomes_a_fixed_pause(below_db, before, between, after):
    clip = joined(noise(before, below_db), cry(), noise(between, below_db), cry(), noise(after, below_db))
    assert seconds_kept(clip) == pytest.approx(2 * (0.8 + MAX_PAUSE_SECONDS), abs=0.06)


def test_a_short_pause_keeps_its_length_and_so_does_a_long_one_where_pauses_are_measured():
    for pause, options in ((0.1, {}), (2, {"keep_pauses": True})):
        clip = joined(noise(3, 50), cry(), noise(pause, 50), cry())
        assert seconds_kept(clip, **options) == pytest.approx(1.6 + pause + MAX_PAUSE_SECONDS, abs=0.04)


@pytest.mark.parametrize("faint", [cry() / 25, faded(noise(0.8, 24))], ids=["weak", "hoarse"])
def test_a_faint_cry_far_from_a_loud_one_is_kept(faint):
    clip = joined(cry(), noise(5, 55), faint, noise(5, 55))
    assert seconds_kept(clip) == pytest.approx(2 * (0.8 + MAX_PAUSE_SECONDS), abs=0.08)


def test_a_click_is_not_what_the_cries_are_measured_against():
    assert seconds_kept(joined(noise(0.02, -19), noise(2, 90), cry() / 100, noise(2, 90))) > 0.8


@pytest.mark.parametrize("seconds", [0.1, 4])
def test_a_steady_sound_is_kept_whole(seconds):
    assert seconds_kept(joined(noise(seconds, 30))) == pytest.approx(seconds + MAX_PAUSE_SECONDS, abs=0.02)


def test_equalising_takes_away_most_of_a_microphones_response():
    clip = joined(cry() + noise(0.8, 20))
    pair = clip, joined(lfilter([1, -0.9, 0.5], [1], clip))
    before = np.subtract(*(STATISTICS(samples)[MEAN] for samples in pair))
    after = np.subtract(*(STATISTICS(equalise(samples, SAMPLE_RATE))[MEAN] for samples in pair))
    assert after.std() < before.std() / 3


@pytest.mark.parametrize(
    "edit",
    [
        lambda clip: np.pad(clip, 8000),
        lambda clip: np.insert(clip, 14_000, np.zeros(16_000)),
        lambda clip: joined(noise(2, 75), clip, noise(2, 75)),
        lambda clip: joined(noise(1, 45) * np.linspace(0, 1, SAMPLE_RATE) ** 3, clip),
    ],
    ids=["padding", "a silent gap", "dithered padding", "a fade"],
)
def test_an_editors_silence_hides_no_background(edit):
    as_recorded, edited = (STATISTICS(clip)[BACKGROUND].mean() for clip in (bout(), edit(bout())))
    assert edited == pytest.approx(as_recorded, abs=1)
    assert STATISTICS(edit(bout(25)))[BACKGROUND].mean() > edited + 15


def test_a_ringing_room_slows_the_decay_although_padding_cuts_it_off():
    ringing = joined(add_reverberation(bout(), SAMPLE_RATE, 0.6, 0, np.random.default_rng(0)))
    dry, wet = (STATISTICS(np.pad(clip, 8000))[DECAY].mean() for clip in (bout(), ringing))
    assert wet > dry + 10


def test_matching_hides_a_faint_hiss_and_a_hum():
    hum = 0.02 * np.sin(2 * np.pi * 100 * np.arange(len(bout())) / SAMPLE_RATE)
    pair = bout(), joined(bout(35) + hum)
    before = np.subtract(*map(STATISTICS, pair))
    after = np.subtract(*(STATISTICS(MatchedConditions()(clip, SAMPLE_RATE)) for clip in pair))
    for part in (BACKGROUND, LOW_BANDS):
        assert abs(after[part].mean()) < abs(before[part].mean()) / 3
