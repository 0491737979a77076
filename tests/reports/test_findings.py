import io

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.breakdowns import split_into_subgroups
from cry_experiments.evaluation.intervals import Estimate
from cry_experiments.evaluation.screening import calibration_curve, roc_band
from cry_experiments.reports.errors import ErrorReport
from cry_experiments.reports.latex import as_latex
from cry_experiments.reports.pages import as_csv
from cry_experiments.reports.participants import characteristics_table
from cry_experiments.reports.run import Report
from cry_experiments.reports.subgroups import subgroup_table
from feature_store.errors import InputError


def predictions(subjects=12, clips=6, seed=0, **metadata):
    """Each subject has both classes, and its own shift. The logits of the classes are 1.4 deviations apart."""
    rng, subject = np.random.default_rng(seed), np.repeat(np.arange(subjects), clips)
    is_pain = np.arange(len(subject)) % 2 == 0
    noise = (rng.normal(size=subjects)[subject] + rng.normal(size=len(subject))) / 2**0.5
    given = 1 / (1 + np.exp(-1.4 * (1.4 * (is_pain - 0.5) + noise)))
    columns = {
        "clip": [f"{row}.wav" for row in range(len(subject))],
        "subject": [f"s{number}" for number in subject],
        "group": subject,
        "part": "test",
        "fold": pd.array([None] * len(subject), "Int64"),
        "label": np.where(is_pain, "pain", "bath"),
        "predicted": np.where(given > 0.5, "pain", "bath"),
        "p_bath": 1 - given,
        "p_pain": given,
        "positive": "pain",
    }
    for name, values in metadata.items():
        columns[f"metadata/{name}"] = np.array(values)[subject]
    return pd.DataFrame(columns)


def assessed(table):
    return Assessment(table, "subject")


def test_the_worst_subject_and_the_surest_error_come_first():
    table = predictions()
    table["predicted"] = table["label"].mask(table["subject"] == "s7", "pain")
    table.loc[45, ["p_pain", "p_bath"]] = 0.9999, 0.0001
    errors = ErrorReport(assessed(table).headline)
    assert errors.subject_table().iloc[0].tolist() == ["s7", 6, 3, 0.5, "bath as pain, 3 of 3"]
    assert errors.errors.iloc[0].tolist() == ["45.wav", "s7", "bath", "pain", 0.9999]
    assert len(errors.errors) == 3
    assert "the worst: s7 0.50 (6 clips). The median of 12 subjects is 1.00." in errors.sentence


def test_subjects_of_one_class_give_no_flattering_median():
    table = predictions(20).assign(predicted="bath")
    table["label"] = np.where(table["group"] < 4, "pain", "bath")
    assert ErrorReport(assessed(table).by_clip.headline).sentence.endswith("(6 clips). 4 of 20 have no right answer.")


def test_a_model_without_errors_has_no_worst_subject():
    table = predictions()
    subjects, errors = ErrorReport(assessed(table.assign(predicted=table["label"])).headline).sections("Test part")
    assert "No subject has a clip with a wrong answer" in subjects.text
    assert errors.table.empty


def test_a_page_stays_short_with_many_subjects_and_says_so_without_any():
    table = predictions(300, 2).drop(columns="positive")
    section = ErrorReport(assessed(table).headline).sections("Test part")[0]
    assert len(section.table) == 40
    assert "subjects.csv" in section.text
    page = Report("m", "c", assessed(table.assign(subject="", clip="<b>.wav")), [], "").html()
    assert "The subjects are unknown" in page
    assert "&lt;b&gt;.wav" in page


def test_the_band_covers_the_true_curve():
    rates = [0.1, 0.3, 0.5]
    truth = norm.cdf(1.4 + norm.ppf(rates))
    bands = [roc_band(assessed(predictions(22, 12, seed)).screening["test"]).iloc[[10, 30, 50]] for seed in range(20)]
    assert np.mean([(band["low"] <= truth) & (truth <= band["high"]) for band in bands]) >= 0.9
    assert np.mean([band["high"] - band["low"] for band in bands]) < 0.3


def test_calibrated_probabilities_lie_on_the_diagonal():
    curve = calibration_curve(assessed(predictions(400, 10)).screening["test"])
    assert curve["clips"].sum() == 4000
    assert curve["share"].to_numpy() == pytest.approx(curve["probability"].to_numpy(), abs=0.06)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["M", "m", "F", "", "n/a"], {"F": 1, "M": 2, "(missing)": 2}),
        (["10", "2", "2.0", "newborn"], {"2": 2, "10": 1, "newborn": 1}),
        ([*"12345678", "9,5", "", "older"], {"1 to 3": 3, "4 to 6": 3, "7 to 9,5": 3, "older": 1, "(missing)": 1}),
        (["", ""], {"(missing)": 2}),
    ],
)
def test_every_clip_is_in_one_subgroup(values, expected):
    groups = split_into_subgroups(predictions(len(values), 2, **{"age days": values}), "Age_Days")
    assert [(name, len(rows) // 2) for name, rows in groups.items()] == list(expected.items())


@pytest.mark.parametrize(
    ("column", "count"), [("site", 9), ("ward_no", 9), ("recording device", 9), ("days in hospital", 3), ("year", 3)]
)
def test_numbered_sites_are_not_cut_into_ranges(column, count):
    assert len(split_into_subgroups(predictions(9, **{column: [*"123456789"]}), column)) == count


def test_numbered_sites_are_counted_and_not_averaged():
    table = characteristics_table(assessed(predictions(9, site=[*"123456789"], age=[*"123456789"])), "label", [])
    assert {"site: 9", "age, median (quartiles)"} < set(table["Characteristic"])


def test_an_unknown_column_lists_those_there_are():
    with pytest.raises(InputError, match="Valid: sex, ward"):
        split_into_subgroups(predictions(1, sex=["f"], ward=["a"]), "age")


def test_subgroups_that_are_small_or_lack_a_class_say_so():
    table = predictions(14, ward=[*"aaaaaabbbbbccd"])
    table = table[(table["metadata/ward"] != "b") | (table["label"] == "pain")]
    rows = subgroup_table(assessed(table), ["ward"]).set_index("Subgroup")
    ward = table[table["metadata/ward"] == "a"]
    assert rows["UAR"]["a"].value == pytest.approx((ward["label"] == ward["predicted"]).mean())
    assert rows["Note"]["a"] == ""
    assert rows["Note"]["b"].startswith("only pain")
    assert np.isnan(rows["UAR"]["b"].value)
    assert rows["Note"]["c"] == "too small: 2 independent subjects"
    assert np.isnan(rows["UAR"]["d"].low)


def test_users_text_stays_text_in_csv_and_latex():
    table = pd.DataFrame({"a_b": ["=1+1", r"[\input{x}] 5% & $--"], "UAR": [Estimate(0.5, 0.25, 0.75), 0.1]})
    read = pd.read_csv(io.StringIO(as_csv(table)))
    assert read.iloc[0].to_dict() == {"a_b": "'=1+1", "UAR": 0.5, "UAR low": 0.25, "UAR high": 0.75}
    lines = as_latex(table).splitlines()
    assert r"a\_b & UAR (95\% interval) \\" in lines
    assert r"{[}\textbackslash{}input\{x\}{]} 5\% \& \$-{}- & 0.100 \\" in lines
