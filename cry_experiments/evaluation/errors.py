"""Who and what a model gets wrong."""

import pandas as pd

from cry_experiments.evaluation.scores import ClassificationScores, Scores


def by_subject(scores: Scores) -> pd.DataFrame:
    """Gives a row for each known subject, the worst first. A subject's `uar` is over the classes that it has."""
    rows = scores.predictions[scores.predictions["subject"] != ""]
    if isinstance(scores, ClassificationScores):
        return _recalls(rows).sort_values(["uar", "errors"], ascending=[True, False]).reset_index()
    subjects = rows.assign(error=(rows["predicted"] - rows["label"]).abs()).groupby("subject")
    table = subjects.agg(
        clips=("label", "size"), mae=("error", "mean"), label=("label", "mean"), predicted=("predicted", "mean")
    )
    return table.sort_values("mae", ascending=False, kind="stable").reset_index()


def worst_errors(scores: Scores) -> pd.DataFrame:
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
