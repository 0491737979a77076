"""Decides which columns of a table are features of the sound, and which of its rows are fit to learn from."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from cry_experiments.common.text import abbreviate, casefold, count_noun, split_words
from cry_experiments.data.groups import subject_key
from cry_experiments.data.labels import label_keys
from cry_experiments.data.manifest import Manifest, Skipped, file_of
from cry_experiments.data.metadata import describes_a_recording, get_metadata
from cry_experiments.data.tables.columns import is_opensmile_feature
from feature_store.errors import InputError, unknown_name_error

_PREFIXED_NAME = re.compile(r"[a-z]\w*\.[a-zA-Z]")
"""In an export of several feature sets, each name starts with that of its set."""
_CLINICAL_WORDS = {"age", "sex", "gender", "birth", "birthweight", "gestation", "gestational", "apgar", "parity", "bmi"}
"""With one row for each infant, only its name tells such a column from a feature."""
_MAX_NAMES_LISTED = 30
_MIN_OPENSMILE_FEATURES = 20
_MIN_ROWS_TO_JUDGE = 12
_MIN_SUBJECTS_TO_JUDGE = 4
_MAX_COARSE_COLUMNS = 60
_MIN_DIGITS_OF_A_COPY = 10


def choose_columns(manifest: Manifest, use: Sequence[str], ignore: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the names of the features, and notes that name them and the columns that are left out.

    `use` and `ignore` are the user's patterns, which overrule the guesses.
    """
    names = manifest.feature_names
    values = manifest.features[manifest.clips["position"].to_numpy()]
    is_used = match_columns(names, use)
    is_ignored = match_columns(names, ignore, list(get_metadata(manifest.clips)))

    exclusions = {"--ignore-columns, --confounds or --covariates names them": is_ignored}
    for reason, is_excluded in _guess_non_features(names, values, manifest.clips).items():
        exclusions[reason] = is_excluded & ~is_used
    reason_by_column = pd.Series(np.select(list(exclusions.values()), list(exclusions), ""), names)

    notes = [
        f"Not features, as {reason}: {abbreviate(columns.index, _MAX_NAMES_LISTED)}."
        for reason, columns in reason_by_column.groupby(reason_by_column)
        if reason
    ]
    features = list(reason_by_column.index[reason_by_column == ""])
    if not features:
        raise InputError(f"The table has no features. {' '.join(notes)} --use-columns decides otherwise.")
    if others := np.array(features)[~in_opensmile_set(features)].tolist():
        notes.append(f"Taken as features of the sound: {abbreviate(others, _MAX_NAMES_LISTED)}. See --ignore-columns.")
    return features, notes


def take_columns(manifest: Manifest, wanted: list[str]) -> Manifest:
    """Return the table's usable rows with just these features, each with a digest that stands for its `audio`."""
    names = pd.Index(manifest.feature_names)
    if missing := [name for name in wanted if name not in names]:
        raise InputError(
            f"The table lacks {count_noun(len(missing), 'feature')} that the model needs: {abbreviate(missing)}."
        )
    cells = np.ix_(manifest.clips["position"].to_numpy(), names.get_indexer(wanted))
    values = manifest.features[cells] + np.float32(0)  # so that -0 hashes as 0
    values[~np.isfinite(values)] = np.nan
    digests = [hashlib.sha256(row.tobytes()).hexdigest() for row in values]
    clips = _add_files(manifest.clips.assign(row_sha256=digests))
    clips["audio"] = _tell_equal_rows_apart(clips, values)

    # openSMILE writes NaN for a clip that is too short, and zeros for silence.
    is_empty = np.array([np.isnan(row).all() or (len(row) > 20 and not row.any()) for row in values], bool)
    skipped = [Skipped(clip, "empty: its features are all missing or all zero") for clip in clips["clip"][is_empty]]
    return replace(
        manifest,
        clips=clips[~is_empty].reset_index(drop=True),
        skipped=manifest.skipped + skipped,
        features=values[~is_empty] if is_empty.any() else values,
        feature_names=wanted,
    )


def are_coarse(rows: np.ndarray) -> np.ndarray:
    """Mark the rows with so few digits, such as an age and a sex, that two infants may well have the same.

    A value's first digit isn't counted, as flags and scores mostly agree.
    """
    if rows.shape[1] > _MAX_COARSE_COLUMNS:
        return np.zeros(len(rows), bool)
    further_digits = [sum(len(f"{abs(value):.6e}"[2:8].rstrip("0")) for value in np.nan_to_num(row)) for row in rows]
    return np.array(further_digits, int) < _MIN_DIGITS_OF_A_COPY


def in_opensmile_set(names: Sequence[str]) -> np.ndarray:
    """Mark the columns of an openSMILE set, and of any set that was exported with it. Without one, none is marked."""
    is_opensmile = np.array([is_opensmile_feature(name) for name in names])
    if is_opensmile.sum() < _MIN_OPENSMILE_FEATURES:
        return np.zeros(len(names), bool)
    is_prefixed = np.array([bool(_PREFIXED_NAME.match(name)) for name in names])
    return is_prefixed if is_prefixed[is_opensmile].all() else is_opensmile


def match_columns(names: Sequence[str], patterns: Sequence[str], other_names: Sequence[str] = ()) -> np.ndarray:
    """Mark the names that match a pattern, in which * stands for anything.

    A pattern is refused if it matches none of the names, and none of the `other_names` either.
    """
    is_matched = np.zeros(len(names), bool)
    for pattern in patterns:
        expression = re.compile(".*".join(map(re.escape, casefold(pattern).split("*"))))
        matches = np.array([bool(expression.fullmatch(casefold(name))) for name in [*names, *other_names]])
        if not matches.any():
            offered = [name for name in names if not is_opensmile_feature(name)]
            raise unknown_name_error("column of numbers", pattern, (offered or names)[:40])
        is_matched |= matches[: len(names)]
    return is_matched


def _tell_equal_rows_apart(clips: pd.DataFrame, values: np.ndarray) -> np.ndarray:
    """Return each row's digest, or a new one if it is equal to another subject's or label's by chance."""
    digests = clips["row_sha256"].to_numpy(object, copy=True)
    subjects = _subject_keys(clips).to_numpy(object)
    labels = label_keys(clips.get("label", pd.Series("", clips.index))).to_numpy(object)
    keys = pd.Series(digests + subjects + "/" + labels)

    equal_rows = keys.groupby(digests)
    is_shared = (equal_rows.transform("nunique") > 1) | ((equal_rows.transform("size") > 1) & (subjects == ""))
    repeats = keys.groupby(keys).cumcount()
    shared = np.flatnonzero(is_shared)
    for row in shared[are_coarse(values[shared])]:
        digests[row] = hashlib.sha256(f"{keys[row]}/{repeats[row]}".encode()).hexdigest()
    return digests


def _add_files(clips: pd.DataFrame) -> pd.DataFrame:
    """Add `file`, if the rows' names say that they are segments or that several come from one file."""
    files = clips["row_name"].map(file_of)
    named = files[files != ""]
    if named.empty or not (named.duplicated().any() or files.ne(clips["row_name"]).any()):
        return clips
    subjects = _subject_keys(clips)
    is_shared = subjects.groupby(files.to_numpy()).transform("nunique") > 1  # infants' files are often numbered alike
    return clips.assign(file=files.mask(is_shared, files + " of " + subjects).mask(files == "", clips["clip"]))


def _subject_keys(clips: pd.DataFrame) -> pd.Series:
    return clips.get("subject", pd.Series("", clips.index)).map(subject_key)


def _guess_non_features(names: Sequence[str], values: np.ndarray, clips: pd.DataFrame) -> dict[str, np.ndarray]:
    """For each reason why a column may be no feature, mark the columns. `values` has a row for each clip."""
    is_opensmile = in_opensmile_set(names)
    if is_opensmile.any():
        return {"they are not of openSMILE's set": ~is_opensmile}

    is_whole = np.zeros(len(names), bool)
    if len(values) >= _MIN_ROWS_TO_JUDGE:
        is_whole = (np.nan_to_num(values[:50]) % 1 == 0).all(axis=0)
    # A numbered name, such as `channel_12`, is one of a row of features.
    is_descriptive = np.array([describes_a_recording(name) and not re.search(r"\d", name) for name in names])
    is_clinical = np.array([bool(split_words(name) & _CLINICAL_WORDS) for name in names])
    guesses = {
        "they number rows, subjects or classes": _find_codes(values, clips, is_whole),
        "they describe the recording": is_whole & is_descriptive,
        "they are constant within each subject": _find_subject_constants(values, clips),
    }
    is_left = ~np.any(list(guesses.values()), axis=0)
    if not is_clinical[is_left].all():  # a table that has no other features is meant as it is
        guesses["they describe the infant"] = is_clinical
    return guesses


def _find_codes(values: np.ndarray, clips: pd.DataFrame, is_whole: np.ndarray) -> np.ndarray:
    """Mark the columns of whole numbers that are row numbers, in any order, or a code for the label or the subject."""
    annotations = clips.filter(["label", "subject"])
    annotation_codes = [pd.factorize(names)[0] for _, names in annotations.items() if names.nunique() > 1]
    table_rows = clips["position"].max() + 1

    is_code = np.zeros(values.shape[1], bool)
    for index in np.flatnonzero(is_whole):
        column = values[:, index]
        steps = np.diff(column)
        codes = pd.factorize(column)[0]
        counts_rows = (steps == 1).mean() > 0.8 or (steps > 0).all() or (steps < 0).all()
        counts_shuffled_rows = codes.max() + 1 == len(column) and np.ptp(column) < 2 * table_rows
        codes_annotation = any(np.array_equal(codes, known) for known in annotation_codes)
        is_code[index] = counts_rows or counts_shuffled_rows or codes_annotation
    return is_code


def _find_subject_constants(values: np.ndarray, clips: pd.DataFrame) -> np.ndarray:
    """Mark the columns that differ between subjects, but never between the clips of one."""
    subjects = _subject_keys(clips).to_numpy()
    is_repeated = pd.Series(subjects).duplicated(keep=False).to_numpy() & (subjects != "")
    if len(set(subjects[is_repeated])) < _MIN_SUBJECTS_TO_JUDGE:
        return np.zeros(values.shape[1], bool)

    by_subject = pd.DataFrame(values, copy=False).groupby(np.where(is_repeated, subjects, None))
    highest = by_subject.max()
    varies_within = (highest > by_subject.min()).any()
    varies_between = highest.max() > highest.min()
    is_filled = by_subject.count().max() > 1
    return (~varies_within & varies_between & is_filled).to_numpy()
