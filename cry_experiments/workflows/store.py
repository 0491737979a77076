"""`cry store`: looks after the feature store."""

import shutil
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from cry_experiments.config import resolve_config
from cry_experiments.data.feature_spec import FeatureSpec
from cry_experiments.data.loading import list_clips, measure_clips
from cry_experiments.data.sources import locate
from cry_experiments.home import checkpoints, feature_store
from cry_experiments.progress import results, say, table
from cry_experiments.text import count, spreadsheet_csv
from cry_experiments.workflows.result import Result
from cry_experiments.workflows.workers import workers_for
from feature_store.errors import InputError
from feature_store.fingerprints.peaks import Peaks
from feature_store.maintenance import compact, stored_sets
from feature_store.parts import part_paths
from feature_store.recording_statistics import RecordingStatistics
from feature_store.runtime.files import atomically
from feature_store.segmenters.cries import Cries
from feature_store.segmenters.windows import Windows

_SECONDS_TO_KEEP_CHECKPOINTS = 7 * 24 * 3600


@dataclass(frozen=True)
class StoreContents(Result):
    root: Path
    sets: list[dict[str, Any]]

    def show(self) -> None:
        results.print(f"{count(len(self.sets), 'feature set')} in {self.root}", soft_wrap=True)
        rows = [
            (entry["extractor"], entry["clips"], entry["features"], str(entry["megabytes"]), entry["folder"].name)
            for entry in self.sets
        ]
        if rows:
            results.print(table(["Set", "Clips", "Features", "MB", "Folder"], rows))
        if aids := sorted(
            {Peaks.name, RecordingStatistics.name, Cries.name, Windows.name}
            & {entry["extractor"] for entry in self.sets}
        ):
            results.print(f"These sets only serve to check corpora and to cut recordings: {', '.join(aids)}.")


@dataclass(frozen=True)
class Verification(Result):
    parts: int
    damaged: list[Path]

    @property
    def exit_status(self) -> int:
        return 1 if self.damaged else 0

    def show(self) -> None:
        for path in self.damaged:
            results.print(f"Damaged: {path}", soft_wrap=True)
        results.print(f"{count(self.parts, 'part')} checked, {len(self.damaged):,} damaged.")
        if self.damaged:
            results.print("Their rows are not used, and are extracted again. `cry store compact` removes the files.")


@dataclass(frozen=True)
class Compaction(Result):
    parts_before: int
    parts_after: int
    damaged_removed: int
    checkpoints_removed: int

    def show(self) -> None:
        removed = count(self.damaged_removed, "damaged part"), count(self.checkpoints_removed, "stale checkpoint")
        results.print(
            f"{count(self.parts_before, 'part')} became {self.parts_after:,}. Removed {' and '.join(removed)}."
        )


@dataclass(frozen=True)
class Export(Result):
    path: Path
    clips: int
    features: int

    def show(self) -> None:
        results.print(f"{self.path} has {count(self.clips, 'clip')} and {count(self.features, 'feature')}.")


def store_list() -> StoreContents:
    root = feature_store().root
    return StoreContents(root, [asdict(stored) for stored in stored_sets(root)])


def store_verify() -> Verification:
    sets = stored_sets(feature_store().root)
    return Verification(sum(own.parts for own in sets), [path for own in sets for path in own.damaged])


def store_compact() -> Compaction:
    before = stored_sets(feature_store().root)  # a store of a newer format is refused here, before any change
    for stored in before:
        compact(stored.folder)
    stale = [folder for folder in checkpoints().glob("*/") if _idle_seconds(folder) > _SECONDS_TO_KEEP_CHECKPOINTS]
    for folder in stale:
        shutil.rmtree(folder)
    after = sum(len(part_paths(stored.folder)) for stored in before)
    return Compaction(sum(own.parts for own in before), after, sum(len(own.damaged) for own in before), len(stale))


def _idle_seconds(folder: Path) -> float:
    return time.time() - max(path.stat().st_mtime for path in [folder, *folder.glob("*/")])


def store_export(
    path: str | Path, *, force: bool = False, jobs: int | None = None, cluster: str | None = None, **options: Any
) -> Export:
    """Writes a corpus's labelled clips as a table with a column for each feature."""
    path = Path(path)
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"Can't tell which format {path} should have. End its name with .parquet or .csv.")
    if path.exists() and not force:
        raise InputError(f"{path} exists. Choose another name, or add --force to replace it.")
    config = resolve_config(**options)
    measured = measure_clips(
        list_clips(locate(config.data), config), FeatureSpec.of(config), workers_for(jobs, cluster)
    )
    for clip, reason in measured.skipped:
        say(f"Left out {clip}: {reason}")

    clips = measured.clips
    described = clips[["clip", "label", *(name for name in ("subject", "fold") if clips[name].any())]]
    if (clips["partition"] == "test").any():
        described["partition"] = clips["partition"]
    wide = described.join(pd.DataFrame(measured.features, columns=measured.feature_names))
    with atomically(path) as temporary:
        if path.suffix.lower() == ".csv":
            temporary.write_text(spreadsheet_csv(wide), encoding="utf-8")
        else:
            wide.to_parquet(temporary, index=False, use_dictionary=False, write_statistics=False)
    return Export(path, len(wide), len(measured.feature_names))
