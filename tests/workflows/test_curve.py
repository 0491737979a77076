import numpy as np
import pandas as pd
import pytest

import cry_experiments as cry
from cry_experiments.config import Config
from cry_experiments.splitting.folds import Folds, NestedSubsets, make_folds
from feature_store.errors import InputError
from tests.support import artifact, clip_table, predictions_of


def table_of(subjects):
    rng = np.random.default_rng(0)
    subject = np.repeat(np.arange(subjects), 4)
    pain = subject % 2 == 0
    values = rng.normal(size=(len(subject), 30)) + 0.5 * pain[:, None]
    named = {"subject": [f"infant{number}" for number in subject], "label": np.where(pain, "pain", "calm")}
    return pd.DataFrame(values).add_prefix("f").assign(**named)


def test_subsets_are_nested_and_stratified_and_hold_out_the_same_clips():
    rows = [(f"s{number}", "pain" if number < 10 else "calm") for number in range(50) for _ in range(2)]
    folds = make_folds(clip_table(rows), Config.parse({}))
    subsets, other = (NestedSubsets.drawn(folds, 1, np.random.default_rng(seed)) for seed in (0, 1))
    assert (subsets.fewest, len(subsets.order)) == (4, 40)
    assert set(subsets.order[:10]) != set(other.order[:10])
    smaller = set()
    for size, in_pain in {4: 2, 10: 2, 20: 4, 40: 8}.items():
        subset = subsets.first(size)
        labels = subset.training(1).groupby("subject")["label"].first()
        assert (len(labels), (labels == "pain").sum()) == (size, in_pain)
        assert smaller < set(labels.index)
        assert subset.held_out(1).equals(folds.held_out(1))
        smaller = set(labels.index)


def test_numeric_labels_are_not_stratified():
    clips = pd.DataFrame({"split_group": range(20), "label": np.arange(20.0), "fold": [1, 2] * 10, "scored": True})
    subsets = NestedSubsets.drawn(Folds("subject", clips, [1, 2], [], []), 1, np.random.default_rng(0))
    assert (subsets.fewest, len(subsets.first(3).training(1))) == (3, 3)


@pytest.mark.slow
def test_the_curve_rises_to_the_score_of_train_and_says_how_many_subjects_are_needed(client):
    options = {"data": table_of(40), "jobs": 1}
    result, trained = cry.curve("logistic", width=0.05, **options), cry.train("logistic", **options).metrics
    first, last = result.points[0], result.points[-1]
    assert [point["training_subjects"] for point in result.points] == [4, 8, 16, 24, 32]
    assert all(last[name] == trained[name] for name in ("cv_uar", "cv_uar_low", "cv_uar_high"))
    assert first["cv_uar"] < last["cv_uar"]
    counts = result.report.assessment.headline.counts
    enough, too_few = (counts.interval(growth=(result.subjects_needed - fewer) / 40) for fewer in (0, 1))
    assert enough.high - enough.low <= 0.05 < too_few.high - too_few.low

    history = {metric.step: metric.value for metric in client.get_metric_history(result.run_id, "curve_uar")}
    assert history == {point["training_subjects"]: point["cv_uar"] for point in result.points}
    assert np.allclose(pd.read_csv(artifact(client, result.run_id, "curve.csv")), pd.DataFrame(result.points))
    assert "are like these" in artifact(client, result.run_id, "report.html").read_text(encoding="utf-8")
    assert (
        predictions_of(client, result.run_id).groupby(["training_size", "repeat"])["clip"].agg(frozenset).nunique() == 1
    )


@pytest.mark.parametrize("width", [0, -0.1, 10, float("nan"), "wide"])
def test_a_width_that_no_interval_has_is_refused(width):
    with pytest.raises(InputError, match="--width"):
        cry.curve(width=width)


@pytest.mark.slow
def test_too_few_subjects_for_a_curve_are_refused():
    with pytest.raises(InputError, match="trains on only 3 subjects"):
        cry.curve(data=table_of(4), jobs=1)


@pytest.mark.slow
def test_a_split_by_clip_is_called_inflated_and_its_interval_still_rests_on_subjects():
    result = cry.curve("naive_bayes", data=table_of(10), split="clip", folds=2, jobs=1)
    assert result.points[-1]["training_recordings"] == 20
    assert "inflated" in result.report.sentence
    assert result.report.sample_size.startswith("With 10 subjects scored")
