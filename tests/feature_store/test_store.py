import json
import os
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import opensmile
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import cry_experiments as cry
from cry_experiments.common.paths import open_feature_store
from cry_experiments.data.named.synthetic import write_wav
from feature_store import maintenance, parts
from feature_store.audio import decode, find_audio
from feature_store.errors import InputError
from feature_store.extractors import load_extractor
from feature_store.maintenance import compact
from feature_store.preprocessing import with_normalisation
from feature_store.store import FeatureStore
from tests.support import CRY, load_corpus, wait_until

COMPARE13, EGEMAPS = load_extractor("compare13"), load_extractor("egemaps")


@pytest.fixture
def clips(cries, tmp_path):
    return [tmp_path / os.fspath(shutil.copy(path, tmp_path)) for path in find_audio(cries)[:4]]


@pytest.fixture
def store(tmp_path):
    return FeatureStore(tmp_path / "store")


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

    write_wav(moved[0], decode(moved[0])[500:])
    assert store.features(moved, EGEMAPS).extracted == 1
    assert store.features(moved, COMPARE13).extracted == 4


def test_an_unusable_clip_has_a_reason_and_no_row(store, clips):
    expected = store.features(clips[2:], EGEMAPS).values
    write_wav(clips[0], np.zeros(8000))
    clips[1].unlink()
    found = store.features(clips, EGEMAPS)
    assert [str(found.unusable[row]).split(":")[0] for row in (0, 1)] == ["silent", "unreadable"]
    np.testing.assert_array_equal(found.values, expected)


def test_plain_pandas_and_pyarrow_read_the_store(store, clips):
    found = store.features(clips, EGEMAPS)
    table = pd.read_parquet(store.folder(EGEMAPS)).set_index("file_sha256")
    rows = table.loc[[recording.file_sha256 for recording in found.recordings], "features"]
    np.testing.assert_array_equal(np.stack(rows), found.values)
    header = json.loads(pq.read_table(store.folder(EGEMAPS)).schema.metadata[b"cry"])
    assert (header["format_version"], header["feature_names"]) == (1, found.names)


def rewritten(data):
    """Another value, in a file whose own checksums are right."""
    table = pq.read_table(pa.BufferReader(data))
    pq.write_table(table.set_column(6, "features", table["features"][::-1]), buffer := pa.BufferOutputStream())
    return buffer.getvalue()


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-100], lambda data: data[:1500] + b"\x55" * 8 + data[1508:], lambda data: b"", rewritten],
)
def test_a_damaged_part_is_named_and_extracted_again(clips, tmp_path, monkeypatch, damage):
    monkeypatch.setenv("CRY_HOME", str(tmp_path / "home"))
    expected = open_feature_store().features(clips, EGEMAPS).values
    damaged = parts.part_paths(open_feature_store().folder(EGEMAPS))
    assert cry.store_verify().exit_status == 0
    for part in damaged:
        part.write_bytes(damage(part.read_bytes()))
    assert (cry.store_verify().damaged, cry.store_verify().exit_status) == (damaged, 1)
    again = open_feature_store().features(clips[::-1], EGEMAPS)
    assert again.extracted == 4
    np.testing.assert_array_equal(again.values, expected[::-1])
    assert cry.store_compact().damaged_removed == len(damaged)
    assert not cry.store_verify().damaged


def test_frames_stay_on_disk_and_outlive_compaction(store, clips):
    logmel = load_extractor("logmel")
    store.features(clips[:1], logmel)
    found = store.features(clips, logmel)
    assert len(pickle.dumps(found.values)) < 2000
    for _ in range(2):
        for clip, stored in zip(clips, found.values, strict=True):
            np.testing.assert_array_equal(stored, logmel(decode(clip, logmel.sample_rate)))
        compact(store.folder(logmel))
    assert len(parts.part_paths(store.folder(logmel))) == 1


def test_compaction_drops_repeated_rows_and_no_others(store, clips, tmp_path):
    expected = store.features(clips, EGEMAPS).values
    FeatureStore(tmp_path / "rival").features(clips[1:3], EGEMAPS)
    shutil.copytree(tmp_path / "rival", store.root, dirs_exist_ok=True)
    compact(store.folder(EGEMAPS))
    assert len(pd.read_parquet(store.folder(EGEMAPS))) == 4
    assert store.features(clips, EGEMAPS).extracted == 0
    np.testing.assert_array_equal(store.features(clips, EGEMAPS).values, expected)


def test_a_newer_format_is_refused(store, clips, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(parts, "FORMAT_VERSION", 99)
        store.features(clips, EGEMAPS)
    with pytest.raises(InputError, match="format version 99"):
        store.features(clips, EGEMAPS)
    with pytest.raises(InputError, match="format version 99"):
        compact(store.folder(EGEMAPS))


@pytest.mark.slow
def test_a_killed_extraction_resumes_and_two_at_once_do_no_harm(cries, cueless_cries, tmp_path):
    for corpus in (cries, cueless_cries):
        shutil.copytree(corpus, tmp_path / "audio" / corpus.name)
    command = [*CRY, "extract", "--data", tmp_path / "audio", "--hear", "recording", "--json"]
    options = {"env": os.environ | {"CRY_HOME": str(tmp_path)}, "stdout": subprocess.PIPE}
    with subprocess.Popen([*command, "--jobs", "1"], **options) as killed:
        wait_until(lambda: list(tmp_path.glob("features/*/part-*")))
        killed.kill()

    rivals = [subprocess.Popen([*command, "--jobs", jobs], **options) for jobs in "12"]
    for counts in [json.loads(rival.communicate()[0]) for rival in rivals]:
        assert counts["cached"] > 0
        assert counts["cached"] + counts["extracted"] == 204
    found = FeatureStore(tmp_path / "features").features(find_audio(cries), with_normalisation(COMPARE13))
    assert found.extracted == 0
    np.testing.assert_array_equal(found.values[-1], with_normalisation(COMPARE13)(decode(find_audio(cries)[-1])))


@pytest.mark.parametrize(("name", "read"), [("wide.parquet", pd.read_parquet), ("wide.csv", pd.read_csv)])
def test_export_writes_a_wide_table_and_replaces_nothing(cries, tmp_path, name, read):
    corpus = load_corpus(cries)
    cry.store_export(tmp_path / name, data=cries, jobs=1)
    wide = read(tmp_path / name).set_index("clip").loc[corpus.clips["clip"]]
    assert list(wide.columns) == ["label", "subject", "audio_sha256", *corpus.feature_names]
    np.testing.assert_array_equal(wide[corpus.feature_names].astype("float32"), corpus.features[corpus.clips.index])
    with pytest.raises(InputError, match="exists"):
        cry.store_export(tmp_path / name, data=cries)


def test_list_counts_each_clip_once(clips, tmp_path, monkeypatch):
    monkeypatch.setenv("CRY_HOME", str(tmp_path / "home"))
    shutil.copy(clips[0], tmp_path / "copy.wav")
    assert cry.extract(data=tmp_path, features="egemaps", hear="recording", jobs=1).extracted == 5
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
samples = audio.decode(pathlib.Path(sys.argv[1]))
print("installés" in opensmile.__file__, [len(extractors.load_extractor(name)(samples)) for name in sys.argv[2:]])
"""
    printed = subprocess.check_output([sys.executable, "-c", script, clips[0], "compare13", "egemaps"], cwd=site)
    assert printed.strip() == b"True [6373, 88]"


def test_compaction_keeps_a_merged_part_that_it_had_listed_already(cries, tmp_path, monkeypatch):
    store, clips, egemaps = FeatureStore(tmp_path), find_audio(cries)[:4], load_extractor("egemaps")
    store.features(clips, egemaps)
    folder = store.folder(egemaps)
    ((path, part, values),) = parts.read_parts(folder)
    path.unlink()
    for rows in (slice(0, 3), slice(2, 4), slice(3, 4)):  # without its repeated row, the second is the third
        parts.write_part(folder, replace(part, recordings=part.recordings[rows]), values[rows])
    monkeypatch.setattr(maintenance, "_BYTES_IN_A_PART", 1)
    compact(folder)
    assert store.features(clips, egemaps).extracted == 0


def test_compaction_keeps_a_sound_part_that_it_cant_read(cries, tmp_path, monkeypatch):
    store, egemaps = FeatureStore(tmp_path), load_extractor("egemaps")
    store.features(find_audio(cries)[:1], egemaps)
    monkeypatch.setattr(maintenance, "read_part", lambda path: None)
    compact(store.folder(egemaps))
    assert len(parts.part_paths(store.folder(egemaps))) == 1
