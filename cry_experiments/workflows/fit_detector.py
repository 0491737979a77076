"""`cry segment --fit`: fits the cry detector further to marked recordings, and scores it on unseen subjects.

With the marks of one infant, it is scored on unseen recordings, or else on unseen time spans of the only one.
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
from cry_experiments.data.manifest import segment_name
from cry_experiments.data.marks.heard_stretches import cut_to_heard
from cry_experiments.evaluation.detection import frame_f1_difference, score_detectors
from cry_experiments.reports.description import format_score
from cry_experiments.reports.run_record import RunTags
from cry_experiments.splitting import stratified_group_kfold
from cry_experiments.tracking.models import log_detector
from cry_experiments.tracking.runs import new_run
from feature_store.audio import Excerpt, Span, Stream
from feature_store.errors import InputError
from feature_store.fingerprints import Peaks
from feature_store.segmenters.cries import Cries
from feature_store.segmenters.detector import Detector
from feature_store.segmenters.fitting import MarkedRecording, fit_detector
from feature_store.segmenters.metrics import frame_counts
from feature_store.store import FeatureStore

STEPS = 200
_FITTED = "fitted"
_CONTEXT_SECONDS = 10
_MIN_GROUPS_FOR_INTERVAL = 5
_MAX_TIME_SPANS = 10
_MIN_PAUSE_SECONDS = 1
_MIN_RECALL_TO_KEEP_VERIFIER = 0.75
"""A detector that finds this share of the marked crying has a verifier that lets it through, and needs no other."""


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

    `recordings` has their length in `seconds`, their marked `cries`, and the spans that were `heard`, or None for all.
    `found` has a column for each detector to compare with, holding the cries that it found.
    The last column is that of `start`.
    """
    if config.folds == 1:
        raise InputError("--fit scores the detector on sound that it wasn't fitted on, so it needs --folds 2 or more.")
    recordings = _link_copies(recordings, store)
    scored, unit = _choose_groups(recordings)
    n_groups = _count_with_cries(scored)
    n_folds = n_groups if config.folds == "loo" else min(n_groups, config.folds)
    scored["fold"] = stratified_group_kfold(scored["cries"].map(bool), scored["group"], n_folds) + 1
    steps_done = itertools.count(1)
    found_by_start = found.iloc[:, -1]

    with new_run("detector", "detector", config.experiment).ending() as run, progress_bar("Fitting") as advance:

        def on_step(*_: object) -> None:
            advance(next(steps_done), STEPS * (n_folds + 1))

        def fit(training: pd.DataFrame) -> Detector:
            marked = [part for row in training.itertuples() for part in _list_marked_parts(row)]
            keep = _compute_recall(training, found_by_start) >= _MIN_RECALL_TO_KEEP_VERIFIER
            return fit_detector(marked, start, steps=STEPS, seed=config.seed, keep_verifier=keep, on_step=on_step)

        run.log_params({"folds": n_folds, "held_out": unit, "seed": config.seed, "steps": STEPS})
        run.log_params(config.model_dump(include={"detector", "tier", "subject", "subject_pattern"}, exclude_none=True))
        out_of_fold = _find_out_of_fold(scored, fit)
        detector = fit(recordings)
        log_detector(run, detector)

        start_name = found.columns[-1]
        found = pd.DataFrame(
            {name: list(map(cut_to_heard, cries[scored["row"]], scored["heard"])) for name, cries in found.items()}
        )
        found[_FITTED] = out_of_fold
        scores = score_detectors(scored["cries"], found)
        verdict = _describe_change(scored, found, start_name, unit)

        for name, row in scores.rename({_FITTED: "cv"}).iterrows():
            run.log_metrics(row.add_prefix(f"{name}_").to_dict())
        folds = scored[["clip", "subject", "fold", "file_sha256"]].rename(columns={"clip": "file"})
        run.log_files({"folds.csv": format_csv(folds)})
        run.tag(RunTags(score=format_score("cv_frame_f1", scores["frame_f1"][_FITTED])))
        run.describe(verdict)
    return FittedDetector(run.id, scores.rename({_FITTED: f"{_FITTED}, out of fold"}), verdict, detector)


def _compute_recall(recordings: pd.DataFrame, found: pd.Series) -> float:
    """Return the share of the marked crying that lies in found cries."""
    n_found = sum(frame_counts(recording.cries, found[recording.row])[0] for recording in recordings.itertuples())
    n_marked = sum(frame_counts(cries, cries)[0] for cries in recordings["cries"])
    return n_found / max(n_marked, 1)


def _link_copies(recordings: pd.DataFrame, store: FeatureStore) -> pd.DataFrame:
    """Add a `recording` that copies share, a `group` that also joins a subject's, and the `row` that each came in."""
    unnamed = recordings["clip"][recordings["subject"] == ""]
    if len(unnamed) and len(recordings) > 1:
        raise InputError(
            f"--fit keeps each infant in one fold, and there is no subject for {count_noun(len(unnamed), 'recording')} "
            f"({abbreviate(unnamed)}). Give a manifest with a `subject` column, or take subjects from the file names "
            "with --subject-pattern '^([^_]+)_', for baby12_004.wav. One subject for all of them will do."
        )
    peaks = extract_per_recording(recordings, Peaks(), store, "Listening for copies")
    return add_groups(link_duplicates(recordings, peaks)).sort_values("audio").reset_index(names="row")


def _choose_groups(recordings: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Return the rows to score, with the largest kind of `group` of which two have cries, and that kind's name."""
    if _count_with_cries(recordings) > 1:
        return recordings.copy(), "subject"
    recordings = recordings.assign(group=recordings["recording"])
    if _count_with_cries(recordings) > 1:
        return recordings, "recording"

    # A copy's times may be shifted, so it would put the sound of one span into another.
    fullest = recordings.loc[recordings["cries"].map(len).idxmax()]
    others = recordings[recordings["group"] != fullest["group"]]
    return pd.concat([_cut_at_pauses(fullest), others], ignore_index=True), "time span"


def _count_with_cries(recordings: pd.DataFrame) -> int:
    """Count the groups in which a cry is marked."""
    return recordings["group"][recordings["cries"].map(bool)].nunique()


def _cut_at_pauses(recording: pd.Series) -> pd.DataFrame:
    """Cut a recording into groups at its longest pauses, so that the cries of a bout stay together if they can."""
    starts, ends = np.transpose(sorted(recording["cries"]))
    pauses = pd.DataFrame({"start": np.maximum.accumulate(ends)[:-1], "end": starts[1:]})
    lengths = pauses["end"] - pauses["start"]
    longest = lengths[lengths >= _MIN_PAUSE_SECONDS].nlargest(_MAX_TIME_SPANS - 1).index
    if longest.empty:
        raise InputError(
            f"--fit scores the detector on cries that it wasn't fitted on, and all that are marked are one bout, in "
            f"{recording['clip']}. Mark cries in another recording, or after a pause of {_MIN_PAUSE_SECONDS} s or more."
        )

    edges = [0, *sorted(pauses.loc[longest].mean(axis=1)), recording["seconds"]]
    heard = recording["heard"] or [Span(0, recording["seconds"])]
    parts = []
    for span in map(Span, edges, edges[1:]):
        name = segment_name(recording["clip"], span)
        marks = {"cries": cut_to_heard(recording["cries"], [span]), "heard": cut_to_heard(heard, [span])}
        parts.append({**recording, **marks, "clip": name, "group": name})
    return pd.DataFrame(parts)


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


def _describe_change(scored: pd.DataFrame, found: pd.DataFrame, start: str, unit: str) -> str:
    """Say whether the fitted detector is better than the one named `start`. `unit` is what a group is."""
    change = frame_f1_difference(scored["cries"], found[_FITTED], found[start], scored["group"])
    n_groups = scored["group"].nunique()
    has_interval = n_groups >= _MIN_GROUPS_FOR_INTERVAL
    interval = f" (95% interval {change.low:+.3f} to {change.high:+.3f})" if has_interval else ""
    figures = f"frame F1 changes by {change.value:+.3f}{interval} on {count_noun(n_groups, f'unseen {unit}')}"

    if change.value <= 0:
        verdict = f"is no better than the {start} one: {figures}. Keep the {start} one."
    elif not has_interval or change.low <= 0:
        verdict = f"is not shown to be better than the {start} one: {figures}, which may be chance."
    else:
        verdict = f"is better than the {start} one: {figures}."
    scope = "" if unit == "subject" else " All of the cries are one infant's, so the figures hold for this home alone."
    return f"The fitted detector {verdict}{scope}"
