"""Predictions by subject, for a label that belongs to the infant, such as a diagnosis.

A subject's answer comes from the mean of its clips' probabilities, or numbers. The pooled table has the columns of the
table of clips, so whatever scores clips also scores subjects.
"""

import numpy as np
import pandas as pd

from cry_experiments.data.labels import UNIT, Unit, find_unit, is_numeric
from cry_experiments.evaluation.calibration import apply_temperature
from cry_experiments.evaluation.predictions import (
    CLIP_COUNT,
    MATCHED_PREFIX,
    NO_CRY_PREFIX,
    SHORTCUT_PREFIX,
    STRESS_PREFIX,
    SUBJECT_TEMPERATURE,
    SUBJECT_THRESHOLD,
    matched_test_of,
    select_prefixed,
)
from cry_experiments.evaluation.scores import Scores
from cry_experiments.evaluation.task import Classification, score_predictions, task_from_predictions

CLIP_DRAWS = 10
_MAX_CLIP_COUNTS = 7


def unit_of(table: pd.DataFrame) -> Unit:
    """Return what the label of these clips, or predictions, belongs to in their whole corpus."""
    if UNIT in table:
        return "subject" if (table[UNIT] == "subject").all() else "clip"
    return find_unit(table)  # release 0.3.0 and earlier didn't record it


def is_by_subject(table: pd.DataFrame) -> bool:
    """Return whether the label of these clips, or predictions, belongs to the subject."""
    return unit_of(table) == "subject"


def name_score(metric: str, unit: Unit) -> str:
    """Return a metric's name for what the label belongs to, such as `uar` or `subject_uar`."""
    return f"subject_{metric}" if unit == "subject" else metric


def score_by_unit(predictions: pd.DataFrame) -> Scores:
    """Return the scores of one part that runs are judged and ranked by: of subjects if the label is theirs."""
    return score_predictions(pool_by_subject(predictions) if is_by_subject(predictions) else predictions)


def pool_by_subject(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each subject of one part, in the order of their names, with its number of `clips`.

    A shortcut answers what it does for most of the subject's clips. The matched test is pooled as the model's answers
    are, and the stress test is left out. Any other column has the subject's first value.
    """
    subjects = predictions["subject"].rename(None)
    shortcuts = select_prefixed(predictions, SHORTCUT_PREFIX)
    tests = select_prefixed(predictions, MATCHED_PREFIX, STRESS_PREFIX, NO_CRY_PREFIX)
    others = predictions.drop(columns=["clip", "file", *shortcuts, *tests], errors="ignore")

    pooled = others.groupby(subjects).first().assign(**{CLIP_COUNT: subjects.value_counts()})
    pooled = pooled.assign(**_pool_answers(predictions, subjects))
    pooled_shortcuts = {name: _pool_shortcut(answers, subjects) for name, answers in shortcuts.items()}
    pooled = pooled.join(pd.DataFrame(pooled_shortcuts, pooled.index))

    matched = matched_test_of(predictions).drop(columns=["threshold", SUBJECT_THRESHOLD], errors="ignore")
    if len(matched):
        pooled = pooled.join(pool_by_subject(matched).add_prefix(MATCHED_PREFIX).filter(tests.columns))
    return pooled


def score_by_clip_count(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return the score of one part's subjects if each had given at most so many clips, from one to all.

    Every row is of the same subjects, and is the mean over random draws of their clips. `subjects` counts those that
    have so many.
    """
    columns = ["subject", "label", "predicted", "baseline", *task_from_predictions(predictions).columns]
    pooled = pool_by_subject(predictions).filter(["label", "subject", "group", "outer_group", "fold", "baseline"])
    sizes = predictions["subject"].value_counts()
    clip_counts = np.unique(np.geomspace(1, sizes.max(), _MAX_CLIP_COUNTS).round().astype(int))

    rows = []
    for seed in range(CLIP_DRAWS):
        shuffled = predictions.filter(columns).sample(frac=1, random_state=seed)
        positions = shuffled.groupby("subject").cumcount()
        for count in clip_counts:
            drawn = shuffled[positions < count]
            scores = score_predictions(pooled.assign(**_pool_answers(drawn, drawn["subject"])))
            rows.append((count, (sizes >= count).sum(), *scores.score))
    table = pd.DataFrame(rows, columns=["clips", "subjects", "score", "low", "high"])
    return table.groupby(["clips", "subjects"], as_index=False).mean()


def _pool_answers(predictions: pd.DataFrame, subjects: pd.Series) -> pd.DataFrame:
    """Return each subject's `predicted`, with its mean probabilities and any `threshold` that decided it."""
    clips = predictions.groupby(subjects)
    task = task_from_predictions(predictions)
    if not isinstance(task, Classification):
        return clips[["predicted"]].mean()

    means = clips[task.columns].mean()
    if "threshold" not in predictions:
        return means.assign(predicted=task.decide(means, None)["label"])

    # Without a threshold for subjects, a model holds their means against that of its clips.
    threshold = clips[SUBJECT_THRESHOLD if SUBJECT_THRESHOLD in predictions else "threshold"].first()
    calibrated = means
    if SUBJECT_TEMPERATURE in predictions and predictions[SUBJECT_TEMPERATURE].notna().all():
        calibrated = apply_temperature(means, predictions[SUBJECT_TEMPERATURE].iloc[0])
    return means.assign(predicted=task.decide(calibrated, threshold)["label"], threshold=threshold)


def _pool_shortcut(answers: pd.Series, subjects: pd.Series) -> pd.Series:
    """Return each subject's mean answer, or its commonest. In a tie its first clip decides, which favours no class."""
    if is_numeric(answers):
        return answers.groupby(subjects).mean()
    votes = answers.groupby([subjects, answers]).transform("size")
    return answers[votes == votes.groupby(subjects).transform("max")].groupby(subjects).first()
