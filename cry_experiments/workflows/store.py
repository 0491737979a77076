"""`cry store`: looks after the feature store."""

import shutil
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cry_experiments.common.paths import checkpoints_folder, open_feature_store
from cry_experiments.common.progress import warn
from cry_experiments.common.text import count_noun, format_csv
from cry_experiments.config import Config
from cry_experiments.data.corpus import Corpus
from cry_experiments.data.duplicates import AUDIO_DIGEST, RECORDING_DIGEST
from cry_experiments.data.groups import recording_digests
from cry_experiments.data.loading import load_corpus
from cry_experiments.data.metadata import AUDIO_CONFOUND_PREFIX, find_possible_confounds
from cry_experiments.evaluation.confounds import drop_joint_shortcut
from cry_experiments.reports.terminal import Summary
from cry_experiments.workflows.resources import make_feature_spec, make_workers
from cry_experiments.workflows.result import Result
from feature_store.errors import InputError
from feature_store.fingerprints.peaks import Peaks
from feature_store.maintenance import compact, list_stored_sets
from feature_store.parts import part_paths
from feature_store.recording_statistics import RecordingStatistics
from feature_store.runtime.files import atomic_write
from feature_store.segmenters.cries import Cries, CryScore
from feature_store.segmenters.windows import Windows

_SECONDS_TO_KEEP_CHECKPOINTS = 7 * 24 * 3600


@dataclass(frozen=True)
class StoreContents(Result):
    root: Path
    sets: list[dict[str, Any]]

    def summary(self) -> Summary:
        yield f"{count_noun(len(self.sets), 'feature set')} in {self.root}"
        rows = [
            (entry["extractor"], entry["clips"], entry["features"], str(entry["megabytes"]), entry["folder"].name)
            for entry in self.sets
        ]
        if rows:
            yield pd.DataFrame(rows, columns=["Set", "Clips", "Features", "MB", "Folder"])
        if aids := sorted(
            {Peaks.name, RecordingStatistics.name, Cries.name, CryScore.name, Windows.name}
            & {entry["extractor"] for entry in self.sets}
        ):
            yield f"These sets only serve to check corpora and to cut recordings: {', '.join(aids)}."


@dataclass(frozen=True)
class Verification(Result):
    parts: int
    damaged: list[Path]

    @property
    def exit_status(self) -> int:
        return 1 if self.damaged else 0

    def summary(self) -> Summary:
        for path in self.damaged:
            yield f"Damaged: {path}"
        yield f"{count_noun(self.parts, 'part')} checked, {len(self.damaged):,} damaged."
        if self.damaged:
            yield "Their rows are not used, and are extracted again. `cry store compact` removes the files."


@dataclass(frozen=True)
class Compaction(Result):
    parts_before: int
    parts_after: int
    damaged_removed: int
    checkpoints_removed: int

    def summary(self) -> Summary:
        removed = (
            count_noun(self.damaged_removed, "damaged part"),
            count_noun(self.checkpoints_removed, "stale checkpoint"),
        )
        yield (f"{count_noun(self.parts_before, 'part')} became {self.parts_after:,}. Removed {' and '.join(removed)}.")


@dataclass(frozen=True)
class Export(Result):
    path: Path
    clips: int
    features: int

    def summary(self) -> Summary:
        yield f"{self.path} has {count_noun(self.clips, 'clip')} and {count_noun(self.features, 'feature')}."


def store_list() -> StoreContents:
    root = open_feature_store().root
    return StoreContents(root, [asdict(stored) for stored in list_stored_sets(root)])


def store_verify() -> Verification:
    sets = list_stored_sets(open_feature_store().root)
    return Verification(sum(own.parts for own in sets), [path for own in sets for path in own.damaged])


def store_compact() -> Compaction:
    before = list_stored_sets(open_feature_store().root)  # a store of a newer format is refused here, before any change
    for stored in before:
        compact(stored.folder)
    stale = [
        folder for folder in checkpoints_folder().glob("*/") if _idle_seconds(folder) > _SECONDS_TO_KEEP_CHECKPOINTS
    ]
    for folder in stale:
        shutil.rmtree(folder)
    after = sum(len(part_paths(stored.folder)) for stored in before)
    return Compaction(sum(own.parts for own in before), after, sum(len(own.damaged) for own in before), len(stale))


def _idle_seconds(folder: Path) -> float:
    return time.time() - max(path.stat().st_mtime for path in [folder, *folder.glob("*/")])


def store_export(path: str | Path, config: Config, force: bool) -> Export:
    path = Path(path)
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"Can't tell which format {path} should have. End its name with .parquet or .csv.")
    if path.exists() and not force:
        raise InputError(f"{path} exists. Choose another name, or add --force to replace it.")
    corpus = load_corpus(config, make_feature_spec(config), open_feature_store(make_workers(config)))
    for clip, reason in corpus.skipped:
        warn(f"Left out {clip}: {reason}")

    clips = corpus.clips.sort_index()
    described = clips[["clip", "label", *(name for name in ("subject", "fold") if clips[name].any())]]
    if (clips["partition"] == "test").any():
        described["partition"] = clips["partition"]
    described = described.join([_about_the_recordings(corpus, config.label), _confounds_of_the_audio(corpus, config)])
    described[AUDIO_DIGEST] = clips["audio"]
    if clips["recording"].ne(recording_digests(clips["audio"])).any():
        described[RECORDING_DIGEST] = clips["recording"]
    wide = described.join(pd.DataFrame(corpus.features, columns=corpus.feature_names))
    with atomic_write(path) as temporary:
        if path.suffix.lower() == ".csv":
            temporary.write_text(format_csv(wide), encoding="utf-8")
        else:
            wide.to_parquet(temporary, index=False, use_dictionary=False, write_statistics=False)
    return Export(path, len(wide), len(corpus.feature_names))


def _about_the_recordings(corpus: Corpus, label: str) -> pd.DataFrame:
    """Gives what a run on the table needs for its confound checks, but no column that it could take for a feature."""
    columns = find_possible_confounds(corpus.metadata, label, ())
    columns = columns.join(corpus.clips.filter(["source_rate", "codec"]).astype("str"), suffixes=("", "_of_file"))
    like_a_feature = columns.apply(
        lambda own: own.str.fullmatch(r"-?\d*[.,]\d+").any() or any(map(str.isdigit, own.name))
    )
    return columns.loc[:, (columns.nunique() > 1) & ~like_a_feature]


def _confounds_of_the_audio(corpus: Corpus, config: Config) -> pd.DataFrame:
    """Gives what each confound that an audit finds in the audio answers. It is text, so that it is never a feature."""
    from cry_experiments.workflows.audit import build_audit_report  # the other commands here need no model

    columns = pd.DataFrame(index=corpus.clips.index)
    if corpus.kind == "table":
        return columns
    for shortcut in drop_joint_shortcut(build_audit_report(corpus, config).confounds):
        if shortcut.is_column:  # it is exported itself
            continue
        answers = shortcut.scores.predictions.set_index("clip")["predicted"]
        if not corpus.classes:
            answers = "tenth " + np.ceil(10 * answers.rank(pct=True)).map("{:.0f}".format)
        columns[AUDIO_CONFOUND_PREFIX + shortcut.name] = corpus.clips["clip"].map("like " + answers).fillna("")
        warn(f"The label can be told from {shortcut.title}, so runs on this table will be confounded.")
    return columns
