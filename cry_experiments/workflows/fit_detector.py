"""`cry segment --fit`: fits the cry detector further to marked recordings, and scores it on unseen subjects."""

from dataclasses import dataclass
from itertools import count as numbers

import numpy as np
import pandas as pd

from cry_experiments.common.progress import progress_bar
from cry_experiments.common.text import abbreviate, count_noun, format_csv
from cry_experiments.config import Config
from cry_experiments.data.annotations import annotate
from cry_experiments.data.duplicates import link_duplicates
from cry_experiments.data.extraction import extract_per_recording
from cry_experiments.data.groups import add_groups
from cry_experiments.data.manifest import Manifest
from cry_experiments.data.marks.mark import CRY
from cry_experiments.evaluation.detection import frame_f1_difference, score_detectors
from cry_experiments.splitting.group_kfold import stratified_group_kfold
from cry_experiments.tracking.models import log_detector
from cry_experiments.tracking.runs import Run, new_run
from feature_store.audio import Stream
from feature_store.errors import InputError
from feature_store.fingerprints.peaks import Peaks
from feature_store.segmenters.cries import Cries
from feature_store.segmenters.detector import Detector
from feature_store.segmenters.fitting import MarkedRecording, fit_detector
from feature_store.store import FeatureStore

STEPS = 200
_FITTED = "fitted"
_SUBJECTS_FOR_AN_INTERVAL = 5


@dataclass(frozen=True)
class FittedDetector:
    run: Run
    scores: pd.DataFrame
    """Those of the detectors that it is compared with, and its own out of fold."""
    verdict: str


def with_subjects(marked: Manifest, config: Config) -> Manifest:
    """Gives each recording its `subject`, found as in a corpus, whether or not it has a label."""
    annotated = annotate(Manifest(marked.clips.drop(columns="cries").assign(label=CRY)), config)
    return Manifest(marked.clips.assign(subject=list(annotated.clips["subject"])), notes=marked.notes)


def fit_further(
    recordings: pd.DataFrame, found: pd.DataFrame, start: Detector, config: Config, store: FeatureStore
) -> FittedDetector:
    """Takes recordings with their marked `cries`, and what other detectors have `found`, the last being `start`."""
    recordings = _with_folds(recordings, config, store)
    folds, steps = recordings.groupby("fold"), numbers(1)
    with new_run("detector", "detector", config.experiment).ending() as run, progress_bar("Fitting") as advance:

        def fitted_to(own: pd.DataFrame) -> Detector:
            return fit_detector(
                [MarkedRecording(Stream(clip.path), clip.cries) for clip in own.itertuples()],
                start,
                steps=STEPS,
                seed=config.seed,
                on_step=lambda *_: advance(next(steps), STEPS * (len(folds) + 1)),
            )

        run.log_params({"folds": len(folds), "seed": config.seed, "steps": STEPS})
        run.log_params(config.model_dump(include={"detector", "tier", "subject_pattern"}, exclude_none=True))
        out_of_fold = dict[int, np.ndarray]()
        for _, held_out in folds:
            finder = Cries(fitted_to(recordings.drop(held_out.index)))
            out_of_fold |= {row: finder.find(Stream(path)) for row, path in held_out["path"].items()}
        log_detector(run, fitted_to(recordings))

        compared = found.loc[recordings.index].assign(**{_FITTED: pd.Series(out_of_fold, dtype=object)})
        scores, verdict = score_detectors(recordings["cries"], compared), _verdict(recordings, compared)
        for name, own in scores.rename({_FITTED: "cv"}).iterrows():
            run.log_metrics(own.add_prefix(f"{name}_").to_dict())
        listed = recordings[["clip", "subject", "fold"]].rename(columns={"clip": "file"})
        run.log_files({"folds.csv": format_csv(listed)})
        run.describe(verdict)
    return FittedDetector(run, scores.rename({_FITTED: f"{_FITTED}, out of fold"}), verdict)


def _with_folds(recordings: pd.DataFrame, config: Config, store: FeatureStore) -> pd.DataFrame:
    if len(nameless := recordings["clip"][recordings["subject"] == ""]):
        raise InputError(
            f"--fit keeps each infant in one fold, and there is no subject for {count_noun(len(nameless), 'recording')} "
            f"({abbreviate(nameless)}). Give a manifest with a `subject` column, or take subjects from the file names with "
            "--subject-pattern '^([^_]+)_', for baby12_004.wav."
        )
    recordings = add_groups(
        link_duplicates(recordings, extract_per_recording(recordings, Peaks(), store, "Listening for copies"))
    ).sort_values("audio")
    has_cries = recordings["cries"].map(bool)
    subjects = recordings["group"][has_cries].nunique()
    if subjects < 2 or config.folds == 1:
        raise InputError(
            "--fit scores the detector on subjects that it wasn't fitted on, so it needs --folds 2 or more, and cries "
            f"that are marked for two subjects or more. These are for {subjects}, with copies counted as one."
        )
    folds = min(subjects, config.folds) if config.folds != "loo" else subjects
    return recordings.assign(fold=stratified_group_kfold(has_cries, recordings["group"], folds) + 1)


def _verdict(recordings: pd.DataFrame, found: pd.DataFrame) -> str:
    start = found.columns[-2]
    ahead = frame_f1_difference(recordings["cries"], found[_FITTED], found[start], recordings["group"])
    subjects = recordings["group"].nunique()
    few = subjects < _SUBJECTS_FOR_AN_INTERVAL
    interval = "" if few else f" (95% interval {ahead.low:+.3f} to {ahead.high:+.3f})"
    figures = f"frame F1 changes by {ahead.value:+.3f}{interval} on {count_noun(subjects, 'unseen subject')}"
    if ahead.value <= 0:
        return f"The fitted detector is no better than the {start} one: {figures}. Keep the {start} one."
    if few or ahead.low <= 0:
        return f"The fitted detector is not shown to be better than the {start} one: {figures}, which may be chance."
    return f"The fitted detector is better than the {start} one: {figures}."
