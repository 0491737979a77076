import numpy as np
import pandas as pd
import pytest
from scipy import stats

from cry_experiments.evaluation.effect_sizes import BETWEEN, COLUMNS, WITHIN, compute_effect_sizes
from cry_experiments.evaluation.feature_names import feature_group_of, is_egemaps_or_prosody, readable_name
from cry_experiments.reports.cues import cue_sections, feature_group_shares
from cry_experiments.reports.pages import render_page
from feature_store.extractors import load_extractor

PITCH = "pitch_mean_hz"
SUBJECTS, CLIPS = 20, 6
GROUPS = np.repeat(np.arange(SUBJECTS), CLIPS)
LABELS = {
    WITHIN: np.tile(["calm", "pain"], len(GROUPS) // 2),
    BETWEEN: np.where(GROUPS < 8, "pain", "calm"),
}
TARGETS = {WITHIN: np.tile(np.arange(CLIPS, dtype=float), SUBJECTS), BETWEEN: GROUPS // 2 / 10}


def names(width):
    return [f"set{number}.{PITCH}" for number in range(width)]


def voices(width, seed=0):
    """Subjects differ as much as one subject's clips do."""
    rng = np.random.default_rng(seed)
    return rng.normal(size=(SUBJECTS, width))[GROUPS] + rng.normal(size=(len(GROUPS), width))


def means(values, chosen):
    return pd.Series(values[chosen, 0]).groupby(GROUPS[chosen]).mean()


def welch_p_value(first, second):
    """With Student's statistic where that is the smaller."""
    welch, student = (stats.ttest_ind(first, second, equal_var=equal) for equal in (False, True))
    return 2 * stats.t.sf(min(abs(welch.statistic), abs(student.statistic)), welch.df)


@pytest.mark.parametrize(
    ("feature_set", "families"),
    [
        ("compare13", {"spectrum": 5600, "voice quality": 390, "loudness": 300, "pitch": 78, "rhythm": 5}),
        ("egemaps", {"spectrum": 51, "loudness": 11, "voice quality": 10, "pitch": 10, "rhythm": 6}),
        ("prosody", {"pitch": 16, "spectrum": 15, "rhythm": 13, "voice quality": 9, "loudness": 5}),
    ],
)
def test_every_feature_has_a_family_and_a_readable_name_of_its_own(feature_set, families):
    plain = pd.Series(load_extractor(feature_set).feature_names())
    for features in (plain, f"{feature_set}." + plain):
        assert features.map(feature_group_of).value_counts().to_dict() == families
        assert features.map(readable_name).is_unique
        assert not features.map(readable_name).str.contains("_|None|{").any()
        assert set(features.map(is_egemaps_or_prosody)) == {feature_set != "compare13"}


@pytest.mark.parametrize(
    ("name", "family", "words"),
    [
        ("mfcc_sma[6]_pctlrange0-1", "spectrum", "spectral shape (MFCC 6): range"),
        ("F0final_sma_de_amean", "pitch", "change in pitch: mean"),
        ("egemaps.F0semitoneFrom27.5Hz_sma3nz_amean", "pitch", "pitch: mean (semitones) [egemaps]"),
        ("F0semitoneFrom27.5Hz_sma3nz_meanRisingSlope", "pitch", "pitch: mean rising slope (semitones/s)"),
        ("F1frequency_sma3nz_stddevNorm", "spectrum", "formant 1 frequency: coefficient of variation"),
        ("pause_length_high_s", "rhythm", "pause length: 95th percentile (s)"),
        ("mfcc3_delta_mean", "spectrum", "change in spectral shape (MFCC 3): mean"),
        ("logmel.mel12_deviation", "spectrum", "level in mel band 12: standard deviation [logmel]"),
        ("jitter_percent", "voice quality", "jitter_percent"),
        ("birth.weight", "other", "birth.weight"),
    ],
)
def test_names_in_words(name, family, words):
    assert (feature_group_of(name), readable_name(name)) == (family, words)


@pytest.mark.parametrize("design", [WITHIN, BETWEEN])
def test_differences_agree_with_scipy(design):
    pain = LABELS[design] == "pain"
    values = voices(1) + 2 * pain[:, None]
    values[0] = np.nan
    row = compute_effect_sizes(values, [PITCH], LABELS[design], GROUPS).iloc[0]
    sides = means(values, pain), means(values, ~pain)
    test = stats.ttest_rel(*sides) if design == WITHIN else None
    assert (row["design"], row["direction"], row["subjects"]) == (design, "higher in pain", SUBJECTS)
    assert row["p_value"] == pytest.approx(test.pvalue if test else welch_p_value(*sides))
    assert row["difference"] == pytest.approx(sides[0].mean() - sides[1].mean())
    if design == WITHIN:
        assert row["effect"] == pytest.approx(test.statistic / SUBJECTS**0.5 * (1 - 3 / (4 * test.df - 1)), rel=1e-3)
        assert stats.nct.sf(test.statistic, test.df, row["effect_low"] * SUBJECTS**0.5) == pytest.approx(0.025)


def test_hedges_g_pools_the_deviations_of_unequal_sides_by_their_sizes():
    rng, in_pain = np.random.default_rng(0), np.arange(40) < 6
    values = rng.normal(size=(40, 1000)) * np.where(in_pain, 3, 1)[:, None] + 3 * in_pain[:, None]
    table = compute_effect_sizes(values, names(1000), np.where(in_pain, "pain", "calm"), np.arange(40))
    cohens_d = stats.ttest_ind(values[in_pain], values[~in_pain]).statistic * np.sqrt(1 / 6 + 1 / 34)
    found = table.set_index("feature").loc[names(1000), "effect"].to_numpy()
    assert found == pytest.approx(cohens_d * (1 - 3 / (4 * 40 - 9)), rel=1e-3)
    truth = 3 / np.sqrt((5 * 3**2 + 33) / 38)
    assert ((table["effect_low"] < truth) & (truth < table["effect_high"])).mean() >= 0.93


def test_correlations_agree_with_scipy():
    values = voices(1) - TARGETS[BETWEEN][:, None] * 4
    row = compute_effect_sizes(values, [PITCH], TARGETS[BETWEEN], GROUPS).iloc[0]
    test = stats.spearmanr(means(values, GROUPS >= 0), TARGETS[BETWEEN][::CLIPS])
    assert (row["design"], row["direction"]) == (BETWEEN, "falls with the label")
    assert (row["effect"], row["p_value"]) == pytest.approx((test.statistic, test.pvalue))

    row = compute_effect_sizes(values, [PITCH], TARGETS[WITHIN], GROUPS).iloc[0]
    correlations = [stats.spearmanr(clips, range(CLIPS)).statistic for clips in values.reshape(SUBJECTS, CLIPS)]
    test = stats.ttest_1samp(correlations, 0)
    assert (row["design"], row["p_value"]) == (WITHIN, pytest.approx(test.pvalue))
    assert (row["effect_low"], row["effect_high"]) == pytest.approx(test.confidence_interval())


@pytest.mark.parametrize(("design", "deviation"), [(WITHIN, (4 / CLIPS) ** 0.5), (BETWEEN, (1 + 1 / CLIPS) ** 0.5)])
def test_intervals_cover_the_true_effect(design, deviation):
    values = voices(1500) + 0.8 * deviation * (LABELS[design] == "pain")[:, None]
    table = compute_effect_sizes(values, names(1500), LABELS[design], GROUPS)
    assert ((table["effect_low"] < 0.8) & (table["effect_high"] > 0.8)).mean() == pytest.approx(0.95, abs=0.015)
    assert table["effect"].mean() == pytest.approx(0.8, abs=0.04)


@pytest.mark.parametrize("labels", [*LABELS.values(), *TARGETS.values()])
def test_false_discoveries_are_rare_though_a_subjects_clips_are_alike(labels):
    table = compute_effect_sizes(voices(1500, seed=1), names(1500), labels, GROUPS)
    assert (table["p_value"] < 0.05).mean() == pytest.approx(0.05, abs=0.015)
    assert ((table["effect_low"] < 0) & (table["effect_high"] > 0)).mean() == pytest.approx(0.95, abs=0.02)
    assert table["p_holm"].min() > 0.05


def test_few_subjects_on_one_side_of_skewed_features_make_few_false_discoveries():
    table = compute_effect_sizes(np.exp(voices(3000) / 1.4), names(3000), np.where(GROUPS < 5, "pain", "calm"), GROUPS)
    assert (table["p_value"] < 0.01).mean() < 0.005


def test_each_of_three_classes_is_set_against_the_rest_and_holm_corrects_for_all():
    labels = np.tile(["calm", "hunger", "pain"], len(GROUPS) // 3)
    values = np.c_[voices(1) - 2 * (labels == "hunger")[:, None], voices(1, seed=1), np.full(len(GROUPS), 0.1)]
    table = compute_effect_sizes(values, names(3), labels, GROUPS)
    assert set(table["feature"][:3]) == {names(3)[0]}
    assert set(table["direction"][:3]) == {"lower in hunger", "higher in calm", "higher in pain"}
    assert table["effect"].isna().tolist() == [False] * 6 + [True] * 3
    holm = np.maximum.accumulate(table["p_value"][:6] * [6, 5, 4, 3, 2, 1]).clip(upper=1)
    assert table["p_holm"][:6].tolist() == pytest.approx(holm.tolist())
    assert "3 comparisons could not be made" in cue_sections(None, table)[0].text


def test_an_enormous_effect_has_an_interval():
    values = 1e-7 * voices(1) + (LABELS[WITHIN] == "pain")[:, None]
    row = compute_effect_sizes(values, [PITCH], LABELS[WITHIN], GROUPS).iloc[0]
    ends = np.sqrt(stats.chi2.ppf([0.025, 0.975], SUBJECTS - 1) / (SUBJECTS - 1))
    assert row["effect_low"] < row["effect"] < row["effect_high"]
    assert row["effect_high"] / row["effect_low"] == pytest.approx(ends[1] / ends[0], rel=1e-3)


def test_a_subject_on_both_sides_counts_once_between_subjects():
    labels = LABELS[BETWEEN].copy()
    labels[0] = "calm"
    values = voices(1)
    row = compute_effect_sizes(values, [PITCH], labels, GROUPS).iloc[0]
    expected = welch_p_value(means(values, labels == "pain"), means(values, GROUPS >= 8))
    assert (row["subjects"], row["p_value"]) == (SUBJECTS, pytest.approx(expected))


def test_too_few_subjects_or_unknown_features_give_no_effect():
    few = compute_effect_sizes(voices(1), [PITCH], np.where(GROUPS < 3, "pain", "calm"), GROUPS)
    assert few[["effect", "effect_low", "p_holm"]].isna().all(axis=None)
    assert not cue_sections(None, few)[0].images
    none = compute_effect_sizes(voices(2), ["x", "F0final_sma_amean"], LABELS[WITHIN], GROUPS)
    assert (len(none), list(none), cue_sections(None, none)) == (0, COLUMNS, [])


@pytest.mark.slow
@pytest.mark.parametrize("labels", [LABELS[WITHIN], TARGETS[BETWEEN]])
def test_the_report_has_the_families_shares_and_the_effects_in_words(labels):
    importances = pd.Series({PITCH: 0.5, "pitch_high_hz": 0.25, "cries_per_s": 0.25, "weight": 0})
    shares = feature_group_shares(importances).set_index("family")["share_of_influence"]
    assert shares.to_dict() == {"pitch": 0.75, "rhythm": 0.25, "other": 0}
    sections = cue_sections(importances, compute_effect_sizes(voices(4), list(importances.index), labels, GROUPS))
    page = render_page("", "", [], sections)
    assert page.count("<img") == 3
    assert all(words in page for words in ("75.0%", "pitch: 95th percentile (Hz)", "Of 3 comparisons", "Holm"))
    assert "<td>nan" not in page
