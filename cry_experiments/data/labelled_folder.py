"""The raters' decisions in a folder that `cry segment` wrote, and that folder as a corpus.

They are all in `labels.csv`, which is a manifest with a row for each rater and stretch. It is read anew and replaced
whole for each decision, under a lock. So a kill leaves it whole, and several servers may share it.

Its columns are `file`, `start`, `end`, `subject`, `label` and `rater`, and its rows are in the order of deciding.
`labelling.json` has their `format_version`, with `classes` and `sample`.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import pandas as pd
from filelock import FileLock

from cry_experiments.common.text import casefold, clean_text, format_csv, is_blank, read_text
from cry_experiments.data.manifest import Manifest
from cry_experiments.data.marks import CRY, name_key, parse_seconds
from cry_experiments.data.marks.given_segments import find_mark_columns
from cry_experiments.data.raters import UNSURE_CRY, tidy_ratings
from cry_experiments.data.readers import read_corpus
from cry_experiments.data.tables import read_table
from feature_store.errors import InputError, require_format
from feature_store.runtime.files import atomic_write, short_digest

LABELS = "labels.csv"
FORMAT_VERSION = 1
_SETTINGS = "labelling.json"
_COLUMNS = ["file", "start", "end", "subject", "label", "rater"]
_SECONDS_COLUMNS = ["start", "end", "seconds"]
_MAX_NAME_LENGTH = 60
_LIKE_A_PATH = r"[/\\]|\.\w+$"


@dataclass(frozen=True)
class LabellingSettings:
    """What `cry app` was last told for a folder, so that it goes on in the same way."""

    classes: Sequence[str] = ()
    sample: int | None = None

    @classmethod
    def read(cls, folder: Path) -> Self:
        stored = read_versioned_json(folder / _SETTINGS, FORMAT_VERSION)
        return cls(stored.get("classes", ()), stored.get("sample"))

    def write(self, folder: Path) -> None:
        with _writing(folder):
            _replace_text(folder / _SETTINGS, json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}, indent=2))


def read_versioned_json(path: Path, supported: int) -> dict[str, Any]:
    """Return one of the folder's JSON files, or nothing if it is missing. A newer format is refused."""
    if not path.exists():
        return {}
    try:
        stored = json.loads(read_text(path))
        version = int(stored["format_version"])
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path} is damaged. Delete it, and give `cry app` its options again.") from error
    require_format(str(path), version, supported)
    return stored


def parse_name(text: str, kind: str) -> str:
    """Return the name of a rater or a class in the spelling that a table gives back."""
    name = clean_text(text).strip("' ")
    if is_blank(name) or len(name) > _MAX_NAME_LENGTH:
        raise InputError(
            f"A {kind} needs a name of up to {_MAX_NAME_LENGTH} characters, and none that stands for an empty cell, "
            "as NA or ? does."
        )
    return name


def read_rows(path: Path, needed: Sequence[str]) -> pd.DataFrame:
    """Return one of the folder's tables as text, but with its times as numbers. A missing one has no rows.

    A row whose `file` is no path is left out, as it is a spreadsheet's total or a remark.
    """
    times = [name for name in needed if name in _SECONDS_COLUMNS]
    if not path.exists() or len(read_text(path).strip().splitlines()) < 2:
        return pd.DataFrame(columns=needed, dtype=str).astype(dict.fromkeys(times, float))

    rows = read_table(path, None).annotations()
    rows["subject"] = ["" if is_blank(cell) else cell for cell in rows.get("subject", [""] * len(rows))]
    if missing := [name for name in needed if name not in rows]:
        raise InputError(f"{path} has no column `{missing[0]}`. Its header should have {', '.join(needed)}.")
    rows = rows[rows["file"].str.contains(_LIKE_A_PATH)]
    for name in times:
        seconds = rows[name].map(parse_seconds).astype(float)
        if seconds.isna().any():
            row = seconds.isna().idxmax()
            raise InputError(f"{path}, row {row}: '{rows[name][row]}' is no time. Give `{name}` in seconds.")
        rows[name] = seconds
    return rows


def name_stretches(stretches: pd.DataFrame) -> pd.Series:
    """Return an id for each row's stretch. It tells a rater nothing, and leads to no file."""
    rows = stretches[["file", "start", "end"]].itertuples(index=False)
    return pd.Series([short_digest(f"{file}@{start:.3f}-{end:.3f}") for file, start, end in rows], stretches.index, str)


def read_decisions(folder: Path) -> pd.DataFrame:
    """Return the folder's decisions as ratings, the earliest first."""
    rows = read_rows(folder / LABELS, _COLUMNS)
    return tidy_ratings(rows.assign(item=name_stretches(rows)))


def save_decision(folder: Path, stretch: pd.DataFrame, rater: str, label: str | None) -> None:
    """Put a rater's label for a stretch on disk, in place of any earlier one. `None` only takes that one back.

    `stretch` is a table of one row.
    """
    with _writing(folder):
        rows = read_rows(folder / LABELS, _COLUMNS)
        is_same_stretch = name_stretches(rows) == name_stretches(stretch).item()
        rows = rows[~(is_same_stretch & (rows["rater"].map(casefold) == casefold(rater)))]
        if label is not None:
            rows = pd.concat([rows, stretch.assign(label=label, rater=rater)[_COLUMNS]], ignore_index=True)
        _replace_text(folder / LABELS, format_csv(rows))


def find_labelled_folder(path: Path) -> Path | None:
    """Return the folder, if the path is one in which raters have decided something, or is its `labels.csv`."""
    folder = path.parent if path.name == LABELS else path
    if not all((folder / name).is_file() for name in (LABELS, "recordings.csv", "episodes.csv")):
        return None
    LabellingSettings.read(folder)  # refuses a newer format
    return folder if len(read_rows(folder / LABELS, _COLUMNS)) else None


def read_labelled_corpus(folder: Path, label: str | None, subject: str | None = None) -> Manifest:
    """Return the rows of `labels.csv`, each with what the folder's manifest says of its recording."""
    manifest = read_corpus(folder / LABELS, label)
    clips = manifest.clips.copy()
    recordings = read_corpus(folder, label, subject).clips.drop_duplicates("path").set_index("path")
    recordings = recordings.drop(columns=["clip", *find_mark_columns(recordings)])

    for name, values in recordings.items():
        of_recording = clips["path"].map(values).fillna("")
        if name == "label":  # as in a label file, a plain cry is one of its recording's class
            clips[name] = clips[name].mask((clips[name].map(name_key) == CRY) & (of_recording != ""), of_recording)
        else:
            clips[name] = clips[name].mask(clips[name] == "", of_recording) if name in clips else of_recording
    classes = LabellingSettings.read(folder).classes
    if classes and CRY not in map(name_key, classes):  # these were labelled before there were classes
        clips["label"] = clips["label"].mask(clips["label"].map(name_key) == CRY, UNSURE_CRY)
    note = f"The clips are the stretches in {LABELS}. For the label files' cries, give the folder's manifest.csv."
    return replace(manifest, clips=clips, notes=[*manifest.notes, note])


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        with FileLock(folder / ".labels.lock", timeout=30):
            yield
    except OSError as error:
        raise InputError(
            f"Can't save in {folder}: {error.strerror or 'another process holds it'}. "
            f"The folder must be writable, and {LABELS} not open in a spreadsheet."
        ) from error


def _replace_text(path: Path, text: str) -> None:
    with atomic_write(path) as temporary:
        # Without the byte order mark, Excel garbles every name that isn't ASCII.
        temporary.write_text(text, encoding="utf-8-sig" if path.suffix == ".csv" and not text.isascii() else "utf-8")
