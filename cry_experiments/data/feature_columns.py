"""Which of a table's columns of numbers are features of the sound."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cry_experiments.common.text import casefold
from cry_experiments.data.groups import subject_key
from cry_experiments.data.metadata import describes_a_recording
from feature_store.errors import unknown_name_error

_OPENSMILE = re.compile(
    r"_sma(3|3nz)?[_\[.]|__turn_|loudnessPeaksPerSec|voicedSegment(sPerSec|Length)|equivalentSoundLevel", re.IGNORECASE
)
_OF_A_COMBINED_SET = re.compile(r"[a-z]\w*\.[a-zA-Z]")
_FEWEST_IN_A_SET = 20
_FEWEST_ROWS_TO_JUDGE = 12
_FEWEST_SUBJECTS_TO_JUDGE = 4


def is_opensmile_feature(name: str) -> bool:
    return bool(_OPENSMILE.search(name))


def in_opensmile_set(names: Sequence[str]) -> np.ndarray:
    """Marks the columns of an openSMILE set, and of any set that was exported with it. All false if there is none."""
    own = np.array([is_opensmile_feature(name) for name in names])
    combined = np.array([bool(_OF_A_COMBINED_SET.match(name)) for name in names])
    return (own | (combined & combined[own].all())) & (own.sum() >= _FEWEST_IN_A_SET)


def matching(names: Sequence[str], patterns: Sequence[str], others: Sequence[str] = ()) -> np.ndarray:
    """Marks the names that match a pattern, in which * stands for anything. Each must match one, or of `others`."""
    marks = np.zeros(len(names), bool)
    for pattern in patterns:
        expression = re.compile(".*".join(map(re.escape, casefold(pattern).split("*"))))
        own = np.array([bool(expression.fullmatch(casefold(name))) for name in [*names, *others]])
        if not own.any():
            offered = [name for name in names if not is_opensmile_feature(name)]
            raise unknown_name_error("column of numbers", pattern, (offered or names)[:40])
        marks |= own[: len(names)]
    return marks


def reasons_against(names: Sequence[str], values: np.ndarray, clips: pd.DataFrame) -> dict[str, np.ndarray]:
    """For each reason why a column is no feature, marks the columns. `values` has a row for each clip."""
    if (opensmile := in_opensmile_set(names)).any():
        return {"they are not of openSMILE's set": ~opensmile}
    whole = np.zeros(len(names), bool)
    if len(values) >= _FEWEST_ROWS_TO_JUDGE:
        whole = (np.nan_to_num(values[:50]) % 1 == 0).all(axis=0)
    return {
        "they number rows, subjects or classes": _codes(values, clips, whole),
        "they describe the recording": whole & _words_only(names),
        "they are constant within each subject": _constant_within_subjects(values, clips),
    }


def _words_only(names: Sequence[str]) -> np.ndarray:
    """A numbered name, such as `channel_12`, is one of a row of features."""
    return np.array([describes_a_recording(name) and not re.search(r"\d", name) for name in names])


def _codes(features: np.ndarray, clips: pd.DataFrame, whole: np.ndarray) -> np.ndarray:
    """Columns of whole numbers that are row numbers, in any order, or a code for the label or the subject."""
    found = np.zeros(features.shape[1], bool)
    codes = [pd.factorize(names)[0] for _, names in clips.filter(["label", "subject"]).items() if names.nunique() > 1]
    for column in np.flatnonzero(whole):
        values = features[:, column]
        steps, own_codes = np.diff(values), pd.factorize(values)[0]
        counts_rows = (steps == 1).mean() > 0.8 or (steps > 0).all() or (steps < 0).all()
        shuffled_count = own_codes.max() + 1 == len(values) and np.ptp(values) < 2 * (clips["position"].max() + 1)
        found[column] = counts_rows or shuffled_count or any(np.array_equal(own_codes, code) for code in codes)
    return found


def _constant_within_subjects(values: np.ndarray, clips: pd.DataFrame) -> np.ndarray:
    subjects = clips.get("subject", pd.Series("", clips.index)).map(subject_key).to_numpy()
    repeated = pd.Series(subjects).duplicated(keep=False).to_numpy() & (subjects != "")
    if len(set(subjects[repeated])) < _FEWEST_SUBJECTS_TO_JUDGE:
        return np.zeros(values.shape[1], bool)
    by_subject = pd.DataFrame(values, copy=False).groupby(np.where(repeated, subjects, None))
    highest, lowest = by_subject.max(), by_subject.min()
    filled = by_subject.count().max() > 1
    return (~(highest > lowest).any() & (highest.max() > highest.min()) & filled).to_numpy()
