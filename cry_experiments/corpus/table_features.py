"""A feature table's rows and columns, made fit to learn from."""

import hashlib

import numpy as np
import pandas as pd

from cry_experiments.corpus.listing import Listing, Measured
from cry_experiments.corpus.skipped import Skipped
from cry_experiments.corpus.times import file_of
from cry_experiments.text import count, some
from feature_store.errors import InputError

TABLE = "table"
"""The feature set of a corpus, or a model, whose features came in a table."""
NO_AUDIO = "This model was trained on a table and doesn't know how its features were made, so it can't take audio."

_FEWEST_ROWS_TO_JUDGE = 12


def measure_table(listing: Listing, features: np.ndarray, wanted: list[str] | None) -> Measured:
    """With the `wanted` columns of a stored model, or else with all that may be features."""
    names = pd.Index(listing.feature_names)
    positions = listing.clips["position"].to_numpy()
    notes = list(listing.notes)
    if wanted is None:
        dropped = _giveaways(features, listing.clips)
        if dropped.any():
            notes.append(f"Not features, as they number rows, subjects or classes: {some(names[dropped])}.")
        wanted = list(names[~dropped])
        if not wanted:
            raise InputError(f"The table has no features: {some(names)} only number the rows, subjects or classes.")
    if missing := [name for name in wanted if name not in names]:
        raise InputError(f"The table lacks {count(len(missing), 'feature')} that the model needs: {some(missing)}.")
    values = features[np.ix_(positions, names.get_indexer(wanted))] + np.float32(0)  # so that -0 hashes as 0
    values[~np.isfinite(values)] = np.nan

    # openSMILE writes NaN for a clip that is too short, and zeros for silence.
    empty = np.array([np.isnan(row).all() or (len(row) > 20 and not row.any()) for row in values], bool)
    skipped = [
        Skipped(clip, "empty: its features are all missing or all zero") for clip in listing.clips["clip"][empty]
    ]
    clips = listing.clips.assign(audio=[hashlib.sha256(row.tobytes()).hexdigest() for row in values])
    if (files := clips["clip"].map(file_of)).ne(clips["clip"]).any():  # exported segments stay with their recording
        clips["file"] = files
    clips = clips[~empty].reset_index(drop=True)
    return Measured(
        clips, values[~empty] if empty.any() else values, wanted, TABLE, listing.skipped + skipped, 0, notes
    )


def _giveaways(features: np.ndarray, clips: pd.DataFrame) -> np.ndarray:
    """Columns of whole numbers that are row numbers, in any order, or a code for the label or the subject."""
    found, positions = np.zeros(features.shape[1], bool), clips["position"].to_numpy()
    if len(positions) < _FEWEST_ROWS_TO_JUDGE:
        return found
    opening = features[positions[:_FEWEST_ROWS_TO_JUDGE]]
    codes = [pd.factorize(names)[0] for _, names in clips.filter(["label", "subject"]).items() if names.nunique() > 1]
    for column in np.flatnonzero((opening == opening.round()).all(axis=0)):
        values = features[positions, column]
        steps, own_codes = np.diff(values), pd.factorize(values)[0]
        counts_rows = (steps == 1).mean() > 0.8 or (steps > 0).all() or (steps < 0).all()
        shuffled_count = own_codes.max() + 1 == len(values) and np.ptp(values) < 2 * len(features)
        found[column] = counts_rows or shuffled_count or any(np.array_equal(own_codes, code) for code in codes)
    return found
