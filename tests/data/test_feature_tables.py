import mlflow
import numpy as np
import pandas as pd
import pytest
from mlflow.exceptions import MlflowException

import cry_experiments as cry
from cry_experiments.common.text import format_csv
from cry_experiments.config import Config
from cry_experiments.data.tables.columns import is_bookkeeping
from cry_experiments.data.tables.table import MAX_COLUMNS
from cry_experiments.splitting.folds import make_folds
from feature_store.errors import InputError
from feature_store.extractors import load_extractor
from tests.support import load_corpus

NAMES = ["pitch[1]", "target_f0", "flux"]


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    labels = np.arange(40) % 2
    values = pd.DataFrame(rng.normal(size=(40, 3)).astype("f") + 4 * labels[:, None], columns=NAMES)
    names = [f"b{row // 4}_{row}.wav" for row in range(40)]
    return values.assign(name=names, label=np.array(["hunger", "pain"])[labels], subject=np.arange(40) // 4)


def assert_holds(path, table, **options):
    corpus = load_corpus(path, **options)
    clips = corpus.clips.set_index("clip").assign(row=corpus.clips.index).loc[table["name"]]
    assert corpus.feature_names == NAMES
    assert list(clips["label"]) == list(table["label"])
    np.testing.assert_allclose(corpus.features[clips["row"]], table[NAMES].astype(float), rtol=1e-6)
    return clips


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("t.csv", lambda table, path: table.to_csv(path)),
        ("t.csv", lambda table, path: table.to_csv(path, sep=";", decimal=",", index=False)),
        ("t.csv", lambda table, path: table.to_csv(path, decimal=",", index=False)),
        ("t.tsv", lambda table, path: table.to_csv(path, sep="\t", index_label=False, encoding="utf-16")),
        ("t.xlsx", lambda table, path: table.to_excel(path, startrow=3)),
        ("t.parquet", lambda table, path: table.set_index("name").to_parquet(path)),
    ],
)
def test_any_table_with_a_label_column(table, tmp_path, name, save):
    table.loc[3, "flux"] = np.nan
    save(table, tmp_path / name)
    assert_holds(tmp_path / name, table)


def test_names_times_ids_row_numbers_and_coded_labels_never_become_features(table, tmp_path):
    rng = np.random.default_rng(1)
    extras = {name: rng.normal(size=40) for name in ("frameTime", "recordingId", "ID", "Unnamed: 0", "class_idx")}
    extras |= {"counter": np.arange(40) * 3, "shuffled": rng.permutation(40), "y": (table["label"] == "pain") * 7}
    extras |= {name: rng.normal(size=40) for name in ("baby_no", "InfantNr", "ClassCode", "start_time", "time_s")}
    table.assign(cot=table["subject"] * 5 % 11, **extras).to_csv(tmp_path / "t.csv")
    assert_holds(tmp_path / "t.csv", table)


def test_another_label_column_is_no_feature(table, tmp_path):
    table.assign(label="0", Age=table["label"]).to_csv(tmp_path / "t.csv")
    assert_holds(tmp_path / "t.csv", table, label="age")


def test_opensmile_exports_give_label_and_partition_by_their_names(table, tmp_path):
    table["partition"] = np.where(table["subject"] < 7, "train", "test")
    for (partition, label), rows in table.groupby(["partition", "label"]):
        export = rows[NAMES].assign(name="'" + rows["name"] + "'", frameTime=0.0)[["name", "frameTime", *NAMES]]
        export.to_csv(tmp_path / f"{partition}_{label}.csv", sep=";", index=False, float_format="%e")
    (tmp_path / "._train_pain.csv").write_bytes(b"\0\5")
    (tmp_path / "notes.txt").write_text("Exported in spring")
    assert list(assert_holds(tmp_path, table)["partition"] == "test") == list(table["partition"] == "test")


def test_a_label_column_outranks_the_files_name(table, tmp_path):
    for label, rows in table.groupby("label"):
        (tmp_path / f"ward {len(label)}_train.csv").write_text(format_csv(rows.assign(label=f"-{label}")))
    table.to_csv(tmp_path / "old.csv")
    assert_holds(tmp_path, table.assign(label="-" + table["label"]))
    assert [entry.clip for entry in load_corpus(tmp_path).skipped] == ["old.csv"]


def test_arff(table, tmp_path):
    header = ["% comment", "@relation r", "@attribute name string", *(f"@ATTRIBUTE '{name}' numeric" for name in NAMES)]
    rows = [",".join([f"'{row['name']}'", *map(str, row[NAMES]), row["label"]]) for _, row in table.iterrows()]
    (tmp_path / "t.arff").write_text("\n".join([*header, "@attribute class {hunger,pain}", "", "@data", "", *rows]))
    assert assert_holds(tmp_path / "t.arff", table, subject_pattern=r"^(b\d)")["subject"].nunique() == 10


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("label;a\nx;1.5\nx;2.5\ny;abc", "row 4, column 'a': 'abc' is not a plain number"),
        ("label;a;b\nx;1.5;2\ny;1,5;3", "row 3, column 'a': '1,5' has a comma, and other cells a point"),
        ("label;a\nx;1,234\ny;12", "decimal comma or a thousands separator"),
        ("label;a\nx;1.234,5\ny;12", "not a plain number"),
        ("label,a,b\nx,1,2\ny,1", "row 3 has fewer cells"),
        ("label,a,a\nx,1,2\ny,1,3", "several columns called a"),
        pytest.param("label" + ",a" * MAX_COLUMNS, "the limit is", id="too wide"),
    ],
)
def test_numbers_are_never_guessed(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        load_corpus(tmp_path / "t.csv")


def test_a_typographic_minus_in_utf_8_is_a_minus(tmp_path):
    (tmp_path / "t.csv").write_text("label,a\nx,−0.5\ny,1.5", encoding="utf-8")
    assert load_corpus(tmp_path / "t.csv").features.tolist() == [[-0.5], [1.5]]


def test_an_export_of_the_store_reads_back(cries, tmp_path):
    cry.store_export(tmp_path / "wide.csv", data=cries, jobs=1)
    audio, wide = load_corpus(cries), load_corpus(tmp_path / "wide.csv")
    assert wide.feature_names == audio.feature_names
    np.testing.assert_array_equal(wide.features, audio.features)


def test_a_model_trained_on_a_table_takes_tables_and_says_why_not_audio(table, tmp_path, cries):
    table.to_csv(tmp_path / "t.csv")
    uri = cry.train("linear_svc", data=tmp_path / "t.csv", jobs=1).model_uri
    table[["name", *NAMES[::-1]]].to_csv(tmp_path / "new.csv")
    assert list(cry.predict(uri, tmp_path / "new.csv").table["label"]) == list(table["label"])
    served = mlflow.pyfunc.load_model(uri)
    assert list(served.predict(table)["label"]) == list(table["label"])
    with pytest.raises(InputError, match="can't take audio"):
        cry.predict(uri, cries / "pain")
    with pytest.raises(MlflowException, match="can't take audio"):
        served.predict({"audio": [b"RIFF"]})
    table[NAMES[1:]].to_csv(tmp_path / "new.csv")
    with pytest.raises(InputError, match=r"lacks 1 feature that the model needs: pitch\[1\]"):
        cry.predict(uri, tmp_path / "new.csv")


@pytest.mark.corpora
class TestRealTables:
    def test_opensmiles_csv_runs_on_its_partition(self, corpora, client):
        result = cry.train("linear_svc", data=corpora / "smile-csv", jobs=1)
        assert (client.get_run(result.run_id).data.tags["cry.split"], result.verdict) == ("given", "unverified")
        assert len(result.report.importances) == 6373

    def test_opensmiles_arff_runs_with_a_pattern(self, corpora):
        result = cry.train("linear_svc", data=corpora / "smile-arff", subject_pattern=r"^(\d\d)", jobs=1)
        assert len(result.report.assessment.headline.predictions) == 30

    def test_our_features_are_those_of_the_exports(self, corpora, tmp_path):
        (tmp_path / "m.csv").write_text(
            "file,label\n" + "".join(f"{path},anger\n" for path in sorted(corpora.glob("smile-audio/*")))
        )
        ours, theirs = load_corpus(tmp_path / "m.csv", level="keep"), load_corpus(corpora / "smile-csv/test_anger.csv")
        assert ours.feature_names == theirs.feature_names
        np.testing.assert_allclose(ours.features, theirs.features, rtol=1e-5)


@pytest.mark.parametrize("name", ["compare13", "egemaps"])
def test_no_opensmile_feature_is_taken_for_an_id(name):
    assert not list(filter(is_bookkeeping, load_extractor(name).feature_names()))


@pytest.fixture
def export(cries, tmp_path):
    cry.store_export(tmp_path / "export.parquet", data=cries, features="egemaps", jobs=1)
    return pd.read_parquet(tmp_path / "export.parquet")


def test_beside_an_opensmile_set_other_columns_are_left_out_unless_asked_for(export, tmp_path):
    export.assign(nips=np.random.default_rng(0).normal(export["label"] == "pain")).to_csv(tmp_path / "t.csv")
    corpus = load_corpus(tmp_path / "t.csv")
    assert (len(corpus.feature_names), "openSMILE's set: nips" in corpus.notes[-1]) == (88, True)
    assert load_corpus(tmp_path / "t.csv", use_columns="NIPS").feature_names[-1] == "nips"
    assert len(load_corpus(tmp_path / "t.csv", ignore_columns="F0*").feature_names) == 78
    with pytest.raises(InputError, match="Did you mean 'nips'"):
        load_corpus(tmp_path / "t.csv", use_columns="nip")


def test_what_describes_a_subject_or_a_recording_is_no_feature(table, tmp_path):
    weights = np.random.default_rng(0).normal(3, size=10)[table["subject"]]
    table.assign(weight=weights, ward=np.arange(40) % 3).to_csv(tmp_path / "t.csv")
    assert_holds(tmp_path / "t.csv", table)
    assert "Taken as features of the sound: pitch[1], target_f0, flux" in load_corpus(tmp_path / "t.csv").notes[-1]


def test_rows_that_share_a_name_stay_together_unless_they_are_of_different_infants(table, tmp_path):
    table.assign(name=table["subject"]).drop(columns="subject").to_csv(tmp_path / "t.csv")
    clips = make_folds(load_corpus(tmp_path / "t.csv").clips, Config(split="clip")).clips
    assert clips.groupby("row_name")["fold"].nunique().max() == 1
    table.assign(name=np.arange(40) % 4).to_csv(tmp_path / "t.csv")
    assert load_corpus(tmp_path / "t.csv").clips["group"].nunique() == 10


def test_a_pattern_never_reads_the_names_that_rows_are_given(table, tmp_path):
    for names in ({"name": "unknown"}, {"name": ""}):
        table.assign(**names).to_csv(tmp_path / "t.csv")
        with pytest.raises(InputError, match="40 rows have no names"):
            load_corpus(tmp_path / "t.csv", subject_pattern="^([^_]+)")
