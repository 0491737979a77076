"""Who and what a model gets wrong."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cry_experiments.common.text import casefold, is_blank, sorted_names
from cry_experiments.data.metadata import get_metadata
from cry_experiments.data.segmentation import NO_CRY
from cry_experiments.evaluation.intervals import Estimate, difference_interval
from cry_experiments.evaluation.predictions import NO_CRY_PREFIX, STRESS_PREFIX
from cry_experiments.evaluation.scores import ClassificationScores, Scores
from cry_experiments.evaluation.task import score_predictions
from feature_store.errors import InputError, unknown_name_error


def score_by_subject(scores: Scores) -> pd.DataFrame:
    """Gives a row for each known subject, the worst first. A subject's `uar` is over the classes that it has."""
    rows = scores.predictions[scores.predictions["subject"] != ""]
    if isinstance(scores, ClassificationScores):
        return _recalls(rows).sort_values(["uar", "errors"], ascending=[True, False]).reset_index()
    subjects = rows.assign(error=(rows["predicted"] - rows["label"]).abs()).groupby("subject")
    table = subjects.agg(
        clips=("label", "size"), mae=("error", "mean"), label=("label", "mean"), predicted=("predicted", "mean")
    )
    return table.sort_values("mae", ascending=False, kind="stable").reset_index()


def find_worst_errors(scores: Scores) -> pd.DataFrame:
    """Gives the wrong answers, the most confident first. For a numeric target, it gives all, the largest first."""
    rows = scores.predictions
    table = rows[["clip", "subject", "label", "predicted"]]
    if not isinstance(scores, ClassificationScores):
        table = table.assign(error=rows["predicted"] - rows["label"])
        return table.sort_values("error", key=abs, ascending=False, kind="stable", ignore_index=True)
    given = rows.filter(regex="^p_")
    answered = given.to_numpy()[range(len(rows)), given.columns.get_indexer("p_" + rows["predicted"])]
    wrong = table.assign(probability=answered)[rows["label"] != rows["predicted"]]
    return wrong.sort_values("probability", ascending=False, kind="stable", ignore_index=True)


def _recalls(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.assign(right=rows["label"] == rows["predicted"])
    subjects, cells = rows.groupby("subject")["right"], rows.groupby(["subject", "label"])["right"]
    recalls, clips = cells.mean().unstack(), cells.size()
    errors = rows[~rows["right"]].value_counts(["subject", "label", "predicted"]).groupby("subject").head(1)
    commonest = {
        subject: f"{label} as {predicted}, {number} of {clips[subject, label]}"
        for (subject, label, predicted), number in errors.items()
    }
    columns = {
        "clips": subjects.size(),
        "errors": subjects.size() - subjects.sum(),
        "uar": recalls.mean(axis=1),
        "commonest_error": subjects.size().index.to_series().map(lambda subject: commonest.get(subject, "")),
    }
    return pd.DataFrame(columns).join([recalls.add_prefix("recall/"), clips.unstack(fill_value=0).add_prefix("clips/")])


MISSING = "(missing)"
_MOST_NUMBERS, _RANGES = 6, 3


def split_into_subgroups(predictions: pd.DataFrame, column: str) -> dict[str, pd.DataFrame]:
    """Gives the rows of each subgroup under its name: numbers in their order, then text, and then missing values."""
    values = _values(predictions, column)
    blank = values.map(is_blank)
    numbers = pd.to_numeric(values.str.replace(",", "."), errors="coerce").astype(float).where(np.isfinite)
    names = values.groupby(values.map(casefold)).transform("first")
    if numbers.nunique() > _MOST_NUMBERS:
        names.update(_ranges(numbers.dropna(), names, predictions["group"]))
    else:
        names.update(names.groupby(numbers).transform("first"))
    of_numbers = names[numbers.dropna().sort_values().index].unique()
    names = names.mask(blank, MISSING)
    order = [*of_numbers, *sorted_names(names[numbers.isna() & ~blank]), *names[blank].unique()]
    return {name: predictions[names == name] for name in order}


def _values(predictions: pd.DataFrame, column: str) -> pd.Series:
    columns = get_metadata(predictions)
    spelling = {_key(name): name for name in columns} | {casefold(name): name for name in columns}
    if name := spelling.get(casefold(column)) or spelling.get(_key(column)):
        return columns[name].astype("str").fillna("")
    kept = (
        "A run keeps its manifest's other columns, but not those that may identify someone, unless "
        "--log-columns names them. Runs of version 0.2.0 or earlier kept none."
    )
    if columns.empty:
        raise InputError(f"This run has no columns for --by. {kept} Add `{column}` to the manifest, and train again.")
    raise InputError(f"{unknown_name_error('column for --by', column, columns)} {kept}")


def _key(name: str) -> str:
    return casefold(name).replace(" ", "_").replace("-", "_")


def _ranges(numbers: pd.Series, texts: pd.Series, groups: pd.Series) -> pd.Series:
    """Names each number's range by its ends. A subject's value counts once, however many clips have it."""
    distinct = pd.DataFrame({"number": numbers, "group": groups[numbers.index]}).drop_duplicates()["number"]
    edges = distinct.quantile(np.arange(1, _RANGES) / _RANGES, "lower")
    ordered = numbers.sort_values()
    ranges = texts[ordered.index].groupby(np.searchsorted(edges, ordered))
    lowest, highest = ranges.transform("first"), ranges.transform("last")
    return lowest.where(lowest == highest, lowest + " to " + highest)


@dataclass(frozen=True)
class StressScores:
    condition: str
    scores: Scores
    as_recorded: Scores
    """Of the same clips."""
    no_cry_share: float

    @property
    def change(self) -> Estimate:
        return difference_interval(self.scores.counts, self.as_recorded.counts)


def score_stress_conditions(part: Scores) -> list[StressScores]:
    """Gives each condition whose answers stand beside these predictions. `no cry` counts as a wrong class."""
    found = []
    for column in part.predictions.filter(regex=f"^{STRESS_PREFIX}"):
        condition, table = column.removeprefix(STRESS_PREFIX), part.predictions.dropna(subset=column)
        if table.empty:
            continue
        no_cry = pd.Series(table.get(NO_CRY_PREFIX + condition, False), table.index, "boolean").fillna(False)
        # A number that isn't given counts as the training mean.
        answers = table[column].mask(no_cry, table.get("baseline", NO_CRY))
        found.append(
            StressScores(
                condition, score_predictions(table.assign(predicted=answers)), score_predictions(table), no_cry.mean()
            )
        )
    return found
