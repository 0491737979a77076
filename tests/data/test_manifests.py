"""Every way of saving a manifest gives the clean file's corpus, or a message that names the cause."""

import csv
import shutil
import unicodedata
from contextlib import suppress

import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cry_experiments.common.paths import open_feature_store
from cry_experiments.common.text import read_text
from cry_experiments.data.feature_spec import FeatureSpec
from feature_store.errors import InputError
from tests.support import list_clips, load_corpus

HEADER = ["file", "label", "subject"]
ROWS = [["audio/é 1.wav", "faim", "03"], ["audio/b.WAV", "bébé fatigué", "10"], ["audio/c.wav", "faim", "03"]]
in_one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=120)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "audio").mkdir()
    for name, *_ in ROWS:
        (tmp_path / name).touch()
    return tmp_path


def save(path, rows, encoding="utf-8", **dialect):
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows(rows)
    return path


def read(path):
    return list_clips(path)


def contents(path):
    return [[clip.clip, clip.label.lower(), clip.subject] for clip in read(path).clips.itertuples()]


@in_one_folder
@given(
    header=st.tuples(
        st.sampled_from(["file", "Path", "FILENAME", "file name", " wav", "recording"]),
        st.sampled_from(["label", "Class ", "LABEL"]),
        st.sampled_from(["subject", "Speaker", "infant_id", "Baby ID"]),
    ),
    above=st.sampled_from([[], [["Cries, ward 3; spring"], []], [["File", "export.xlsx"]], [["sep=;"]], [[]] * 40]),
    below=st.sampled_from([[], [[], ["", "", ""]], [["Total", "", "3"]]]),
    spell_path=st.sampled_from(
        [
            str,
            str.upper,
            "./{} ".format,
            lambda name: name.replace("/", "\\"),
            lambda name: "C:\\Data\\cries\\" + name.replace("/", "\\"),
            "/home/elsewhere/{}".format,
        ]
    ),
    spell_label=st.sampled_from([str, str.title, " {} ".format]),
    extra_columns=st.booleans(),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    dialect=st.fixed_dictionaries(
        {
            "delimiter": st.sampled_from(",;\t"),
            "lineterminator": st.sampled_from(["\n", "\r\n", "\r"]),
            "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        }
    ),
)
def test_any_way_of_saving(folder, header, above, below, spell_path, spell_label, extra_columns, encoding, dialect):
    rows = [list(header), *([spell_path(file), spell_label(label), subject] for file, label, subject in ROWS)]
    if extra_columns:
        rows = [[str(n) if n else "", *row, "3,5" if n else "Weight", ""] for n, row in enumerate(rows)]
    assert contents(save(folder / "m.csv", above + rows + below, encoding, **dialect)) == ROWS


def test_decomposed_accents_and_absolute_paths(folder):
    rows = [[unicodedata.normalize("NFD", cell) for cell in (str(folder / file), *rest)] for file, *rest in ROWS]
    assert contents(save(folder / "m.csv", [HEADER, *rows])) == ROWS


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("cp1251", ["боль", "голод"]),
        ("cp1250", ["ból", "głód"]),
        ("cp1250", ["pláč", "únava"]),
        ("cp1252", ["Müdigkeit", "Blähungen"]),
        ("utf-16-le", ["боль", "colère"]),
        ("utf-8", ["é", "a"]),
    ],
)
def test_a_small_manifest_is_read_in_its_encoding(folder, encoding, labels):
    rows = [[row[0], label, row[2]] for row, label in zip(ROWS[1:], labels, strict=True)]
    assert list(read(save(folder / "m.csv", [HEADER, *rows], encoding)).clips["label"]) == labels


@pytest.mark.parametrize("encoding", ["ascii", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_plain_letters_are_read_in_any_encoding(tmp_path, encoding):
    text = "file,label\r\n" + "a.wav,pain\r\n" * 5
    (tmp_path / "m.csv").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "m.csv") == text


def test_utf8_is_known_by_its_last_line(tmp_path):
    text = "a.wav,pain\n" * 100_000 + "b.wav,é\n"
    (tmp_path / "m.csv").write_bytes(text.encode())
    assert read_text(tmp_path / "m.csv").endswith("é\n")


def test_rewritten_paths_are_reported_and_never_matched_by_the_bare_name(folder):
    def manifest(*files):
        return read(save(folder / "audio" / "m.csv", [HEADER, *([file, "pain", "1"] for file in files)]))

    with pytest.raises(InputError, match="None of the files"):
        manifest("/mnt/nas/ward_b/c.wav")
    listing = manifest("/mnt/nas/ward_b/c.wav", "/mnt/nas/audio/b.WAV")
    assert list(listing.clips["clip"]) == ["b.WAV"]
    assert listing.skipped == [("/mnt/nas/ward_b/c.wav", "missing: no such file (row 2)")]
    assert f"'/mnt/nas/audio' was read as '{folder / 'audio'}'" in listing.notes[0]
    assert manifest("c.wav").notes == []


def test_two_wards_paths_are_not_rewritten_to_one_file(folder):
    rows = [[f"/nas/{ward}/audio/c.wav", "pain", ward] for ward in ("ward_a", "ward_b", folder.name)]
    with pytest.raises(InputError, match="could each be"):
        read(save(folder / "m.csv", [HEADER, *rows[:2]]))
    assert list(read(save(folder / "m.csv", [HEADER, *rows])).clips["subject"]) == [folder.name]


@pytest.mark.parametrize("name", ["m.csv", "m.txt"])
def test_arff_is_read_under_any_name(tmp_path, name):
    header = "% Made by openSMILE\n@RELATION r\n@attribute name string\n@attribute f0 numeric\n@attribute class {a,b}\n"
    (tmp_path / name).write_text(header + "@data\n'x',1.5,a\n'y',2.5,b\n")
    listing = read(tmp_path / name)
    assert (list(listing.clips["label"]), listing.features.tolist()) == (["a", "b"], [[1.5], [2.5]])


@pytest.mark.parametrize("value", [float("inf"), -float("inf"), 1e39])
@pytest.mark.parametrize(("suffix", "row"), [("csv", 3), ("xlsx", 3), ("parquet", 2)])
def test_an_infinite_cell_is_named(tmp_path, value, suffix, row):
    table = pd.DataFrame({"f0": [0.5, 1.5, 2.5], "f1": [0.5, value, value], "label": list("aba")})
    {"csv": table.to_csv, "xlsx": table.to_excel, "parquet": table.to_parquet}[suffix](tmp_path / f"m.{suffix}")
    with pytest.raises(InputError, match=f"row {row}, column 'f1'.*infinite"):
        read(tmp_path / f"m.{suffix}")


def test_invisible_characters_make_no_new_class_or_subject(folder):
    rows = [*ROWS[:2], ["audio/c.wav", "faim\u200b", "\ufeff03\u00a0"]]
    assert contents(save(folder / "m.csv", [HEADER, *rows])) == ROWS


def test_a_workbook_keeps_the_zeros_that_it_shows(folder):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet("Clips")
    for row in [["Ward 3"], [], HEADER, *([file, label, int(subject)] for file, label, subject in ROWS)]:
        sheet.append(row)
    for cell in sheet["C"]:
        cell.number_format = "00"
    workbook.save(folder / "Manifest.XLSX")
    assert contents(folder) == ROWS


def test_many_columns_of_notes_do_not_make_a_manifest_a_feature_table(folder):
    rows = [[*HEADER, *(f"note {n}" for n in range(90))], *([*row, *["3"] * 30, *[""] * 60] for row in ROWS)]
    assert read(save(folder / "m.csv", rows)).kind == "audio"


def test_label_chooses_between_two_likely_columns(folder):
    save(folder / "m.csv", [["file", "class", "category"], ["audio/c.wav", "pain", "cry"]])
    assert list(list_clips(folder / "m.csv", label="class").clips["label"]) == ["pain"]


def test_donateacry_names_do_not_fill_gaps_in_a_subject_column(folder):
    names = [f"0d1ad73e-4c5e-45f3-85c4-9a3cb71e8856-{time}-1.0-m-04-hu.wav" for time in (1, 2)]
    for name in names:
        (folder / name).touch()
    rows = [HEADER, [names[0], "pain", "baby1"], [names[1], "pain", ""]]
    assert list(read(save(folder / "m.csv", rows)).clips["subject"]) == ["baby1", ""]


def test_bad_rows_are_reported_by_row(folder):
    more = [["audio/gone.wav", "faim", "1"], ROWS[0], ["audio/b.WAV", "faim", "10"]]
    listing = read(save(folder / "m.csv", [["Title"], HEADER, *ROWS[:2], ["audio/c.wav", "", "03"], *more]))
    assert list(listing.clips["clip"]) == ["audio/é 1.wav"]
    assert dict(listing.skipped) == {
        "audio/gone.wav": "missing: no such file (row 6)",
        "audio/é 1.wav": "listed twice: rows 3, 7; the first is used",
        "audio/b.WAV": "listed twice: rows 4, 8; they disagree, so none is used",
        "audio/c.wav": "unlabelled: it has no label (row 5)",
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        ("file,label\n", "no rows"),
        ("file,mood\naudio/c.wav,a", "Choose one with --label"),
        ("file,label,speaker,infant\naudio/c.wav,a,1,2", "'speaker' and 'infant' differ"),
        ("file,label,subject\naudio/c.wav,cold, wet,1", "row 2: 4 cells"),
        ("file,label,split\naudio/c.wav,a,tset", "Did you mean 'test'"),
        ("file,label,age,weight\nx.wav,a,1,2", "None of the files"),
    ],
)
def test_an_ambiguous_file_gets_its_cause(folder, text, message):
    (folder / "m.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read(folder / "m.csv")


CELLS = st.sampled_from(
    [*HEADER, "name", "fold", "row", "x", "", '"', "'", "1", "1,5", "2.5", "?", "audio/c.wav", "..", "\0"]
)


@in_one_folder
@given(
    st.one_of(
        st.binary(max_size=60),
        st.builds(
            lambda rows, separator, start: (start + "\n".join(map(separator.join, rows))).encode(),
            st.lists(st.lists(CELLS, max_size=4), max_size=5),
            st.sampled_from(",;"),
            st.sampled_from(["", "file,label\n", "label;x\n", "@attribute x real\n@attribute class {a}\n@data\n"]),
        ),
    ),
    st.sampled_from([".csv", ".csv", ".arff", ".xlsx", ".parquet"]),
)
def test_no_table_ends_in_a_traceback(folder, content, suffix):
    (folder / f"m{suffix}").write_bytes(content)
    with suppress(InputError):
        listing = read(folder / f"m{suffix}")
        measured = FeatureSpec().extract(listing, open_feature_store())
        assert len(measured.clips) == len(measured.features)


@pytest.mark.corpora
def test_emodbs_manifest_from_a_spreadsheet_has_the_same_fingerprint(corpora, tmp_path):
    shutil.copytree(corpora / "emodb/audio", tmp_path / "audio")
    table = pd.read_csv(corpora / "emodb/manifest.csv", dtype=str).set_axis(["Filename", "Class", "Speaker"], axis=1)
    table["Filename"], table["Class"] = table["Filename"].str.replace("/", "\\"), table["Class"].str.title()
    table.to_csv(tmp_path / "m.csv", sep=";", encoding="utf-16")
    table.to_excel(tmp_path / "m.xlsx", startrow=2)
    assert len({load_corpus(path).fingerprint for path in (corpora / "emodb", *tmp_path.glob("m.*"))}) == 1
