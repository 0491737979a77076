"""A very long clip is refused before it is decoded, and Ctrl-C and time limits reach into a long recording."""

import os
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import soundfile

import cry_experiments as cry
from cry_experiments.common.deadline import OutOfTime, time_limit
from cry_experiments.data.extraction import extract_features
from cry_experiments.tracking.served import BadRequestError, ServedModel
from cry_experiments.web.exported_folder import read_exported_pipeline
from feature_store import store as store_module
from feature_store.audio import Span, find_audio
from feature_store.errors import InputError, PastTheEndError, TooLongError
from feature_store.extractors import load_extractor
from feature_store.segmenters.windows import Windows
from feature_store.store import TOO_LONG, Clip, FeatureStore
from feature_store.tracks import Track
from tests.support import CRY, ROOT, load_corpus, wait_until

EXPORTED = ROOT / "tests" / "released" / "0.3.0" / "exported"
MFCC = load_extractor("mfcc")
STALLING_EXTRACTOR = """
import hashlib, pathlib

def measure(samples, rate):
    if len(samples) > 60 * rate:
        pathlib.Path("started").touch()
        hashlib.pbkdf2_hmac("sha256", b"", b"", 2**29)  # minutes in one call, as in openSMILE or Praat
    return {"deviation": samples.std()}
"""


def save_noise(path, seconds, seed=0):
    """At so low a rate that an hour is a small file."""
    soundfile.write(path, np.random.default_rng(seed).uniform(-0.5, 0.5, round(seconds * 200)), 200)
    return path


@pytest.fixture
def hour(tmp_path, monkeypatch):
    """A recording of 59 minutes, which fails the test if it is decoded."""

    def frames(track, original=Track.frames):
        assert track.declared_seconds < 3000
        return original(track)

    monkeypatch.setattr(Track, "frames", frames)
    return save_noise(tmp_path / "hour.wav", 59 * 60)


@pytest.mark.parametrize("segment", ["none", None])
def test_a_corpus_lists_it_with_advice(hour, cries, tmp_path, segment):
    manifest = tmp_path / "manifest.csv"
    pd.DataFrame({"file": [hour, *find_audio(cries)[:3]], "label": list("abab")}).to_csv(manifest, index=False)
    if segment:
        assert load_corpus(manifest, features="mfcc", segment=segment).skipped == [("hour.wav", TOO_LONG)]
    else:
        with pytest.raises(InputError, match="--segment none, to take them whole, if they last up to 10 minutes"):
            load_corpus(manifest, features="mfcc")


def test_predict_and_a_served_model_refuse_to_take_it_whole(hour):
    assert list(cry.predict(EXPORTED, hour, segment="none", jobs=1).table["error"]) == [TOO_LONG]
    model = ServedModel(replace(read_exported_pipeline(EXPORTED), cries=None))
    with pytest.raises(BadRequestError, match="row 0 is too long"):
        model.predict(pd.DataFrame({"audio": [hour.read_bytes()]}))


def test_a_long_segment_costs_no_other_and_a_stored_row_changes_nothing(tmp_path, monkeypatch):
    path, store = save_noise(tmp_path / "a.wav", 5), FeatureStore(tmp_path)
    store.features([path], MFCC)
    monkeypatch.setattr(store_module, "MAX_CLIP_SECONDS", 2)
    found = store.features([path, Clip(path, Span(0, 4)), Clip(path, Span(0, 900)), Clip(path, Span(1, 2))], MFCC)
    assert [type(found.unusable.get(position)) for position in range(3)] == [TooLongError] * 2 + [PastTheEndError]
    assert (len(found.values), found.recordings[0].seconds, found.extracted) == (1, 1, 1)


def test_a_time_limit_stops_in_the_middle_of_a_recording_and_keeps_a_finished_one(tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "_SECONDS_IN_A_BATCH", -1)
    paths = [save_noise(tmp_path / f"{seconds}.wav", seconds) for seconds in (60, 1, 2)]
    store, lengths = FeatureStore(tmp_path), Windows(1, 1)
    for clips in (paths[:1], paths[1:]):
        with pytest.raises(OutOfTime), time_limit(-1):
            extract_features(pd.DataFrame({"path": clips}), lengths, store, "Cutting")
    assert [store.features([path], lengths).extracted for path in paths] == [1, 0, 1]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only there is a single worker forked")
@pytest.mark.parametrize("jobs", [1, 2])
def test_ctrl_c_stops_a_command_inside_a_librarys_long_call(tmp_path, jobs):
    (tmp_path / "stalling.py").write_text(STALLING_EXTRACTOR)
    for number in range(16):
        save_noise(tmp_path / f"{number}.wav", 1 if number else 61, number)
    options = ["--data=.", "--features=stalling.py:measure", "--segment=none", "--hear=recording", f"--jobs={jobs}"]
    with subprocess.Popen([*CRY, "extract", *options], cwd=tmp_path, start_new_session=True) as process:
        try:
            wait_until((tmp_path / "started").exists, seconds=60)
            os.killpg(process.pid, signal.SIGINT)
            assert process.wait(timeout=10) == 130
        finally:
            process.kill()
