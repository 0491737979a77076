"""Finds the clips of a run's manifest again, by their content, wherever they lie and whatever they are called now."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pandas as pd

from cry_experiments.common.text import abbreviate, casefold, count_noun, read_text
from cry_experiments.config import Config
from cry_experiments.data.annotations import annotate
from cry_experiments.data.feature_spec import FeatureSpec
from cry_experiments.data.groups import recording_digests
from cry_experiments.data.labels import is_numeric, label_keys, parse_labels
from cry_experiments.data.logged_manifest import parse_manifest
from cry_experiments.data.manifest import PARTITIONS, Manifest
from cry_experiments.data.metadata import METADATA_PREFIX, WITHHELD, add_outer_groups, check_column_names, get_metadata
from cry_experiments.data.sources import Source
from cry_experiments.data.table_features import choose_columns, take_columns
from feature_store.audio import Span, Stream, find_audio
from feature_store.errors import InputError, UnusableAudioError
from feature_store.runtime.files import file_digest

_WITHOUT_THEM = "To go on without them, delete their rows from a copy of the manifest."


def find_logged_clips(source: Source, config: Config, spec: FeatureSpec) -> Manifest:
    """Return the clips of `config.manifest` as the run had them, with their audio or their rows from the source."""
    path = Path(str(config.manifest)).expanduser()
    logged = parse_manifest(read_text(path), str(path))
    _check_unedited(logged, path)
    logged["label"] = _read_labels(logged, config)
    if not config.group:
        logged = logged.drop(columns="outer_group", errors="ignore")
    elif "outer_group" not in logged:
        logged = add_outer_groups(logged, config.group)

    notes = _check_covariates(logged, config)
    manifest = _find_rows(logged, source, config, spec) if "row_sha256" in logged else _find_audio(logged, source, path)
    return replace(manifest, notes=notes)


def _check_covariates(logged: pd.DataFrame, config: Config) -> list[str]:
    """Refuse covariates that the run didn't log, and return a note if it may have rounded any."""
    metadata = get_metadata(logged)
    names = check_column_names(logged, config.covariates, "--covariates")
    withheld = [name for name in names if (metadata[name] == WITHHELD).any()]
    if withheld:
        raise InputError(
            f"The run didn't log its covariates {abbreviate(withheld)}, as they may identify someone. Take them out of "
            "`covariates` in its config file, or give --data the corpus's own manifest without --manifest."
        )
    inexact = [name for name in names if name not in map(casefold, config.log_columns)]
    if not inexact:
        return []
    return [f"The covariates {abbreviate(inexact)} are as logged, so any rounded or rare value changes their scores."]


def _find_audio(logged: pd.DataFrame, source: Source, path: Path) -> Manifest:
    clips = logged.assign(path=_find_recordings(logged, source))
    if "start" in clips:
        clips["span"] = _read_spans(clips, path)
    else:
        clips = clips.drop(columns="file")
    return Manifest(clips.drop(columns=["start", "end", "audio_sha256", "file_sha256"], errors="ignore"), is_cut=True)


def _check_unedited(logged: pd.DataFrame, path: Path) -> None:
    """Refuse cells that no run would have logged, as they are not tidied like those of a user's manifest."""
    if logged.empty:
        raise InputError(f"{path} lists no clips.")
    labels = logged["label"]
    spellings = labels.groupby(label_keys(labels).str.rstrip(".")).transform("nunique")
    edited = logged["clip"][(labels == "") | (spellings > 1) | ~logged["partition"].isin(PARTITIONS.values())]
    if len(edited):
        raise InputError(
            f"{path} has an empty label, a label in two spellings or an unknown partition, for {abbreviate(edited)}. "
            "Take the file from the run again. To correct labels, edit your own manifest and give that to --data."
        )


def _read_labels(logged: pd.DataFrame, config: Config) -> pd.Series:
    labels, _ = parse_labels(logged, config)
    if is_numeric(labels):  # pandas' own parser may change the last digit
        with suppress(ValueError):
            return logged["label"].map(float)
    return labels


def _read_spans(clips: pd.DataFrame, path: Path) -> pd.Series:
    try:
        spans = [Span(float(clip.start), float(clip.end)) if clip.start else None for clip in clips.itertuples()]
    except ValueError as error:
        raise InputError(f"{path} has a start or an end that is no number ({error}). Use decimal points.") from error
    return pd.Series(spans, clips.index, object)


def _find_recordings(logged: pd.DataFrame, source: Source) -> pd.Series:
    """Return each clip's file: one with the same bytes, or else one with the same sound, such as a lossless copy."""
    wanted = set(logged["file_sha256"])
    by_bytes: dict[str, Path] = {}
    others = []
    for path in _list_candidates(logged, source):
        with suppress(OSError):
            digest = file_digest(path)
            if digest in wanted:
                by_bytes.setdefault(digest, path)
            else:
                others.append(path)
        if len(by_bytes) == len(wanted):
            return logged["file_sha256"].map(by_bytes)

    by_sound = {_digest_sound(path): path for path in [*dict.fromkeys(others), *by_bytes.values()]}
    sounds = recording_digests(logged["audio_sha256"])
    paths = [
        by_bytes.get(file) or by_sound.get(sound) for file, sound in zip(logged["file_sha256"], sounds, strict=True)
    ]
    missing = logged["file"][[path is None for path in paths]].unique()
    if len(missing):
        raise InputError(
            f"{source.path} lacks {len(missing):,} of the run's {count_noun(logged['file'].nunique(), 'recording')}: "
            f"{abbreviate(missing, 8)}. They are known by their sound, so one that was edited or compressed doesn't "
            f"count. Give --data a folder that holds them all, under any names. {_WITHOUT_THEM}"
        )
    return pd.Series(paths, logged.index, object)


def _list_candidates(logged: pd.DataFrame, source: Source) -> Iterator[Path]:
    """Yield the files that may be the run's recordings, the likeliest first."""
    folder = source.path if source.path.is_dir() else source.path.parent
    yield from (folder / name for name in logged["file"].unique() if (folder / name).is_relative_to(folder))
    with suppress(InputError):  # the corpus's own manifest may name files that have moved since
        yield from dict.fromkeys(source.read(None).clips.get("path", ()))
    if source.frame is None:
        yield from find_audio(folder)


def _digest_sound(path: Path) -> str | None:
    stream = Stream(path)
    try:
        deque(stream, maxlen=0)  # reads it to the end, and keeps nothing
    except UnusableAudioError:
        return None
    return stream.digest


def _find_rows(logged: pd.DataFrame, source: Source, config: Config, spec: FeatureSpec) -> Manifest:
    """Return the clips with the rows of the source's table that have the same values."""
    table = source.read(config.label, config.subject)
    if table.kind != "table":
        raise InputError(f"The run was on a table of features, and {source.path} is audio. Give --data that table.")
    names = spec.names or choose_columns(annotate(table, config), spec.use_columns, spec.ignore_columns)[0]
    table = take_columns(table, names)

    rows = table.clips.assign(position=table.clips.index).drop_duplicates("row_sha256").set_index("row_sha256")
    missing = logged["clip"][~logged["row_sha256"].isin(rows.index)]
    if len(missing):
        raise InputError(
            f"{source.path} lacks {len(missing):,} of the run's {count_noun(len(logged), 'row')}: "
            f"{abbreviate(missing, 8)}. They are known by their values, so give --data a table that has the same "
            f"features in the same order. {_WITHOUT_THEM}"
        )

    found = rows.loc[logged["row_sha256"]].set_axis(logged.index)
    exported_digests = found.filter(regex="^(audio|recording)_sha256$").add_prefix(METADATA_PREFIX)
    clips = logged.drop(columns="audio_sha256").join(exported_digests).assign(position=found["position"], row_name="")
    return Manifest(clips, kind="table", features=table.features, feature_names=names)
