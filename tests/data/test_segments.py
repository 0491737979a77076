"""Segments that a corpus gives, and windows."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import parselmouth
import pytest
import soundfile
from parselmouth.praat import call

import cry_experiments as cry
from cry_experiments.config import Config
from cry_experiments.data.marks.label_files import read_marks
from cry_experiments.data.named.synthetic import write_wav
from cry_experiments.evaluation.task import pool_predictions
from cry_experiments.splitting.folds import make_folds
from feature_store.audio import decode
from feature_store.errors import InputError
from feature_store.extractors import load_extractor
from tests.sounds import demo_cry, plain_cry, ward
from tests.support import class_folders, list_clips, load_corpus

SPANS = [(0.5, 1.25), (61.5, 63)]


@pytest.fixture
def audio(tmp_path):
    (tmp_path / "pain").mkdir()
    write_wav(tmp_path / "pain" / "a.wav", np.random.default_rng(0).uniform(-0.1, 0.1, 65 * 16000))
    return tmp_path / "pain" / "a.wav"


def given(folder, **options):
    clips = list_clips(folder, **options).clips
    return list(zip(clips["span"], clips["label"], strict=True))


@pytest.mark.parametrize(
    "text",
    [
        "file,label,start,end\npain/a.wav,pain,0.5,1.25\npain/a.wav,pain,61.5,63\npain/a.wav,pain,61.5,63\n",
        "Ward 3\n\nFile;Label;Start (s);End (s)\npain/a.wav;pain;0,5;1,25\n\npain/a.wav;pain;61,5;63\n",
        "file,label,onset,offset\npain/a.wav,pain,0:00.5,0:01.25\npain/a.wav,pain,00:01:01.500,1:03\n",
        "file,label,start_ms,end_ms\npain/a.wav,pain,500,1250\npain/a.wav,pain,61500,63000\n",
    ],
)
def test_a_manifest_gives_segments_however_its_times_are_written(audio, tmp_path, text):
    (tmp_path / "manifest.csv").write_text(text)
    assert given(tmp_path) == [(span, "pain") for span in SPANS]


@pytest.mark.parametrize(
    ("header", "cells", "cause"),
    [
        ("start,end", "3,2", "row 2: '3' to '2' is no segment"),
        ("start,end", "2026-01-05,2026-01-06", "mean something else, give them names"),
        ("start,end", "1,", "is no segment"),
        ("start,note", "1,x\npain/a.wav,pain,2,x", "one `start` and one `end`"),
        ("start_ms,end_ms", '"1,500","2,500"', "thousands"),
    ],
)
def test_times_that_cant_be_read_stop_with_their_cause(audio, tmp_path, header, cells, cause):
    (tmp_path / "manifest.csv").write_text(f"file,label,{header}\npain/a.wav,pain,{cells}\n")
    with pytest.raises(InputError, match=cause):
        given(tmp_path)
    assert list(list_clips(tmp_path, segment="none").clips["clip"]) == ["pain/a.wav"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "0.500000\t1.250000\tcry\n\\\t300.0\t900.0\n61.500000\t63.000000\thunger\n"),
        ("A.TXT", "\ufeffStart\tEnd\tLabel\r\n0,5\t1,25\r\n\r\n61,5\t63\thunger\r\n"),
        ("a.txt", "0,5;1,25;cry\n;;\n61,5;63;hunger\n"),
        ("a.txt", '"0.5","1.25","cry"\n"61.5","63","hunger"\n'),
        ("a.txt", "0.5  1.25 cry 1\n61.5 63 hunger\n"),
        ("a.wav.txt", "0.5\t1.25\tSound 1\n61.5\t63\thunger"),
    ],
)
def test_an_audacity_label_names_a_class_or_leaves_the_files_own(audio, tmp_path, name, text):
    audio.with_name(name).write_bytes(text.encode())
    assert given(tmp_path) == list(zip(SPANS, ["pain", "hunger"], strict=True))


@pytest.mark.parametrize("command", ["Save as text file", "Save as short text file"])
def test_textgrids_that_praat_writes_are_read(audio, tmp_path, command):
    grid = parselmouth.TextGrid(0, 65, ["alarms", "notes", "cry"], ["alarms"])
    call(grid, "Insert point", 1, 2.0, "beep")
    call(grid, "Set interval text", 2, 1, 'said "3 hours"')
    for time in sum(SPANS, ()):
        call(grid, "Insert boundary", 3, time)
    for interval, text in {2: "cry", 3: "silent", 4: "oboseală"}.items():
        call(grid, "Set interval text", 3, interval, text)
    call(grid, command, str(path := audio.with_suffix(".TextGrid")))
    assert given(tmp_path) == list(zip(SPANS, ["pain", "oboseală"], strict=True))

    for interval in (2, 4):
        call(grid, "Set interval text", 3, interval, "")
    call(grid, command, str(path))
    assert read_marks(path) == []

    call(grid, "Set interval text", 3, 2, "cry")
    call(grid, "Set tier name", 3, "sounds")
    call(grid, command, str(path))
    with pytest.raises(InputError, match="tiers notes, sounds"):
        given(tmp_path)
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(InputError, match="cut off"):
        given(tmp_path)


def test_a_segment_has_the_features_of_its_samples_and_one_past_the_end_has_a_reason(audio, tmp_path):
    audio.with_suffix(".txt").write_text("0.5\t1.25\n61.5\t63\n64\t70\n")
    corpus = load_corpus(tmp_path, features="egemaps", level="keep")
    for row, (start, end) in corpus.clips["span"].items():
        expected = load_extractor("egemaps")(decode(audio)[int(start * 16000) : int(end * 16000)])
        np.testing.assert_array_equal(corpus.features[row], expected)
    assert sorted(corpus.clips["clip"]) == ["pain/a.wav@0.50-1.25", "pain/a.wav@61.50-63.00"]
    assert corpus.skipped == [("pain/a.wav@64.00-70.00", "past the end: the recording lasts 65.00 s")]


def test_long_uncut_recordings_stop_and_name_the_ways_on(audio, tmp_path):
    audio.with_suffix(".txt").write_text("Fed at noon, and 2 hours later.\n")
    with pytest.raises(InputError, match=r"(?s)--segment cries.*`start` and `end`.*Audacity.*TextGrid.*--window"):
        load_corpus(tmp_path, features="mfcc")
    assert len(load_corpus(tmp_path, features="mfcc", segment="none").clips) == 1


@pytest.mark.parametrize(
    ("labels", "expected"),
    [(None, [(0, 30), (20, 50)]), ("5\t60\n62\t64\n", [(5, 35), (25, 55), (62, 64)])],
)
def test_windows_cover_a_recording_or_its_given_segments(audio, tmp_path, labels, expected):
    if labels:
        audio.with_suffix(".txt").write_text(labels)
    assert sorted(load_corpus(tmp_path, features="mfcc", window=30, hop=20).clips["span"]) == expected


def test_windows_stay_with_their_recording_and_its_copy_even_when_split_by_clip(tmp_path):
    for number in range(8):
        write_wav(tmp_path / f"{number}.wav", ward(np.random.default_rng(number), 8, others=())[0])
    write_wav(tmp_path / "8.wav", 0.5 * decode(tmp_path / "0.wav")[11111:])
    pd.DataFrame({"file": [f"{n}.wav" for n in range(9)], "label": list("ababababa")}).to_csv(tmp_path / "manifest.csv")
    corpus = load_corpus(tmp_path, features="mfcc", window=3, hop=1)
    folds = make_folds(corpus.clips, Config(split="clip", folds=4)).clips.groupby("file")["fold"].agg(set)
    assert (set(folds.map(len)), len(set.union(*folds))) == ({1}, 4)
    assert folds["8.wav"] == folds["0.wav"]
    assert set(corpus.clips["file"][corpus.clips["copied"]]) == {"0.wav", "8.wav"}


def test_one_alarm_in_every_recording_ties_none_together(tmp_path):
    tune = 0.1 * plain_cry(np.random.default_rng(99))
    for number in range(4):
        background = ward(np.random.default_rng(number), 28, others=())[0]
        (tmp_path / f"class{number}").mkdir()
        write_wav(tmp_path / f"class{number}" / "a.wav", np.insert(background, (8 + 4 * number) * 16000, tune))
    assert load_corpus(tmp_path, features="mfcc", window=4).clips["recording"].nunique() == 4


@pytest.mark.slow
def test_a_clip_cut_from_a_long_recording_is_tied_to_it(tmp_path):
    samples = ward(np.random.default_rng(0), 400, cries=[demo_cry], others=())[0]
    (tmp_path / "pain").mkdir()
    write_wav(tmp_path / "pain" / "long.wav", samples)
    write_wav(tmp_path / "pain" / "piece.wav", 0.7 * samples[4_000_123:][: 7 * 16000])
    assert load_corpus(tmp_path, features="mfcc", window=100).clips["recording"].nunique() == 1


@pytest.mark.parametrize("note", ["", "2 3 hours after the feed\n", "12:30 13:00 asleep\n"])
def test_notes_beside_a_clip_and_the_time_of_its_recording_leave_it_whole(audio, tmp_path, note):
    audio.with_suffix(".txt").write_text(note)
    (tmp_path / "manifest.csv").write_text("file,label,start_time\npain/a.wav,pain,14:30\n")
    listing = list_clips(tmp_path)
    assert (len(listing.clips), "span" in listing.clips, listing.skipped) == (1, False, [])


@pytest.mark.parametrize(
    ("folders", "texts", "labels"),
    [
        (["hunger", "pain"], ["cry 1", "nurse", "PAIN"], ["hunger", "pain", "pain", "pain"]),
        (["baby1", "baby2"], ["hunger", "pain"], ["hunger", "pain"] * 2),
        (["hunger", "pain"], ["1", "2"], ["hunger", "hunger", "pain", "pain"]),
        (["", ""], ["1", "2"], ["1", "2"] * 2),
        (["babble", "cry"], ["cry"], ["babble", "cry"]),
        (["", ""], ["cry 1", "alarm", ""], ["cry", "alarm"] * 2),
    ],
)
def test_a_marks_text_is_a_class_a_count_or_another_sound(tmp_path, folders, texts, labels):
    for number, folder in enumerate(folders):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / f"{number}.wav").touch()
        (tmp_path / folder / f"{number}.txt").write_text("".join(f"{n}\t{n + 1}\t{t}\n" for n, t in enumerate(texts)))
    listing = list_clips(tmp_path)
    assert list(listing.clips["label"].str.lower()) == labels
    assert sum("'nurse'" in reason for _, reason in listing.skipped) == 2 * ("nurse" in texts)


def marked(folder, texts_by_class):
    for name, texts in texts_by_class.items():
        (folder / name).mkdir()
        (folder / name / "a.wav").touch()
        (folder / name / "a.txt").write_text("".join(f"{n};{n + 1};{text}\n" for n, text in enumerate(texts)))
    return folder


def test_one_blank_mark_doesnt_make_the_classes_other_sounds(tmp_path):
    corpus = marked(tmp_path, {"baby1": ["pain", "hunger"], "baby2": ["pain", ""]})
    assert [label for _, label in given(corpus)] == ["pain", "hunger", "pain"]


def test_a_class_that_only_label_files_have_is_kept_if_it_is_asked_for(tmp_path):
    corpus = marked(tmp_path, {"pain": ["cry", "hunger"], "tired": ["cry"]})
    assert [label for _, label in given(corpus, classes="pain,tired,hunger")] == ["pain", "hunger", "tired"]


def test_numbers_that_may_be_counts_or_classes_stop_the_run(tmp_path):
    with pytest.raises(InputError, match="may count its cries or name other classes"):
        given(marked(tmp_path, {"1": ["1", "2"], "2": ["1", "2"]}))


def test_whole_seconds_beside_decimals_are_times_too(tmp_path):
    (tmp_path / "a.txt").write_text("0,3,pain\n4.5,6.5,pain\n7,8,pain\n")
    assert [mark.span for mark in read_marks(tmp_path / "a.txt")] == [(0, 3), (4.5, 6.5), (7, 8)]


def test_times_that_mostly_lie_past_the_end_stop_the_run(cries, tmp_path):
    corpus = class_folders(cries / "pain", tmp_path / "pain")
    files = sorted(corpus.glob("*.wav"))[:4]
    pd.DataFrame({"file": files, "label": "pain", "start": [0, 9, 20, 30], "end": [0.3, 11, 22, 32]}).to_csv(
        tmp_path / "manifest.csv"
    )
    for segmentation in ({}, {"window": 1}):
        with pytest.raises(InputError, match=r"3 recordings have segments past their end.*`start_ms`"):
            load_corpus(tmp_path, features="mfcc", **segmentation)


def test_a_large_short_file_doesnt_hide_the_long_ones(audio, tmp_path):
    soundfile.write(audio.with_name("b.wav"), np.random.default_rng(0).uniform(-0.1, 0.1, (10 * 96000, 2)), 96000)
    with pytest.raises(InputError, match="mostly 1 recording of over a minute"):
        load_corpus(tmp_path, features="mfcc")


def test_overlapping_segments_give_each_window_once(audio, tmp_path):
    audio.with_suffix(".txt").write_text("0\t4\n2\t6\n")
    assert sorted(load_corpus(tmp_path, features="mfcc", window=2).clips["span"]) == [(0, 2), (2, 4), (4, 6)]


def test_exported_segments_stay_with_their_recording(audio, tmp_path):
    cry.store_export(tmp_path / "table.parquet", data=tmp_path, features="mfcc", window=10, jobs=1)
    clips = load_corpus(tmp_path / "table.parquet").clips
    assert (len(clips), clips["recording"].nunique()) == (6, 1)


@pytest.fixture(scope="module")
def model_uri(cries):
    return cry.train("linear_svc", data=cries, features="mfcc", folds=2, jobs=1).model_uri


@pytest.mark.slow
def test_predict_gives_every_row_of_a_manifest_an_answer_or_a_reason(model_uri, cries, tmp_path, caplog):
    for name, source in zip("abcd", sorted((cries / "pain").glob("*.wav")), strict=False):
        shutil.copy(source, tmp_path / f"{name}.wav")

    def predicted(text, **options):
        (tmp_path / "m.csv").write_text(text)
        table = cry.predict(model_uri, tmp_path / "m.csv", jobs=1, **options).table
        assert (table["label"].isna() == table["error"].notna()).all()
        return {Path(file).name: error for file, error in zip(table["file"], table["error"].fillna(""), strict=True)}

    assert predicted("file,label\na.wav,pain\na.wav,hunger\ngone.wav,pain\n,pain\nb.wav,\n") == {
        "a.wav": "",
        "b.wav": "",
        "gone.wav": "missing: no such file (row 4)",
        "row 5": "missing: no file is named (row 5)",
    }
    cry.show_progress(False)
    errors = predicted("file,start,end\na.wav,0,0.3\na.wav,x,1\nb.wav,3,2\n")
    assert (errors["a.wav"], "row 4: '3' to '2'" in errors["b.wav"]) == ("", True)
    assert "row 3: 'x' to '1'" in caplog.text
    with pytest.raises(InputError, match="needs marks"):
        predicted("file\na.wav\n", segment="given")

    (tmp_path / "a.txt").write_text("Ben\t\t0.0\t0.3\tcry\nAnna\t\t0.1\t0.4\tcry\n")
    (tmp_path / "b.TextGrid").write_text("damaged")
    errors = predicted("file\na.wav\nb.wav\nc.wav\n", tier="Ben")
    assert (errors["a.wav"], "b.TextGrid is cut off" in errors["b.wav"], errors["c.wav"]) == ("", True, "")


def test_a_recording_with_several_labels_gets_no_overall_score():
    columns = {"file": list("aabb"), "label": list("xxxy"), "predicted": "x", "p_x": 0.6, "p_y": 0.4}
    predictions = pd.DataFrame(columns).assign(subject="", group="", fold=1)
    assert list(pool_predictions(predictions, "file").index) == ["a"]


@pytest.mark.parametrize("start", ["n/a", "", "1 200,5"])
def test_a_first_label_with_a_bad_time_is_no_header(tmp_path, start):
    (tmp_path / "a.txt").write_text(f"{start}\t1.25\tcry\n2\t3\tcry\n")
    with pytest.raises(InputError, match="line 1"):
        read_marks(tmp_path / "a.txt")
