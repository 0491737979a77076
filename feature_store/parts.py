"""The store's file format: immutable Parquet parts that describe themselves."""

import hashlib
import json
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feature_store.errors import InputError, require_format
from feature_store.runtime.files import atomic_write, file_digest

FORMAT_VERSION = 1
_BYTES_IN_A_ROW_GROUP = 2**18
"""Of frames, which are read a clip at a time."""
_NAMED_AFTER_ITS_BYTES = re.compile(r"part-[0-9a-f]{64}")
"""A part with any other name is checked by its pages' checksums alone."""
_DAMAGE = (pa.ArrowException, OSError, KeyError, TypeError, UnicodeError, json.JSONDecodeError)


@dataclass(frozen=True)
class Recording:
    """What is stored about a file beside its features."""

    file_sha256: str
    """The key. For a segment, its span follows."""
    audio_sha256: str
    seconds: float
    source_rate: int
    codec: str
    loudness: float


@dataclass(frozen=True)
class Part:
    extractor: str
    settings: Mapping[str, Any]
    feature_names: list[str]
    recordings: list[Recording]


@dataclass(frozen=True)
class StoredFrames:
    """A clip's frames, which stay on disk until `np.asarray` asks for them."""

    part: Path
    key: str
    row: int

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        try:
            with _opened(self.part) as file:
                group, row = divmod(self.row, file.metadata.row_group(0).num_rows)
                return _arrays(file.read_row_group(group, ["features"], use_threads=False))[row]
        except _DAMAGE as error:
            for path, part, values in read_parts(self.part.parent, {self.key}):  # compaction may have moved it
                keys = [recording.file_sha256 for recording in part.recordings]
                if self.key in keys:
                    vars(self).update(part=path, row=keys.index(self.key))
                    return values[self.row]
            raise InputError(f"{self.part} was deleted or damaged during this run. Run the command again.") from error


def write_part(folder: Path, part: Part, values: Sequence[np.ndarray]) -> Path:
    header = {
        "format_version": FORMAT_VERSION,
        "extractor": part.extractor,
        "settings": dict(part.settings),
        "feature_names": part.feature_names,
    }
    # One list column: thousands of plain columns are some 25 times slower to write and to read.
    features = pa.FixedSizeListArray.from_arrays(np.concatenate(values).ravel(), len(part.feature_names))
    group_size = None
    if values[0].ndim == 2:
        group_size = max(1, len(values) * _BYTES_IN_A_ROW_GROUP // max(features.nbytes, 1))
        features = pa.ListArray.from_arrays(np.cumsum([0, *map(len, values)]), features)
    table = pa.Table.from_pylist([asdict(recording) for recording in part.recordings])
    table = table.append_column("features", features).replace_schema_metadata({"cry": json.dumps(header)})
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
    pq.write_table(table, buffer := pa.BufferOutputStream(), group_size, **options)
    content = buffer.getvalue()
    path = folder / f"part-{hashlib.sha256(content).hexdigest()}.parquet"
    with atomic_write(path) as temporary:
        temporary.write_bytes(content)
    return path


def part_paths(folder: Path) -> list[Path]:
    return sorted(folder.glob("part-*.parquet"))


def read_parts(folder: Path, keys: Container[str] | None = None) -> Iterator[tuple[Path, Part, list[np.ndarray]]]:
    """Damaged parts are passed over, so their rows count as missing and are extracted again."""
    return ((path, *found) for path in part_paths(folder) if (found := read_part(path, keys)))


def read_part(path: Path, keys: Container[str] | None = None) -> tuple[Part, list[np.ndarray]] | None:
    """A part and its values, or None if it is damaged or has none of the `keys`."""
    try:
        with _opened(path) as file:
            header = json.loads(file.schema_arrow.metadata[b"cry"])
            require_format(str(path), header["format_version"], FORMAT_VERSION)
            if keys is not None and not any(key in keys for key in _keys(file)):
                return None
            table = file.read(use_threads=False)
        if _NAMED_AFTER_ITS_BYTES.fullmatch(path.stem) and not is_as_written(path):
            return None
        recordings = [Recording(**row) for row in table.drop_columns("features").to_pylist()]
        return Part(header["extractor"], header["settings"], header["feature_names"], recordings), _arrays(table)
    except _DAMAGE:
        return None


def is_as_written(path: Path) -> bool:
    return path.stem == f"part-{file_digest(path)}"


def _opened(path: Path) -> pq.ParquetFile:
    return pq.ParquetFile(path, memory_map=True, pre_buffer=False, page_checksum_verification=True)


def _keys(file: pq.ParquetFile) -> list[str]:
    return file.read(["file_sha256"], use_threads=False)["file_sha256"].to_pylist()


def _arrays(table: pa.Table) -> list[np.ndarray]:
    features = table["features"].combine_chunks()
    framewise = pa.types.is_list(features.type)
    width = (features.type.value_type if framewise else features.type).list_size
    values = features.flatten(recursive=True).to_numpy().reshape(-1, width)
    return np.split(values, features.offsets[1:-1].tolist()) if framewise else list(values)
