"""Recordings' starts and subjects, as recorders and people write them."""

from pathlib import Path

import pandas as pd
import pytest

from cry_experiments.data.start_times import Clock, find_subject_in_name, gather_start_columns, read_starts
from feature_store.errors import InputError


def starts_of(*names, order=None, zone=None, **columns):
    clips = pd.DataFrame({"clip": names, "path": [Path(f"{name}.wav") for name in names], **columns})
    starts, notes = read_starts(clips.assign(started=gather_start_columns(clips)[0]), Clock.of(order, zone))
    return [start.isoformat() if start else "" for start in starts], " ".join(notes)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("baby3_2026-03-02_0930", "2026-03-02T09:30:00"),
        ("baby_3_2026_03_02_09_10_15", "2026-03-02T09:10:15"),
        ("e20260302_093015_012345", "2026-03-02T09:30:15"),
        ("20260302093015", "2026-03-02T09:30:15"),
        ("202603020930", "2026-03-02T09:30:00"),
        ("PXL_20260302_093015123", "2026-03-02T09:30:15"),
        ("WhatsApp Audio 2026-03-02 at 9.30.15 PM", "2026-03-02T21:30:15"),
        ("2026-03-02 12.05am", "2026-03-02T00:05:00"),
        ("2026-03-02_9h30", "2026-03-02T09:30:00"),
        ("2026-03-02_09h30m15s", "2026-03-02T09:30:15"),
        ("2026-03-02_0930-1730", "2026-03-02T09:30:00"),
        ("2026-03-02_0930_01", "2026-03-02T09:30:00"),
        ("2026-03-02T0930+0100", "2026-03-02T09:30:00+01:00"),
        ("baby3_25_02_2026_09_30", "2026-02-25T09:30:00"),
        ("02-25-2026 0930", "2026-02-25T09:30:00"),
        ("03-03-2026_0930", "2026-03-03T09:30:00"),
        ("baby3_2Mar2026_0930", "2026-03-02T09:30:00"),
        ("baby3/2026-03-02/0930", "2026-03-02T09:30:00"),
        ("AUD-20260302-WA0001", "2026-03-02"),
        ("2026-03-02_001", "2026-03-02"),
        ("export_2026-05-01/night", ""),
        ("0d1ad73e-4c5e-45f3-85c4-9a3cb71e8856-1430742197-1.0-m-04-hu", ""),
        ("100203", ""),
    ],
)
def test_a_name_gives_its_start(name, expected):
    assert starts_of(name) == ([expected], "")


@pytest.mark.parametrize(
    "columns",
    [
        {"started": "2026-03-02T21:30:00"},
        {"start": "2026-03-02 21:30", "end": "2026-03-03 05:00"},
        {"recorded at": "Monday, March 2, 2026 9:30 PM"},
        {"recording_start": "2 Mar 2026, 21.30"},
        {"timestamp": "2026/3/2 21:30:00.000"},
        {"date": "2026-03-02 00:00:00", "time": "21:30:00"},
        {"date": "20260302", "start time": "2130", "date of birth": "2026-01-05", "day": "56"},
        {"date": "2026-03-02", "start": "21:30", "end": "23:00"},
        {"date": "2026-03-02", "time": "9:30 pm", "start": "1.5", "end": "2.5"},
    ],
)
def test_a_manifest_gives_a_start_in_one_column_or_two_whatever_the_name_says(columns):
    assert starts_of("a_2020-01-01_0000", **columns) == (["2026-03-02T21:30:00"], "")


def test_files_that_are_numbered_have_a_date_and_no_time():
    assert starts_of("a_2026-03-02_0001", "a_2026-03-02_0002", "b_2026-03-02_0001")[0] == [
        *["2026-03-02"] * 2,
        "2026-03-02T00:01:00",
    ]


def test_a_cell_and_a_name_complete_each_other():
    assert starts_of("a_03-02-2026_0930", date="2026-03-02")[0] == ["2026-03-02T09:30:00"]
    assert starts_of("a_2026-03-02", time="09:30")[0] == ["2026-03-02T09:30:00"]
    assert starts_of("a", "b_2026-03-02_0930", date=["2026-03-01", "NA"], time=["8:00", "NA"])[0] == [
        "2026-03-01T08:00:00",
        "2026-03-02T09:30:00",
    ]


def test_an_ambiguous_date_is_settled_by_the_option_or_the_other_dates_and_never_guessed():
    starts, note = starts_of("a_03-02-2026_0930", "a_2026-02-25_0930")
    assert starts == ["", "2026-02-25T09:30:00"]
    assert "a_03-02-2026_0930.wav) is ambiguous" in note
    assert starts_of("a_03-02-2026_0930", order="mdy") == (["2026-03-02T09:30:00"], "")
    assert starts_of("260302_0930", "03-02-26_0930", "2026-03-02_0930")[0][:2] == ["", ""]
    assert starts_of("260302_0930", order="ymd") == (["2026-03-02T09:30:00"], "")

    starts, note = starts_of("a", "b", date=["03/02/2026", "25/02/2026"])
    assert (starts, "--date-order dmy" in note) == (["2026-02-03", "2026-02-25"], True)
    assert starts_of("a", "b", "c", date=["03/02/2026", "25/02/2026", "02/25/2026"])[0][0] == ""


@pytest.mark.parametrize("cell", ["2026-02-30 09:30", "2026-03-02 25:30", "2026-03-02 09:30 EST", "46083.39", "soon"])
def test_a_start_that_cant_be_read_is_named(cell):
    starts, note = starts_of("2020-01-01_0930", started=cell)
    assert (starts, f"'{cell.lower()}' for 2020-01-01_0930.wav) can't be read" in note) == ([""], True)


def test_a_time_zone_converts_the_starts_that_have_one_and_is_that_of_the_others():
    written = ["2026-03-02T23:30:00Z", "2026-03-02 18:30-05:00", "2026-07-02 09:30"]
    assert starts_of("a", "b", "c", started=written, zone="europe/paris") == (
        ["2026-03-03T00:30:00+01:00", "2026-03-03T00:30:00+01:00", "2026-07-02T09:30:00+02:00"],
        "",
    )
    assert "add --timezone" in starts_of("20260302T233000Z")[1]
    with pytest.raises(InputError, match="Unknown time zone 'Paris'"):
        Clock.of(None, "Paris")


@pytest.mark.parametrize(
    ("name", "subject"),
    [
        ("baby3_2026-03-02_0930.wav", "baby3"),
        ("site1_Baby_03_night_03-02-2026_0930.wav", "Baby_03"),
        ("2026-03-02_0930_infant7b.wav", "infant7b"),
        ("baby3/REC_20260302_0930.wav", "baby3"),
        ("child2/Zoë 2026-03-02 09.30.wav", "Zoë"),
        ("smith/REC_20260302_0930.wav", ""),
        ("site1_ab_2026-03-02_0930.wav", ""),
        ("baby_001.wav", ""),
    ],
)
def test_a_name_with_a_date_gives_its_subject_unless_that_is_in_doubt(name, subject):
    assert find_subject_in_name(name) == subject
