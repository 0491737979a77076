"""Lists of whose recordings were read. By them `cry forget` finds an infant's features once its audio is gone.

`$CRY_HOME/subjects` has a Parquet file for each version of a corpus, with `clip`, `subject`, `path` and `file_sha256`.
Its pandas `attrs` have `format_version` and the path of the `corpus`. Its modification time is that of its last use.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd

from cry_experiments.common.paths import home, list_stored
from cry_experiments.data.annotations import read_subjects
from cry_experiments.data.manifest import Manifest, file_of
from feature_store.errors import require_format
from feature_store.runtime.files import atomic_write, file_digest, mark_used, short_digest

FORMAT_VERSION = 1


def record_subjects(manifest: Manifest, corpus: Path | None = None) -> None:
    """Store the name, subject and digest of each of a manifest's recordings, before anything is extracted from them."""
    if manifest.kind == "table" or manifest.clips.empty:
        return
    files = list_files(manifest)
    place = str(corpus or "")
    with suppress(OSError):  # a read-only CRY_HOME still serves
        # Sizes and times stand for the digests, so that an unchanged corpus isn't read once more.
        versions = [(status.st_size, status.st_mtime_ns) for status in map(os.stat, files["path"])]
        path = subject_lists_folder() / f"{short_digest([place, files.to_numpy().tolist(), versions])}.parquet"
        if path.exists():
            mark_used(path)
            return
        files = add_digests(files)
        files.attrs = {"format_version": FORMAT_VERSION, "corpus": place}
        with atomic_write(path) as temporary:
            files.to_parquet(temporary, index=False)


def record_inputs(manifests: Sequence[Manifest], inputs: Sequence[object]) -> None:
    """Record the manifests of a command that takes several files or folders. A single one is taken for a corpus."""
    tables = [manifest.clips.filter(["clip", "path", "subject"]) for manifest in manifests if manifest.kind == "audio"]
    if tables:
        corpus = inputs[0].resolve() if len(inputs) == 1 and isinstance(inputs[0], Path) else None
        record_subjects(Manifest(pd.concat(tables).fillna("")), corpus)


def list_files(manifest: Manifest) -> pd.DataFrame:
    """Return the `clip`, `subject` and `path` of each recording that can be read, once for each of its subjects."""
    clips = manifest.clips.reset_index(drop=True)
    files = (
        clips[["clip"]]
        .map(file_of)
        .assign(subject=read_subjects(clips, None), path=clips["path"].map(os.path.realpath))
    )
    return files[files["path"].map(lambda path: os.access(path, os.R_OK)).astype(bool)].drop_duplicates()


def add_digests(files: pd.DataFrame) -> pd.DataFrame:
    """Add `file_sha256` to the table of `list_files`."""
    digests = {path: file_digest(Path(path)) for path in set(files["path"])}
    return files.assign(file_sha256=files["path"].map(digests))


def subject_lists_folder() -> Path:
    return home() / "subjects"


def read_subject_lists() -> dict[Path, pd.DataFrame]:
    """Return each list that can be read, by its path. Its `attrs` name its `corpus`."""
    lists = {}
    for path in list_stored(subject_lists_folder(), "*.parquet"):
        with suppress(ValueError):  # it is damaged
            lists[path] = pd.read_parquet(path)
    for path, files in lists.items():
        require_format(str(path), files.attrs["format_version"], FORMAT_VERSION)
    return lists
