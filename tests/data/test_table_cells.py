"""A table's cells and columns mean what they mean in the program that wrote them."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

from cry_experiments.config import Config, resolve_config
from cry_experiments.data.sources import locate
from feature_store.errors import InputError
from tests.support import list_clips, load_corpus

FILES = ["a.wav", "b.wav", "c.wav", "d.wav"]
LABELS = ["pain", "hunger"] * 2


@pytest.fixture
def folder(tmp_path):
    for name in FILES:
        (tmp_path / name).touch()
    return tmp_path


def save(path, **columns):
    table = pd.DataFrame(columns)
    {".csv": table.to_csv, ".xlsx": table.to_excel, ".parquet": table.to_parquet}[path.suffix](path, index=False)
    return path


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_long_numbers_are_not_rounded(folder, suffix):
    ids = [41002311, 41002312, 41000000, 943476591912345]
    clips = list_clips(save(folder / f"m.{suffix}", file=FILES, label=LABELS, mrn=ids), group="mrn").clips
    assert list(clips["metadata/mrn"]) == list(clips["outer_group"]) == list(map(str, ids))


@pytest.mark.parametrize(
    ("cells", "read"),
    [
        (["007", "012", "100", "."], ["007", "012", "100", ""]),
        (["1.1", "1.10", "2", "2"], ["1.1", "1.10", "2", "2"]),
        (["12", "13", "14", "14b"], ["12", "13", "14", "14b"]),
        (["3,250", "980", "980", "980"], ["3,250", "980", "980", "980"]),
        (["3,50", "4", "2,25", "NA"], ["3.5", "4", "2.25", ""]),
    ],
)
def test_a_column_of_numbers_is_respelt_only_if_that_loses_nothing(folder, cells, read):
    assert list(list_clips(save(folder / "m.csv", file=FILES, label=LABELS, cot=cells)).clips["metadata/cot"]) == read


@pytest.mark.parametrize("cell", ["#NULL!", "#DIV/0!", "#NAME?", "#WERT!", "#¡VALOR!", ".", "--undefined--"])
def test_an_error_cell_is_a_missing_label_or_feature(folder, cell):
    listing = list_clips(save(folder / "m.xlsx", file=FILES, label=[*LABELS[:3], cell]))
    assert (list(listing.clips["label"]), [clip for clip, _ in listing.skipped]) == (LABELS[:3], ["d.wav"])
    features = list_clips(save(folder / "t.csv", label=LABELS, f0=[cell, "1,5", "2,5", "3"])).features
    np.testing.assert_array_equal(features[:, 0], [np.nan, 1.5, 2.5, 3])


def test_a_merged_cell_counts_in_each_of_its_rows(folder):
    workbook = openpyxl.Workbook()
    for row in [["Ward 3"], ["subject", "file", "label"], *zip(["b1", None, "b2", None], FILES, LABELS, strict=True)]:
        workbook.active.append(row)
    for cells in ("A1:C1", "A3:A4", "A5:A6"):
        workbook.active.merge_cells(cells)
    workbook.save(folder / "m.xlsx")
    assert list(list_clips(folder / "m.xlsx").clips["subject"]) == ["b1", "b1", "b2", "b2"]


def test_subject_names_the_subjects_column(folder):
    columns = {"label": LABELS, "speaker": list("wxyz"), "infant": list("ppqq"), "Akte": [41002311, 41002312] * 2}
    manifest = save(folder / "m.csv", file=FILES, **columns)
    assert list(list_clips(manifest, subject="akte").clips["subject"]) == ["41002311", "41002312"] * 2
    assert list(list_clips(manifest, subject="Infant").clips["subject"]) == list("ppqq")
    assert list_clips(save(folder / "t.csv", f0=[1.5] * 4, **columns), subject="akte").feature_names == ["f0"]
    for data, subject, cause in [
        (manifest, None, "with --subject"),
        (manifest, "akt", "'Akte'"),
        (folder, "a", "no man"),
    ]:
        with pytest.raises(InputError, match=cause):
            list_clips(data, subject=subject)


def test_subject_and_its_pattern_exclude_each_other(tmp_path):
    with pytest.raises(InputError, match="Choose one"):
        Config.parse({"subject": "id", "subject_pattern": "(.)"})
    (tmp_path / "c.yaml").write_text("subject_pattern: (.)")
    assert resolve_config(config=tmp_path / "c.yaml", subject="id").subject_pattern is None


@pytest.mark.parametrize("label", ["pañal", "colère", "søvn", "gêne"])
def test_few_accents_are_western_and_the_code_page_is_named(folder, label):
    (folder / "m.csv").write_bytes(f"file;label\na.wav;{label}\n".encode("cp1252"))
    listing = list_clips(folder / "m.csv")
    assert list(listing.clips["label"]) == [label]
    assert "read as Windows-1252" in listing.notes[0]


@pytest.mark.parametrize(("cell", "label"), [("1", "1"), ("?", "sakar"), ("unknown", "sakar")])
def test_a_column_with_one_label_outranks_the_tables_name(tmp_path, cell, label):
    assert set(list_clips(save(tmp_path / "sakar-test.csv", label=[cell] * 2, f0=[1.5, 2.5])).clips["label"]) == {label}


@pytest.mark.parametrize("subjects", [list("abcd"), [""] * 4])
def test_equal_rows_are_copies_only_if_they_have_many_digits(tmp_path, subjects):
    rows = {"subject": subjects, "label": ["pain", "hunger", "pain", "pain"]}
    corpus = load_corpus(save(tmp_path / "t.csv", **rows, age=[54, 54, 54, 61], sex=[0, 0, 0, 1]))
    assert (corpus.clips["group"].nunique(), corpus.skipped) == (4, [])
    measures = np.random.default_rng(0).normal(size=(3, 3))[[0, 0, 1, 2]]
    assert len(load_corpus(save(tmp_path / "t.csv", **rows, **dict(zip("xyz", measures.T, strict=True)))).skipped) == 2


def test_clinical_columns_are_no_features_with_one_row_for_each_infant(tmp_path):
    columns = {"f0_average": [410.5, 388.1, 452.9, 431.2], "AgeDays": [9, 3, 30, 4], "apgar5": [4, 9, 5, 10]}
    path = save(tmp_path / "t.csv", subject=list("abcd"), label=LABELS, **columns)
    corpus = load_corpus(path)
    assert corpus.feature_names == ["f0_average"]
    assert "Not features, as they describe the infant: AgeDays, apgar5." in corpus.notes
    assert load_corpus(path, use_columns="apgar5").feature_names == ["f0_average", "apgar5"]

    path = save(tmp_path / "t.csv", subject=list("abcd"), label=LABELS, age=[9, 3, 30, 4], apgar5=[4, 9, 5, 10])
    assert load_corpus(path).feature_names == ["age", "apgar5"]


def test_a_table_of_clinical_columns_may_number_its_rows(tmp_path):
    ages = np.random.default_rng(0).uniform(1, 90, 16)
    path = save(tmp_path / "t.csv", label=["pain", "hunger"] * 8, counter=range(16), age=ages)
    assert load_corpus(path).feature_names == ["age"]


@pytest.mark.parametrize("option", ["use_columns", "ignore_columns"])
def test_choosing_columns_of_audio_is_refused(folder, option):
    with pytest.raises(InputError, match="is audio"):
        list_clips(save(folder / "m.csv", file=FILES, label=LABELS), **{option: "age"})


@pytest.mark.parametrize("name", ["demo", "donateacry", "pain"])
def test_a_folder_outranks_the_named_corpus(tmp_path, monkeypatch, name):
    (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path)
    assert locate(name, must_exist=False).path == (tmp_path / name).resolve()
