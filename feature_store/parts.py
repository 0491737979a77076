"""The store's file format: immutable Parquet parts that describe themselves."""

import json
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feature_store.errors import require_format
from feature_store.files import atomically

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Recording:
    """What is stored about a file beside its features."""

    file_sha256: str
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


def write_part(folder: Path, part: Part, values: Sequence[np.ndarray]) -> None:
    header = {
        "format_version": FORMAT_VERSION,
        "extractor": part.extractor,
        "settings": dict(part.settings),
        "feature_names": part.feature_names,
    }
    # One list column: thousands of plain columns are some 25 times slower to write and to read.
    features = pa.FixedSizeListArray.from_arrays(np.concatenate(values).ravel(), len(part.feature_names))
    if values[0].ndim == 2:
        features = pa.ListArray.from_arrays(np.cumsum([0, *map(len, values)]), features)
    table = pa.Table.from_pylist([asdict(recording) for recording in part.recordings])
    table = table.append_column("features", features).replace_schema_metadata({"cry": json.dumps(header)})
    folder.mkdir(parents=True, exist_ok=True)
    with atomically(folder / f"part-{uuid.uuid4().hex}.parquet") as path:
        pq.write_table(
            table, path, compression="none", use_dictionary=False, write_statistics=False, write_page_checksum=True
        )


def read_part(path: Path) -> tuple[Part, list[np.ndarray]] | None:
    """A part and its values, or None if it is damaged."""
    try:
        with pq.ParquetFile(path, memory_map=True, pre_buffer=False, page_checksum_verification=True) as file:
            header = json.loads(file.schema_arrow.metadata[b"cry"])
            require_format(str(path), header["format_version"], FORMAT_VERSION)
            table = file.read(use_threads=False)
        recordings = [Recording(**row) for row in table.drop_columns("features").to_pylist()]
        features = table["features"].combine_chunks()
        part = Part(header["extractor"], header["settings"], header["feature_names"], recordings)
    except (pa.ArrowException, OSError, KeyError, TypeError, UnicodeError, json.JSONDecodeError):
        return None
    values = features.flatten(recursive=True).to_numpy().reshape(-1, len(part.feature_names))
    return part, np.split(values, features.offsets[1:-1].tolist()) if pa.types.is_list(features.type) else list(values)
