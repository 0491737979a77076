"""Users' text on its way in and out."""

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
# What spreadsheets and editors save in. Each further code page has more tables misread: with the Greek one, `bébé`.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp1254", "cp932", "cp949", "gb18030"),
    locale.getencoding() if os.name == "nt" else "cp1252",
)


def read_text(path: Path) -> str:
    """Returns a text file's content, in whichever encoding it was saved."""
    import chardet  # a served model reads no files, and so does without it

    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from error
    encoding = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"]
    return data.decode(encoding or "utf-8", errors="replace")


def clean_text(text: str) -> str:
    """Without stray spaces or invisible characters, and with accents in one spelling."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())


def casefold(text: str) -> str:
    """What is compared when two names differ only in how they were typed."""
    return unicodedata.normalize("NFKC", clean_text(text)).casefold()


def split_words(name: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+", casefold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))))


def sorted_names(names: Iterable[str]) -> list[str]:
    return sorted(set(names), key=casefold)


def is_blank(cell: str) -> bool:
    return casefold(cell) in ("", "-", "?", "na", "n/a", "#n/a", "nan", "null")


def abbreviate(names: Iterable[object], shown: int = 3) -> str:
    """'a, b, c and 4 more'."""
    texts = [str(name) for name in names]
    return ", ".join(texts[:shown]) + (f" and {len(texts) - shown} more" if len(texts) > shown else "")


def count_noun(number: int, noun: str) -> str:
    plural = re.sub(r"(?<=[^aeiou])y$", "ie", noun) + ("es" if noun.endswith("s") else "s")
    return f"{number:,} {noun if number == 1 else plural}"


def hide_passwords(text: str) -> str:
    """Those in addresses, whether before the host or in the query."""
    return re.sub(r"(?<=password=)[^\s&'\"]+", "***", re.sub(r"(://[^\s:/]*:)\S*@", r"\1***@", text))


def format_duration(seconds: float) -> str:
    """'75:03.5'."""
    minutes, tenths = divmod(round(10 * seconds), 600)
    return f"{minutes}:{tenths / 10:04.1f}"


def format_csv(table: "pd.DataFrame") -> str:
    """CSV in which no text cell would run as a formula."""

    def inert(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell

    texts = {name: table[name].map(inert) for name in table.select_dtypes(exclude="number")}
    return table.assign(**texts).rename(columns=inert).to_csv(index=False, lineterminator="\n")


def escape_markdown(text: str) -> str:
    """MLflow shows descriptions as Markdown, in which a corpus's name could become a link or an image."""
    return re.sub(r"[\\`*\[\]<>|]|\b_|_\b", r"\\\g<0>", text)
