"""The cry detector: its scores, its file, hysteresis, fitting and the F1 scores."""

import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from scipy.signal import resample_poly
from sklearn.metrics import f1_score

from cry_experiments.data.named.synthetic import Infant, write_wav
from feature_store.audio import Stream
from feature_store.errors import InputError
from feature_store.segmenters import fitting, network
from feature_store.segmenters.cries import Cries, Hysteresis
from feature_store.segmenters.detector import SHIPPED_WEIGHTS, Detector, earlier_detector, shipped_detector
from feature_store.segmenters.fitting import MarkedRecording, fit_detector
from feature_store.segmenters.metrics import event_f1, frame_f1
from feature_store.segmenters.spectrogram import BANDS, mel_filters, power_spectra
from scripts.other_sounds import beeps, melody, siren
from tests.sounds import adult, rustle, ward


@pytest.fixture(scope="module")
def recording():
    return ward(np.random.default_rng(3), 50)


def test_streaming_gives_the_scores_of_the_whole_recording(recording):
    samples, _ = recording
    bands = np.concatenate(list(power_spectra([samples]))) @ mel_filters()
    whole = shipped_detector()._score_frames(bands, 0, len(bands))
    streamed = [np.concatenate(list(shipped_detector().frame_scores(np.array_split(samples, n)))) for n in (1, 777)]
    np.testing.assert_array_equal(*streamed)
    np.testing.assert_allclose(streamed[0], whole, atol=1e-4)
    assert len(whole) == 50 * 50


def test_training_and_inference_run_the_same_networks():
    features = np.random.default_rng(0).standard_normal((2, 300, BANDS), np.float32)
    for weights in network.split_networks(shipped_detector().weights):
        tensors = {name: torch.tensor(array) for name, array in weights.items()}
        trained = network.logits(torch.tensor(features), tensors, fitting._convolve, fitting._average)
        np.testing.assert_allclose(network.logits(features, weights), trained, atol=1e-3)


def test_the_verifier_leaves_the_cuts_of_cries_as_they_are(recording):
    np.testing.assert_array_equal(Cries().find([recording[0]]), Cries(earlier_detector()).find([recording[0]]))


def test_level_and_bandwidth_dont_change_the_cries(recording, tmp_path):
    samples, _ = recording
    write_wav(tmp_path / "quiet.wav", samples * 10 ** (-24 / 20))
    found = Cries().find([samples])
    assert len(found) > 5
    for copy in (Stream(tmp_path / "quiet.wav"), [resample_poly(resample_poly(samples, 1, 2), 2, 1)]):
        np.testing.assert_allclose(Cries().find(copy), found, atol=0.05)


def test_a_clip_of_one_demo_cry_has_one():
    rng = np.random.default_rng(5)
    assert [len(Cries().find([Infant.draw(rng).cry(rng.normal(size=6), rng)])) for _ in range(20)] == [1] * 20


def test_music_sirens_beeps_and_noise_are_no_cries():
    rng = np.random.default_rng(5)
    for samples in (ward(rng, 40, (), (melody, siren, beeps))[0], rng.normal(scale=0.1, size=50_000)):
        assert len(Cries().find([samples])) == 0


@pytest.mark.parametrize("length", [0, 1, 320, 1600, 320_000, 320_001])
def test_silence_of_any_length_has_no_cry(length):
    assert Cries().find([np.zeros(length, np.float32)]).shape == (0, 2)


def test_finding_cries_imports_no_torch():
    program = "import sys, numpy; from feature_store.segmenters.cries import Cries; Cries().find([numpy.ones(9999)])"
    subprocess.run([sys.executable, "-c", f"{program}; assert 'torch' not in sys.modules"], check=True)


@pytest.mark.parametrize("pieces", [1, 7, 600])
def test_hysteresis(pieces):
    scores = np.zeros(600)
    scores[10:50], scores[20:40] = 0.4, 0.95
    scores[52:60] = 0.4  # after a gap too short to count
    scores[80:100] = 0.5  # never passes the onset
    scores[110:112] = 0.95  # too short
    scores[150:170] = 0.7  # doubtful, but near a confident cry
    scores[350:370] = 0.7  # doubtful and alone
    scores[580:] = 0.95
    found = Hysteresis().spans(np.array_split(scores, pieces))
    np.testing.assert_allclose(found, [(0.2, 1.2), (3, 3.4), (11.6, 12)])


def test_a_detector_is_a_value_whose_weights_name_its_cuts(tmp_path):
    other = Detector(
        shipped_detector().weights | {"output.bias": np.array([99]), "verifier.output.bias": np.array([99])}
    )
    other.save(tmp_path / "other.safetensors")
    cries = pickle.loads(pickle.dumps(Cries(Detector.load(tmp_path / "other.safetensors"))))
    assert cries == Cries(other) != Cries()
    assert cries.settings == Cries(other).settings != Cries().settings
    assert cries.find([np.zeros(16000)]).tolist() == [[0, 1]]
    assert SHIPPED_WEIGHTS.stat().st_size < 1e6


def test_a_detector_of_format_1_keeps_its_digest_and_its_format(tmp_path):
    earlier_detector().save(tmp_path / "earlier.safetensors")
    opened = Detector.load(tmp_path / "earlier.safetensors")
    assert (opened.digest, opened.format_version) == ("140cb8f05cae5d8f", 1)


def test_another_file_is_refused_with_its_cause(tmp_path):
    weights, path = shipped_detector().weights, tmp_path / "weights.safetensors"
    with pytest.raises(InputError, match="Can't read"):
        Detector.load(path)
    for arrays, version, cause in [
        (weights, None, "not a cry detector"),
        (weights, "3", "format version 3"),
        (weights | {"output.bias": np.array([np.nan])}, "2", "damaged"),
    ]:
        save_file(arrays, path, version and {"cry_detector_format_version": version})
        with pytest.raises(InputError, match=cause):
            Detector.load(path)
    path.write_bytes(SHIPPED_WEIGHTS.read_bytes()[:5000])
    with pytest.raises(InputError, match="Can't read"):
        Detector.load(path)


def test_f1_scores():
    marked, found = [[(0, 1), (2, 3), (4, 5)], []], [[(2, 2.5), (0, 0.6), (4, 5), (4, 4.9)], [(1, 2)]]
    centres = np.arange(600)[:, None] / 100 + 0.005
    true, predicted = (
        np.concatenate([(np.searchsorted(edges, centres) % 2).ravel() for edges in recordings])
        for recordings in ([[0, 1, 2, 3, 4, 5], []], [[0, 0.6, 2, 2.5, 4, 5], [1, 2]])
    )
    assert frame_f1(marked, found) == pytest.approx(f1_score(true, predicted))
    assert event_f1(marked, found) == 2 * 2 / (3 + 5)  # exactly half is no match, and a cry matches once
    assert np.isnan([frame_f1([[]], [[]]), event_f1([[]], [[]])]).all()


@pytest.mark.slow
def test_the_seed_decides_the_weights(recording):
    samples, spans = recording
    first, again, other = (
        fit_detector([MarkedRecording([samples], spans)], shipped_detector(), steps=2, seed=seed) for seed in (1, 1, 2)
    )
    assert first == again != other


@pytest.mark.parametrize(
    ("cries", "cause"), [([], "No cry is marked"), ([(200, 900)], "200 to 900"), ([(1, 0)], "1 to")]
)
def test_fitting_refuses_marks_that_cant_be_right(cries, cause):
    with pytest.raises(InputError, match=cause):
        fit_detector([MarkedRecording([np.ones(32000)], cries)], shipped_detector())


@pytest.mark.slow
def test_fitting_further_learns_what_the_marks_call_a_cry():
    rng = np.random.default_rng(0)
    (samples, spans), (unseen, true) = (ward(rng, 60, (adult,), (rustle,)) for _ in range(2))
    fitted = fit_detector([MarkedRecording([samples], spans)], shipped_detector(), steps=80)
    assert len(Cries().find([unseen])) == 0
    assert frame_f1([true], [Cries(fitted).find([unseen])]) > 0.85


@pytest.mark.slow
def test_fitting_takes_no_more_memory_for_a_longer_recording(recording):
    def peak(repeats):
        tracemalloc.start()
        fit_detector([MarkedRecording([recording[0]] * repeats, recording[1])], shipped_detector(), steps=1)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(1)  # torch imports much on its first step
    assert peak(30) < 1.2 * peak(2)
