"""The diary and the table of cries that `cry segment` writes."""

import json
from datetime import date, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

import cry_experiments as cry
from cry_experiments.data.named.synthetic import write_wav
from cry_experiments.reports.diary import Diary
from feature_store import errors
from feature_store.audio import Stream
from feature_store.segmenters.cries import Cries
from tests.sounds import SOUNDS, ward

NIGHT = datetime(2026, 3, 2, 23, 0)


def diary_of(*recordings):
    """Each recording is a subject, a start, its minutes, and the minutes at which an episode of 60 s begins."""
    table = pd.DataFrame(recordings, columns=["subject", "start", "minutes", "episodes"], dtype=object)
    table = table.assign(file=list("abcdefg"[: len(table)]), seconds=60.0 * table["minutes"].astype(float))
    cries = [
        (row.file, 60 * minute + 0.25, 60 * minute + 59.5, 0.9) for row in table.itertuples() for minute in row.episodes
    ]
    return Diary(table.assign(audio=table["file"]), pd.DataFrame(cries, columns=["file", "start", "end", "score"]))


def test_midnight_parts_a_recording_and_an_episode_which_counts_on_its_first_day():
    diary = diary_of(("b1", NIGHT, 26 * 60, [10, 59.75]))
    assert diary.by_day.to_numpy().tolist() == [
        ["b1", "2026-03-02", 60, 1.25, 2],
        ["b1", "2026-03-03", 1440, 0.75, 0],
        ["b1", "2026-03-04", 60, 0, 0],
    ]
    assert list(diary.episodes["clock_end"]) == ["2026-03-02T23:11:00", "2026-03-03T00:00:45"]
    assert diary.notes() == []


def test_time_that_one_infants_recordings_share_counts_once():
    diary = diary_of(("b1", NIGHT, 30, [20]), ("b1", NIGHT.replace(minute=20), 30, [0.5, 20]), ("b2", NIGHT, 30, [20]))
    assert diary.by_day.to_numpy().tolist() == [["b1", "2026-03-02", 50, 2.5, 2], ["b2", "2026-03-02", 30, 1, 1]]
    (note,) = diary.notes()
    assert "counts once: 1 recording (b)" in note


def test_recordings_without_a_subject_a_start_or_a_time_are_all_counted_and_named():
    day = date(2026, 3, 2)
    diary = diary_of(*[("", NIGHT, 10, [1]), ("b1", None, 10, [1]), ("b1", day, 10, [1])] * 2)
    assert diary.by_day.to_numpy().tolist() == [
        ["", "2026-03-02", 20, 2, 2],
        ["b1", "", 20, 2, 2],
        ["b1", "2026-03-02", 20, 2, 2],
    ]
    assert [note.split(": 2 recordings ")[1][:6] for note in diary.notes()] == ["(a, d)", "(b, e)", "(c, f)"]


def test_the_day_on_which_the_clocks_go_forward_has_23_hours():
    diary = diary_of(("b1", datetime(2026, 3, 29, tzinfo=ZoneInfo("Europe/Paris")), 24 * 60, [150]))
    assert list(diary.by_day["recorded_minutes"]) == [23 * 60, 60]
    assert diary.episodes["clock_start"].item() == "2026-03-29T03:30:00+02:00"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    write_wav(folder / "baby3_2026-03-02_235950.wav", ward(np.random.default_rng(9), 20, SOUNDS["pain"])[0])
    write_wav(folder / "Baby_03_2026-03-05_0930.wav", np.zeros(6 * 16000))
    return folder


def test_unlabelled_recordings_give_a_diary_and_a_table_of_cries(home, tmp_path):
    night = home / "baby3_2026-03-02_235950.wav"
    found = cry.segment(home, night, out=tmp_path / "found", jobs=1)
    by_day, episodes, cries, recordings, manifest = (
        pd.read_csv(found.folder / f"{name}.csv") for name in ("by_day", "episodes", "cries", "recordings", "manifest")
    )
    assert json.loads((found.folder / "segments.json").read_text())["format_version"] == 1
    assert (found.folder / "diary-baby3.png").read_bytes().startswith(b"\x89PNG")
    assert list(recordings["file"]) == list(manifest["file"])
    assert recordings[["seconds", "started"]].to_numpy().tolist() == [
        [6, "2026-03-05T09:30:00"],
        [20, "2026-03-02T23:59:50"],
    ]
    assert {*by_day["subject"], *manifest["subject"], *cries["subject"]} == {"baby3"}
    assert list(by_day["date"]) == ["2026-03-02", "2026-03-03", "2026-03-05"]
    assert list(by_day["recorded_minutes"]) == [0.167, 0.167, 0.1]
    assert by_day["crying_minutes"].sum() == pytest.approx(episodes["crying_seconds"].sum() / 60, abs=0.002)

    np.testing.assert_allclose(cries[["start", "end"]], Cries().find(Stream(night)), atol=1e-3)
    scores = np.concatenate(list(Cries().detector.frame_scores(Stream(night))))
    means = [scores[round(50 * row.start) : round(50 * row.end)].mean() for row in cries.itertuples()]
    assert list(cries["detector_score"]) == pytest.approx(means, abs=0.003)
    assert list(cries.groupby("episode").size()) == list(episodes["cries"])
    assert cries["f0_median_hz"].between(500, 700).all()
    assert all(name.isidentifier() for name in cries)
    assert ",NA," in (found.folder / "cries.csv").read_text().splitlines()[1]  # the first cry follows no pause

    again = cry.segment(found.folder / "cries.csv", out=tmp_path / "again", pictures=False, jobs=1)
    pd.testing.assert_frame_equal(again.episodes, found.episodes)


def test_without_praat_the_table_has_the_times_and_says_how_to_get_the_rest(home, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(errors, "find_spec", lambda module: None)
    found = cry.segment(home, out=tmp_path / "found", subject_pattern=r"(\d{4})", pictures=False, jobs=1)
    assert ("duration_s" in found.cries, "f0_median_hz" in found.cries) == (True, False)
    assert set(found.by_day["subject"]) == {"2026"}
    assert ".[prosody]" in caplog.text


def test_recordings_without_any_cry_give_days_of_none(home, tmp_path):
    found = cry.segment(home / "Baby_03_2026-03-05_0930.wav", out=tmp_path / "found", jobs=1)
    assert found.by_day.to_numpy().tolist() == [["Baby_03", "2026-03-05", 0.1, 0, 0]]
    assert "f0_median_hz" in pd.read_csv(found.folder / "cries.csv")
