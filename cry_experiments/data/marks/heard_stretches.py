"""The raters' decisions as marks for a detector. Only what was heard counts, as a cry or as none."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from cry_experiments.common.text import abbreviate
from cry_experiments.data.extraction import NO_CRY
from cry_experiments.data.labelled_folder import read_decisions
from cry_experiments.data.manifest import Manifest, segment_name
from cry_experiments.data.raters import find_standing
from cry_experiments.data.stretches import read_recordings
from feature_store.audio import Excerpt, Span
from feature_store.segmenters.cries import Cries

_ROUNDING_SECONDS = 0.002


def keep_heard_cries(marked: Manifest, folder: Path, finder: Cries) -> Manifest:
    """Keep the recordings in which raters decided something. Add what was `heard` of each.

    `marked` has the `cries` in the folder's label files. A rater says whether a stretch holds crying, and those marks
    say where. So a recording keeps the marks in the stretches that hold a cry, and no others.
    """
    standing = find_standing(read_decisions(folder))
    standing = standing.assign(is_cry=standing["answer"] != NO_CRY)
    is_disputed = standing.groupby("item")["is_cry"].transform("nunique") > 1
    decided = standing[~is_disputed].drop_duplicates("item").sort_values(["file", "start"])
    lengths = read_recordings(folder)["seconds"]
    recordings = marked.clips.set_axis(marked.clips["path"].map(Path.resolve)).drop_duplicates("path")

    rows = []
    unmarked = []
    for file, stretches in decided.groupby("file"):
        path = (folder / file).resolve()
        if path not in recordings.index or file not in lengths:
            continue  # reading the folder's manifest has told of it
        recording = recordings.loc[path].to_dict()
        spans = list(map(Span, stretches["start"], stretches["end"]))
        crying = [span for span, is_cry in zip(spans, stretches["is_cry"], strict=True) if is_cry]
        missed = [span for span in crying if not finder.segments(np.reshape(recording["cries"], (-1, 2)), span)]
        cries = cut_to_heard(recording["cries"], _join_neighbours(crying))
        for span in missed:
            cries += _find_likeliest_cries(Excerpt(path, span, lengths[file]), finder)
            unmarked.append(segment_name(path.name, span))
        rows.append(recording | {"cries": sorted(cries), "heard": _join_neighbours(spans)})

    notes = list(marked.notes)
    if is_disputed.any():
        count = standing["item"][is_disputed].nunique()
        notes.append(f"Stretches left out, as the raters disagree on whether there is a cry: {count:,}. Settle them.")
    if unmarked:
        notes.append(
            f"A cry was heard, but none is marked, in {abbreviate(unmarked)}. The most cry-like sound there is taken "
            "for it. To be exact, mark those cries in the label files."
        )
    return replace(marked, clips=pd.DataFrame(rows, columns=recordings.columns.union(["heard"])), notes=notes)


def cut_to_heard(cries: np.ndarray | list[Span], heard: list[Span] | None) -> list[Span]:
    """Return the parts of the cries that lie in the heard spans. Without any spans, the whole recording was heard."""
    rows = np.reshape(cries, (-1, 2)).astype(float)
    if heard is not None:
        rows = np.reshape([rows.clip(*span) for span in heard], (-1, 2))
    return [Span(start, end) for start, end in rows.tolist() if end > start]


def _join_neighbours(spans: list[Span]) -> list[Span]:
    joined: list[Span] = []
    for span in spans:
        if joined and span.start <= joined[-1].end + _ROUNDING_SECONDS:
            joined[-1] = Span(joined[-1].start, max(span.end, joined[-1].end))
        else:
            joined.append(span)
    return joined


def _find_likeliest_cries(excerpt: Excerpt, finder: Cries) -> list[Span]:
    """Find cries in a stretch that is known to hold one, by scoring each frame in relation to the best."""
    # A rater has verified it. A verifier that disagrees would flatten the scores, and blur the cries' edges.
    scores = np.concatenate(list(finder.detector.without_verifier().frame_scores(excerpt)))
    found = replace(finder.hysteresis, min_duration_confident=0).spans([scores / scores.max()])
    return finder.segments(found + excerpt.span.start, excerpt.span)
