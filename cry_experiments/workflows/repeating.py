"""Repeating a run from its config.yaml: it is the same run, or says that it isn't."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from cry_experiments.common.text import abbreviate, read_text
from cry_experiments.config import Config
from cry_experiments.data.changes import Changes
from cry_experiments.data.corpus import Corpus
from cry_experiments.data.logged_manifest import MANIFEST_FILE, make_manifest, manifest_fingerprint, parse_manifest
from cry_experiments.data.metadata import AUDIO_CONFOUND_PREFIX, WITHHELD
from cry_experiments.evaluation.predictions import (
    COLUMN_PREFIX,
    OTHER_COLUMN_PREFIX,
    SHORTCUT_PREFIX,
    part_of,
    select_prefixed,
)
from cry_experiments.reports.run_record import RunTags
from cry_experiments.splitting.folds import TEST, Folds
from cry_experiments.tracking.client import connect, has_store
from cry_experiments.tracking.history import search_runs
from cry_experiments.tracking.runs import Run, as_query
from feature_store.errors import InputError

_COLUMN_SHORTCUTS = [SHORTCUT_PREFIX + prefix for prefix in (COLUMN_PREFIX, OTHER_COLUMN_PREFIX, AUDIO_CONFOUND_PREFIX)]


class _Logged(NamedTuple):
    """A run's manifest, and where the user can find it."""

    manifest: pd.DataFrame
    location: str


@contextmanager
def suggesting_manifest(config: Config) -> Iterator[None]:
    """If the block can't read the corpus of a run's config file, add how to repeat the run all the same."""
    try:
        yield
    except InputError as error:
        if config.manifest or not config.corpus_fingerprint:
            raise
        raise InputError(f"{error}\nIf the corpus has moved or changed, {_describe_repeating(config)}.") from error


def check_same_corpus(corpus: Corpus, config: Config) -> Corpus:
    """Stop if a run's config file now leads to another corpus. If the user has asked for that one, add a note."""
    if not config.corpus_fingerprint:
        return corpus
    today = make_manifest(corpus)
    if manifest_fingerprint(today) == config.corpus_fingerprint:
        return corpus

    logged = _find_logged_manifest(config)
    if logged:
        changes = Changes(logged.manifest.set_index("audio_sha256"), today.set_index("audio_sha256")).describe()
        changes = changes or ["the same clips and labels, but with other duplicates, or in other groups"]
    else:
        changes = [f"other clips, labels, subjects or folds, which only the run's whole {MANIFEST_FILE} could name"]

    if config.overrides_corpus:
        note = f"This doesn't repeat the run of its config file, as the corpus differs: {'; '.join(changes)}."
        return replace(corpus, notes=[note, *corpus.notes])
    listed = "".join(f"\n  {change}" for change in changes)
    raise InputError(
        f"{corpus.source.path} has changed since the run of {config.config_file}:{listed}\nEither:\n"
        f"  - add --data {corpus.source.data} to train on the corpus as it is today;\n"
        f"  - or {_describe_repeating(config)}."
    )


def restore_column_checks(folds: Folds, corpus: Corpus, config: Config) -> Folds:
    """With `--manifest`, take the answers of the columns' shortcuts from the run's predictions, if the folds are its.

    A logged manifest has its columns rounded, masked or withheld, so a confound among them can't be found again.
    """
    if not config.manifest or corpus.other_columns.empty:
        return folds

    clips = folds.clips
    path = Path(config.manifest).with_name("predictions.parquet")
    with suppress(OSError, ValueError, KeyError):
        predictions = pd.read_parquet(path)
        if _has_same_folds(predictions, folds):
            logged = predictions.drop_duplicates("clip").set_index("clip").reindex(clips["clip"]).set_axis(clips.index)
            shortcuts = select_prefixed(clips, SHORTCUT_PREFIX).assign(**select_prefixed(logged, *_COLUMN_SHORTCUTS))
            in_order = shortcuts.filter(logged.columns)
            return replace(folds, clips=clips.drop(columns=shortcuts.columns, errors="ignore").join(in_order))

    withheld = [name for name, values in corpus.other_columns.items() if (values == WITHHELD).any()]
    if not withheld:
        return folds
    note = (
        f"Not checked for confounds, as the run didn't log them: the columns {abbreviate(withheld, 8)}. "
        f"Its own checks are used if the folds are the same, and its {path.name} lies beside the manifest."
    )
    return replace(folds, notes=[*folds.notes, note])


def _has_same_folds(predictions: pd.DataFrame, folds: Folds) -> bool:
    """Return whether the predictions hold out the same clips as the folds do, with the same labels."""
    logged = pd.concat([part_of(predictions, "cv"), part_of(predictions, "test").assign(fold=TEST)])
    today = pd.concat([folds.held_out(fold) for fold in (*folds.numbers, TEST)])
    columns = ["clip", "label", "group", "fold"]
    return sorted(logged[columns].to_numpy().tolist()) == sorted(today[columns].to_numpy().tolist())


def _find_logged_manifest(config: Config) -> _Logged | None:
    """Return the manifest of a config file's run, if it lies beside the file or in the tracking store, and is whole."""
    for logged in _list_logged_manifests(config):
        if manifest_fingerprint(logged.manifest) == config.corpus_fingerprint:
            return logged
    return None


def _list_logged_manifests(config: Config) -> Iterator[_Logged]:
    beside = Path(str(config.config_file)).with_name(MANIFEST_FILE)
    with suppress(InputError):  # there may be none, or the corpus's own
        yield _Logged(parse_manifest(read_text(beside), str(beside)), str(beside))
    if not has_store():
        return
    for run in search_runs(connect(), None, as_query(RunTags(manifest=config.corpus_fingerprint))):
        with suppress(InputError):  # a run may have lost files or rows
            if run.manifest is not None:
                yield _Logged(run.manifest, Run(run.client, run.id).locate_artifact(MANIFEST_FILE))


def _describe_repeating(config: Config) -> str:
    logged = _find_logged_manifest(config)
    manifest = logged.location if logged else f"with the run's {MANIFEST_FILE}"
    return f"add --manifest {manifest} to repeat the run as it was, on the recordings or the table that --data names"
