import shutil

import pandas as pd

from cry_experiments.data.corpus import link_duplicates
from feature_store.audio import Stream, find_audio
from feature_store.fingerprints import Peaks


def test_a_search_for_duplicates_is_kept_for_the_same_recordings_and_repeated_if_damaged(cries, tmp_path, monkeypatch):
    def recordings(*peaks):
        clips = pd.DataFrame({"audio": list("abc")})
        return link_duplicates(clips, pd.Series(peaks, list("abc"), object))["recording"].tolist()

    monkeypatch.setenv("CRY_HOME", str(tmp_path))
    one, other = (Peaks().find(Stream(path)) for path in find_audio(cries)[:2])
    assert recordings(one, other, one) == ["a", "b", "a"]
    (kept,) = (tmp_path / "copies").iterdir()
    content, written = kept.read_bytes(), kept.stat().st_ino
    assert (recordings(one, other, one), kept.stat().st_ino) == (["a", "b", "a"], written)
    assert recordings(one, other, other) == ["a", "b", "b"]
    for damaged in (b"", content[:-9], content[:12] + bytes([content[12] ^ 1]) + content[13:]):
        kept.write_bytes(damaged)
        assert recordings(one, other, one) == ["a", "b", "a"]
    shutil.rmtree(kept.parent)
    kept.parent.touch()  # nothing can be written there
    assert recordings(one, other, one) == ["a", "b", "a"]
