import json
import mmap
import os
import platform
import shutil
import subprocess
import sys
import threading
from fractions import Fraction
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file
from threadpoolctl import threadpool_limits

import cry_experiments as cry
from feature_store.audio import MAX_SECONDS, SAMPLE_RATE
from feature_store.errors import InputError
from feature_store.extractors import _encoder, load_extractor
from feature_store.feature_set import FeatureSet
from feature_store.pretrained import find_pretrained
from tests.models.test_frames import assert_registered_models_agree_with_their_stored_features
from tests.support import load_corpus

FAMILIES = {"wav2vec2": "Wav2Vec2", "hubert": "Hubert", "wavlm": "WavLM"}
LARGE = {"do_stable_layer_norm": True, "feat_extract_norm": "layer", "conv_bias": True}
SAMPLES = np.random.default_rng(0).normal(0.02, 0.1, SAMPLE_RATE).astype(np.float32)


def save_tiny_encoder(folder, name, head="Model", **options):
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    sizes |= {"conv_dim": [4] * 7, "num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
    config = getattr(transformers, f"{FAMILIES[name]}Config")(**sizes, initializer_range=0.3, **options)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        getattr(transformers, FAMILIES[name] + head)(config).save_pretrained(folder)
    return folder


def pooled_by_the_library(folder, pieces, do_normalize=True):
    network = transformers.AutoModel.from_pretrained(folder).eval()
    front_end = transformers.Wav2Vec2FeatureExtractor(do_normalize=do_normalize)
    last, layers = [], []
    network.encoder.register_forward_hook(lambda _, inputs, output: last.append(output.last_hidden_state))
    for piece in pieces:
        inputs = front_end(piece, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_values
        with torch.no_grad():
            layers.append([*network(inputs, output_hidden_states=True).hidden_states[:-1], last.pop()])
    frames = [torch.cat(layer, dim=1)[0].numpy() for layer in zip(*layers, strict=True)]
    return np.concatenate([statistic(layer, axis=0) for layer in frames for statistic in (np.mean, np.std)])


def as_an_old_checkpoint(folder, **others):
    """Leaves a pickle in the format before zip files, with no masking vector and the old names for weight norm."""
    renamed = {
        key.replace("parametrizations.weight.original0", "weight_g").replace(
            "parametrizations.weight.original1", "weight_v"
        ): value
        for key, value in load_file(folder / "model.safetensors").items()
        if "masked_spec_embed" not in key
    }
    torch.save(renamed | others, folder / "pytorch_model.bin", _use_new_zipfile_serialization=False)
    (folder / "model.safetensors").unlink()
    return folder


@pytest.mark.parametrize(
    ("name", "head", "options"),
    [
        ("wav2vec2", "ForCTC", {}),
        ("wav2vec2", "ForPreTraining", LARGE),
        ("wav2vec2", "Model", {"add_adapter": True, "output_hidden_size": 4}),
        ("hubert", "Model", {"feat_proj_layer_norm": False, "conv_pos_batch_norm": True}),
        ("hubert", "ForSequenceClassification", LARGE),
        ("wavlm", "ForSequenceClassification", {"use_weighted_layer_sum": True}),
        ("wavlm", "ForCTC", LARGE),
    ],
)
def test_an_encoder_pools_the_librarys_own_layers_whatever_its_head_and_format(name, head, options, tmp_path):
    folder = save_tiny_encoder(tmp_path / "new", name, head, **options)
    old = as_an_old_checkpoint(shutil.copytree(folder, tmp_path / "old"))
    expected = pooled_by_the_library(folder, [SAMPLES])
    for place in (folder, old):
        np.testing.assert_allclose(load_extractor(f"{name}:{place}")(SAMPLES), expected, atol=1e-4)


def test_a_long_clip_is_heard_in_equal_pieces(tmp_path):
    samples = np.random.default_rng(0).normal(0, np.linspace(0.01, 0.2, 16 * SAMPLE_RATE)).astype(np.float32)
    expected = pooled_by_the_library(save_tiny_encoder(tmp_path, "wavlm"), np.split(samples, 2))
    np.testing.assert_allclose(load_extractor(f"wavlm:{tmp_path}")(samples), expected, atol=1e-4)


@pytest.mark.slow
def test_an_hour_of_one_sound_has_the_features_of_a_piece_of_it(tmp_path):
    extractor = load_extractor(f"hubert:{save_tiny_encoder(tmp_path, 'hubert')}")
    np.testing.assert_allclose(extractor(np.tile(SAMPLES, MAX_SECONDS)), extractor(np.tile(SAMPLES, 15)), atol=1e-5)


@pytest.mark.parametrize("file", ["preprocessor_config.json", "processor_config.json"])
def test_the_models_own_preprocessing_is_followed_and_pinned(file, tmp_path):
    before = load_extractor(f"wav2vec2:{save_tiny_encoder(tmp_path, 'wav2vec2', **LARGE)}").spelling
    settings = {"do_normalize": False, "sampling_rate": 8000}
    (tmp_path / file).write_text(json.dumps(settings if file.startswith("pre") else {"feature_extractor": settings}))
    find_pretrained.cache_clear()
    extractor = load_extractor(f"wav2vec2:{tmp_path}")
    assert extractor.sample_rate == 8000
    np.testing.assert_allclose(extractor(SAMPLES), pooled_by_the_library(tmp_path, [SAMPLES], False), atol=1e-4)
    with pytest.raises(InputError, match="no longer"):
        load_extractor(before).feature_names()


def test_whisper_takes_its_encoder_from_a_model_with_any_head(tiny_whisper, tmp_path):
    expected = load_extractor(f"whisper:{tiny_whisper}")(SAMPLES)
    for head in ("ForConditionalGeneration", "ForAudioClassification"):
        network = getattr(transformers, f"Whisper{head}").from_pretrained(tiny_whisper)
        network.save_pretrained(tmp_path / head)
        np.testing.assert_allclose(load_extractor(f"whisper:{tmp_path / head}")(SAMPLES), expected, atol=1e-6)


def test_whisper_keeps_the_key_and_the_names_that_stores_have(tiny_whisper, tmp_path):
    folder = shutil.copytree(tiny_whisper, tmp_path / "weights")
    transformers.WhisperFeatureExtractor().save_pretrained(folder)
    whisper, revision = load_extractor(f"whisper:{folder}"), find_pretrained(str(tiny_whisper)).revision
    assert whisper.settings == {"revision": revision, "pooling": "mean,deviation", "sample_rate": 16000}
    assert whisper.feature_names()[7:9] == ["whisper0_mean7", "whisper0_deviation0"]


def test_two_encoders_of_one_architecture_combine_and_one_is_not_taken_twice(cries, tmp_path):
    one = f"hubert:{save_tiny_encoder(tmp_path / 'one', 'hubert')}"
    other = f"hubert:{save_tiny_encoder(tmp_path / 'other', 'hubert', **LARGE)}"
    for path in sorted(cries.rglob("*.wav"))[::30]:
        (tmp_path / "few" / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, tmp_path / "few" / path.parent.name)
    both, *alone = (load_corpus(tmp_path / "few", features=features) for features in (f"{one},{other}", one, other))
    np.testing.assert_array_equal(both.features, np.hstack([corpus.features for corpus in alone]))
    assert list(both.feature_names[::48]) == ["hubert.hubert0_mean0", "hubert-2.hubert0_mean0"]
    assert list(both.spec.feature_set.settings) == ["hubert", "hubert-2"]
    with pytest.raises(InputError, match="once"):
        FeatureSet.parse(f"{one},{load_extractor(one).spelling}")


def test_another_architecture_is_named_with_the_spelling_that_takes_it(tmp_path):
    with pytest.raises(InputError, match=r"no wav2vec 2\.0 model.*--features hubert:"):
        load_extractor(f"wav2vec2:{save_tiny_encoder(tmp_path, 'hubert')}").feature_names()


def test_a_checkpoint_that_lacks_a_layer_is_refused(tmp_path):
    config = save_tiny_encoder(tmp_path, "hubert") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"num_hidden_layers": 3}))
    with pytest.raises(InputError, match="doesn't hold the weights"):
        load_extractor(f"hubert:{tmp_path}")(SAMPLES)


def test_a_pickle_that_holds_more_than_tensors_is_refused(tmp_path):
    as_an_old_checkpoint(save_tiny_encoder(tmp_path, "hubert"), extra=Fraction(1, 2))
    with pytest.raises(InputError, match="more than tensors"):
        load_extractor(f"hubert:{tmp_path}")(SAMPLES)


@pytest.mark.parametrize("text", ["", "version https://git-lfs.github.com/spec/v1\n"])
@pytest.mark.parametrize("file", ["model.safetensors", "pytorch_model.bin", "config.json", "preprocessor_config.json"])
def test_a_file_that_was_not_fetched_whole_gets_a_message(file, text, tmp_path):
    save_tiny_encoder(tmp_path, "wavlm")
    if file == "pytorch_model.bin":
        as_an_old_checkpoint(tmp_path)
    (tmp_path / file).write_text(text)
    with pytest.raises(InputError, match="again"):
        load_extractor(f"wavlm:{tmp_path}")(SAMPLES)


def test_a_gpu_that_fails_is_left_for_the_cpu_with_one_warning(tmp_path, monkeypatch, caplog):
    if torch.cuda.is_available():
        pytest.skip("this machine's GPU may work")
    extractor = load_extractor(f"hubert:{save_tiny_encoder(tmp_path, 'hubert')}")
    expected = extractor(SAMPLES)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(_encoder, "_failed_devices", set())
    np.testing.assert_array_equal([extractor(SAMPLES), extractor(SAMPLES)], [expected, expected])
    assert caplog.text.count("can't use the GPU") == 1


@pytest.mark.skipif(sys.platform != "linux" or not torch.backends.mkldnn.is_available(), reason="needs oneDNN on Linux")
def test_torch_still_has_what_an_encoder_uses_of_onednn():
    linear = torch.nn.Linear(8, 3).requires_grad_(False)
    inputs = torch.randn(1, 5, 8)
    expected = linear(inputs)
    _encoder._route_through_onednn(linear)
    torch.testing.assert_close(linear(inputs), expected)

    library = Path(torch.__file__).with_name("lib") / "libtorch_cpu.so"
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for variable in (b"PRIMITIVE_CACHE_CAPACITY", b"LRU_CACHE_CAPACITY"):  # oneDNN adds its prefix as it runs
            assert content.find(variable) >= 0


def test_a_gpu_is_kept_from_tf32_only_while_it_extracts():
    with _encoder._without_tf32("cuda"):
        assert not torch.backends.cudnn.allow_tf32
    assert torch.backends.cudnn.allow_tf32


@pytest.mark.slow
def test_a_hub_model_with_only_a_pickle_is_fetched_once_and_then_needs_no_hub(tmp_path):
    folder = save_tiny_encoder(tmp_path / "model", "hubert")
    expected = pooled_by_the_library(folder, [np.sin(np.arange(8000))])
    as_an_old_checkpoint(folder)
    asked = []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            file = folder / self.path.rpartition("/")[2]
            body = file.read_bytes() if file.is_file() else b""
            self.send_response(200 if body else 404)
            headers = {"X-Repo-Commit": "a" * 40, "ETag": sha256(body).hexdigest(), "Content-Length": len(body)}
            for header in (headers if body else headers | {"X-Error-Code": "EntryNotFound"}).items():
                self.send_header(*header)
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    script = """
import sys, numpy as np
from feature_store.extractors import load_extractor
extractor = load_extractor(sys.argv[1])
print(extractor.spelling, *extractor(np.sin(np.arange(8000))))
"""
    environment = {name: value for name, value in os.environ.items() if "PROXY" not in name.upper()}
    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path / "cache")}
        environment |= {"HF_HUB_CACHE": str(tmp_path / "cache" / "hub")}
        spelling = "hubert:lab/cries"
        for _ in range(2):
            asked.clear()
            printed = subprocess.check_output([sys.executable, "-c", script, spelling], env=environment, text=True)
            spelling, *values = printed.split()
            np.testing.assert_allclose(np.array(values, float), expected, atol=1e-4)
        hub.shutdown()
    assert (spelling, [path for path in asked if "lab/cries" in path]) == (f"hubert:lab/cries@{'a' * 40}", [])


@pytest.mark.slow
def test_a_registered_model_of_two_encoders_takes_a_raw_file_in_a_new_process(cries, client, tmp_path):
    features = [f"{name}:{save_tiny_encoder(tmp_path / name, name, 'ForCTC')}" for name in ("wav2vec2", "wavlm")]
    run = cry.train("linear_svc", features=features, data=cries, folds=1, jobs=1)
    assert_registered_models_agree_with_their_stored_features(cries, [run])


@pytest.mark.slow
def test_real_wav2vec2_weights_give_the_librarys_layers_to_the_same_bits_on_any_number_of_threads():
    extractor = load_extractor("wav2vec2")
    values = extractor(SAMPLES)
    np.testing.assert_allclose(values, pooled_by_the_library(extractor.pretrained.folder, [SAMPLES]), atol=1e-3)
    for threads in (1, 3):
        _encoder._prepare_network.cache_clear()
        with threadpool_limits(threads):
            np.testing.assert_array_equal(extractor(SAMPLES), values)


@pytest.mark.slow
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is glibc's heap that grows")
def test_clips_of_many_lengths_dont_make_a_process_grow():
    script = """
import numpy as np, psutil
from feature_store.extractors import load_extractor
rng = np.random.default_rng(0)
for length in rng.integers(60_000, 140_000, 10):
    load_extractor("wav2vec2")(rng.normal(0, 0.1, length).astype(np.float32))
    print(psutil.Process().memory_info().rss)
"""
    first, *_, last = map(int, subprocess.check_output([sys.executable, "-c", script]).split())
    assert last - first < 100e6
