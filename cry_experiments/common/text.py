"""Reading and comparing users' text, and formatting text for messages, spreadsheets and Markdown."""

import locale
import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from feature_store.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_INVISIBLE = re.compile(r"[\x00-\x08\x0e-\x1b\x7f\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_BLANKS = {"", "-", "?", ".", "na", "<na>", "n/a", "#n/a", "#n/d", "#nv", "nan", "null", "--undefined--"}
_ERROR_CELL = re.compile(r"#[¡¿]?[^\W\d]{3,}(/0)?[!?]|Err:5\d\d")
_PLAIN_ASCII = re.compile(rb"[ -~\t\r\n]*")
# What spreadsheets and editors save in. Each further code page has more tables misread: with the Greek one, `bébé`.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp1254", "cp932", "cp949", "gb18030"),
    locale.getencoding() if os.name == "nt" else "cp1252",
)


def read_text(path: Path, notes: list[str] | None = None) -> str:
    """Return a text file's content, in whichever encoding it was saved. A guessed code page is added to the `notes`."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from error
    if _PLAIN_ASCII.fullmatch(data):
        return data.decode()

    import chardet  # slow to start, and a served model does without it

    guesses = chardet.detect_all(data, ignore_threshold=True, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)
    # With few accents, several code pages fit equally well. The Western one is the commonest.
    best = max(guesses, key=lambda guess: (guess["confidence"], guess["encoding"] == "Windows-1252"))
    encoding = best["encoding"] or "utf-8"

    if notes is not None and not data.isascii() and not encoding.lower().startswith("utf"):
        notes.append(f"Text that is not UTF-8 was read as {encoding}. If any letters look wrong, save it as UTF-8.")
    return data.decode(encoding, errors="replace")


def clean_text(text: str) -> str:
    """Remove stray spaces and invisible characters, and give accents one spelling."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())


def casefold(text: str) -> str:
    """Return a form of a name that is equal for all ways of typing it, for comparing names."""
    return unicodedata.normalize("NFKC", clean_text(text)).casefold()


def split_words(name: str) -> set[str]:
    """Return the casefolded words of a name: `babyID_2` has `baby` and `id`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return set(re.findall(r"[^\W\d_]+", casefold(spaced)))


def sorted_names(names: Iterable[str]) -> list[str]:
    """Return the distinct names in alphabetical order, whatever their letter case."""
    return sorted(set(names), key=casefold)


def is_blank(cell: str) -> bool:
    """Return whether a table's cell stands for no value. SPSS writes `.` for that, and Praat `--undefined--`."""
    return casefold(cell) in _BLANKS or is_error_cell(cell)


def is_error_cell(cell: str) -> bool:
    """Return whether a cell holds a spreadsheet's error, such as `#NULL!` or `#WERT!`."""
    return bool(_ERROR_CELL.fullmatch(cell.strip()))


def abbreviate(names: Iterable[object], shown: int = 3) -> str:
    """List the first few names, as in 'a, b, c and 4 more'."""
    texts = [str(name) for name in names]
    listed = ", ".join(texts[:shown])
    if len(texts) > shown:
        return f"{listed} and {len(texts) - shown} more"
    return listed


def join_with_and(words: Iterable[str]) -> str:
    """Return 'a, b and c'."""
    *first, last = words
    return f"{', '.join(first)} and {last}" if first else last


def count_noun(number: int, noun: str) -> str:
    """Return a number with its noun, as in '1 class' or '1,200 classes'."""
    if number == 1:
        return f"1 {noun}"
    if noun.endswith("s"):
        return f"{number:,} {noun}es"
    stem = re.sub(r"(?<=[^aeiou])y$", "ie", noun)
    return f"{number:,} {stem}s"


def hide_passwords(text: str) -> str:
    """Replace the passwords in any addresses, whether they stand before the host or in the query."""
    text = re.sub(r"(://[^\s:/]*:)\S*@", r"\1***@", text)
    return re.sub(r"(?<=password=)[^\s&'\"]+", "***", text)


def format_duration(seconds: float) -> str:
    """Format seconds as minutes and seconds, as in '75:03.5'."""
    minutes, tenths = divmod(round(10 * seconds), 600)
    return f"{minutes}:{tenths / 10:04.1f}"


def format_csv(table: "pd.DataFrame", missing: str = "") -> str:
    """Format a table as CSV in which a spreadsheet would run no text cell as a formula. NaN is written as `missing`."""

    def escape(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell

    texts = {name: table[name].map(escape) for name in table.select_dtypes(exclude="number")}
    return table.assign(**texts).rename(columns=escape).to_csv(index=False, na_rep=missing, lineterminator="\n")


def escape_markdown(text: str) -> str:
    """Escape text for MLflow's descriptions, in which a corpus's name could else become a link or an image."""
    return re.sub(r"[\\`*\[\]<>|]|\b_|_\b", r"\\\g<0>", text)
