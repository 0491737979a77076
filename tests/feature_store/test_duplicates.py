"""Copies at another speed, tempo or pitch are grouped with their original, and different recordings are not."""

from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from cry_experiments.data.named.synthetic import demo
from feature_store.audio import SAMPLE_RATE, Stream, decode, find_audio, rechunk
from feature_store.fingerprints import Peaks, peaks_and_contour
from feature_store.fingerprints.duplicates import group_duplicates
from tests.alterations import AUGMENTATIONS, at_pitch, at_speed, augmented_copy, overlap_add, with_noise
from tests.sounds import demo_cry, faded, harmonic, ward

RELEASED = Path(__file__).parents[1] / "released" / "0.1.0"


def fingerprint(samples):
    return Peaks().find(rechunk([samples.astype(np.float32)], 4 * SAMPLE_RATE))


def fingerprint_files(paths):
    return [Peaks().find(Stream(path)) for path in paths]


def share_found(originals, copies):
    """Copy `n` is made of original `n`. Asserts that no two originals are joined, and no copy with another's."""
    groups = np.array(group_duplicates([*originals, *copies]))
    assert len(set(groups[: len(originals)])) == len(originals)
    found = groups[len(originals) :] == groups[: len(copies)]
    assert len(set(groups)) == len(groups) - found.sum()
    return found.mean()


@pytest.fixture(scope="module")
def bouts():
    rng = np.random.default_rng(0)
    return [ward(rng, 6, (demo_cry,), ())[0] for _ in range(8)]


@pytest.mark.parametrize("kind", AUGMENTATIONS)
def test_augmented_copies_join_their_original(bouts, kind, tmp_path):
    rng = np.random.default_rng(1)
    copies = [augmented_copy(bout, kind, tmp_path / str(number), rng) for number, bout in enumerate(bouts[:5])]
    assert share_found([fingerprint(bout) for bout in bouts], fingerprint_files(copies)) == 1


def test_short_calls_that_look_alike_join_only_their_own_copies(cries):
    rng, calls = np.random.default_rng(2), [decode(path) for path in find_audio(cries)]
    kinds = ["speed", "tempo by overlap-add", "pitch by overlap-add"] * 10
    copies = [AUGMENTATIONS[kind](call, rng) for kind, call in zip(kinds, calls, strict=False)]
    assert share_found([fingerprint(call) for call in calls], [fingerprint(copy) for copy in copies]) >= 0.9


def test_copies_of_copies_make_one_group_without_their_original(bouts):
    rng = np.random.default_rng(3)
    changed = [at_speed(bouts[0], 0.85), at_speed(bouts[0], 1.15), at_pitch(overlap_add(bouts[0], 1.1), 2)]
    copies = [fingerprint(with_noise(copy, 30, rng)) for copy in changed for _ in range(5)]
    *groups, other = group_duplicates([*copies, fingerprint(bouts[1])])
    assert len(set(groups)) == 1
    assert other not in groups


def test_a_long_recording_is_joined_by_a_faster_copy_and_a_slower_excerpt(bouts):
    long = np.concatenate([at_speed(bout[::-1], speed) for speed in (0.6, 1) for bout in bouts])
    assert len(long) > 2 * 60 * SAMPLE_RATE
    excerpt = long[115 * SAMPLE_RATE : 125 * SAMPLE_RATE]
    assert (
        len(
            set(
                group_duplicates(
                    [fingerprint(long), fingerprint(at_speed(long, 1.07)), fingerprint(at_speed(excerpt, 0.9))]
                )
            )
        )
        == 1
    )


def test_one_shared_call_does_not_join_two_recordings(bouts):
    call = 0.1 * demo_cry(np.random.default_rng(4))
    first, second = np.r_[bouts[0], call, bouts[1]], np.r_[bouts[2], at_speed(call, 1.1), bouts[3]]
    assert group_duplicates([fingerprint(first), fingerprint(second)]) == [0, 1]


def test_steady_tones_of_different_pitch_stay_apart():
    tones = [np.pad(0.1 * faded(harmonic(np.full(SAMPLE_RATE, hertz))), 2000) for hertz in range(400, 640, 20)]
    assert group_duplicates([fingerprint(tone) for tone in tones]) == list(range(len(tones)))


def test_clips_with_nothing_to_compare_stay_apart():
    rng = np.random.default_rng(5)
    clips = [np.zeros(SAMPLE_RATE), np.zeros(1600), rng.normal(size=1600), np.r_[np.zeros(8000), 1, np.zeros(8000)]]
    assert group_duplicates([fingerprint(clip) for clip in clips]) == [0, 1, 2, 3]
    assert group_duplicates([fingerprint(clips[0])]) == [0]
    assert group_duplicates([]) == []


def test_the_peaks_that_a_released_model_holds_still_recognise_its_audio(bouts):
    seen = list(load_file(RELEASED / "linear_svc" / "seen.safetensors").values())
    assert {peaks.shape[1] for peaks in seen} == {3}
    held = peaks_and_contour(fingerprint(bouts[0]))[0]
    groups = group_duplicates([*seen, held, fingerprint(2 * bouts[0][3000:]), fingerprint(bouts[1])])
    assert groups[-3] == groups[-2]
    assert len(set(groups)) == len(groups) - 1


def test_little_is_kept_of_a_recording(bouts):
    assert fingerprint(bouts[0]).dtype == np.float32
    assert fingerprint(bouts[0]).nbytes <= 1300 * 6


@pytest.mark.slow
def test_no_two_calls_of_the_demo_are_joined(tmp_path):
    assert len(set(group_duplicates(fingerprint_files(find_audio(demo(tmp_path / "demo")))))) == 820


@pytest.mark.corpora
@pytest.mark.parametrize(("corpus", "least"), [("donateacry", 0.9), ("emodb", 0.75)])
def test_augmented_copies_of_real_recordings_are_found(corpora, corpus, least, tmp_path):
    rng = np.random.default_rng(6)
    paths = rng.permutation(find_audio(corpora / corpus))
    copies = [
        augmented_copy(decode(path), kind, tmp_path / path.stem, rng)
        for path, kind in zip(paths, [*AUGMENTATIONS] * 20, strict=False)
    ]
    assert share_found(fingerprint_files(paths), fingerprint_files(copies)) >= least
