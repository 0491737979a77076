"""The manifest that a run logs: one plain table that says what its corpus was, wherever the files may lie later.

clip, file          The clip's name, and that of its recording
start, end          In a corpus of segments, their times in seconds
label, subject      As the run used them, and likewise `partition` and `fold`, which the corpus may give
outer_group         With `--group`, a number for the clip's site
audio_sha256        The digest of its sound. For a segment, its times follow
file_sha256         The digest of its file's bytes. A table of features has `row_sha256`, that of the row's values
metadata/<name>     The corpus's other columns, as they may be logged, or else `WITHHELD`
format_version      `FORMAT_VERSION`
"""

import io
import re
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cry_experiments.common.text import format_csv
from cry_experiments.data.groups import bare_id, link_groups, recording_digests
from cry_experiments.data.labels import label_keys
from cry_experiments.data.manifest import get_spans
from cry_experiments.data.metadata import METADATA_PREFIX, WITHHELD
from feature_store.errors import InputError, require_format
from feature_store.runtime.files import short_digest

if TYPE_CHECKING:
    from cry_experiments.data.corpus import Corpus

MANIFEST_FILE = "manifest.csv"
FORMAT_VERSION = 1

_ANNOTATIONS = ["label", "subject", "partition", "fold"]
_REQUIRED_COLUMNS = {"clip", *_ANNOTATIONS, "audio_sha256", "format_version"}
_KNOWN_COLUMN = (
    rf"^(clip|file|start|end|{'|'.join(_ANNOTATIONS)}|outer_group|(audio|file|row)_sha256|{METADATA_PREFIX}.*)$"
)


def format_manifest(corpus: "Corpus") -> str:
    """Return the text of a corpus's manifest.csv."""
    # Clips with conflicting labels are left out of a run, but they join their subjects, and so decide the folds too.
    conflicting = corpus.conflicting.loc[:, ~corpus.conflicting.columns.str.startswith(METADATA_PREFIX)]
    clips = pd.concat([corpus.clips, conflicting]).sort_index()

    table = clips.filter(["clip", "file"])
    if corpus.kind == "audio":
        table["file"] = clips.get("file", clips["clip"])
    if corpus.is_segmented:
        table[["start", "end"]] = [span or (np.nan, np.nan) for span in get_spans(clips)]
    table[_ANNOTATIONS] = clips[_ANNOTATIONS]
    if "outer_group" in clips:
        table["outer_group"] = pd.factorize(link_groups(clips["recording"], clips["outer_group"]), sort=True)[0] + 1

    table["audio_sha256"] = clips["audio"]
    if corpus.kind == "audio":
        table["file_sha256"] = recording_digests(clips["file_sha256"])
    else:
        table["row_sha256"] = clips["row_sha256"]

    metadata = clips.reindex(columns=corpus.other_columns.add_prefix(METADATA_PREFIX).columns, fill_value=WITHHELD)
    return format_csv(table.join(metadata).assign(format_version=FORMAT_VERSION))


def parse_manifest(text: str, name: str) -> pd.DataFrame:
    """Return a logged manifest, with every cell as text. `name` is for the messages.

    The reader of users' tables would take `3.50` for a number, and a rerun must give each cell back as it was.
    """
    not_a_manifest = InputError(
        f"{name} is not a {MANIFEST_FILE} as a run logs it, with the columns {', '.join(sorted(_REQUIRED_COLUMNS))} "
        "in its first row. Take it from the run's artifacts. A manifest of your own goes to --data."
    )
    separator = re.search("[,;\t]", text)
    if separator is None:
        raise not_a_manifest
    try:
        table = pd.read_csv(io.StringIO(text), sep=separator[0], dtype="str", keep_default_na=False).fillna("")
    except pd.errors.ParserError as error:
        raise InputError(f"Can't read {name}: {str(error).strip()}. Take it from the run's artifacts again.") from error
    expected = {"row_sha256"} if "row_sha256" in table else {"file", "file_sha256"}
    if "start" in table:
        expected.add("end")
    if not set(table) >= _REQUIRED_COLUMNS | expected:
        raise not_a_manifest

    table = table[(table != "").any(axis="columns")]
    damaged = table["clip"][~table["format_version"].str.isdecimal()]
    if len(damaged):
        raise InputError(
            f"The row of {damaged.iloc[0]} in {name} has no format_version. Take the file from the run again."
        )
    require_format(name, max(map(int, table["format_version"]), default=0), FORMAT_VERSION)
    unescaped = table.replace(r"^'(?=[-=+@])", "", regex=True)  # as `format_csv` guards against formulas
    return unescaped.filter(regex=_KNOWN_COLUMN).reset_index(drop=True)


def make_manifest(corpus: "Corpus") -> pd.DataFrame:
    """Return a corpus's manifest as it would be read back from a run."""
    return parse_manifest(format_manifest(corpus), MANIFEST_FILE)


def manifest_fingerprint(manifest: pd.DataFrame) -> str:
    """Return a digest of all in a logged manifest that decides the fits. The clips' names and order don't."""
    rows = manifest.assign(label=label_keys(manifest["label"]), subject=manifest["subject"].map(bare_id))
    rows = rows.filter(["audio_sha256", "row_sha256", *_ANNOTATIONS, "outer_group"])
    return short_digest(sorted(rows.to_numpy().tolist()))
