"""The store's file format. A part is an immutable Parquet file of rows, whose metadata says how they were made.

    $CRY_HOME/features/<feature set>-<digest of its settings>/part-<SHA-256 of the part>.parquet

The columns are the fields of `Recording`, and `features`: a fixed-size list of float32, or for frames a list of those.
They are one column because thousands of plain ones are far slower to read. The schema's metadata has JSON under `cry`,
with `format_version`, `extractor`, `settings` and `feature_names`. A part's modification time is that of its last use.
"""

import hashlib
import json
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feature_store.errors import InputError, require_format
from feature_store.runtime.files import atomic_write, file_digest

FORMAT_VERSION = 1
_BYTES_PER_ROW_GROUP = 2**18
"""Frames are read a clip at a time, so their row groups are kept small."""
_DIGEST_NAME = re.compile(r"part-[0-9a-f]{64}")
"""A part with any other name is checked by its pages' checksums alone."""
_DAMAGE_ERRORS = (pa.ArrowException, OSError, KeyError, TypeError, UnicodeError, json.JSONDecodeError)


@dataclass(frozen=True)
class Recording:
    """What is stored about a clip beside its features. The fields are the part's columns.

    Attributes:
        file_sha256: The row's key: the digest of the file's bytes. For a segment, its span follows.
        audio_sha256: The digest of the decoded sound, which lossless duplicates share.
        loudness: The RMS level in dBFS, before any normalisation.
    """

    file_sha256: str
    audio_sha256: str
    seconds: float
    source_rate: int
    codec: str
    loudness: float


@dataclass(frozen=True)
class Part:
    """Everything in a part but the features' values."""

    extractor: str
    settings: Mapping[str, Any]
    feature_names: list[str]
    recordings: list[Recording]


class StoredPart(NamedTuple):
    """A part that has been read, with an array of values for each of its recordings."""

    path: Path
    part: Part
    values: list[np.ndarray]


def write_part(folder: Path, part: Part, values: Sequence[np.ndarray]) -> Path:
    """Write a part, named after the digest of its bytes, and return its path."""
    # One list column: thousands of plain columns are some 25 times slower to write and to read.
    features = pa.FixedSizeListArray.from_arrays(np.concatenate(values).ravel(), len(part.feature_names))
    row_group_size = None
    if values[0].ndim == 2:
        row_group_size = max(1, len(values) * _BYTES_PER_ROW_GROUP // max(features.nbytes, 1))
        features = pa.ListArray.from_arrays(np.cumsum([0, *map(len, values)]), features)

    header = {
        "format_version": FORMAT_VERSION,
        "extractor": part.extractor,
        "settings": dict(part.settings),
        "feature_names": part.feature_names,
    }
    table = pa.Table.from_pylist([asdict(recording) for recording in part.recordings])
    table = table.append_column("features", features).replace_schema_metadata({"cry": json.dumps(header)})

    buffer = pa.BufferOutputStream()
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
    pq.write_table(table, buffer, row_group_size, **options)
    content = buffer.getvalue()

    path = folder / f"part-{hashlib.sha256(content).hexdigest()}.parquet"
    with atomic_write(path) as temporary:
        temporary.write_bytes(content)
    return path


def part_paths(folder: Path) -> list[Path]:
    """Return the paths of a folder's parts."""
    return sorted(folder.glob("part-*.parquet"))


def read_parts(folder: Path, keys: Container[str] | None = None) -> Iterator[StoredPart]:
    """Yield a folder's parts, or only those that hold any of the `keys`.

    Damaged parts are passed over, so their rows count as missing and are extracted again.
    """
    for path in part_paths(folder):
        stored = read_part(path, keys)
        if stored:
            yield stored


def read_part(path: Path, keys: Container[str] | None = None) -> StoredPart | None:
    """Read one part. Return None if it is damaged, or holds none of the `keys`."""
    try:
        with _open_parquet(path) as file:
            header = json.loads(file.schema_arrow.metadata[b"cry"])
            require_format(str(path), header["format_version"], FORMAT_VERSION)
            if keys is not None:
                stored_keys = file.read(["file_sha256"], use_threads=False)["file_sha256"].to_pylist()
                if not any(key in keys for key in stored_keys):
                    return None
            table = file.read(use_threads=False)
        if _DIGEST_NAME.fullmatch(path.stem) and not matches_its_name(path):
            return None

        recordings = [Recording(**row) for row in table.drop_columns("features").to_pylist()]
        part = Part(header["extractor"], header["settings"], header["feature_names"], recordings)
        return StoredPart(path, part, _to_arrays(table))
    except _DAMAGE_ERRORS:
        return None


def read_digests(path: Path) -> dict[str, str] | None:
    """Return the digest of the sound of each file that has rows in a part, by the file's. None if it is damaged."""
    try:
        with _open_parquet(path) as file:
            require_format(str(path), json.loads(file.schema_arrow.metadata[b"cry"])["format_version"], FORMAT_VERSION)
            keys = file.read(["file_sha256", "audio_sha256"], use_threads=False).to_pydict().values()
        return {key.partition(":")[0]: audio_key.partition(":")[0] for key, audio_key in zip(*keys, strict=True)}
    except _DAMAGE_ERRORS:
        return None


def matches_its_name(path: Path) -> bool:
    """Return whether a part's bytes still have the digest that it was named after."""
    return path.stem == f"part-{file_digest(path)}"


@dataclass(unsafe_hash=True)
class StoredFrames:
    """A clip's frames, which stay on disk until `np.asarray` asks for them."""

    part: Path
    key: str
    row: int

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        try:
            with _open_parquet(self.part) as file:
                row_group, row = divmod(self.row, file.metadata.row_group(0).num_rows)
                return _to_arrays(file.read_row_group(row_group, ["features"], use_threads=False))[row]
        except _DAMAGE_ERRORS as error:
            for path, part, values in read_parts(self.part.parent, {self.key}):  # compaction may have moved the row
                self.part = path
                self.row = [recording.file_sha256 for recording in part.recordings].index(self.key)
                return values[self.row]
            raise InputError(f"{self.part} was deleted or damaged during this run. Run the command again.") from error


def _open_parquet(path: Path) -> pq.ParquetFile:
    return pq.ParquetFile(path, memory_map=True, pre_buffer=False, page_checksum_verification=True)


def _to_arrays(table: pa.Table) -> list[np.ndarray]:
    """Return each row's features: a vector or, for frames, a matrix."""
    features = table["features"].combine_chunks()
    values = features.flatten(recursive=True).to_numpy()
    if not pa.types.is_list(features.type):
        return list(values.reshape(-1, features.type.list_size))
    frames = values.reshape(-1, features.type.value_type.list_size)
    return np.split(frames, features.offsets[1:-1].tolist())
