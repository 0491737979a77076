"""Erases one subject from any table, text or file, by the kind of file and not by its name."""

import io
import json
import re
from collections.abc import Container
from dataclasses import dataclass, fields
from functools import cache, cached_property
from pathlib import PurePosixPath
from typing import Self

import pandas as pd

from cry_experiments.common.paths import PACKAGES, ROOT
from cry_experiments.common.text import escape_markdown
from cry_experiments.data.groups import subject_key
from cry_experiments.data.manifest import file_of
from cry_experiments.data.tables.columns import find_role

FORGOTTEN = "forgotten"
"""What stands in a text in place of a name."""
SHORT_DIGEST = 12
"""How many characters of a digest name a group in a table of predictions."""
TABLE_SUFFIXES = (".parquet", ".csv")

_PAGE_SUFFIXES = (".html", ".htm")
_PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".svg", ".eps", ".pdf")
_DIGEST = re.compile(rf"(?<![0-9a-f])[0-9a-f]{{{SHORT_DIGEST},64}}(?![0-9a-f])")
_WORD_START = r"(?<![^\W_])"
_WORD_END = r"(?![^\W_])"
_SUBJECT_WORD = r"\b(?i:subject|infant|baby)s?\b"
_MAX_ABBREVIATION_LENGTH = 3


@dataclass(frozen=True)
class Names:
    """What one subject is called in the files of a run, or in another list of recordings.

    Attributes:
        ids: The spellings of its id.
        ordinary_ids: Those of them that are also a number or an ordinary word. In a text they are replaced only after
            a word such as "subject".
        files: The names of its recordings, without any that another subject has too.
        digests: The digests of those files and of their sound.
        kept: Other names that hold one of these, as `baby1-twin` holds `baby1`.
        has_rows: Whether it was among the clips. Otherwise it may only be named, as a missing file is.
    """

    ids: frozenset[str] = frozenset()
    ordinary_ids: frozenset[str] = frozenset()
    files: frozenset[str] = frozenset()
    digests: frozenset[str] = frozenset()
    kept: frozenset[str] = frozenset()
    has_rows: bool = False

    def __or__(self, other: Self) -> Self:
        return type(self)(*(getattr(self, field.name) | getattr(other, field.name) for field in fields(self)))

    def occur_in(self, text: str) -> bool:
        """Return whether a text names the subject."""
        return self.redact(text) != text

    def redact(self, text: str) -> str:
        """Return a text with `FORGOTTEN` in place of the subject's ids, file names and digests."""
        text = _DIGEST.sub(lambda found: FORGOTTEN if found[0][:SHORT_DIGEST] in self._prefixes else found[0], text)
        text = self._name_pattern.sub(lambda found: found[0] if found[0] in self._kept_spellings else FORGOTTEN, text)
        for subject in self.ordinary_ids:
            # As in "subject 7", or in "3 subjects disagree on sex: 5, 7, 9."
            lead = rf"({_SUBJECT_WORD}(?:[^.:\n]*:)? (?:[^\s,]+, )*)"
            text = re.sub(rf"{lead}{re.escape(subject)}(?![\w/-]|[.,]\w)", rf"\1{FORGOTTEN}", text)
        return text

    def erase_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return a table without the subject's rows and columns, and with its names redacted in all other cells."""
        columns = [name for name in table if not self.occur_in(str(name))]
        erased = table.loc[~self._mark_rows(table), columns]
        for name, cells in erased.items():
            if find_role(str(name), "") == "subject":
                continue
            redacted = {cell: self.redact(cell) for cell in _distinct_texts(cells) if self.occur_in(cell)}
            if redacted:
                erased[name] = cells.astype(object).replace(redacted)
        return erased

    def erase_file(self, name: str, content: bytes, beside: Container[str] = ()) -> bytes | None:
        """Return a file's content without the subject, or None if the file can only be deleted.

        `beside` has the names of the run's other files.
        """
        suffix = PurePosixPath(name).suffix.lower()
        if self._is_named_after_a_recording(name):
            return None
        if suffix in _PICTURE_SUFFIXES:
            is_of_another_recording = f"{_recording_stem(name)}.txt" in beside
            return None if self.has_rows and not is_of_another_recording else content
        if suffix in TABLE_SUFFIXES and (table := parse_table(name, content)) is not None:
            erased = self.erase_rows(table)
            return content if erased.equals(table) else _format_table(name, erased)

        try:
            text = content.decode()
        except UnicodeDecodeError:
            text = None
        if text is None or suffix == ".parquet":  # it is damaged, or a model's weights, or of an unknown kind
            return None if self.has_rows else content
        if suffix in _PAGE_SUFFIXES:  # it has pictures in it
            return None if self.has_rows or self.occur_in(re.sub(r"base64,[\w+/=]+", "", text)) else content
        return self.redact(self._drop_table_lines(text)).encode()

    def _mark_rows(self, table: pd.DataFrame) -> pd.Series:
        marked = pd.Series(False, table.index)
        keys = set(map(subject_key, self.ids))
        for name, cells in table.items():
            role = find_role(str(name), "")
            if role == "subject":
                marked |= cells.astype(str).fillna("").str.removeprefix("'").map(subject_key).isin(keys)
            # A list of what was left out keeps its length. Its rows hold nothing but the name, which is redacted.
            elif role in ("file", "name") and "reason" not in table:
                marked |= cells.isin([cell for cell in _distinct_texts(cells) if self._is_file(cell)])
            if is_digest_column(str(name)):
                marked |= cells.astype(str).str[:64].isin(self.digests)
        return marked

    def _is_file(self, clip: str) -> bool:
        return file_of(clip.removeprefix("'")) in self.files

    def _is_named_after_a_recording(self, name: str) -> bool:
        """Return whether a file is named as the label file or a picture of one of its recordings would be."""
        stem = _recording_stem(name)
        stems = [f"/{file.rpartition('.')[0]}" for file in self.files]
        return self.occur_in(name) or any(other.endswith(f"/{stem}") for other in stems)

    def _drop_table_lines(self, text: str) -> str:
        """Drop the subject's rows from any table in Markdown or LaTeX."""
        ids = self.ids if re.search(_SUBJECT_WORD, text) else self.ids - self.ordinary_ids
        for spelling in _spell(ids | self.files):
            text = re.sub(rf"(?m)^\|? *{re.escape(spelling)} *[|&].*\n?", "", text)
        return text

    @cached_property
    def _prefixes(self) -> set[str]:
        return {digest[:SHORT_DIGEST] for digest in self.digests}

    @cached_property
    def _kept_spellings(self) -> set[str]:
        return _spell(self.kept)

    @cached_property
    def _name_pattern(self) -> re.Pattern[str]:
        """Matches the longest name at each place, so that one which is kept hides any that it holds."""
        ids = _spell(self.ids - self.ordinary_ids)
        files = {name for name in self.files if PurePosixPath(name).suffix[1:2].isalnum()}  # a table's row may be `7`
        names = sorted(ids | _spell(frozenset(files)) | self._kept_spellings, key=len, reverse=True)
        choices = [
            f"(?i:{re.escape(name)})" if name in ids and not name.isalpha() else re.escape(name) for name in names
        ]
        return re.compile(f"{_WORD_START}(?:{'|'.join(choices) or '(?!)'}){_WORD_END}")


def is_ordinary(subject: str) -> bool:
    """Return whether an id is a number, or a word that this program may have written in another sense."""
    if not any(map(str.isalpha, subject)):
        return True
    return (subject.isalpha() or len(subject) <= _MAX_ABBREVIATION_LENGTH) and subject in _read_vocabulary()


def is_digest_column(name: str) -> bool:
    """Return whether a column holds the digest of each row's own audio, which that of its duplicates is not."""
    return (name == "audio" or "sha256" in name or "digest" in name) and "recording" not in name


def parse_table(name: str, content: bytes) -> pd.DataFrame | None:
    """Return the table in a Parquet or CSV file, or None if it is damaged. A CSV file's cells stay as they are."""
    try:
        if name.lower().endswith(".csv"):
            table = pd.read_csv(io.BytesIO(content), dtype=str, keep_default_na=False)
        else:
            table = pd.read_parquet(io.BytesIO(content))
    except (ValueError, OSError):
        return None
    return table.reset_index(drop=not any(table.index.names))


def _recording_stem(name: str) -> str:
    """Return what a recording's label file and its pictures share of their names."""
    return re.sub(r"(\.page\d+)?\.(txt|png)$", "", name)


def _format_table(name: str, table: pd.DataFrame) -> bytes:
    if name.lower().endswith(".csv"):
        return table.to_csv(index=False, lineterminator="\n").encode()
    for column in table.select_dtypes("category"):
        table[column] = table[column].cat.remove_unused_categories()
    return table.to_parquet(index=False)


def _distinct_texts(cells: pd.Series) -> set[str]:
    if pd.api.types.is_numeric_dtype(cells):
        return set()
    return {cell for cell in cells.tolist() if isinstance(cell, str)}


def _spell(names: frozenset[str]) -> set[str]:
    """Return the names as they are, and as Markdown, JSON and LaTeX escape them."""
    spellings = set(names)
    for name in names:
        spellings |= {escape_markdown(name), json.dumps(name)[1:-1], name.replace("_", r"\_")}
    return spellings - {""}


@cache
def _read_vocabulary() -> set[str]:
    sources = [path for name in PACKAGES for path in (ROOT / name).rglob("*.py")]
    return {word for path in sources for word in re.findall(r"[^\W_]+", path.read_text(encoding="utf-8"))}
