"""`cry store`: looks after the feature store."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from cry_experiments.config import resolve_config
from cry_experiments.corpus.loading import list_clips, measure_clips
from cry_experiments.corpus.sources import locate
from cry_experiments.home import feature_store
from cry_experiments.terminal import results, say, table
from cry_experiments.text import count, spreadsheet_csv
from cry_experiments.workflows._outcome import Outcome
from feature_store.errors import InputError
from feature_store.files import atomically
from feature_store.peaks import Peaks
from feature_store.workers import Workers


@dataclass(frozen=True)
class StoreContents(Outcome):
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
        if any(entry["extractor"] == Peaks.name for entry in self.sets):
            results.print(f"`{Peaks.name}` is what near-copies are found by, and no model's input.")


@dataclass(frozen=True)
class Export(Outcome):
    path: Path
    clips: int
    features: int


def store_list() -> StoreContents:
    store = feature_store()
    return StoreContents(store.root, [asdict(stored) for stored in store.sets()])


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
    measured = measure_clips(list_clips(locate(config.data), config), config.features, Workers.of(jobs, cluster))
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
