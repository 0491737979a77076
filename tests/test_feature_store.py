import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import opensmile
import pandas as pd
import pyarrow.parquet as pq
import pytest

import cry_experiments as cry
from cry_experiments.corpus.synthetic import write_wav
from feature_store import parts
from feature_store.audio import MIN_SECONDS, SAMPLE_RATE, decode, find_audio
from feature_store.errors import InputError
from feature_store.extractors import load_extractor
from feature_store.plugins import plugin_names
from feature_store.store import FeatureStore
from tests.support import CRY, load_corpus, wait_until

COMPARE13, EGEMAPS = load_extractor("compare13"), load_extractor("egemaps")


@pytest.fixture
def clips(cries, tmp_path):
    return [tmp_path / os.fspath(shutil.copy(path, tmp_path)) for path in find_audio(cries)[:4]]


@pytest.fixture
def store(tmp_path):
    return FeatureStore(tmp_path / "store")


@pytest.mark.parametrize("name", plugin_names("feature_store.extractors"))
def test_every_extractor_gives_a_finite_value_for_each_name_even_on_the_shortest_clip(name, clips):
    extractor = load_extractor(name)
    values = extractor(decode(clips[0]).samples[3000:][: int(MIN_SECONDS * SAMPLE_RATE)])
    assert values.dtype == np.float32
    assert np.isfinite(values).all()
    assert len(values) == len(set(extractor.feature_names()))
    assert json.loads(json.dumps(extractor.settings)) == extractor.settings


@pytest.mark.parametrize(
    ("name", "feature_set"), [("compare13", "IS13"), ("compare16", "ComParE_2016"), ("egemaps", "eGeMAPSv02")]
)
def test_stored_values_are_those_of_plain_opensmile(store, clips, name, feature_set):
    expected = opensmile.Smile(opensmile.FeatureSet[feature_set]).process_files(list(map(str, clips)))
    store.features(clips, load_extractor(name))
    found = store.features(clips, load_extractor(name))
    assert (found.extracted, found.names) == (0, list(expected.columns))
    np.testing.assert_array_equal(found.values, expected)


def test_renaming_and_reordering_extract_nothing_and_one_change_extracts_one(store, clips):
    first = store.features(clips, EGEMAPS)
    moved = [clip.rename(clip.with_name(f"new {clip.name}")) for clip in reversed(clips)]
    again = store.features(moved, EGEMAPS)
    assert (first.extracted, again.extracted) == (4, 0)
    np.testing.assert_array_equal(again.values, first.values[::-1])

    write_wav(moved[0], decode(moved[0]).samples[500:])
    assert store.features(moved, EGEMAPS).extracted == 1
    assert store.features(moved, COMPARE13).extracted == 4


def test_an_unusable_clip_has_a_reason_and_no_row(store, clips):
    expected = store.features(clips[2:], EGEMAPS).values
    write_wav(clips[0], np.zeros(8000))
    clips[1].unlink()
    found = store.features(clips, EGEMAPS)
    assert [found.unusable[clip].split(":")[0] for clip in clips[:2]] == ["silent", "unreadable"]
    np.testing.assert_array_equal(found.values, expected)


def test_plain_pandas_and_pyarrow_read_the_store(store, clips):
    found = store.features(clips, EGEMAPS)
    table = pd.read_parquet(store.folder(EGEMAPS)).set_index("file_sha256")
    rows = table.loc[[recording.file_sha256 for recording in found.recordings], "features"]
    np.testing.assert_array_equal(np.stack(rows), found.values)
    header = json.loads(pq.read_table(store.folder(EGEMAPS)).schema.metadata[b"cry"])
    assert (header["format_version"], header["feature_names"]) == (1, found.names)


@pytest.mark.parametrize("damage", [lambda data: data[:-100], lambda data: data[:1500] + b"\x55" * 8 + data[1508:]])
def test_a_damaged_part_is_extracted_again(store, clips, damage):
    expected = store.features(clips, EGEMAPS).values
    for part in store.folder(EGEMAPS).iterdir():
        part.write_bytes(damage(part.read_bytes()))
    again = store.features(clips, EGEMAPS)
    assert again.extracted == 4
    np.testing.assert_array_equal(again.values, expected)


def test_a_newer_format_is_refused(store, clips, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(parts, "FORMAT_VERSION", 99)
        store.features(clips, EGEMAPS)
    with pytest.raises(InputError, match="format version 99"):
        store.features(clips, EGEMAPS)


def test_a_killed_extraction_resumes_and_two_at_once_do_no_harm(cries, cueless_cries, tmp_path):
    for corpus in (cries, cueless_cries):
        shutil.copytree(corpus, tmp_path / "audio" / corpus.name)
    command = [*CRY, "extract", "--data", tmp_path / "audio", "--json"]
    options = {"env": os.environ | {"CRY_HOME": str(tmp_path)}, "stdout": subprocess.PIPE}
    with subprocess.Popen([*command, "--jobs", "1"], **options) as killed:
        wait_until(lambda: list(tmp_path.glob("features/*/part-*")))
        killed.kill()

    rivals = [subprocess.Popen([*command, "--jobs", jobs], **options) for jobs in "12"]
    for counts in [json.loads(rival.communicate()[0]) for rival in rivals]:
        assert counts["cached"] > 0
        assert counts["cached"] + counts["extracted"] == 204
    found = FeatureStore(tmp_path / "features").features(find_audio(cries), COMPARE13)
    assert found.extracted == 0
    np.testing.assert_array_equal(found.values[-1], load_extractor("compare13")(decode(find_audio(cries)[-1]).samples))


@pytest.mark.parametrize(("name", "read"), [("wide.parquet", pd.read_parquet), ("wide.csv", pd.read_csv)])
def test_export_writes_a_wide_table_and_replaces_nothing(cries, tmp_path, name, read):
    corpus = load_corpus(cries)
    cry.store_export(tmp_path / name, data=cries, jobs=1)
    wide = read(tmp_path / name).set_index("clip").loc[corpus.clips["clip"]]
    assert list(wide.columns) == ["label", "subject", *corpus.feature_names]
    np.testing.assert_array_equal(wide[corpus.feature_names].astype("float32"), corpus.features[corpus.clips.index])
    with pytest.raises(InputError, match="exists"):
        cry.store_export(tmp_path / name, data=cries)


def test_list_counts_each_clip_once(clips, tmp_path, monkeypatch):
    monkeypatch.setenv("CRY_HOME", str(tmp_path / "home"))
    shutil.copy(clips[0], tmp_path / "copy.wav")
    assert cry.extract(data=tmp_path, features="egemaps", jobs=1).extracted == 5
    (stored,) = cry.store_list().sets
    assert (stored["extractor"], stored["clips"], stored["features"]) == ("egemaps", 4, 88)


def test_extraction_works_from_an_install_under_an_accented_folder(clips, tmp_path):
    site = tmp_path / "logiciels installés"
    for package in (opensmile, parts):
        folder = Path(package.__file__).parent
        shutil.copytree(folder, site / folder.name)
    script = """
import sys, opensmile, pathlib
from feature_store import audio, extractors
samples = audio.decode(pathlib.Path(sys.argv[1])).samples
print("installés" in opensmile.__file__, [len(extractors.load_extractor(name)(samples)) for name in sys.argv[2:]])
"""
    printed = subprocess.check_output([sys.executable, "-c", script, clips[0], "compare13", "egemaps"], cwd=site)
    assert printed.strip() == b"True [6373, 88]"
