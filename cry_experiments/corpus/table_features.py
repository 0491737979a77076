"""A feature table's rows and columns, made fit to learn from."""

import hashlib

import numpy as np
import pandas as pd

from cry_experiments.corpus.listing import Listing, Measured, Skipped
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
    notes = []
    if wanted is None:
        dropped = _giveaways(features, positions, listing.clips.get("label"))
        if dropped.any():
            notes = [f"Not used as features, because they number the rows or encode the label: {some(names[dropped])}."]
        wanted = list(names[~dropped])
        if not wanted:
            raise InputError(f"The table has no features: {some(names)} only number the rows or encode the label.")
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
    clips = clips[~empty].reset_index(drop=True)
    return Measured(
        clips, values[~empty] if empty.any() else values, wanted, TABLE, listing.skipped + skipped, 0, notes
    )


def _giveaways(features: np.ndarray, positions: np.ndarray, labels: pd.Series | None) -> np.ndarray:
    """Columns of whole numbers that are row numbers, in any order, or a code for the label."""
    found = np.zeros(features.shape[1], bool)
    if len(positions) < _FEWEST_ROWS_TO_JUDGE or labels is None:
        return found
    opening = features[positions[:_FEWEST_ROWS_TO_JUDGE]]
    codes = pd.factorize(labels)[0]
    for column in np.flatnonzero((opening == opening.round()).all(axis=0)):
        values = features[positions, column]
        distinct, steps = len(np.unique(values)), np.diff(values)
        counts_rows = (steps == 1).mean() > 0.8 or (steps > 0).all() or (steps < 0).all()
        shuffled_count = distinct == len(values) and np.ptp(values) < 2 * len(features)
        codes_label = distinct == codes.max() + 1 == len(set(zip(values.tolist(), codes.tolist(), strict=True)))
        found[column] = counts_rows or shuffled_count or (codes_label and distinct > 1)
    return found
