"""What is skipped, shared or kept for the sake of speed gives what the long way does."""

from dataclasses import replace

import numpy as np
import pytest

from feature_store import parts
from feature_store.audio import find_audio
from feature_store.augmentation import MatchedConditions
from feature_store.extractors import TransformedExtractor, load_extractor
from feature_store.fingerprints import Peaks
from feature_store.preprocessing import NOISE_FLOOR_DBFS, add_noise_floor
from feature_store.recording_statistics import ClipStatistics, RecordingStatistics
from feature_store.store import FeatureStore

MFCC = load_extractor("mfcc")
MATCHED_STATISTICS = TransformedExtractor(ClipStatistics(), MatchedConditions(), "-altered")


@pytest.mark.parametrize("other", [Peaks(), RecordingStatistics(), MATCHED_STATISTICS])
def test_a_by_product_is_what_its_extractor_finds_alone_and_is_stored_once(other, cries, tmp_path):
    clips, store = find_audio(cries)[:3], FeatureStore(tmp_path / "together")
    store.features(clips[:1], other)
    store.with_by_products(other).features(clips, MFCC)
    together, alone = (
        source.features(clips, other, in_memory=True) for source in (store, FeatureStore(tmp_path / "alone"))
    )
    assert (together.extracted, alone.extracted) == (0, 3)
    assert sum(len(part.recordings) for _, part, _ in parts.read_parts(store.folder(other))) == 3
    for one, another in zip(together.values, alone.values, strict=True):
        np.testing.assert_array_equal(one, another)
    assert [replace(recording, loudness=0) for recording in together.recordings] == [
        replace(recording, loudness=0) for recording in alone.recordings
    ]


def test_only_the_parts_with_a_wanted_key_are_read(cries, tmp_path):
    store = FeatureStore(tmp_path)
    keys = [store.features([clip], MFCC).recordings[0].file_sha256 for clip in find_audio(cries)[:3]]
    ((_, part, _),) = parts.read_parts(store.folder(MFCC), {keys[1], "another"})
    assert part.recordings[0].file_sha256 == keys[1]


@pytest.mark.parametrize("length", [1601, 2**19, 2**19 + 1])
def test_the_noise_floor_is_the_same_at_any_length(length):
    noise = np.random.RandomState(0).standard_normal(length) * 10 ** (NOISE_FLOOR_DBFS / 20)
    np.testing.assert_array_equal(add_noise_floor(np.zeros(length, np.float32)), noise.astype(np.float32))
