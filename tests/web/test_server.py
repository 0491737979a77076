import io
import socket
import tempfile
import threading
import wave
from contextlib import contextmanager

import numpy as np
import pytest
import requests
import uvicorn

import cry_experiments as cry
from cry_experiments.data.named.synthetic import write_wav
from cry_experiments.pipeline.storage import read_pipeline
from cry_experiments.web import server, uploads
from cry_experiments.web.exported_folder import write_folder
from cry_experiments.web.server import Site, create_app
from cry_experiments.web.uploads import PageModel
from cry_experiments.web.wording import Card
from feature_store.audio import SAMPLE_RATE, decode
from feature_store.errors import InputError
from tests.feature_store.test_audio import encode
from tests.pages import OCTETS, parts_of
from tests.support import ROOT

RELEASED = ROOT / "tests" / "released"
CLIP = RELEASED / "cry0.wav"


@contextmanager
def serving(model="0.2.0/linear_svc", password=None, site=None):
    site = site or Site(PageModel(read_pipeline(RELEASED / model), Card()))
    running = uvicorn.Server(uvicorn.Config(create_app(site, password, "127.0.0.1"), lifespan="off", log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listening:
        (thread := threading.Thread(target=running.run, args=[[listening]])).start()
        try:
            yield f"http://127.0.0.1:{listening.getsockname()[1]}"
        finally:
            running.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def address():
    with serving() as address:
        yield address


def answer(address, content):
    return parts_of(requests.post(f"{address}/answer", content, headers=OCTETS, timeout=60))


@pytest.mark.parametrize("model", ["0.1.0/linear_svc", "0.2.0/linear_svc-windows"])
def test_a_released_model_answers_as_predict_does_and_leaves_no_trace(model, tmp_path, monkeypatch):
    write_folder(read_pipeline(RELEASED / model), Card(), tmp_path / "model")
    expected = cry.predict(tmp_path / "model", CLIP, jobs=1).as_json()[0]
    (traces := tmp_path / "traces").mkdir()
    monkeypatch.setenv("CRY_HOME", str(traces / "home"))
    monkeypatch.setattr(tempfile, "tempdir", str(traces))
    with serving(model) as address:
        facts = answer(address, CLIP.read_bytes())["facts"]
    assert (facts["statement"]["answer"], facts["statement"]["how_often_right"]) == (expected["label"], None)
    assert dict(facts["statement"]["probabilities"]) == pytest.approx(expected["probabilities"], abs=1e-5)
    assert len(facts["timeline"]) == len(expected.get("timeline", []))
    assert list(traces.iterdir()) == []


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("phone.3gp", "aac", {}),
        ("phone.caf", "adpcm_ima_qt", {}),
        ("chrome.webm", "libopus", {"live": "1"}),
        ("safari.mp4", "aac", {"movflags": "frag_keyframe+empty_moov"}),
    ],
)
def test_any_format_comes_back_as_a_wav_file_that_a_browser_plays(address, tmp_path, name, codec, options):
    encode(tmp_path / name, codec, 48000, **options)
    parts = answer(address, (tmp_path / name).read_bytes())
    with wave.open(io.BytesIO(parts["sound"])) as sound:
        samples = np.frombuffer(sound.readframes(-1), np.int16) / 32767
    np.testing.assert_allclose(samples, decode(tmp_path / name), atol=1e-4)
    assert parts["facts"]["statement"]["kind"] == "doubtful"


def test_what_is_no_audio_or_too_long_gets_its_reason_in_plain_words(address, monkeypatch, tmp_path):
    write_wav(tmp_path / "silent.wav", np.zeros(SAMPLE_RATE))
    for content, detail in {
        b"": "It is empty: the file has no bytes.",
        b"file,label\n": "It is not a recording, or too damaged to open.",
        (tmp_path / "silent.wav").read_bytes(): "It is silent, or far too quiet.",
        CLIP.read_bytes()[:5000]: "It is damaged: cut off after",
    }.items():
        statement = answer(address, content)["facts"]["statement"]
        assert (statement["kind"], statement["detail"][: len(detail)]) == ("unusable", detail)
    monkeypatch.setattr(uploads.PageModel, "max_seconds", 0.2)
    assert "too long" in answer(address, CLIP.read_bytes())["facts"]["statement"]["detail"]


def test_an_oversized_file_is_refused_before_any_of_it_is_sent(address):
    lines = ["POST /answer HTTP/1.1", "Host: localhost", "Content-Type: application/octet-stream"]
    with socket.create_connection(("127.0.0.1", address.rpartition(":")[2]), timeout=30) as connection:
        connection.sendall("\r\n".join([*lines, f"Content-Length: {server.MAX_UPLOAD_BYTES + 1}", "\r\n"]).encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_it_answers_only_its_own_page_and_has_only_its_own_files(address):
    def status(path, method="GET", **headers):
        return requests.request(method, address + path, headers=headers, timeout=9).status_code

    assert [status(path) for path in ("/", "/main.js", "/about")] == [200] * 3
    assert [status(path) for path in ("/server.py", "/%2e%2e/server.py", "/errors/0")] == [404] * 3
    assert status("/about", Host="another.invalid") == 400
    assert status("/about", **{"Sec-Fetch-Site": "same-site"}) == 403
    assert status("/answer", "POST", **{"Content-Type": "text/plain"}) == 403


def test_with_a_password_everything_needs_the_login():
    with serving(password="sésame") as address:
        logins = (None, ("cry", "wrong"), (b"cry", "sésame".encode()))
        for path in ("/", "/about"):
            assert [requests.get(address + path, auth=login, timeout=9).status_code for login in logins] == [
                401,
                401,
                200,
            ]


def test_the_table_is_safe_to_open_in_a_spreadsheet(address):
    table = requests.post(f"{address}/table", json=[{"file": "=1+é", "p_a": 0.5}, {"file": "b"}], timeout=9)
    assert table.content == "file,p_a\n'=1+é,0.5\nb,\n".encode("utf-8-sig")


def test_mistakes_get_a_message(address, tmp_path, monkeypatch):
    monkeypatch.delenv("CRY_APP_PASSWORD", raising=False)
    write_folder(read_pipeline(RELEASED / "0.2.0" / "linear_svc-table"), Card(), table := tmp_path / "table")
    for source, options, message in [
        (table, {}, "takes only audio"),
        (tmp_path, {}, "holds no model"),
        (table, {"host": "0.0.0.0"}, "needs a login"),
        (table, {"port": int(address.rpartition(":")[2])}, "is in use"),
        (table, {"follow": True}, "needs a URI with an alias"),
        (table, {"data": tmp_path}, "Give a run's id"),
    ]:
        with pytest.raises(InputError, match=message):
            cry.app(source, **options)
    (table / "data" / "classifier" / "weights.safetensors").write_bytes(b"")
    with pytest.raises(InputError, match="incomplete or damaged"):
        cry.predict(table, CLIP)
