"""`cry segment --fit`: fits the cry detector further to marked recordings, and scores it on unseen subjects.

It is apart from `segment.py` because it imports torch and MLflow.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cry_experiments.common.progress import progress_bar
from cry_experiments.common.text import abbreviate, count_noun, format_csv
from cry_experiments.config import Config
from cry_experiments.data.corpus import link_duplicates
from cry_experiments.data.extraction import extract_per_recording
from cry_experiments.data.groups import add_groups
from cry_experiments.data.marks.heard_stretches import cut_to_heard
from cry_experiments.evaluation.detection import frame_f1_difference, score_detectors
from cry_experiments.splitting import stratified_group_kfold
from cry_experiments.tracking.models import log_detector
from cry_experiments.tracking.runs import new_run
from feature_store.audio import Excerpt, Span, Stream
from feature_store.errors import InputError
from feature_store.fingerprints import Peaks
from feature_store.segmenters.cries import Cries
from feature_store.segmenters.detector import Detector
from feature_store.segmenters.fitting import MarkedRecording, fit_detector
from feature_store.store import FeatureStore

STEPS = 200
_FITTED = "fitted"
_CONTEXT_SECONDS = 10
_MIN_SUBJECTS_FOR_INTERVAL = 5


@dataclass(frozen=True)
class FittedDetector:
    """The run that holds a fitted detector, and how that detector compares with the others."""

    run_id: str
    scores: pd.DataFrame
    """The scores of the detectors that it is compared with, and its out-of-fold scores."""
    verdict: str
    detector: Detector


def fit_further(
    recordings: pd.DataFrame, found: pd.DataFrame, start: Detector, config: Config, store: FeatureStore
) -> FittedDetector:
    """Cross-validate a further fit of the detector `start`, then fit it to all recordings, and log that as a run.

    `recordings` has their marked `cries`, and the spans that were `heard`, or None for all of it.
    `found` has a column for each detector to compare with, holding the cries that it found.
    The last column is that of `start`.
    """
    recordings = _with_folds(recordings, config, store)
    n_folds = recordings["fold"].nunique()
    steps_done = itertools.count(1)

    with new_run("detector", "detector", config.experiment).ending() as run, progress_bar("Fitting") as advance:

        def on_step(*_: object) -> None:
            advance(next(steps_done), STEPS * (n_folds + 1))

        def fit(training: pd.DataFrame) -> Detector:
            marked = [part for row in training.itertuples() for part in _list_marked_parts(row)]
            return fit_detector(marked, start, steps=STEPS, seed=config.seed, on_step=on_step)

        run.log_params({"folds": n_folds, "seed": config.seed, "steps": STEPS})
        run.log_params(config.model_dump(include={"detector", "tier", "subject", "subject_pattern"}, exclude_none=True))
        out_of_fold = _find_out_of_fold(recordings, fit)
        detector = fit(recordings)
        log_detector(run, detector)

        start_name = found.columns[-1]
        found = found.loc[recordings.index].assign(**{_FITTED: out_of_fold})
        scores = score_detectors(recordings["cries"], found)
        verdict = _describe_change(recordings, found, start_name)

        for name, row in scores.rename({_FITTED: "cv"}).iterrows():
            run.log_metrics(row.add_prefix(f"{name}_").to_dict())
        folds = recordings[["clip", "subject", "fold", "file_sha256"]].rename(columns={"clip": "file"})
        run.log_files({"folds.csv": format_csv(folds)})
        run.describe(verdict)
    return FittedDetector(run.id, scores.rename({_FITTED: f"{_FITTED}, out of fold"}), verdict, detector)


def _with_folds(recordings: pd.DataFrame, config: Config, store: FeatureStore) -> pd.DataFrame:
    """Add each recording's `group` and `fold`, keeping subjects and duplicates together."""
    unnamed = recordings["clip"][recordings["subject"] == ""]
    if len(unnamed):
        raise InputError(
            f"--fit keeps each infant in one fold, and there is no subject for {count_noun(len(unnamed), 'recording')} "
            f"({abbreviate(unnamed)}). Give a manifest with a `subject` column, or take subjects from the file names "
            "with --subject-pattern '^([^_]+)_', for baby12_004.wav."
        )

    peaks = extract_per_recording(recordings, Peaks(), store, "Listening for copies")
    recordings = add_groups(link_duplicates(recordings, peaks)).sort_values("audio")
    has_cries = recordings["cries"].map(bool)
    subjects = recordings["group"][has_cries].nunique()
    if subjects < 2 or config.folds == 1:
        raise InputError(
            "--fit scores the detector on subjects that it wasn't fitted on, so it needs --folds 2 or more, and cries "
            f"that are marked for two subjects or more. These are for {subjects}, with copies counted as one."
        )

    n_folds = subjects if config.folds == "loo" else min(subjects, config.folds)
    return recordings.assign(fold=stratified_group_kfold(has_cries, recordings["group"], n_folds) + 1)


def _find_out_of_fold(recordings: pd.DataFrame, fit: Callable[[pd.DataFrame], Detector]) -> pd.Series:
    """Return the cries in each recording, as found by a detector that was fitted to the other folds."""
    cries: dict[int, list[Span]] = {}
    for _, held_out in recordings.groupby("fold"):
        finder = Cries(fit(recordings.drop(held_out.index)))
        for recording in held_out.itertuples():
            cries[recording.Index] = _find_where_heard(finder, recording)
    return pd.Series(cries, dtype=object)


def _list_marked_parts(recording: Any) -> list[MarkedRecording]:
    """Return a recording whole, or else each span of it that was heard."""
    if recording.heard is None:
        return [MarkedRecording(Stream(recording.path), recording.cries)]
    parts = []
    for span in recording.heard:
        cries = np.reshape(cut_to_heard(recording.cries, [span]), (-1, 2)) - span.start
        parts.append(MarkedRecording(Excerpt(recording.path, span, recording.seconds), cries))
    return parts


def _find_where_heard(finder: Cries, recording: Any) -> list[Span]:
    """Return the cries in a whole recording, or in the spans that were heard. Those get the sound around them too."""
    if recording.heard is None:
        return cut_to_heard(finder.find(Stream(recording.path)), None)
    cries = []
    for span in recording.heard:
        context = Span(max(0, int(span.start) - _CONTEXT_SECONDS), span.end + _CONTEXT_SECONDS)
        found = finder.find(Excerpt(recording.path, context, recording.seconds))
        cries += finder.segments(found.astype(float) + context.start, span)
    return cries


def _describe_change(recordings: pd.DataFrame, found: pd.DataFrame, start: str) -> str:
    """Return a sentence on whether the fitted detector is better than the one named `start`."""
    change = frame_f1_difference(recordings["cries"], found[_FITTED], found[start], recordings["group"])
    subjects = recordings["group"].nunique()
    has_interval = subjects >= _MIN_SUBJECTS_FOR_INTERVAL
    interval = f" (95% interval {change.low:+.3f} to {change.high:+.3f})" if has_interval else ""
    figures = f"frame F1 changes by {change.value:+.3f}{interval} on {count_noun(subjects, 'unseen subject')}"

    if change.value <= 0:
        return f"The fitted detector is no better than the {start} one: {figures}. Keep the {start} one."
    if not has_interval or change.low <= 0:
        return f"The fitted detector is not shown to be better than the {start} one: {figures}, which may be chance."
    return f"The fitted detector is better than the {start} one: {figures}."
