import json
import shutil
import signal
import threading

import numpy as np
import pytest
import torch
from scipy.fft import dct
from transformers import WhisperFeatureExtractor, WhisperModel
from transformers.audio_utils import mel_filter_bank, spectrogram, window_function

from cry_experiments.data.named.synthetic import write_wav
from feature_store import errors
from feature_store.audio import MIN_SECONDS, SAMPLE_RATE, decode, find_audio
from feature_store.errors import InputError
from feature_store.extractors import extractor_names, load_extractor
from feature_store.extractors.prosody import CryMeasures, stored_spelling
from feature_store.feature_set import FeatureSet
from feature_store.preprocessing import normalise, with_normalisation
from feature_store.pretrained import find_pretrained
from feature_store.segmenters.cries import Cries
from tests.feature_store.test_encoders import FAMILIES, save_tiny_encoder
from tests.sounds import faded, harmonic, plain_cry, rustle, ward
from tests.support import load_corpus


@pytest.fixture
def clip(cries):
    return find_audio(cries)[0]


@pytest.mark.parametrize("name", extractor_names())
def test_every_extractor_gives_a_value_for_each_name_even_on_the_shortest_clip(name, clip, tiny_whisper, tmp_path):
    if name in FAMILIES:
        name = f"{name}:{save_tiny_encoder(tmp_path, name)}"
    extractor = load_extractor(f"whisper:{tiny_whisper}" if name == "whisper" else name)
    values = extractor.extract(decode(clip, extractor.sample_rate)[5000:][: int(MIN_SECONDS * extractor.sample_rate)])
    assert (values.dtype, values.ndim) == (np.float32, 1 + extractor.framewise)
    assert np.isfinite(values).mean() >= (0.7 if name == "prosody" else 1)
    assert values.shape[-1] == len(set(extractor.feature_names()))
    assert json.loads(json.dumps(extractor.settings)) == extractor.settings
    assert load_extractor(extractor.spelling).settings == extractor.settings


def library_log_mel(samples, rate, window, hop, bands):
    filters = mel_filter_bank(window // 2 + 1, bands, 0, rate / 2, rate)
    return spectrogram(samples, window_function(window), window, hop, power=2, mel_filters=filters, log_mel="dB").T


def test_log_mel_and_cepstra_are_those_of_a_library(clip):
    fine, samples = decode(clip, 22050), decode(clip)
    np.testing.assert_allclose(load_extractor("logmel")(fine), library_log_mel(fine, 22050, 1024, 256, 128), atol=0.5)
    cepstra, expected = load_extractor("mfcc")(samples), library_log_mel(samples, SAMPLE_RATE, 400, 160, 40)
    np.testing.assert_allclose(cepstra[:, :13], dct(expected, norm="ortho")[:, :13], atol=0.01)
    np.testing.assert_allclose(cepstra[20, 13:26], np.polyfit(range(9), cepstra[16:25, :13], 1)[0], atol=1e-3)


def test_on_thirty_seconds_whisper_pools_the_librarys_own_layers(tiny_whisper):
    samples, _ = ward(np.random.default_rng(0), 30)
    inputs = WhisperFeatureExtractor()(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
    with torch.no_grad():
        layers = WhisperModel.from_pretrained(tiny_whisper).encoder(inputs, output_hidden_states=True).hidden_states
    expected = np.concatenate(
        [statistic(layer[0].numpy(), axis=0) for layer in layers for statistic in (np.mean, np.std)]
    )
    whisper = load_extractor(f"whisper:{tiny_whisper}")
    np.testing.assert_allclose(whisper(samples), expected, atol=1e-4)
    np.testing.assert_allclose(whisper(np.tile(samples, 2)), expected, atol=1e-4)


def test_other_weights_are_another_set_and_a_pinned_one_refuses_them(tiny_whisper, tiny_resnet, tmp_path):
    folder = shutil.copytree(tiny_whisper, tmp_path / "weights")
    before = load_extractor(f"whisper:{folder}")
    assert before.settings == load_extractor(f"whisper:{tiny_whisper}").settings
    (folder / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:-4] + bytes(4))
    find_pretrained.cache_clear()
    assert load_extractor(f"whisper:{folder}").settings != before.settings
    for spelling, cause in {
        before.spelling: "no longer",
        f"whisper:{tiny_resnet}": "no Whisper",
        f"whisper:{tmp_path}": "no weights",
    }.items():
        with pytest.raises(InputError, match=cause):
            load_extractor(spelling).feature_names()


def test_sets_combine_and_frames_are_summed_up(cries, tmp_path):
    for path in find_audio(cries)[::30]:
        (tmp_path / path.parent.name).mkdir(exist_ok=True)
        shutil.copy(path, tmp_path / path.parent.name)
    write_wav(tmp_path / "hunger" / "a silence.wav", np.zeros(8000))
    corpus = load_corpus(tmp_path, features="egemaps, mfcc", hear="recording", level="keep")
    assert (corpus.spec.features, corpus.feature_names[88], len(corpus.skipped)) == (
        "egemaps,mfcc",
        "mfcc.mfcc0_mean",
        1,
    )
    for row, path in corpus.clips["path"].items():
        frames = load_extractor("mfcc")(decode(path))
        expected = np.r_[load_extractor("egemaps")(decode(path)), frames.mean(axis=0), frames.std(axis=0)]
        np.testing.assert_array_equal(corpus.features[row], expected)


@pytest.mark.parametrize(
    ("spelling", "cause"), [("egemaps", "one set of frames"), ("mfcc,mfcc", "once"), ("mfcc:20", "colon")]
)
def test_a_wrong_choice_of_frames_is_refused(spelling, cause):
    with pytest.raises(InputError, match=cause):
        FeatureSet.parse(spelling, framewise=True)


def prosody_of(samples):
    prosody = load_extractor("prosody")
    return dict(zip(prosody.feature_names(), prosody.extract(0.1 * samples), strict=True))


@pytest.mark.parametrize("tilt", [0.3, 1.5])
@pytest.mark.parametrize("hertz", range(300, 1401, 110))
def test_prosody_recovers_a_pitch_to_within_two_percent(hertz, tilt):
    noise = 0.05 * np.random.default_rng(hertz).normal(size=12000)
    found = prosody_of(faded(harmonic(np.full(12000, hertz), tilt)) + noise)
    assert [found[f"pitch_{name}_hz"] for name in ("low", "mean", "high")] == pytest.approx([hertz] * 3, rel=0.02)
    assert found["hyperphonation_share"] == (hertz > 1000)


def test_prosody_tells_a_melody_a_rhythm_and_a_rough_voice():
    rng = np.random.default_rng(0)
    rising = prosody_of(faded(harmonic(400 * 2 ** np.linspace(0, 5 / 12, 16000))))
    assert (rising["pitch_contour_start_semitones"], rising["pitch_contour_end_semitones"]) == pytest.approx(
        (-2, 2), 0.1
    )
    cry = plain_cry(rng)
    bout = prosody_of(np.tile(np.r_[cry, np.zeros(8000)], 4))
    assert (bout["cry_length_mean_s"], bout["pause_length_mean_s"]) == pytest.approx((len(cry) / 16000, 0.5), abs=0.05)
    rough = prosody_of(harmonic(400 * (1 + 0.02 * rng.normal(size=400).repeat(40))) + 0.3 * rng.normal(size=16000))
    assert rough["jitter_local"] > 3 * rising["jitter_local"]
    assert rough["harmonicity_mean_db"] < rising["harmonicity_mean_db"] - 10
    assert np.isnan(prosody_of(rustle(rng))["jitter_local"])


def test_prosody_gives_a_length_to_a_cry_that_the_detector_misses_and_its_first_method_none():
    sound = np.pad(faded(harmonic(np.full(2400, 450)), 0.01), 1280).astype(np.float32)
    assert not len(Cries().find([0.1 * sound]))
    assert prosody_of(sound)["cry_length_mean_s"] == pytest.approx(0.15, abs=0.03)
    first = load_extractor("prosody:1")
    assert np.isnan(first(0.1 * sound)[first.feature_names().index("cry_length_mean_s")])


@pytest.mark.parametrize("spelling", ["prosody", "mfcc,prosody"])
def test_a_stored_model_keeps_its_method_of_prosody(spelling):
    for trained_with in (spelling, f"{spelling}:1"):
        assert stored_spelling(spelling, FeatureSet.parse(trained_with).settings) == trained_with


def measures_of(samples):
    return dict(zip(CryMeasures().feature_names(), CryMeasures()(0.1 * samples), strict=True))


@pytest.mark.parametrize("tilt", [0.3, 1.5])
def test_a_crys_f0_is_right_up_to_1500_hertz(tilt):
    rng = np.random.default_rng(0)
    for hertz in range(200, 1501, 100):
        vibrato = 1 + 0.02 * np.sin(np.linspace(0, 8 * np.pi, 8000))
        found = measures_of(faded(harmonic(hertz * vibrato, tilt)) + 0.1 * rng.normal(size=8000))
        assert [found[f"f0_{name}_hz"] for name in ("p05", "median", "p95")] == pytest.approx(
            [0.98 * hertz, hertz, 1.02 * hertz], rel=0.01
        )


def test_a_crys_measures_are_its_melody_its_breaths_and_its_noise():
    rng = np.random.default_rng(0)
    rising = measures_of(harmonic(np.linspace(400, 600, 16000)))
    assert [rising[f"f0_contour_{fifth}_hz"] for fifth in range(1, 6)] == pytest.approx(range(420, 600, 40), 0.01)
    assert rising["f0_range_semitones"] == pytest.approx(12 * np.log2(590 / 410), abs=0.2)
    assert rising["f0_iqr_semitones"] == pytest.approx(12 * np.log2(550 / 450), abs=0.2)
    assert (rising["breaths"], rising["voiced_percent"]) == (1, 100)

    tone = harmonic(np.full(12000, 400))
    assert measures_of(tone + 0.2 * rng.normal(size=12000))["harmonicity_db"] == pytest.approx(14, abs=1)
    two = measures_of(np.r_[tone[:6000], 0.03 * rng.normal(size=3200), tone])
    assert (two["breaths"], two["longest_breath_s"]) == pytest.approx((2, 0.75), abs=0.03)
    assert np.isnan(measures_of(rng.normal(size=8000))["f0_median_hz"])


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda module: None)
    with pytest.raises(InputError, match=r'pip install .* -e "\.\[prosody\]"'):
        dict(load_extractor("prosody").settings)


def test_ctrl_c_inside_opensmile_stops_the_extraction_and_is_not_taken_for_a_bad_clip():
    extractor = load_extractor("egemaps")
    extractor.feature_names()
    threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        extractor(np.random.default_rng(0).normal(0, 0.1, 60 * SAMPLE_RATE))


def test_a_clip_that_is_turned_down_and_saved_in_16_bits_keeps_its_features():
    rng, extractor = np.random.default_rng(0), load_extractor("compare13")
    pause = rng.normal(0, 3e-5, SAMPLE_RATE // 2)
    clip = np.r_[pause, 0.5 * np.sin(np.arange(SAMPLE_RATE) * 0.17), pause]
    loud, quiet = ((np.round(clip * gain * 2**15) / 2**15).astype(np.float32) for gain in (1, 1 / 16))
    spectral = np.array(["mfcc" in name and name.endswith("amean") for name in extractor.feature_names()])
    scaled = extractor(normalise(loud, SAMPLE_RATE)) - extractor(normalise(quiet, SAMPLE_RATE))
    masked = with_normalisation(extractor)(loud) - with_normalisation(extractor)(quiet)
    assert np.abs(masked[spectral]).mean() < np.abs(scaled[spectral]).mean() / 2
