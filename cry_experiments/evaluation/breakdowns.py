"""Held-out predictions, broken down: by subject, by error, by a column of the manifest, and by stress condition."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cry_experiments.common.text import casefold, is_blank, sorted_names
from cry_experiments.data.extraction import NO_CRY
from cry_experiments.data.labels import parse_numbers
from cry_experiments.data.metadata import get_metadata, holds_codes
from cry_experiments.evaluation.intervals import Estimate, difference_interval
from cry_experiments.evaluation.predictions import NO_CRY_PREFIX, STRESS_PREFIX, select_prefixed
from cry_experiments.evaluation.scores import ClassificationScores, Scores
from cry_experiments.evaluation.task import score_predictions
from feature_store.errors import InputError, unknown_name_error

MISSING = "(missing)"
"""The name of the subgroup whose value is blank."""
_MAX_DISTINCT_NUMBERS = 6
"""A column with more distinct numbers than this is cut into ranges, unless they are codes."""
_RANGES = 3


def score_by_subject(scores: Scores) -> pd.DataFrame:
    """Return a row for each known subject, the worst first. A subject's `uar` is over the classes that it has."""
    rows = scores.predictions[scores.predictions["subject"] != ""]
    if isinstance(scores, ClassificationScores):
        return _recalls_by_subject(rows).sort_values(["uar", "errors"], ascending=[True, False]).reset_index()

    subjects = rows.assign(error=(rows["predicted"] - rows["label"]).abs()).groupby("subject")
    table = subjects.agg(
        clips=("label", "size"), mae=("error", "mean"), label=("label", "mean"), predicted=("predicted", "mean")
    )
    return table.sort_values("mae", ascending=False, kind="stable").reset_index()


def _recalls_by_subject(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.assign(right=rows["label"] == rows["predicted"])
    by_subject = rows.groupby("subject")["right"]
    by_subject_and_class = rows.groupby(["subject", "label"])["right"]
    recalls = by_subject_and_class.mean().unstack()
    clips = by_subject_and_class.size()

    top_errors = rows[~rows["right"]].value_counts(["subject", "label", "predicted"]).groupby("subject").head(1)
    commonest_error = {
        subject: f"{label} as {predicted}, {count} of {clips[subject, label]}"
        for (subject, label, predicted), count in top_errors.items()
    }
    columns = {
        "clips": by_subject.size(),
        "errors": by_subject.size() - by_subject.sum(),
        "uar": recalls.mean(axis=1),
        "commonest_error": by_subject.size().index.to_series().map(lambda subject: commonest_error.get(subject, "")),
    }
    return pd.DataFrame(columns).join([recalls.add_prefix("recall/"), clips.unstack(fill_value=0).add_prefix("clips/")])


def find_worst_errors(scores: Scores) -> pd.DataFrame:
    """Return the wrong answers, the most confident first. In a regression, return all, the largest error first."""
    rows = scores.predictions
    table = rows[["clip", "subject", "label", "predicted"]]
    if not isinstance(scores, ClassificationScores):
        table = table.assign(error=rows["predicted"] - rows["label"])
        return table.sort_values("error", key=abs, ascending=False, kind="stable", ignore_index=True)

    probabilities = select_prefixed(rows, "p_")
    answered_columns = probabilities.columns.get_indexer("p_" + rows["predicted"])
    table = table.assign(probability=probabilities.to_numpy()[range(len(rows)), answered_columns])
    wrong = table[rows["label"] != rows["predicted"]]
    return wrong.sort_values("probability", ascending=False, kind="stable", ignore_index=True)


def split_into_subgroups(predictions: pd.DataFrame, column: str) -> dict[str, pd.DataFrame]:
    """Return the rows of each value, or range, of a manifest's column: numbers in order, then text, then blanks."""
    values = _find_metadata_column(predictions, column)
    blank = values.map(is_blank)
    numbers = parse_numbers(values)

    # Values that differ only in spelling, as "F" and "f" or "1" and "1.0" do, are named by the first of them.
    names = values.groupby(values.map(casefold)).transform("first")
    if numbers.nunique() > _MAX_DISTINCT_NUMBERS and not holds_codes(str(values.name)):
        names.update(_name_ranges(numbers.dropna(), names, predictions["group"]))
    else:
        names.update(names.groupby(numbers).transform("first"))

    number_names = names[numbers.dropna().sort_values().index].unique()
    names = names.mask(blank, MISSING)
    text_names = sorted_names(names[numbers.isna() & ~blank])
    return {name: predictions[names == name] for name in [*number_names, *text_names, *names[blank].unique()]}


def _find_metadata_column(predictions: pd.DataFrame, column: str) -> pd.Series:
    metadata = get_metadata(predictions)
    spellings = {_snake_case(name): name for name in metadata} | {casefold(name): name for name in metadata}
    found = spellings.get(casefold(column)) or spellings.get(_snake_case(column))
    if found:
        return metadata[found].astype("str").fillna("")

    kept = (
        "A run keeps its manifest's other columns, but not those that may identify someone, unless "
        "--log-columns names them. Runs of version 0.2.0 or earlier kept none."
    )
    if metadata.empty:
        raise InputError(f"This run has no columns for --by. {kept} Add `{column}` to the manifest, and train again.")
    raise InputError(f"{unknown_name_error('column for --by', column, metadata)} {kept}")


def _snake_case(name: str) -> str:
    return casefold(name).replace(" ", "_").replace("-", "_")


def _name_ranges(numbers: pd.Series, texts: pd.Series, groups: pd.Series) -> pd.Series:
    """Name each number's tertile by its ends. A subject's value counts once, however many clips have it."""
    distinct = pd.DataFrame({"number": numbers, "group": groups[numbers.index]}).drop_duplicates()["number"]
    edges = distinct.quantile(np.arange(1, _RANGES) / _RANGES, "lower")

    ordered = numbers.sort_values()
    ranges = texts[ordered.index].groupby(np.searchsorted(edges, ordered))
    lowest = ranges.transform("first")
    highest = ranges.transform("last")
    return lowest.where(lowest == highest, lowest + " to " + highest)


@dataclass(frozen=True)
class StressScores:
    """The scores of held-out clips under one condition of the stress test, such as rain."""

    condition: str
    scores: Scores
    as_recorded: Scores
    """The scores of the same clips without the condition."""
    no_cry_share: float
    """The share of the clips in which no cry is found any more."""

    @property
    def change(self) -> Estimate:
        """The score under the condition less that as recorded, with a paired interval."""
        return difference_interval(self.scores.counts, self.as_recorded.counts)


def score_stress_conditions(scores: Scores) -> list[StressScores]:
    """Score each stress condition whose answers stand beside these predictions.

    `no cry` counts as a wrong class, and in a regression as the training mean.
    """
    results = []
    for column in select_prefixed(scores.predictions, STRESS_PREFIX):
        condition = column.removeprefix(STRESS_PREFIX)
        table = scores.predictions.dropna(subset=column)
        if table.empty:
            continue

        no_cry = pd.Series(table.get(NO_CRY_PREFIX + condition, False), table.index, dtype="boolean").fillna(False)
        fallback = table.get("baseline", NO_CRY)
        stressed = table.assign(predicted=table[column].mask(no_cry, fallback))
        results.append(StressScores(condition, score_predictions(stressed), score_predictions(table), no_cry.mean()))
    return results
