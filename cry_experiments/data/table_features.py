"""A feature table's rows and columns, made fit to learn from."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from cry_experiments.common.text import abbreviate, count_noun
from cry_experiments.data.feature_columns import in_opensmile_set, matching, reasons_against
from cry_experiments.data.groups import subject_key
from cry_experiments.data.manifest import Manifest, Skipped
from cry_experiments.data.metadata import get_metadata
from cry_experiments.data.times import file_of
from feature_store.errors import InputError

_NAMES_TO_LIST = 30


def with_columns(manifest: Manifest, wanted: list[str]) -> Manifest:
    """Gives the table's usable rows with just these features, each with a digest that stands for its `audio`."""
    names, positions, features = (
        pd.Index(manifest.feature_names),
        manifest.clips["position"].to_numpy(),
        manifest.features,
    )
    if missing := [name for name in wanted if name not in names]:
        raise InputError(
            f"The table lacks {count_noun(len(missing), 'feature')} that the model needs: {abbreviate(missing)}."
        )
    values = features[np.ix_(positions, names.get_indexer(wanted))] + np.float32(0)  # so that -0 hashes as 0
    values[~np.isfinite(values)] = np.nan

    # openSMILE writes NaN for a clip that is too short, and zeros for silence.
    empty = np.array([np.isnan(row).all() or (len(row) > 20 and not row.any()) for row in values], bool)
    skipped = [
        Skipped(clip, "empty: its features are all missing or all zero") for clip in manifest.clips["clip"][empty]
    ]
    clips = manifest.clips.assign(audio=[hashlib.sha256(row.tobytes()).hexdigest() for row in values])
    files = clips["row_name"].map(file_of)
    owner = clips.get("subject", pd.Series("", clips.index)).map(subject_key)  # infants' files are often numbered alike
    if (files != "").any() and (files[files != ""].duplicated().any() or files.ne(clips["row_name"]).any()):
        shared = owner.groupby(files.to_numpy()).transform("nunique") > 1
        clips["file"] = files.mask(shared, files + " of " + owner).mask(files == "", clips["clip"])
    clips = clips[~empty].reset_index(drop=True)
    kept = values[~empty] if empty.any() else values
    return replace(manifest, clips=clips, skipped=manifest.skipped + skipped, features=kept, feature_names=wanted)


def choose_columns(manifest: Manifest, use: Sequence[str], ignore: Sequence[str]) -> tuple[list[str], list[str]]:
    """Gives the features, and notes that name them and the columns that are left out."""
    values = manifest.features[manifest.clips["position"].to_numpy()]
    names = manifest.feature_names
    insisted = matching(names, use)
    reasons = {reason: marks & ~insisted for reason, marks in reasons_against(names, values, manifest.clips).items()}
    ignored = matching(names, ignore, list(get_metadata(manifest.clips)))
    reasons = {"--ignore-columns or --confounds names them": ignored} | reasons
    why = pd.Series(np.select(list(reasons.values()), list(reasons), ""), names)
    notes = [
        f"Not features, as {reason}: {abbreviate(own.index, _NAMES_TO_LIST)}."
        for reason, own in why.groupby(why)
        if reason
    ]
    if not (wanted := list(why.index[why == ""])):
        raise InputError(f"The table has no features. {' '.join(notes)} --use-columns decides otherwise.")
    if others := np.array(wanted)[~in_opensmile_set(wanted)].tolist():
        notes.append(f"Taken as features of the sound: {abbreviate(others, _NAMES_TO_LIST)}. See --ignore-columns.")
    return wanted, notes
