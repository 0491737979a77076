import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from types import SimpleNamespace

import pytest

from cry_experiments.data.named import pain
from cry_experiments.data.named.donateacry import AUDIO_FINGERPRINT, CLEANED_FOLDER, COMMIT, audio_fingerprint, download
from feature_store.errors import InputError
from feature_store.runtime.files import file_digest
from tests.support import load_corpus


@pytest.fixture
def github(cries, tmp_path):
    """A local server with an archive laid out as GitHub's."""
    repository = tmp_path / "repository" / f"donateacry-corpus-{COMMIT}"
    shutil.copytree(cries, repository / CLEANED_FOLDER, ignore=shutil.ignore_patterns("*.csv", "*.txt"))
    shutil.copytree(cries / "pain", repository / "donateacry-ios-upload-bucket")
    shutil.make_archive(tmp_path / "served" / "corpus", "zip", repository.parent)
    (tmp_path / "served" / "page.zip").write_text("<html>Sign in</html>")
    requests = []
    refusals = []

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            if not refusals:
                return super().do_GET()
            self.send_response(refusals.pop())
            self.send_header("Retry-After", "7")
            return self.end_headers()

        def log_request(self, *_):
            requests.append(self.path)

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path / "served")) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", requests=requests, refusals=refusals)
        server.shutdown()


def test_the_cleaned_folder_is_downloaded_once_and_checked_each_time(github, cries, tmp_path):
    fetch = partial(download, tmp_path / "corpus", f"{github.url}/corpus.zip", audio_fingerprint(cries))
    assert fetch() == fetch()
    assert len(github.requests) == 1
    assert {path.name for path in fetch().iterdir()} == {"hunger", "pain", "tiredness"}
    next(fetch().glob("*/*.wav")).write_bytes(b"altered")
    with pytest.raises(InputError, match="has changed"):
        fetch()


@pytest.mark.parametrize(
    ("name", "message"),
    [("corpus", "not the expected"), ("missing", "Couldn't download"), ("page", "Couldn't download")],
)
def test_a_bad_download_leaves_nothing(github, tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        download(tmp_path / "home" / "corpus", f"{github.url}/{name}.zip")
    assert not list((tmp_path / "home").glob("*/"))


def test_a_download_waits_as_long_as_a_busy_server_asks_and_then_names_the_status(github, tmp_path, monkeypatch):
    waits = []
    monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(sleep=waits.append))
    (tmp_path / "served" / "AB_D01.wav").write_bytes(b"sound")
    (tmp_path / "digests").write_text(f"{file_digest(tmp_path / 'served' / 'AB_D01.wav')}  AB_D01.wav")
    fetch = partial(pain.download, tmp_path / "pain", f"{github.url}/", tmp_path / "digests")

    github.refusals += [429] * 9
    with pytest.raises(InputError, match="answers 429 Too Many Requests"):
        fetch()
    assert (fetch() / "AB_D01.wav").read_bytes() == b"sound"
    assert waits == [7] * 8


@pytest.mark.corpora
def test_the_expected_fingerprint_is_that_of_the_real_corpus(corpora):
    assert audio_fingerprint(corpora / "donateacry") == AUDIO_FINGERPRINT


def test_the_pain_corpus_goes_on_after_an_interruption_and_keeps_only_what_it_expects(github, cries, tmp_path):
    names = [f"{infant}_{kind}01.wav" for infant in ("AB", "CD", "EF") for kind in "BD"]
    for name, source in zip(names, sorted(cries.glob("pain/*")), strict=False):
        shutil.copy(source, tmp_path / "served" / name)
    (tmp_path / "digests").write_text("".join(f"{file_digest(tmp_path / 'served' / n)}  {n}\n" for n in names))
    fetch = partial(pain.download, tmp_path / "pain", f"{github.url}/", tmp_path / "digests")
    last = tmp_path / "served" / names[-1]
    whole = last.read_bytes()
    for spoil, message in {
        last.unlink: "Couldn't download",
        lambda: last.write_bytes(whole[:999]): "not the exp",
    }.items():
        spoil()
        with pytest.raises(InputError, match=message):
            fetch()
    last.write_bytes(whole)
    clips = load_corpus(fetch()).clips.sort_values("clip")
    assert list(clips["subject"] + clips["label"])[:2] == ["ABdiscomfort", "ABpain"]
    assert fetch() == tmp_path / "pain"
    assert len(github.requests) == len(names) + 2
